"""Saved state: one file format, the classes that it can name, and upgrades of older files."""
