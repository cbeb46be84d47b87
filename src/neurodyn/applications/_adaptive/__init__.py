"""The controller that learns its plant."""
