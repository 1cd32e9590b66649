"""What the language reserves for a later release, so that an error can say so."""

CALLEES = frozenset(
    {
        *("conv", "max_pool", "batch_norm"),
        *("dropout", "random_normal", "random_uniform", "split_random_seed"),
        *("remote_load", "remote_store", "ipu_copy"),
        *("all_reduce", "all_gather", "reduce_scatter", "replica_index"),
        *("dot_checkpoint", "recomputation_checkpoint"),
    }
)
BLOCKS = ("pipeline", "virtual_graph", "recompute", "multi_conv")
TRAIN_ARGUMENTS = ("loss_scale",)
