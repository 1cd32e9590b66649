"""Seeded random programs that are valid, and whose results hardly depend on rounding.

An *exact* program keeps every float a small integer, so that sums are the same in any order and
comparisons are safe. A *smooth* one has no step that jumps, and may take gradients and train.
"""

import math
import random
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

_FLOATS = ("f32", "f64", "f16", "bf16")
_INTEGERS = ("i32", "i64", "i16", "i8", "u8", "u16", "u32", "u64")
_SMALL = (1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9)
_MEDIUM = (13, 16, 17, 24, 31, 32, 33, 48, 64, 67, 100, 128, 130)
_LONG = (0, 0, 257, 513, 600, 1100, 8193, 12288, 20011)
_ROUND = (32, 64, 128, 128, 256)
"""Products this wide may be laid out in blocks of columns."""
_MOST_ELEMENTS = 70_000
_DEEPEST = 3


class Program(NamedTuple):
    text: str
    tolerance: float


class _Tensor(NamedTuple):
    text: str
    dtype: str
    shape: tuple[int, ...]
    bound: float
    """Of the magnitudes of its floats. Integers wrap, and need none."""

    def __str__(self):
        return self.text


def random_program(seed):
    return _Writer(seed).program()


def _type(dtype, shape):
    return f"{dtype}{list(shape)}"


