"""Exact second derivatives of a `Loss`: products, and full matrices by two methods."""
