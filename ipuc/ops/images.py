"""Resampling images."""
