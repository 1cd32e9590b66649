"""Marking a place in a program."""
