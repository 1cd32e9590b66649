"""Eight-bit floats."""
