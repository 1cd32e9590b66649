"""Decoding sequences."""
