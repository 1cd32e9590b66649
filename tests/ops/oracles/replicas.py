"""These need several replicas, so `tests/parallel` has their oracles."""

APART = ["replica_index", "exchange", "all_reduce", "reduce_scatter", "all_gather"]
APART += ["replicated_slice"]
ORACLES = {}
