"""Replicas. Their gradients' sums are part of what `train` means, so `autodiff` has added those."""

from ipuc.ir.graph import Module
from ipuc.transforms.replicate.agreement import deciding_variables
from ipuc.transforms.replicate.buckets import in_buckets


def replicate(module: Module) -> Module:
    """Check that the replicas stay in step, and gather their collectives into buckets.

    The module must have been through `autodiff`.
    """
    if module.replicas == 1:
        return module
    deciding_variables(module)
    return module.map_entries(in_buckets)
