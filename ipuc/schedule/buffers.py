"""Gives each stored value a buffer, and lets the two ends of a move share one where they can.

This is the coalescing of a register allocator. Steps are numbered in the order written, a value
lives from its step to its last read, and values may share a buffer if their lives don't overlap.
"""

import bisect
from collections.abc import Set
from dataclasses import dataclass
from typing import NamedTuple

from ipuc.ir.declarations import Stream, Variable
from ipuc.ir.graph import Mark, Node, Region, Value
from ipuc.ops import control, state
from ipuc.ops.creation import constant
from ipuc.schedule.phases import phase_of
from ipuc.schedule.steps import (
    Blocks,
    Claim,
    Collect,
    Kernel,
    Move,
    Nested,
    Post,
    Read,
    Step,
    Visit,
    walk,
)


class Time(NamedTuple):
    step: int
    tick: int = 0
    """Nest `n` of a kernel reads in step at tick `2n`, and writes at `2n + 1`."""


class Life(NamedTuple):
    start: Time
    end: Time


_LAST_TICK = 1 << 20

Home = Variable | Stream | Node
"""Memory outside the arena: a variable, a stream's window, or a `constant` node's values."""


@dataclass(eq=False)
class Buffer:
    size: int
    values: list[Value]
    home: Home | None
    lives: list[Life]
    """When it holds something that is needed: in order, and apart from each other."""
    offset: int = 0
    """Its place in the arena, if it has no home."""
    ipu: int = 0
    blocks: Blocks | None = None
    """Its layout, if that is not row-major."""

    @property
    def start(self) -> Time:
        return self.lives[0].start

    @property
    def end(self) -> Time:
        return self.lives[-1].end

    def overlaps(self, other: Buffer) -> bool:
        fewer, more = sorted((self, other), key=lambda each: len(each.lives))
        return any(more.lives[more._during(life)] for life in fewer.lives)

    def absorb(self, other: Buffer) -> None:
        self.values += other.values
        self.home = self.home or other.home
        for life in other.lives:
            met = self._during(life)
            starts, ends = zip(life, *self.lives[met], strict=True)
            self.lives[met] = [Life(min(starts), max(ends))]

    def _during(self, life: Life) -> slice:
        """Which of its lives share some time with another."""
        return slice(
            bisect.bisect_left(self.lives, life.start, key=lambda each: each.end),
            bisect.bisect_right(self.lives, life.end, key=lambda each: each.start),
        )


def assign_buffers(
    entry: Region, steps: list[Step], tied: list[list[Value]], unguarded: Set[Value]
) -> dict[Value, Buffer]:
    """`tied` has groups of values that share a buffer whatever their lives.

    What is `unguarded` is written even after a run has stopped, so it never lies in a variable.
    """
    lives = _Lives(entry, steps)
    buffers = {
        value: Buffer(
            value.type.nbytes, [value], lives.homes.get(value), [Life(start, lives.ends[value])]
        )
        for value, start in lives.starts.items()
    }

    def merge(a: Buffer, b: Buffer) -> None:
        if a is not b:
            a, b = (a, b) if len(a.values) >= len(b.values) else (b, a)
            a.absorb(b)
            buffers.update(dict.fromkeys(b.values, a))

    for first, *others in (*tied, *lives.tied):
        for other in others:
            merge(buffers[first], buffers[other])
    # The innermost moves run most often, so they choose first.
    moves = [ends for _, ends in sorted(lives.moves, key=lambda each: -each[0])]
    for source, result in moves:
        a, b = buffers[source], buffers[result]
        if not a.home and not b.home and not a.overlaps(b):
            merge(a, b)
    origins = {(buffers[result], buffers[source].home) for source, result in moves}
    for source, result in moves:
        new, old = buffers[source], buffers[result]
        if isinstance(old.home, Variable) and not new.home and not new.overlaps(old):
            # A run that stops early must leave the variable's own value, not something half made.
            grows_from_it = (new, old.home) in origins
            is_safe = new.start.step > lives.last_stop or grows_from_it
            if is_safe and unguarded.isdisjoint(new.values):
                merge(new, old)
        elif not new.home and lives.claims.get(result, new.end) < new.start <= new.end < old.start:
            merge(new, old)  # All its life lies within that of the output's transfer.
    for kernel in walk(steps):
        if isinstance(kernel, Kernel) and kernel.ipu is not None:
            for value in kernel.kept:
                buffers[value].ipu = kernel.ipu
    return buffers


def keep_apart(buffers: list[Buffer]) -> None:
    """Let each live until all have begun."""
    latest = max(buffer.start for buffer in buffers)
    for buffer in buffers:
        buffer.lives[-1] = Life(buffer.lives[-1].start, max(buffer.end, latest))


