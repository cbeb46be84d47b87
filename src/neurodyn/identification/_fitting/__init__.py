"""Fitting the parameters of any simulator to segments of data."""
