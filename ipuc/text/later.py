"""What the language reserves for a later release, so that an error can say so."""

CALLEES = frozenset({"ipu_copy", "all_reduce", "all_gather", "reduce_scatter", "replica_index"})
BLOCKS = ("pipeline", "virtual_graph")