def _last_tick(kernel: Kernel, number: int, read: Read) -> int:
    """A later nest may overwrite rows that the same task has read, and no other will."""
    if read.in_step:
        return 2 * number
    is_by_rows = not kernel.is_tiled and kernel.splits <= read.splits
    return 2 * number + 1 if is_by_rows else _LAST_TICK


class _Lives:
    def __init__(self, entry: Region, steps: list[Step]) -> None:
        self.starts: dict[Value, Time] = {}
        self.ends: dict[Value, Time] = {}
        self.homes: dict[Value, Home] = {}
        self.tied: list[list[Value]] = []
        """Values that must share a buffer."""
        self.moves: list[tuple[int, tuple[Value, Value]]] = []
        """Each move's depth in loops, and its two ends."""
        self.claims: dict[Value, Time] = {}
        self.last_stop = 0
        self._now = 0
        self._read_in_phase: dict[Mark, list[Value]] = {}
        self._loops: list[tuple[int, set[Value]]] = []
        """For each open loop, its first step, and the values from before it that it reads."""
        by_variable: dict[Variable, list[Value]] = {}
        for node in entry.walk():
            if node.op in (state.read, state.write, state.read_const, constant):
                (value,) = node.outputs or node.inputs
                self.homes[value] = node.attributes.get("variable", node)
                self._define(value, Time(0))
                if node.op in (state.read, state.write):
                    by_variable.setdefault(node.attributes["variable"], []).append(value)
        self.tied += by_variable.values()
        self._visit(steps)
        for node in entry.nodes:
            if node.op is state.write:
                self._read(node.inputs[0], self._next())

    def _next(self) -> Time:
        self._now += 1
        return Time(self._now)

    def _define(self, value: Value, time: Time) -> None:
        self.starts[value] = self.ends[value] = time

    def _read(self, value: Value, time: Time) -> None:
        if value in self.starts:  # A loop's counter is in no buffer.
            self.ends[value] = max(self.ends[value], time)
            for start, reads in self._loops:
                if self.starts[value].step < start:
                    reads.add(value)

    def _visit(self, steps: list[Step]) -> None:
        for step in steps:
            now = self._next()
            match step:
                case Kernel():
                    self._kernel(step, now)
                case Move(node):
                    self._define(node.outputs[0], now._replace(tick=1))
                    for source in self.starts.keys() & node.inputs:
                        self._read(source, now)
                        self.moves.append((len(self._loops), (source, node.outputs[0])))
                case Claim(node, value):
                    self._define(value, now)
                    self.claims[value] = now
                    self.homes[value], self.last_stop = node.attributes["stream"], now.step
                case Visit(node):
                    for value in node.inputs:
                        self._read(value, now._replace(tick=_LAST_TICK))
                    for value in node.outputs:
                        self._define(value, now)
                    self.last_stop = now.step
                case Post(node):
                    for value in node.outputs:
                        self._define(value, now)
                case Collect(node):
                    for value in (*node.inputs, *node.outputs):
                        self._read(value, now._replace(tick=_LAST_TICK))
                case Nested():
                    self._block(step, now)

    def _kernel(self, kernel: Kernel, now: Time) -> None:
        for number, nest in enumerate(kernel.nests):
            for read in nest.reads:
                self._read(read.value, now._replace(tick=_last_tick(kernel, number, read)))
            for value in nest.outputs:
                if value in kernel.kept:
                    self._define(value, now._replace(tick=2 * number + 1))
            self.tied += ([node.inputs[0], *node.outputs] for node in nest.scatters)
        if kernel.may_fault:
            self.last_stop = now.step
        # Reusing memory within a phase would take a barrier.
        if phase := phase_of(kernel.nests[0].nodes[0]):
            earlier = self._read_in_phase.setdefault(phase, [])
            for value in earlier:
                self._read(value, now._replace(tick=_LAST_TICK))
            earlier += [read.value for read in kernel.inputs]

    def _block(self, block: Nested, now: Time) -> None:
        node, is_loop = block.node, block.node.op is not control.if_
        for value in node.inputs:
            self._read(value, now)
        if is_loop:
            self._loops.append((self._now + 1, set()))
        groups = [control.carried(node.inputs, node), node.outputs]
        for region, body in zip(node.regions, block.bodies, strict=True):
            groups += [control.carried(region.parameters, node), region.results]
            start = self._next()
            for value in groups[-2]:
                self._define(value, start)
            self._visit(body)
            end = self._next()
            for value in region.results:
                self._read(value, end)
        if is_loop:
            self.last_stop = end.step
            for value in self._loops.pop()[1]:  # The next trip reads it again.
                self._read(value, end)
        after = self._next()
        for value in node.outputs:
            self._define(value, after)
        self.tied += map(list, zip(*groups, strict=True))
