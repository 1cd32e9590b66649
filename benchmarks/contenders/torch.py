"""PyTorch, eager, with its default threads."""

from collections.abc import Callable

import numpy as np
import torch

from benchmarks.contenders import Array, Call, Case, OpCase
from benchmarks.contenders.torch_models import MODELS, Model, Tensor
from benchmarks.contenders.torch_ops import ctc, fps, roi_align


def training(model: Model, inputs: dict[str, Array], objective: Tensor = None) -> Call:
    optimizer = torch.optim.Adam(model.parameters, lr=1e-3, fused=True)

    def call() -> list[Array]:
        batches = zip(*(torch.from_numpy(inputs[n]) for n in ("x", "labels")), strict=True)
        return [np.array([model.step(optimizer, x, y, objective) for x, y in batches], np.float32)]

    return call


def recurrence(case: Case) -> Call:
    w, b = torch.tensor(case.variables["w"]), torch.tensor(case.variables["b"])

    def call() -> list[Array]:
        with torch.inference_mode():
            x = torch.from_numpy(case.inputs["x"])
            for _ in range(case.params["trips"]):
                x = torch.addmm(b, x, w).tanh_()
        return [x.numpy()]

    return call


def matmul(case: Case) -> Call:
    a, b = case.inputs["a"], case.inputs["b"]
    return lambda: [(torch.from_numpy(a) @ torch.from_numpy(b)).numpy()]


def op(expression: str, inputs: dict[str, Array], wrt: list[str]) -> Call:
    """The tensors are made beforehand and returned as they are, so only the op is timed."""
    names: dict[str, Tensor] = {"torch": torch, "F": torch.nn.functional}
    names |= {"fps": fps, "ctc": ctc, "roi_align": roi_align}
    for name, values in inputs.items():
        is_brain = values.dtype.name == "bfloat16"  # PyTorch takes no such array.
        tensor = torch.tensor(values.astype("f4")).bfloat16() if is_brain else torch.tensor(values)
        tensor.requires_grad_(name in wrt)
        names[name] = tensor.long() if values.dtype.kind == "i" else tensor
    forward = eval(f"lambda: {expression}", names)
    if not wrt:
        return lambda: [forward()]
    leaves, seed = [names[name] for name in wrt], names["seed"]

    def call() -> list[Tensor]:
        y = forward()
        # A gradient may be a view, which is not yet the array that ipuc gives.
        return [y.detach(), *(each.contiguous() for each in torch.autograd.grad(y, leaves, seed))]

    return call


PROGRAMS: dict[str, Callable[[Case], Call]] = {
    **dict.fromkeys(
        MODELS, lambda case: training(MODELS[case.program](case.variables), case.inputs)
    ),
    "recurrence": recurrence,
    "matmul": matmul,
}


def prepare(case: Case | OpCase) -> Call:
    if isinstance(case, OpCase):
        return op(case.torch, case.inputs, case.wrt)
    return PROGRAMS[case.program](case)
