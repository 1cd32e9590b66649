"""PyTorch through `torch.compile`, which needs a C++ compiler. The loss is compiled with it."""

import torch

from benchmarks.contenders import Call, Case
from benchmarks.contenders.torch import training
from benchmarks.contenders.torch_models import MODELS


def prepare(case: Case) -> Call:
    model = MODELS[case.program](case.variables)
    return training(model, case.inputs, torch.compile(model.loss, dynamic=False))
