"""Recordings, and what is done to them before any model is fitted."""
