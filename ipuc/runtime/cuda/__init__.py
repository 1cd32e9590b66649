"""Runs a bundle on an NVIDIA GPU."""
