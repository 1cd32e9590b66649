"""Pure functions from module to module."""