def _fits(shape):
    return len(shape) <= 4 and math.prod(max(extent, 1) for extent in shape) <= _MOST_ELEMENTS


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.one_of, self.between = self.random.choice, self.random.randint
        self.is_exact = self.chance(0.7)
        if self.is_exact:
            self.dtypes = [self.one_of(["f32", "i32"]), self.one_of(_FLOATS + _INTEGERS)]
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
        self.variables = []
        self.depth = self.names = 0

    def program(self):
        self.entry("graph main", self.between(3, 14))
        if self.chance(0.3):
            self.entry("entry graph other", 3)
        text = "\n".join([*self.declarations, *self.lines, ""])
        return Program(text, 0 if self.is_exact else {"f32": 2e-3, "f64": 1e-9}[self.dtypes[0]])

    def entry(self, header, length):
        self.values, self.places, self.streams = list(self.variables), list(self.variables), {}
        self.lines.append(f"{header} {{")
        self.begin_anew()
        self.statements(length)
        for place in self.places:
            self.store(place)
        self.lines.append("}")

    # Choices and text

    def chance(self, probability):
        return self.random.random() < probability

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def shape(self):
        ranks = [2] if self.is_round else [1, 2, 2, 2, 3]
        while not _fits(shape := self.random.choices(self.extents, k=self.one_of(ranks))):
            pass
        return tuple(shape)

    def emit(self, line):
        self.lines.append("  " * (self.depth + 1) + line)

    def let(self, text, dtype, shape, bound):
        value = _Tensor(self.name("t"), dtype, tuple(shape), bound)
        self.emit(f"{value}: {_type(dtype, shape)} = {text}")
        self.values.append(value)
        return value

    def like(self, x, text, shape=None, bound=None):
        return self.let(text, x.dtype, x.shape if shape is None else shape, bound or x.bound)

    def stream(self, kind, dtype, shape):
        """A new stream, or at times one that the program has used before."""
        key = kind, _type(dtype, shape)
        if key not in self.streams or self.chance(0.5):
            self.streams[key] = self.name("s")
            self.declarations.append(f"{kind} {self.streams[key]}: {key[1]}")
        return self.streams[key]

    @contextmanager
    def block(self, header):
        self.emit(f"{header} {{")
        outer = list(self.values), list(self.places), list(self.counters)
        self.depth += 1
        yield
        self.depth -= 1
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
        variable = _Tensor(self.name("v"), dtype, tuple(shape), self.limit)
        initial = self.between(0, 3) if self.is_exact else "uniform(low=-1, high=1)"
        self.declarations.append(f"var {variable}: {_type(dtype, shape)} = {initial}")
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
        if len(x.shape) == len(shape) and all(map(int.__ge__, x.shape, shape)):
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
        if x.dtype in _FLOATS or dtype not in _FLOATS:
            return self.let(f"cast({x}, {dtype})", dtype, x.shape, x.bound)
        return self.let(f"cast({x} & 15, {dtype})", dtype, x.shape, 15)

    def tame(self, x):
        """`x`, brought within the limit."""
        if x.dtype not in _FLOATS or x.bound <= self.limit:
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
                if _fits((*picked, *own, *shape[len(items) + 1 :])):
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

    # Expressions. Each takes a tensor, and gives another, or None if it doesn't apply.

    def expression(self, x):
        kinds = [self.unary, self.binary, self.binary, self.binary, self.view, self.part, self.join]
        kinds += [self.reduction, self.product, self.by_rows, self.scattered]
        kinds += [self.product] * 4 * self.is_round
        while (result := self.one_of(kinds)(x)) is None:
            pass
        return result

    def unary(self, x):
        if not self.is_exact:
            op = self.one_of(["tanh", "sigmoid", "sin", "gelu", "erf", "negate"])
            return self.like(x, f"{op}({self.tame(x)})", bound=self.limit)
        if self.chance(0.4):
            return self.cast(x, self.one_of(self.dtypes))
        form = self.one_of(["abs({})", "maximum({}, 1)", "{} + 3", "{} // 3", "{} * 2", "sign({})"])
        return self.like(x, form.format(self.tame(x)), bound=2 * min(x.bound, self.limit) + 3)

    def binary(self, x):
        a, b = self.random.sample([self.tame(x), self.tame(self.broadcastable(x))], 2)
        forms = [(f"{a} + {b}", a.bound + b.bound), (f"{a} - {b}", a.bound + b.bound)]
        forms += [(f"{a} * {b}", a.bound * b.bound)]
        if self.is_exact:
            choices = f"minimum({a}, {b})", f"where({a} > 1, {a}, {b})"
            forms += [(text, max(a.bound, b.bound)) for text in choices]
        text, bound = self.one_of(forms)
        return self.like(x, text, bound=bound)

    def view(self, x):
        rank, kind = len(x.shape), self.between(0, 3)
        order = self.random.sample(range(rank), rank)
        permuted = [x.shape[axis] for axis in order]
        if kind == 0 and rank > 1:
            return self.like(x, f"transpose({x}, {order})", permuted)
        if kind == 1 and rank:
            return self.like(x, f"flip({x}, {order[0]})")
        if kind == 2:
            cut = self.between(0, rank)
            shape = self.one_of([permuted, [math.prod(permuted[:cut]), *permuted[cut:]]])
            return self.like(x, f"reshape({x}, {shape})", shape) if _fits(shape) else None
        shape = [self.one_of(self.extents), *x.shape]
        return self.like(x, f"broadcast_to({x}, {shape})", shape) if _fits(shape) else None

    def part(self, x):
        subscript, shape = self.subscript(x.shape)
        return self.like(x, f"{x}{subscript}", shape)

    def join(self, x):
        if not x.shape:
            return None
        axis, shape = self.random.randrange(len(x.shape)), list(x.shape)
        more = self.one_of([0, 1, 3, shape[axis]])
        other, shape[axis] = [*shape[:axis], more, *shape[axis + 1 :]], shape[axis] + more
        if not _fits(shape):
            return None
        if self.chance(0.3):
            widths = [[(a - b) // 2, (a - b + 1) // 2] for a, b in zip(shape, x.shape, strict=True)]
            return self.like(x, f"pad({x}, {widths})", shape)
        a, b = self.random.sample([x, self.operand(x.dtype, other)], 2)
        return self.like(x, f"concat([{a}, {b}], axis={axis})", shape, max(a.bound, b.bound))

    def reduction(self, x):
        if not x.shape:
            return None
        axes = self.random.sample(range(len(x.shape)), self.between(1, len(x.shape)))
        count, keeps = math.prod(x.shape[axis] for axis in axes), self.chance(0.5)
        others = ["max", "min", "argmax", "any"] if self.is_exact else ["mean", "logsumexp"]
        op, x = self.one_of(["sum", self.one_of(others)]) if count else "sum", self.tame(x)
        axes = axes[0] if op == "argmax" else axes
        shape = np.empty(x.shape, bool).any(tuple(np.ravel(axes)), keepdims=keeps).shape
        arguments = f"axis={axes}, keepdims={str(keeps).lower()}"
        if op == "argmax":
            return self.let(f"argmax({x}, {arguments})", "i32", shape, 0)
        if op == "any":
            return self.like(x, f"cast(any({x} > 3, {arguments}), {x.dtype})", shape, 1)
        bound = x.bound * count if op == "sum" else x.bound + 12
        return self.like(x, f"{op}({x}, {arguments})", shape, bound)

    def product(self, x):
        if len(x.shape) < 2:
            return None
        (*batch, rows, columns), extent = x.shape, self.one_of(self.extents)
        is_left, own_batch = self.chance(0.6), self.one_of([batch, []])
        depth = columns if is_left else rows
        other = (*own_batch, *((depth, extent) if is_left else (extent, depth)))
        shape = (*batch, *((rows, extent) if is_left else (extent, columns)))
        if not (_fits(other) and _fits(shape) and depth < 2000):
            return None
        a, b = self.tame(x), self.tame(self.operand(x.dtype, other))
        text = f"{a} @ {b}" if is_left else f"{b} @ {a}"
        return self.like(x, text, shape, a.bound * b.bound * depth)

    def by_rows(self, x):
        """A reduction whose result goes back to each element, as in a softmax."""
        if not x.shape or 0 in x.shape:
            return None
        x, axis = self.tame(x), self.one_of([-1, -1, 0])
        if self.is_exact:
            return self.like(x, f"max({x}, axis={axis}, keepdims=true) - {x}", bound=2 * x.bound)
        if self.chance(0.5):
            return self.like(x, f"softmax({x}, axis={axis})", bound=1)
        weight, bias = (self.tame(self.operand(x.dtype, x.shape[-1:])) for _ in range(2))
        return self.like(x, f"layer_norm({x}, {weight}, {bias}, eps=0.1)", bound=20)

    def scattered(self, x):
        if not x.shape or 0 in x.shape:
            return None
        axis, shape = self.random.randrange(len(x.shape)), list(x.shape)
        shape[axis] = self.one_of(self.extents)
        if not _fits(shape):
            return None
        indices = self.indices(shape, x.shape[axis])
        if self.chance(0.3):
            return self.like(x, f"take_along_axis({x}, {indices}, axis={axis})", shape)
        x, updates = self.tame(x), self.tame(self.operand(x.dtype, shape))
        text = f"{self.one_of(['scatter', 'scatter_add'])}({x}, {indices}, {updates}, axis={axis})"
        return self.like(x, text, bound=x.bound + updates.bound * shape[axis])

    def chain(self, x, longest):
        for _ in range(self.between(1, longest)):
            x = self.expression(x)
        return x

    # Statements

    def statements(self, count):
        kinds = [self.compute] * 3 + [self.overwrite, self.overwrite, self.overwrite_part]
        kinds += [self.swap, self.begin_anew]
        if self.depth < _DEEPEST:
            kinds += [self.one_of([self.repeat, self.repeat, self.branch, self.loop_while])] * 2
        if not self.is_exact:
            kinds += [self.gradient, self.train]
        for _ in range(count):
            self.one_of(kinds)()
            if self.chance(0.3):
                self.store(self.recent())
        self.store(self.values[-1])

    def store(self, x):
        self.emit(f"host_store({self.stream('d2h_stream', x.dtype, x.shape)}, {x})")

    def compute(self):
        self.chain(self.recent(), 4)

    def begin_anew(self):
        self.fresh(self.one_of(self.dtypes), self.shape())

    def place(self):
        """A variable or a local to overwrite."""
        if not self.places or self.chance(0.15):
            x = self.tame(self.recent())
            self.places.append(self.like(x, x.text, bound=self.limit))
        return self.one_of(self.places)

    def overwrite(self):
        place = self.place()
        x = self.binary(place) if self.chance(0.6) else self.chain(place, 2)
        if (x.dtype, x.shape) != (place.dtype, place.shape):
            x = self.operand(place.dtype, place.shape)
        self.emit(f"{place} <- {self.tame(x)}")

    def overwrite_part(self):
        place = self.place()
        subscript, shape = self.subscript(place.shape)
        self.emit(f"{place}{subscript} <- {self.tame(self.operand(place.dtype, shape))}")

    def swap(self):
        a = self.place()
        twins = [b for b in self.places if b != a and (b.dtype, b.shape) == (a.dtype, a.shape)]
        b = self.one_of(twins) if twins else self.variable(a.dtype, a.shape)
        other = self.tame(self.binary(a)) if self.chance(0.4) else a
        self.emit(f"{a}, {b} <- {b}, {other}")

    def condition(self):
        if self.counters and self.chance(0.4):
            return f"{self.one_of(self.counters)} % 2 == 0"
        if self.is_exact and self.chance(0.5):
            return f"sum(cast({self.recent()} > 1, i32)) % 2 == 0"
        return self.load("bool", ())

    def body(self):
        self.statements(self.between(0, 2))
        if self.chance(0.5):
            self.lines.pop()  # With no transfer, a small block runs on one worker.
        self.one_of([self.overwrite, self.overwrite, self.overwrite_part, self.swap])()

    def repeat(self):
        self.place()
        counter = self.name("k")
        with self.block(f"repeat({self.one_of([0, 1, 2, 2, 2, 3, 3])}) as {counter}"):
            self.counters.append(counter)
            self.body()

    def branch(self):
        self.place()
        with self.block(f"if ({self.condition()})"):
            self.body()
        if self.chance(0.6):
            with self.block("else"):
                self.body()

    def loop_while(self):
        self.place()
        counter = self.name("n")
        self.emit(f"{counter} = cast({self.condition()}, i32)")
        with self.block(f"while ({counter} < {self.between(1, 3)})"):
            self.counters.append(counter)
            self.body()
            self.emit(f"{counter} <- {counter} + 1")

    def loss(self, x):
        """A scalar that depends on `x`, at times through a loop."""
        x = self.tame(self.chain(x, 3))
        if self.chance(0.3):
            x = self.like(x, x.text, bound=self.limit)
            with self.block("repeat(3)"):
                self.emit(f"{x} <- {self.tame(self.binary(x))}")
        return f"sum(sin({x})) / {max(1, math.prod(x.shape)) ** 0.5:.4}"

    def gradient(self):
        x = self.tame(self.recent())
        x = self.like(x, f"{x} * 0.5")
        self.like(x, f"grad({self.loss(x)}, wrt=[{x}])", bound=100)

    def train(self):
        weight = self.variable(self.dtypes[0], self.shape())
        optimizer = self.one_of(["sgd(lr=0.1)", "sgd(lr=0.1, momentum=0.9)", "adam(eps=0.01)"])
        with self.block(f"train({optimizer}, micro_batches={self.between(1, 2)}, wrt=[{weight}])"):
            self.emit(f"identity_loss({self.loss(weight)})")
