"""These ops act outside the program, so `tests/host/` tries them."""

ORACLES = {}
APART = ["print_tensor", "remote_load", "remote_store", "remote_take", "remote_put"]
