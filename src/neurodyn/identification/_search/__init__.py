"""Choosing among structures, sizes and penalties by their validation error."""
