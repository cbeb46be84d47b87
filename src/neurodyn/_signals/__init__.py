"""Signals as users give them: shapes, pandas labels, scales and time grids."""
