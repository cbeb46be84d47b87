"""The methods that find thin factors of X, and never form it."""
