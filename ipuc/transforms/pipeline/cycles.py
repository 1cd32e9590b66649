"""Builds a pipeline's three loops over cycles: to fill it, to keep it full, and to flush it.

In a slot, each stage computes, and then what other IPUs need is copied. A value waits for a later
stage in a *stash*: a ring with an entry for each micro-batch that may be on its way.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ipuc.dtypes import TensorType
from ipuc.ir.builder import Builder
from ipuc.ir.graph import Graph, Region, Value
from ipuc.ops import control
from ipuc.ops.creation import zeros
from ipuc.ops.indexing import put, take
from ipuc.ops.placement import Place, ipu_copy
from ipuc.ops.tensor import Tensor
from ipuc.transforms.pipeline.stages import Stages
from ipuc.transforms.pipeline.timetable import Timetable
from ipuc.transforms.rewriter import Rewriter, tensors, values_of

PHASES = ("fill", "steady", "flush")


class _Task(NamedTuple):
    """A stage's work, or the copies from it to one IPU."""

    stage: int
    destination: int | None = None


@dataclass(eq=False)
class _Stash:
    value: Value
    writer: _Task
    depth: int = 1

    @property
    def type(self) -> TensorType:
        dtype, shape = self.value.type
        return TensorType(dtype, (self.depth, *shape) if self.depth > 1 else shape)


_State = dict[Value | _Stash, Tensor]
"""What the loops carry: the pipeline's own carried values, and the stashes."""


def overlapped(builder: Builder, found: Stages, table: Timetable, count: int) -> list[Value]:
    return _Cycles(builder, found, table, count).build()


