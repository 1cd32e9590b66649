"""`RNN`, `GRU` and `LSTM`, as a `repeat` over time. All the inputs' products come before it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from ipuc.dtypes import TensorType
from ipuc.errors import Error
from ipuc.onnx.rule import rule
from ipuc.onnx.rules.indexing import reversed_within
from ipuc.ops import ops
from ipuc.ops.arithmetic import to_dtype
from ipuc.ops.control import build_repeat
from ipuc.ops.creation import filled
from ipuc.ops.indexing import in_range
from ipuc.ops.logic import demand
from ipuc.ops.tensor import Tensor

Direction = Literal["forward", "reverse", "bidirectional"]
Activation = Callable[[Tensor], Tensor]

_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], Sequence[float]]] = {
    "relu": (ops.relu, ()),
    "tanh": (ops.tanh, ()),
    "sigmoid": (ops.sigmoid, ()),
    "softsign": (ops.softsign, ()),
    "softplus": (ops.softplus, ()),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1, 0)),
    "leakyrelu": (ops.leaky_relu, (0.01,)),
    "thresholdedrelu": (lambda x, alpha: ops.where(x > alpha, x, 0), (1,)),
    "scaledtanh": (lambda x, alpha, beta: alpha * ops.tanh(beta * x), (1, 1)),
    "hardsigmoid": (ops.hardsigmoid, (0.2, 0.5)),
    "elu": (ops.elu, (1,)),
}
"""With the defaults of the alpha and the beta that each takes."""


class _Way(NamedTuple):
    """One direction's weights."""

    number: int
    r: Tensor
    """Transposed, so that `h @ r` gives the gates side by side."""
    bias: Tensor
    activations: list[Activation]
    limit: float | None

    def gate(self, which: int, x: Tensor) -> Tensor:
        return self.activations[which](ops.clip(x, -self.limit, self.limit) if self.limit else x)


_Cell = Callable[[_Way, Tensor, list[Tensor]], list[Tensor]]
"""From the input's part of the gates and the state, to the next state."""


def _parts(x: Tensor, count: int) -> list[Tensor]:
    return ops.split.apply(x.builder, x, count, -1)


def _activation(name: str, numbers: Sequence[Iterator[float]]) -> Activation:
    if name.lower() not in _ACTIVATIONS:
        raise Error(f"the activation {name} is not supported")
    function, defaults = _ACTIVATIONS[name.lower()]
    settings = [next(given, default) for given, default in zip(numbers, defaults, strict=False)]
    return lambda x: function(x, *settings)


class _Layer(NamedTuple):
    x: Tensor
    w: Tensor
    r: Tensor
    b: Tensor | None
    lengths: Tensor | None
    direction: str
    hidden_size: int | None
    layout: int
    activations: list[str] | None
    alphas: list[float] | None
    betas: list[float] | None
    clip: float | None

    def run(self, cell: _Cell, usual: list[str], firsts: list[Tensor | None]) -> list[Tensor]:
        ways = [False, True] if self.direction == "bidirectional" else [self.direction == "reverse"]
        ranks = self.x.rank, self.w.rank, self.r.rank
        if ranks != (3, 3, 3) or self.r.shape[::2] != (
            len(ways),
            self.hidden_size or self.r.shape[2],
        ):
            raise Error(f"its sizes do not suit {self.x}, {self.w} and {self.r}")
        x, *states = (a and self._time_first(a) for a in (self.x, *firsts))
        assert x
        zeros = filled(x, 0, TensorType(x.dtype, (len(ways), x.shape[1], self.r.shape[2])))
        b = self.b or filled(x, 0, TensorType(x.dtype, (len(ways), 2 * self.r.shape[1])))
        numbers = iter(self.alphas or ()), iter(self.betas or ())
        functions = [_activation(name, numbers) for name in self.activations or usual * len(ways)]
        if len(functions) < len(usual) * len(ways):
            raise Error(f"it needs {len(usual)} activations for each direction")
        if self.lengths:
            demand(
                in_range(self.lengths, 0, x.shape[0]), self.lengths, "a sequence has the length {}"
            )
        results = []
        for number, is_reversed in enumerate(ways):
            w, r, biases, *state = (
                ops.take(a or zeros, number) for a in (self.w, self.r, b, *states)
            )
            by_input, by_state = _parts(biases, 2)
            way = _Way(
                number, ops.transpose(r), by_state, functions[number * len(usual) :], self.clip
            )
            gates = self._turned(x, is_reversed) @ ops.transpose(w) + by_input
            y, *lasts = self._scan(cell, way, gates, state)
            results.append([self._turned(y, is_reversed), *lasts])
        ys, *lasts_by_way = zip(*results, strict=True)
        y = ops.stack(ys, 1)
        y = ops.transpose(y, [2, 0, 1, 3]) if self.layout else y
        return [y, *(self._time_first(ops.stack(each)) for each in lasts_by_way)]

    def _time_first(self, x: Tensor) -> Tensor:
        return ops.swapaxes(x, 0, 1) if self.layout else x

    def _turned(self, x: Tensor, is_reversed: bool) -> Tensor:
        if not is_reversed:
            return x
        return reversed_within(x, self.lengths, 0, 1) if self.lengths else ops.flip(x, 0)

    def _scan(self, cell: _Cell, way: _Way, gates: Tensor, firsts: list[Tensor]) -> list[Tensor]:
        def trip(time: Tensor, carried: list[Tensor]) -> list[Tensor]:
            y, *old = carried
            new = cell(way, ops.take(gates, time), old)
            if not self.lengths:
                return [ops.put(y, time, new[0]), *new]
            goes_on = ops.expand_dims(to_dtype(time, self.lengths.dtype) < self.lengths, 1)
            kept = [ops.where(goes_on, a, b) for a, b in zip(new, old, strict=True)]
            return [ops.put(y, time, ops.where(goes_on, new[0], 0)), *kept]

        room = filled(gates, 0, TensorType(gates.dtype, (gates.shape[0], *firsts[0].shape)))
        return build_repeat(gates.builder, gates.shape[0], [room, *firsts], trip)


