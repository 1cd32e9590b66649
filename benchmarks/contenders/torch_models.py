"""The networks of `programs/` as a PyTorch expert writes them, started from ipuc's variables."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch.nn import functional as F

from benchmarks.contenders import HEADS, Array

Tensor = Any
Variables = Mapping[str, Array]


class Model(NamedTuple):
    parameters: list[Tensor]
    logits: Callable[[Tensor], Tensor]

    def loss(self, x: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.logits(x).flatten(0, -2), labels.flatten().long())

    def step(self, optimizer: Any, x: Tensor, labels: Tensor, objective: Any = None) -> float:
        """Train on one batch, and return its loss."""
        optimizer.zero_grad()
        loss = (objective or self.loss)(x, labels)
        loss.backward()
        optimizer.step()
        return float(loss.detach())


def _parameter(values: Array) -> Tensor:
    tensor = torch.tensor(values)
    layout = torch.channels_last if tensor.ndim == 4 else torch.contiguous_format
    return torch.nn.Parameter(tensor.contiguous(memory_format=layout))


def perceptron(variables: Variables) -> Model:
    numbers = range(1, len(variables) // 2 + 1)
    layers = [[_parameter(variables[f"{kind}{n}"]) for kind in "wb"] for n in numbers]

    def logits(x: Tensor) -> Tensor:
        for w, b in layers[:-1]:
            x = F.gelu(torch.addmm(b, x, w), approximate="tanh")
        return torch.addmm(layers[-1][1], x, layers[-1][0])

    return Model([each for layer in layers for each in layer], logits)


def lstm(variables: Variables) -> Model:
    cell = torch.nn.LSTM(len(variables["w_in"]), len(variables["w_rec"]))
    weights = {"weight_ih_l0": "w_in", "weight_hh_l0": "w_rec", "bias_ih_l0": "b"}
    state = {theirs: torch.tensor(variables[ours].T) for theirs, ours in weights.items()}
    cell.load_state_dict(state | {"bias_hh_l0": torch.zeros_like(cell.bias_hh_l0)})
    cell.bias_hh_l0.requires_grad_(False)  # The program has one bias.
    w_out = _parameter(variables["w_out"])
    trained = [getattr(cell, name) for name in weights]
    return Model([*trained, w_out], lambda x: cell(x)[1][0][0] @ w_out)


def cnn(variables: Variables) -> Model:
    *kernels, w = (_parameter(variables[name]) for name in ("k1", "k2", "w"))

    def logits(x: Tensor) -> Tensor:
        # With one channel, only `to` gives the strides that mean channels-last.
        x = x.to(memory_format=torch.channels_last)
        for kernel in kernels:
            kernel = kernel.to(memory_format=torch.channels_last)
            x = F.max_pool2d(F.conv2d(x, kernel, padding=1).relu_(), 2)
        return x.flatten(1) @ w

    return Model([*kernels, w], logits)


def _block(x: Tensor, w: dict[str, Tensor]) -> Tensor:
    mixed = F.layer_norm(x, x.shape[-1:], w["gain1"], w["bias1"]) @ w["w_qkv"]
    q, k, v = (each.unflatten(-1, (HEADS, -1)).transpose(1, 2) for each in mixed.chunk(3, -1))
    attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
    y = x + attended.transpose(1, 2).flatten(2) @ w["w_out"]
    up = F.layer_norm(y, y.shape[-1:], w["gain2"], w["bias2"]) @ w["w_up"]
    return y + F.gelu(up, approximate="tanh") @ w["w_down"]


def gpt(variables: Variables) -> Model:
    stacked = dict(variables)
    embedding, position = (_parameter(stacked.pop(name)) for name in ("embedding", "position"))
    blocks = [
        {name: _parameter(values[layer]) for name, values in stacked.items()}
        for layer in range(len(stacked["w_qkv"]))
    ]

    def logits(x: Tensor) -> Tensor:
        h = F.embedding(x, embedding) + position
        for weights in blocks:
            h = _block(h, weights)
        return F.linear(h, embedding)

    return Model([embedding, position, *(w for each in blocks for w in each.values())], logits)


MODELS = {"mlp": perceptron, "mlp_deep": perceptron, "lstm": lstm, "cnn": cnn, "gpt": gpt}
