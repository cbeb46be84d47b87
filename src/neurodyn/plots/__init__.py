"""Figures. Each function returns a Matplotlib figure and opens no window."""
