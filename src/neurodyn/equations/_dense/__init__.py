"""The methods that find X itself; `_methods.py` chooses between them."""
