"""Seeded random programs that are valid, and whose results hardly depend on rounding.

An *exact* program keeps every float a small integer, so that sums are the same in any order and
comparisons are safe. A *smooth* one has no step that jumps, and may take gradients and train.
"""

import math
from contextlib import nullcontext
from typing import NamedTuple

from tests.fuzz.catalogue import Catalogue
from tests.fuzz.writer import Tensor

_DEEPEST = 3


class Program(NamedTuple):
    text: str
    tolerance: float
    """For all but the streams whose names start with `near`."""
    seed: int


def random_program(seed):
    writer = _Statements(seed)
    text = writer.program()
    tolerance = 0 if writer.is_exact else {"f32": 2e-3, "f64": 1e-9}[writer.dtypes[0]]
    return Program(text, tolerance, seed)


class _Statements(Catalogue):
    def program(self):
        self.declarations += [f"replicas {self.replicas}"] * (self.replicas > 1)
        self.entry("graph main", self.one_of([1, 1, 2, 2, 3, 4, 6, 12]))
        if self.chance(0.15):
            self.entry("entry graph other", 2)
        return "\n".join([*self.declarations, *self.lines, ""])

    def entry(self, header, length):
        self.values, self.places, self.streams = list(self.variables), list(self.variables), {}
        self.lines.append(f"{header} {{")
        self.begin_anew()
        for _ in range(length):
            if self.ipus > 1 and self.chance(0.4):
                self.pipeline()
            else:
                with self.on_ipu(self.between(0, self.ipus - 1)):
                    self.statement()
        for x in dict.fromkeys([self.values[-1], *self.places]):
            self.store(x)
        self.lines.append("}")

    def on_ipu(self, ipu):
        return (
            self.block(f"virtual_graph({ipu})", is_scope=False) if self.ipus > 1 else nullcontext()
        )

    def statement(self):
        kinds = [self.compute] * 3 + [self.overwrite, self.overwrite, self.overwrite_part]
        kinds += [self.swap, self.begin_anew]
        if self.depth < _DEEPEST:
            kinds += [self.one_of([self.repeat, self.repeat, self.branch, self.loop_while])] * 2
            kinds += [self.one_of([self.call, self.call, self.park])]
        kinds += [self.any_op] * 5 if self.is_exact else [self.gradient, self.train] * 2
        self.one_of(kinds)()
        if self.chance(0.4):
            self.store(self.recent())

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

    def call(self):
        """A graph that overwrites its parameter, which at times is a `ref`."""
        place, x, name = self.place(), self.tame(self.recent()), self.name("g")
        a, b = (Tensor(self.name("p"), *each[1:]) for each in (place, x))
        outer = self.lines, self.values, self.places, self.counters
        self.lines, self.values, self.places, self.counters = [], [a, b], [a], []
        with self.block(f"graph {name}({a}, {b})"):
            self.body()
            self.emit(f"return {(result := self.chain(self.recent(), 2))}")
        self.declarations += self.lines
        self.lines, self.values, self.places, self.counters = outer
        for _ in range(self.between(1, 2)):
            self.like(result, f"{name}({'ref ' * self.chance(0.7)}{place}, {x})")

    def park(self):
        if not self.buffers or self.chance(0.3):
            self.buffers.append(self.recent()._replace(text=self.name("r"), bound=self.limit))
            _, dtype, shape, _ = buffer = self.buffers[-1]
            self.declarations.append(f"remote_buffer {buffer}: {dtype}{list(shape)} entries 3")
        buffer = self.one_of(self.buffers)
        x = self.tame(self.operand(buffer.dtype, buffer.shape))
        self.emit(f"remote_store({buffer}, ({self.indices((), 3)}) % 3, {x})")
        self.like(buffer, f"remote_load({buffer}, {self.between(0, 2)})")

    def pipeline(self):
        counter = self.name("k")
        with self.block(f"pipeline({self.between(1, 5)}) as {counter}"):
            self.counters.append(counter)
            for ipu in range(self.ipus):
                with self.on_ipu(ipu):
                    self.one_of([self.compute, self.compute, self.statement])()
            self.store(self.values[-1])

    def condition(self):
        own = self.own_condition()
        return f'all_reduce({own}, op="and")' if self.replicas > 1 else own

    def own_condition(self):
        if self.counters and self.chance(0.4):
            return f"{self.one_of(self.counters)} % 2 == 0"
        if self.is_exact and self.chance(0.5):
            return f"sum(cast({self.recent()} > 1, i32)) % 2 == 0"
        return self.load("bool", ())

    def body(self):
        for _ in range(self.between(0, 2)):
            self.statement()
        if self.chance(0.5):  # With no transfer, a small block runs on one worker.
            self.store(self.values[-1])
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
