"""The same graphs of what `torch.compile` makes. Its own would leave the optimiser out."""

import torch

from benchmarks.contenders import Call, Case, torch_graphs


def prepare(case: Case) -> Call:
    return torch_graphs.prepare(case, lambda function: torch.compile(function, dynamic=False))
