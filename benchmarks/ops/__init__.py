"""Single ops beside PyTorch: the rows `op-FAMILY-OP-SIZE-DIRECTION`."""
