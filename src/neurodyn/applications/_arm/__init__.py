"""Kinematic control of serial arms."""
