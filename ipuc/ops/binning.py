"""Putting elements into bins."""
