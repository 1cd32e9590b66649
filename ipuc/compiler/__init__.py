"""Drives a program from text to a bundle."""
