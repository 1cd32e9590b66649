"""Reverse-mode differentiation, from IR to IR."""

from ipuc.ir.builder import require_few_ops
from ipuc.ir.graph import Module
from ipuc.transforms.autodiff.expand import expand_gradients
from ipuc.transforms.copies import copy_writes, drop_copies
from ipuc.transforms.seeds import assign_seeds
from ipuc.transforms.train import expand_training
from ipuc.transforms.variables import lift_variables


def autodiff(module: Module) -> Module:
    """The program with ordinary ops in the place of each `train`, `grad` and `random_seed`."""
    require_few_ops(module)
    lifted = lift_variables(assign_seeds(expand_training(copy_writes(module))))
    return drop_copies(expand_gradients(drop_copies(lifted)))
