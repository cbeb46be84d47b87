"""The kinds of model that the search can try, one in each file."""