def _recurrent(name: str, cell: Callable[..., list[Tensor]], usual: list[str], states: int) -> None:
    @rule(name)
    def _(
        x: Tensor,
        w: Tensor,
        r: Tensor,
        b: Tensor | None = None,
        sequence_lens: Tensor | None = None,
        initial_h: Tensor | None = None,
        initial_c: Tensor | None = None,
        peepholes: Tensor | None = None,
        activation_alpha: list[float] | None = None,
        activation_beta: list[float] | None = None,
        activations: list[str] | None = None,
        clip: float | None = None,
        direction: Direction = "forward",
        hidden_size: int | None = None,
        input_forget: int = 0,
        layout: Literal[0, 1] = 0,
        linear_before_reset: int = 0,
    ) -> list[Tensor]:
        how = direction, hidden_size, layout, activations, activation_alpha, activation_beta, clip
        by_op: dict[str, list[Any]] = {
            "GRU": [linear_before_reset],
            "LSTM": [peepholes, input_forget],
        }
        own = by_op.get(name, [])
        layer = _Layer(x, w, r, b, sequence_lens, *how)
        return layer.run(lambda *given: cell(*given, *own), usual, [initial_h, initial_c][:states])


def _plain(way: _Way, gates: Tensor, state: list[Tensor]) -> list[Tensor]:
    return [way.gate(0, gates + state[0] @ way.r + way.bias)]


def _gru(way: _Way, gates: Tensor, state: list[Tensor], linear_before_reset: int) -> list[Tensor]:
    (h,), (z, reset, new) = state, _parts(gates, 3)
    by_z, by_reset, by_new = _parts(h @ way.r + way.bias, 3)
    z, reset = way.gate(0, z + by_z), way.gate(0, reset + by_reset)
    if linear_before_reset:
        new += reset * by_new
    else:
        new += (reset * h) @ _parts(way.r, 3)[2] + _parts(way.bias, 3)[2]
    return [(1 - z) * way.gate(1, new) + z * h]


def _lstm(
    way: _Way, gates: Tensor, state: list[Tensor], peepholes: Tensor | None, input_forget: int
) -> list[Tensor]:
    def gate(x: Tensor, peephole: int, cell: Tensor) -> Tensor:
        if peepholes:
            x += _parts(ops.take(peepholes, way.number), 3)[peephole] * cell
        return way.gate(0, x)

    h, c = state
    admit, emit, keep, new = _parts(gates + h @ way.r + way.bias, 4)
    admit = gate(admit, 0, c)
    c = (1 - admit if input_forget else gate(keep, 2, c)) * c + admit * way.gate(1, new)
    return [gate(emit, 1, c) * way.activations[2](c), c]


_recurrent("RNN", _plain, ["Tanh"], states=1)
_recurrent("GRU", _gru, ["Sigmoid", "Tanh"], states=1)
_recurrent("LSTM", _lstm, ["Sigmoid", "Tanh", "Tanh"], states=2)
