"""The state of a random program under construction, and tensors of any type to use in it."""

import math
import random
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

FLOATS = ("f32", "f64", "f16", "bf16")
INTEGERS = ("i32", "i64", "i16", "i8", "u8", "u16", "u32", "u64")
_SMALL = (1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9)
_MEDIUM = (13, 16, 17, 24, 31, 32, 33, 48, 64, 67, 100, 128, 130)
_LONG = (0, 0, 257, 513, 600, 1100, 8193, 12288, 20011)
_ROUND = (32, 64, 128, 128, 256)
"""Products this wide may be laid out in blocks of columns."""
_MOST_ELEMENTS = 70_000


class Tensor(NamedTuple):
    text: str
    dtype: str
    shape: tuple[int, ...]
    bound: float
    """Of the magnitudes of its floats. Integers wrap, and need none."""

    def __str__(self):
        return self.text


def spelled(dtype, shape):
    return f"{dtype}{list(shape)}"


def fits(shape):
    return len(shape) <= 4 and math.prod(max(extent, 1) for extent in shape) <= _MOST_ELEMENTS


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.one_of, self.between = self.random.choice, self.random.randint
        self.is_exact = self.chance(0.7)
        if self.is_exact:
            self.dtypes = [self.one_of(["f32", "i32"]), self.one_of(FLOATS + INTEGERS)]
        else:
            self.dtypes = [self.one_of(["f32", "f64"])]
        self.limit = 64 if self.is_exact else 4
        """The bound of what is multiplied, summed or overwritten."""
        # With few extents, shapes meet again.
        pools = _SMALL, _MEDIUM, self.one_of([_SMALL, _MEDIUM]), self.one_of([_MEDIUM, _LONG])
        self.is_round = self.chance(0.3)
        pools = (_ROUND, _ROUND, _MEDIUM) if self.is_round else pools
        self.extents = [self.one_of(pool) for pool in pools]
        self.declarations, self.lines, self.streams = [], [], {}
        self.values, self.places, self.counters = [], [], []
        """The tensors in scope, the names among them that are overwritten, and loops' counters."""
        self.variables, self.buffers = [], []
        self.replicas, self.ipus = (self.between(2, 3) if self.chance(0.2) else 1 for _ in range(2))
        self.depth = self.names = 0

    # Choices and text

    def chance(self, probability):
        return self.random.random() < probability

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def shape(self):
        ranks = [2] if self.is_round else [1, 2, 2, 2, 3]
        while not fits(shape := self.random.choices(self.extents, k=self.one_of(ranks))):
            pass
        return tuple(shape)

    def emit(self, line):
        self.lines.append("  " * (self.depth + 1) + line)

    def let(self, text, dtype, shape, bound):
        value = Tensor(self.name("t"), dtype, tuple(shape), bound)
        self.emit(f"{value}: {spelled(dtype, shape)} = {text}")
        self.values.append(value)
        return value

    def like(self, x, text, shape=None, bound=None):
        return self.let(text, x.dtype, x.shape if shape is None else shape, bound or x.bound)

    def stream(self, kind, dtype, shape):
        """A new stream, or at times one that the program has used before."""
        key = kind, spelled(dtype, shape)
        if key not in self.streams or self.chance(0.5):
            self.streams[key] = self.name("s")
            self.declarations.append(f"{kind} {self.streams[key]}: {key[1]}")
        return self.streams[key]

    @contextmanager
    def block(self, header, is_scope=True):
        self.emit(f"{header} {{")
        outer = list(self.values), list(self.places), list(self.counters)
        self.depth += 1
        yield
        self.depth -= 1
        if is_scope:
            self.values, self.places, self.counters = outer
        self.emit("}")

    # Operands

    def recent(self):
        return self.one_of(self.values[-2:] if self.chance(0.7) else self.values)

    def fresh(self, dtype, shape):
        kind = self.random.random()
        if kind < 0.3:
            return self.variable(dtype, shape)
        if kind < 0.4:
            counting = f"reshape(arange({math.prod(shape)}) % 5, {list(shape)})"
            return self.let(f"cast({counting}, {dtype})", dtype, shape, 4)
        load = self.load(dtype, shape)
        return self.let(load if self.is_exact else f"{load} * 0.3", dtype, shape, 4)

    def variable(self, dtype, shape):
        variable = Tensor(self.name("v"), dtype, tuple(shape), self.limit)
        initial = self.between(0, 3) if self.is_exact else "uniform(low=-1, high=1)"
        self.declarations.append(f"var {variable}: {spelled(dtype, shape)} = {initial}")
        for each in (self.values, self.places, self.variables):
            each.append(variable)
        if self.is_exact and self.chance(0.8):  # Equal elements would hide a wrong index.
            changed = self.like(variable, f"{variable} - {self.load(dtype, shape)}", bound=68)
            self.emit(f"{variable} <- {self.tame(changed)}")
        return variable

    def load(self, dtype, shape):
        return f"host_load({self.stream('h2d_stream', dtype, shape)})"

    def operand(self, dtype, shape):
        """A tensor of this type: if possible one that is in scope, or a view of one."""
        shape = tuple(shape)
        for x in self.random.sample(self.values, len(self.values)):
            if self.chance(0.7) and (view := self.view_as(x, shape)):
                return self.cast(x if view == x.text else self.like(x, view, shape), dtype)
        if len(shape) > 1 and self.chance(0.3):
            x = self.fresh(dtype, shape[::-1])
            return self.like(x, f"transpose({x})", shape)
        return self.fresh(dtype, shape)

    def view_as(self, x, shape):
        if x.shape == shape:
            return self.one_of([x.text, x.text, x.text, f"flip({x})"])
        if x.shape == shape[::-1]:
            return f"transpose({x})"
        if math.prod(x.shape) == math.prod(shape) > 0:
            return f"reshape({x}, {list(shape)})"
        if len(x.shape) == len(shape) and all(map(int.__ge__, x.shape, shape, strict=True)):
            starts = [self.between(0, a - b) for a, b in zip(x.shape, shape, strict=True)]
            return f"{x}[{', '.join(f'{a}:{a + n}' for a, n in zip(starts, shape, strict=True))}]"
        return None

    def broadcastable(self, x):
        """An operand that broadcasts to the shape of `x`."""
        if self.counters and self.chance(0.2):
            return self.let(f"cast({self.one_of(self.counters)}, {x.dtype})", x.dtype, (), 4)
        if self.chance(0.6):
            return self.operand(x.dtype, x.shape)
        kept = x.shape[self.between(0, len(x.shape)) :]
        return self.operand(x.dtype, [self.one_of([extent, extent, 1]) for extent in kept])

    def cast(self, x, dtype):
        if x.dtype == dtype:
            return x
        if x.dtype in FLOATS or dtype not in FLOATS:
            return self.let(f"cast({x}, {dtype})", dtype, x.shape, x.bound)
        return self.let(f"cast({x} & 15, {dtype})", dtype, x.shape, 15)

    def tame(self, x):
        """`x`, brought within the limit."""
        if x.dtype not in FLOATS or x.bound <= self.limit:
            return x
        if not self.is_exact:
            return self.like(x, f"tanh({x} / {math.sqrt(x.bound):.3})", bound=1)
        if x.dtype in ("f32", "f64") and self.chance(0.7):
            return self.like(x, f"{x} - 16 * round({x} / 16)", bound=8)
        return self.like(x, self.one_of([f"fmod({x}, 13)", f"clip({x}, -30, 30)"]), bound=30)

    def indices(self, shape, extent):
        """Indices of both signs. Once in a while they are out of range, and the run stops."""
        if self.counters and not shape and self.chance(0.5):
            return f"{self.one_of(self.counters)} % {extent}"
        spread = f"reshape(arange({math.prod(shape)}), {list(shape)}) * {self.between(0, 7)}"
        wrapped = f"({self.load('i32', shape)} * 37 + {spread}) % {2 * extent} - {extent}"
        return f"{wrapped} + 2" if self.chance(0.04) else wrapped

    def subscript(self, shape):
        """The text of a subscript, and the shape that it picks."""
        items, picked, may_gather = [], [], True
        for extent in shape:
            if extent and may_gather and self.chance(0.25):
                own = self.one_of([(), (), (self.one_of(self.extents),), (2, 3)])
                if fits((*picked, *own, *shape[len(items) + 1 :])):
                    items.append(self.indices(own, extent))
                    picked, may_gather = [*picked, *own], False
                    continue
            low, high = self.between(0, extent // 3), self.between(extent // 2, extent)
            step = self.one_of([1, 1, 1, 2, 3])
            key = self.one_of([np.s_[:], np.s_[low:high:step], np.s_[high::-step]])
            parts = key.start, key.stop, key.step
            items.append(":".join("" if part is None else str(part) for part in parts))
            picked.append(len(range(extent)[key]))
        return f"[{', '.join(items) or '...'}]", tuple(picked)
