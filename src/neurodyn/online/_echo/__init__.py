"""The echo canceller, its double-talk detector, and its alignment with the echo in time."""
