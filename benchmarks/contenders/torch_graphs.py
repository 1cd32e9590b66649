"""PyTorch on a GPU, in full `f32`. One CUDA graph holds many steps, fused Adam and all."""

import math
from collections.abc import Callable
from typing import Any

import torch

from benchmarks.contenders import Array, Call, Case
from benchmarks.contenders.torch_models import MODELS, Tensor

_STEPS, _TRIPS, _COMPILED_TRIPS = 20, 500, 10

Compiler = Callable[[Any], Any]


class _Graph:
    def __init__(self, work: Callable[[], None]) -> None:
        self._work = work  # A graph has only the addresses of the tensors that this keeps alive.
        side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            work()  # What is done only once must not be captured.
        torch.cuda.synchronize()
        with torch.cuda.graph(graph, stream=side):
            work()
        self.replay = graph.replay


def _training(case: Case, compiler: Compiler) -> Call:
    model = MODELS[case.program](case.variables)
    firsts, loss_of = [each.detach().clone() for each in model.parameters], compiler(model.loss)
    optimizer = torch.optim.Adam(model.parameters, lr=1e-3, fused=True, capturable=True)
    inputs = [torch.from_numpy(case.inputs[name]) for name in ("x", "labels")]
    steps = math.gcd(len(inputs[0]), _STEPS)
    (xs, labels), losses = (each[:steps].cuda() for each in inputs), torch.zeros(steps)

    def work() -> None:
        found = []
        for step in range(steps):
            optimizer.zero_grad()
            (loss := loss_of(xs[step], labels[step])).backward()
            optimizer.step()
            found.append(loss.detach())
        torch.stack(found, out=losses)

    graph = _Graph(work)
    for parameter, first in zip(model.parameters, firsts, strict=True):
        parameter.detach().copy_(first)
        for state in optimizer.state[parameter].values():
            state.zero_()

    def call() -> list[Array]:
        found = []
        for some in zip(*(each.cuda().split(steps) for each in inputs), strict=True):
            xs.copy_(some[0]), labels.copy_(some[1])
            graph.replay()
            found.append(losses.clone())
        return [torch.cat(found).cpu().numpy()]

    return call


def _recurrence(case: Case, compiler: Compiler) -> Call:
    w, b = torch.tensor(case.variables["w"]), torch.tensor(case.variables["b"])
    x = torch.tensor(case.inputs["x"])

    def trips(x: Tensor) -> Tensor:
        for _ in range(_COMPILED_TRIPS):
            x = torch.addmm(b, x, w).tanh_()
        return x

    def work() -> None:
        y = x
        for _ in range(_TRIPS // _COMPILED_TRIPS):
            y = some_trips(y)
        x.copy_(y)

    some_trips = compiler(trips)
    graph = _Graph(work)

    def call() -> list[Array]:
        x.copy_(torch.from_numpy(case.inputs["x"]))
        for _ in range(case.params["trips"] // _TRIPS):
            graph.replay()
        return [x.cpu().numpy()]

    return call


def prepare(case: Case, compiler: Compiler = lambda function: function) -> Call:
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    with torch.device("cuda"):
        return (_recurrence if case.program == "recurrence" else _training)(case, compiler)