class _Cycles:
    def __init__(self, builder: Builder, found: Stages, table: Timetable, count: int) -> None:
        self._builder, self._found, self._table, self._count = builder, found, table, count
        self._mark, self._graph = functools.cache(Place.mark), functools.cache(self._stage_graph)
        self._stashes: dict[tuple[Value, int], _Stash] = {}
        self._reads: dict[tuple[_Task, Value], _Stash] = {}
        for number, stage in enumerate(found.stages):
            for value in stage.needs:
                if found.homes.get(value, number) < number:
                    self._route(value, _Task(number))

    def _route(self, value: Value, reader: _Task) -> None:
        home, slots = self._found.homes[value], self._table.slots
        writer, ipu = _Task(home), self._place(reader).ipu
        is_sent = reader.destination is None and slots[home] < slots[reader.stage]
        if is_sent and ipu != self._place(writer).ipu:
            writer = _Task(home, ipu)
            self._route(value, writer)
        stash = self._stashes.setdefault((value, self._place(writer).ipu), _Stash(value, writer))
        self._reads[reader, value] = stash
        waits = self._table.delay(reader.stage) - self._table.delay(home)
        under_way = waits + (self._turn(writer) < self._turn(reader))
        stash.depth = max(stash.depth, min(under_way, self._count))

    def _place(self, task: _Task) -> Place:
        own = self._found.stages[task.stage].place
        return own if task.destination is None else Place(task.destination)

    def _turn(self, task: _Task) -> tuple[int, ...]:
        """The order within a cycle. Later stages go first, which frees an entry of each stash."""
        slot = self._table.slots[task.stage]
        return slot % self._table.period, task.destination is not None, -slot, task.stage

    def _written(self, task: _Task) -> list[_Stash]:
        return [stash for stash in self._stashes.values() if stash.writer == task]

    def _updated(self, task: _Task) -> dict[Value, Value]:
        """The carried values that a task sets, each with its next value."""
        pairs = self._found.nexts.items()
        return {old: new for old, new in pairs if _Task(self._found.homes[old]) == task}

    def _stage_graph(self, number: int) -> tuple[Graph, Sequence[Value]]:
        """And the values that it takes."""
        stage, task = self._found.stages[number], _Task(number)
        results = (*self._updated(task).values(), *(each.value for each in self._written(task)))
        open_ = Region((), tuple(stage.nodes), results)
        body = Rewriter().region(Region(open_.captures, open_.nodes, results))
        name = f"stage{number}{'.backward' * stage.place.backward}"
        return Graph(name, body, self._builder.span), open_.captures

    def build(self) -> list[Value]:
        builder, latency, count = self._builder, self._table.latency, self._count
        firsts = {value: Tensor(builder, first) for value, first in self._found.firsts.items()}
        state: _State = {value: firsts[value] for value in self._found.nexts}
        for stash in self._stashes.values():
            with builder.marked(self._mark(self._place(stash.writer))):
                (state[stash],) = zeros.apply(builder, stash.type)
            state[stash].value.name = f"{stash.value.name or 'value'}.stash"
        ranges = range(latency), range(latency, count), range(max(latency, count), count + latency)
        for name, cycles in zip(PHASES, ranges, strict=True):
            state = self._loop(name, cycles, state)
        return [state.get(value, first).value for value, first in firsts.items()]

    def _loop(self, name: str, cycles: range, firsts: _State) -> _State:
        copies = (stash.writer for stash in self._stashes.values())
        tasks = dict.fromkeys((*map(_Task, range(len(self._found.stages))), *copies))

        def cycle(trip: Tensor, carried: list[Tensor]) -> list[Tensor]:
            trip.value.name, state = name, dict(zip(firsts, carried, strict=True))
            for task in sorted(tasks, key=self._turn):
                with self._builder.marked(self._mark(self._place(task))):
                    state |= self._if_active(task, trip, cycles, state)
            return list(state.values())

        lasts = control.build_repeat(self._builder, len(cycles), list(firsts.values()), cycle)
        for first, last in zip(firsts.values(), lasts, strict=True):
            last.value.name = first.value.name
        return dict(zip(firsts, lasts, strict=True))

    def _if_active(self, task: _Task, trip: Tensor, cycles: range, state: _State) -> _State:
        first = cycles.start - self._table.delay(task.stage)
        last = first + max(len(cycles), 1) - 1
        if last < 0 or first >= self._count:
            return {}
        batch = trip + first if first > 0 else trip - -first if first else trip
        batch.value.name = batch.value.name or "micro_batch"
        if (first >= 0 and last < self._count) or not cycles:
            return self._run(task, batch, state)
        keys: list[Value | _Stash] = [*self._updated(task), *self._written(task)]
        olds = [state[key] for key in keys]

        def active(own: list[Tensor]) -> list[Tensor]:
            changes = self._run(task, batch, state | dict(zip(keys, own, strict=True)))
            return [changes[key] for key in keys]

        branches = [control.build_region(self._builder, olds, each) for each in (active, list)]
        bounds = [batch >= 0] if first < 0 else []
        bounds += [batch < self._count] if last >= self._count else []
        condition = functools.reduce(Tensor.__and__, bounds)
        news = control.add_block(self._builder, control.if_, [condition, *olds], {}, *branches)
        return dict(zip(keys, news, strict=True))

    def _run(self, task: _Task, batch: Tensor, state: _State) -> _State:
        builder, updated, written = self._builder, self._updated(task), self._written(task)

        def fetch(value: Value) -> Tensor:
            if stash := self._reads.get((task, value)):
                return take(state[stash], batch % stash.depth) if stash.depth > 1 else state[stash]
            return (
                batch if value is self._found.counter else state.get(value, Tensor(builder, value))
            )

        if task.destination is None:
            graph, needs = self._graph(task.stage)
            arguments = values_of(map(fetch, needs))
            results = tensors(builder, builder.add(control.call, arguments, {"graph": graph}))
        else:
            results = [ipu_copy(fetch(stash.value), task.destination) for stash in written]
        changes: _State = {**dict(zip(updated, results, strict=False))}
        for stash, new in zip(written, results[len(updated) :], strict=True):
            changes[stash] = put(state[stash], batch % stash.depth, new) if stash.depth > 1 else new
        for key, new in changes.items():
            new.value.name = state[key].value.name
        return changes
