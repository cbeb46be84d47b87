"""The moving quadratic program."""
