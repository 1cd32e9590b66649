"""How a table describes an op, and the program and inputs that follow from that."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from benchmarks.contenders import Array
from ipuc.dtypes import DType, TensorType
from ipuc.text.loader import parse

Sizes = tuple[Mapping[str, int], Mapping[str, int]]
"""The small case's and the large case's."""

_ROUNDING = {"f16": 1e-2, "bf16": 8e-2}
_OPERAND = re.compile(r"(\w+): (\w+)\[(.*)\](?: < (.+))?")


class Op(NamedTuple):
    name: str
    """`FAMILY-OP`."""
    operands: str
    """As in `x: f32[m, n]; labels: i32[m] < n`. Values are normal, or uniform below a bound."""
    sizes: Sizes
    ipuir: str
    """An expression that gives one tensor. In it and in `torch`, `{n}` stands for a size."""
    torch: str
    """The same in Python, with `torch` and `F`. Integer operands are `int64` there."""
    wrt: str = ""
    """The operands whose gradients the backward rows take. Without any, there are no such rows."""
    tolerance: float = 1e-4
    """The largest difference in an output, as a fraction of its largest magnitude."""
    random: bool = False
    """Whether the two draw different numbers, so that only their statistics can agree."""

    def rows(self) -> Iterator[Row]:
        for size, sizes in zip(("small", "large"), self.sizes, strict=True):
            yield Row(f"op-{self.name}-{size}-forward", self, sizes, [])
            if self.wrt:
                yield Row(f"op-{self.name}-{size}-backward", self, sizes, self.wrt.split())


class Row(NamedTuple):
    name: str
    op: Op
    sizes: Mapping[str, int]
    wrt: list[str]
    dtype: str = "f32"
    """Stands for `f32` throughout."""

    @property
    def torch(self) -> str:
        return self.op.torch.format(**self.sizes)

    @property
    def tolerance(self) -> float:
        return max(self.op.tolerance, _ROUNDING.get(self.dtype, 0))

    def build(self) -> tuple[str, dict[str, Array]]:
        """A program that stores the result and then each gradient, and inputs for it."""
        random, call = np.random.default_rng(0), self.op.ipuir.format(**self.sizes)
        call, operands = (text.replace("f32", self.dtype) for text in (call, self.op.operands))
        inputs = dict(self._draw(each, random) for each in operands.split("; "))
        probe = parse(_program(inputs, [f"result = nop({call})"], {}))
        result = probe.entries[0].body.nodes[-1].outputs[0].type
        lines, outputs = [f"result = {call}"], {"result": result}
        if self.wrt:
            inputs["seed"] = _values(random, result, None)
            gradients = {f"{name}.grad": TensorType.of(inputs[name]) for name in self.wrt}
            wrt = ", ".join(self.wrt)
            lines.append(f"{', '.join(gradients)} = grad(result, wrt=[{wrt}], seed=seed)")
            outputs |= gradients
        return _program(inputs, lines, outputs), inputs

    def _draw(self, operand: str, random: np.random.Generator) -> tuple[str, Array]:
        found = _OPERAND.fullmatch(operand)
        assert found, f"{self.name} has the malformed operand {operand!r}"
        name, dtype, extents, bound = found.groups()
        shape, bound = eval(f"[{extents}], {bound}", dict(self.sizes))
        return name, _values(random, TensorType(DType[dtype], tuple(shape)), bound)


def _values(random: np.random.Generator, type: TensorType, bound: float | None) -> Array:
    if type.dtype is DType.bool:
        return np.asarray(random.random(type.shape) < 0.5)
    values = random.uniform(0, bound, type.shape) if bound else random.standard_normal(type.shape)
    return np.asarray(values).astype(type.dtype.numpy)


def _program(inputs: dict[str, Array], body: list[str], outputs: dict[str, TensorType]) -> str:
    lines = [f"h2d_stream {name}: {TensorType.of(values)}" for name, values in inputs.items()]
    lines += [f"d2h_stream {name}: {type}" for name, type in outputs.items()]
    lines += ["graph main {", *(f"{name} = host_load({name})" for name in inputs), *body]
    return "\n".join([*lines, *(f"host_store({name}, {name})" for name in outputs), "}\n"])
