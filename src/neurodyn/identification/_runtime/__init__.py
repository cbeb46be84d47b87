"""The members of a fitted model, and the ways to run and export them."""
