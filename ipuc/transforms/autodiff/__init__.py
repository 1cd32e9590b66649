"""Reverse-mode differentiation, from IR to IR."""

from ipuc.ir.graph import Module
from ipuc.transforms.autodiff.expand import expand_gradients
from ipuc.transforms.train import expand_training
from ipuc.transforms.variables import lift_variables


def autodiff(module: Module) -> Module:
    """The program with ordinary ops in the place of each `train` and `grad`."""
    return expand_gradients(lift_variables(expand_training(module)))
