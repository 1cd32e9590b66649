"""One index for each element."""
