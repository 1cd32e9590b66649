"""An entry's function. Every worker runs all of it, and takes its own share of each kernel.

With replicas, a crew takes each stretch of steps for each of its own replicas. Only at transfers,
exchanges and visits to the host do all workers act together.
"""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import NamedTuple

from ipuc.bundle import abi
from ipuc.dtypes import DType
from ipuc.ir.declarations import Stream
from ipuc.ir.graph import Node, Value
from ipuc.loops.code import WORD
from ipuc.loops.index import Index, count
from ipuc.loops.instructions import Expr, Function, Operand
from ipuc.loops.memory import Memory
from ipuc.loops.target import Target
from ipuc.ops import control as blocks
from ipuc.schedule import logs, team
from ipuc.schedule.balance import LONG_STRETCH, REBALANCE, Balance
from ipuc.schedule.crews import Crew
from ipuc.schedule.exchanges import copy_pieces
from ipuc.schedule.plan import Plan, Tables
from ipuc.schedule.routines import Routine
from ipuc.schedule.steps import (
    Barrier,
    Claim,
    Collect,
    Concurrent,
    Kernel,
    Nested,
    Post,
    Step,
    Visit,
    cycles_of,
    holds,
    walk,
)

_CYCLES_BETWEEN_POLLS = 50_000_000
_CYCLES_OF_A_STEP = 20
_CYCLES_OF_A_VISIT = 1_000_000
"""The host's code may take any time, and a poll costs little beside it."""
_MOST_STEPS = 128
"""In one function. LLVM takes a time that is quadratic in a function's length."""

_RUN = Index(abi.RUN)

# The start of a worker's state.
_FUEL = Index(0)
_CLOCK = 1
"""Two words."""
_CURSORS = 3
"""Two words for each stream: what is left of its window. All workers' are always the same."""


class _Setting(NamedTuple):
    """What is known of the workers that run some code."""

    is_alone: bool
    depth: int = 0
    has_replica: bool = True
    """Whether it runs for one replica, and not for all of the crew's."""


class EntryCode:
    """An entry's functions.

    A worker keeps its state in scratch memory, from the offset `state_at`. So any run of steps can
    be a function of its own, and LLVM has few values to carry through its many branches.
    """

    def __init__(
        self, name: str, plan: Plan, tables: Tables, state_at: int, target: Target
    ) -> None:
        self.name, self.plan, self.tables = name, plan, tables
        self.state_at, self.target = state_at, target
        self.streams = {stream: number for number, stream in enumerate(plan.streams)}
        self.words: dict[Hashable, Index] = {}
        """Where in the state each loop's counter is, and each address that others are told."""
        streaming = [
            step
            for step in walk(plan.steps)
            if isinstance(step, Kernel) and plan.routines[step].streamed
        ]
        self.next_streaming = {a: plan.routines[b] for a, b in itertools.pairwise(streaming)}
        is_long = cycles_of(plan.steps) >= LONG_STRETCH
        self.is_balanced = is_long and plan.is_shared and plan.replicas == 1
        self.functions: list[Function] = []
        builder = _FunctionBuilder(self, _Setting(not plan.is_shared), is_part=False)
        builder.runs()
        self.functions.append(builder.code.finish(name, exported=True))

    @property
    def scratch_bytes(self) -> int:
        return self.state_at + abi.aligned(self._state_words * WORD.itemsize)

    @property
    def _state_words(self) -> int:
        return _CURSORS + 2 * len(self.streams) + len(self.words)

    def new_word(self, key: Hashable) -> Index:
        return self.words.setdefault(key, Index(self._state_words))

    def part(self, steps: list[Step], setting: _Setting) -> str:
        """Build a function that takes some steps, and return its name."""
        builder = _FunctionBuilder(self, setting, is_part=True)
        builder.steps(steps)
        self.functions.append(builder.code.finish(f"{self.name}_part_{len(self.functions)}"))
        return self.functions[-1].name


class _FunctionBuilder:
    """Builds `(control, worker)`, which returns 1 if the work is to stop.

    A part also takes the worker's rank, its crew's size, and the replica.
    """

    def __init__(self, entry: EntryCode, setting: _Setting, is_part: bool) -> None:
        self._entry, self._plan, self._setting = entry, entry.plan, setting
        self._control = control = team.Control(entry.target)
        self.code = code = control.code
        self._worker = worker = code.parameter()
        workers = control[abi.WORKERS] if self._plan.is_shared else code.word(1)
        self._crew = self._everyone = Crew(worker, worker, workers, 0)
        self._replica = code.word(0)
        if is_part:
            self._crew = Crew(worker, code.parameter(), code.parameter(), setting.depth)
            self._replica = code.parameter()
        self._arena, self._tables = control[abi.ARENA], Memory(control[abi.TENSORS], WORD)
        self._scratch = control.scratch_of(worker)
        self._header = Memory(self._scratch, WORD)
        self._state = Memory(self._scratch + entry.state_at, WORD)
        is_replicated = self._plan.replicas > 1
        self._replicas = control[abi.REPLICAS] if is_replicated else code.word(1)
        self._stride = control[abi.REPLICA_STRIDE] if is_replicated else code.word(0)

    def runs(self) -> None:
        code, control, state = self.code, self._control, self._state
        window_words = 2 * len(self._plan.streams)
        for word in count(code, window_words):
            state[word + _CURSORS] = control[(word + abi.WINDOWS).value(code)]
        self._header[_RUN], state[_FUEL] = code.word(0), code.word(_CYCLES_BETWEEN_POLLS)
        with code.forever():
            code.leave_if(self._header[_RUN] >= control[abi.RUNS])
            self._poll(self._plan.steps)
            if self._plan.replicas > 1:
                crew = self._everyone.for_replicas(self._replicas)
                self._divide(crew, self._plan.steps, has_replica=False)
                self._everyone.wait(control)
            else:
                self.steps(self._plan.steps)
                self._rebalance(self._plan.steps)
            self._header[_RUN] += 1
        with code.when(self._worker.eq(0)):
            for word in count(code, window_words):
                control[(word + abi.WINDOWS).value(code)] = state[word + _CURSORS]

    def _poll(self, body: list[Step]) -> None:
        """Each loop visits the host now and then, for the sake of Ctrl-C and progress."""
        state, run = self._state, self._header[_RUN]
        state[_FUEL] -= _cycles(body)
        with self.code.when(state[_FUEL] < 0):
            state[_FUEL] = self.code.word(_CYCLES_BETWEEN_POLLS)
            if self._setting.depth or not any(isinstance(step, Barrier) for step in body):
                self._control.call_or_stop(team.POLL, self._worker, run)
            else:
                self._visit(abi.POLL)

    @property
    def _balance(self) -> Balance | None:
        if not self._entry.is_balanced or self._setting.depth or self._setting.is_alone:
            return None
        return Balance(
            self._crew, self._scratch, self._scratch + (self._entry.state_at + 8 * _CLOCK)
        )

    def _rebalance(self, body: list[Step]) -> None:
        """After a run or a trip, while no work is under way."""
        if self._balance and cycles_of(body) >= LONG_STRETCH and isinstance(body[-1], Barrier):
            with self.code.when(self._crew.rank.eq(0) & (self._crew.size > 1)):
                self._control.call(REBALANCE)
            self._step(body[-1])

    def _visit(self, request: int, operands: Sequence[Expr] = (), key: Hashable = None) -> None:
        entry = self._entry
        words = [entry.new_word((key, position)) for position in range(len(operands))]
        for word, operand in zip(words, operands, strict=True):
            self._state[word] = operand
        if words:
            self._control[abi.OPERANDS] = self._scratch + (entry.state_at + 8 * words[0].constant)
        self._control.call_or_stop(team.VISIT, self._worker, self._header[_RUN], request)

    def _call_part(self, crew: Crew, steps: list[Step], setting: _Setting) -> Expr:
        part = self._entry.part(steps, setting)
        return self._control.call(part, crew.worker, crew.rank, crew.size, self._replica).ne(0)

    def _divide(self, crew: Crew, steps: list[Step], has_replica: bool = True) -> None:
        setting = self._setting._replace(depth=crew.depth, has_replica=has_replica)
        with self.code.when(self._call_part(crew, steps, setting)):
            crew.abandon(self._control)

    def steps(self, steps: list[Step]) -> None:
        if len(steps) > 1 and len(list(walk(steps))) > _MOST_STEPS:
            middle = len(steps) // 2
            for half in (steps[:middle], steps[middle:]):
                with self.code.when(self._call_part(self._crew, half, self._setting)):
                    self.code.return_(1)
        elif self._setting.has_replica:
            for step in steps:
                self._step(step)
        else:
            for is_joint, group in itertools.groupby(steps, _is_joint):
                run = list(group)
                if is_joint:
                    for step in run:
                        self._joint_step(step)
                else:
                    for _ in self._each_replica(*self._everyone.replicas(self._replicas)):
                        self.steps(run)

    def _each_replica(self, start: Operand, stop: Operand) -> Iterator[Expr]:
        outer = self._setting, self._replica
        self._setting = self._setting._replace(has_replica=True)
        for replica in self.code.loop(start, stop):
            self._replica = replica
            yield replica
        self._setting, self._replica = outer

    @contextmanager
    def _first_of(self, crew: Crew) -> Iterator[None]:
        outer, self._setting = self._setting, self._setting._replace(is_alone=True)
        with self.code.when(crew.rank.eq(0)):
            yield
        self._setting = outer

    def _step(self, step: Step) -> None:
        is_alone = self._setting.is_alone
        match step:
            case Barrier() if is_alone:
                pass
            case Barrier():
                with self._timed(step):
                    self._crew.wait(self._control)
            case Claim(node, value):
                word = self._entry.new_word(self._plan.buffers[value])
                self._state[word] = self._claim(node.attributes["stream"])
            case Concurrent(bodies) if is_alone:
                self.steps([step for body in bodies for step in body])
            case Concurrent(bodies):
                crews = self._crew.for_sections([*map(cycles_of, bodies)])
                for crew, body in zip(crews, bodies, strict=True):
                    with self.code.when((crew.rank >= 0) & (crew.rank < crew.size)):
                        self._divide(crew, body)
            case Visit(node) if is_alone:
                calls = self._entry.tables.calls
                request = abi.call_request(calls.setdefault(node, len(calls)))
                self._visit(request, self._places(node), node)
            case Kernel() if is_alone or self._plan.routines[step].is_shared:
                self._kernel(step)
            case Nested() if is_alone or not self._plan.barriers.runs_alone(step):
                self._block(step)
            case _:
                with self._first_of(self._crew):
                    self._step(step)

    def _joint_step(self, step: Step) -> None:
        """A step that concerns all the replicas, or the host."""
        control, everyone = self._control, self._everyone
        if isinstance(step, Claim):
            self._step(step)
        elif isinstance(step, Post):
            with self._between_processes():
                everyone.wait(control)
                with self._first_of(everyone):
                    for replica in self._each_replica(0, self._replicas):
                        operands = self._number(step.node), replica, *self._places(step.node)
                        self._visit(abi.POST, operands, step)
        elif isinstance(step, Collect):
            everyone.wait(control)
            for replica in self._each_replica(*everyone.replicas(self._replicas)):
                copy_pieces(control, self._crew, step.node, replica, self._address)
            with self._between_processes(), self._first_of(everyone):
                self._visit(abi.COLLECT, [self._number(step.node)], step)
            everyone.wait(control)
        elif isinstance(step, Nested) and self._is_in_step(step):
            self._replica, _ = everyone.replicas(self._replicas)  # Any has the condition.
            self._block(step)
            self._replica = self.code.word(0)
        else:
            everyone.wait(control)
            with self._first_of(everyone):
                for _ in self._each_replica(0, self._replicas):
                    self._step(step)
            everyone.wait(control)

    def _is_in_step(self, block: Nested) -> bool:
        """Whether all replicas go the same way through a block, and all workers with them."""
        is_counted = block.node.op is blocks.repeat and not self._plan.barriers.runs_alone(block)
        return is_counted or holds(block, Claim | Collect)

    def _between_processes(self) -> AbstractContextManager[None]:
        return self.code.when(self._replicas < self._plan.replicas)

    def _number(self, exchange: Node) -> Expr:
        exchanges = self._entry.tables.exchanges
        return self.code.word(exchanges.setdefault(exchange, len(exchanges)))

    def _places(self, node: Node) -> list[Expr]:
        values = (*node.inputs, *node.outputs)
        return [self._argument(value) if value.type.size else self._arena for value in values]

    def _kernel(self, kernel: Kernel) -> None:
        routine = self._plan.routines[kernel]
        begin, end = (self._edge(routine, side) for side in (0, 1))
        following = self._following(kernel)
        arguments = map(self._argument, routine.arguments)
        with ExitStack() as clocks:
            clocks.enter_context(self._timed(kernel))
            if balance := self._balance:
                clocks.enter_context(balance.timing(routine.tasks, end - begin, kernel.cycles))
            failed = self.code.call(
                routine.function, self._scratch, begin, end, following, *arguments
            )
        if kernel.may_fault:
            with self.code.when(failed.ne(0)):
                self._everyone.abandon(self._control)

    def _edge(self, routine: Routine, side: int) -> Expr:
        """Where this worker's tasks start (side 0) or stop (side 1)."""
        if routine.is_shared and not self._setting.is_alone:
            return (self._balance or self._crew).edge(routine.tasks, side)
        return self.code.word(side * routine.tasks)

    def _following(self, kernel: Kernel) -> Operand:
        """Where this worker starts in the next weights that stream, so that they never pause."""
        if not (routine := self._entry.next_streaming.get(kernel)):
            return 0
        assert routine.streamed
        argument, tasks, period, size = routine.streamed
        first = self._edge(routine, 0)
        return self._argument(routine.arguments[argument]) + first % period / tasks * size

    @contextmanager
    def _timed(self, step: Kernel | Barrier) -> Iterator[None]:
        sites = self._entry.tables.sites
        if sites is None:
            yield
            return
        start = self._control.call(logs.NOW, self._worker)
        yield
        self._control.call(logs.LOG, self._worker, sites.setdefault(step, len(sites)), start)

    def _block(self, block: Nested) -> None:
        code, node = self.code, block.node
        if node.op is blocks.repeat:
            for trip in code.loop(0, node.attributes["count"]):
                self._state[self._entry.new_word(node.regions[0].parameters[0])] = trip
                self._trip(block.bodies[0])
            return
        condition = Memory(self._argument(node.inputs[0]), DType.bool)
        if node.op is blocks.while_:
            with code.forever():
                code.leave_if(~condition[Index()])
                self._trip(block.bodies[0])
            return
        with code.when(condition[Index()]):
            self.steps(block.bodies[0])
        with code.otherwise():
            self.steps(block.bodies[1])

    def _trip(self, body: list[Step]) -> None:
        self._poll(body)
        self.steps(body)
        self._rebalance(body)

    def _argument(self, key: Value | Node) -> Expr:
        if isinstance(key, Node):
            faults = self._entry.tables.faults
            return self.code.word(faults.setdefault(key, len(faults) + 1))
        if key not in self._plan.buffers:  # A loop's counter.
            return self._state[self._entry.words[key]]
        return self._address(key, self._replica)

    def _address(self, value: Value, replica: Expr) -> Expr:
        buffer, tensors = self._plan.buffers[value], self._entry.tables.tensors
        if self._plan.replicas == 1:
            replica = self.code.word(0)
        if isinstance(buffer.home, Stream):
            return self._state[self._entry.words[buffer]] + replica * buffer.home.type.nbytes
        if buffer.home is None:
            arena = self._arena + replica * self._stride
            return self.code.effect("add", arena, self.code.word(buffer.offset))
        table = Memory(self._tables[Index.below(self._plan.replicas, replica)], WORD)
        return table[Index(tensors.setdefault(buffer.home, len(tensors)))]

    def _claim(self, stream: Stream) -> Expr:
        """The address of a stream's next transfer."""
        number, state = self._entry.streams[stream], self._state
        address, left = Index(_CURSORS + 2 * number), Index(_CURSORS + 2 * number + 1)
        with self.code.when(state[left].eq(0)):
            self._control.call_or_stop(
                team.REFILL, self._worker, self._header[_RUN], number, self._plan.is_shared
            )
            window = abi.WINDOWS + 2 * number
            state[address], state[left] = self._control[window], self._control[window + 1]
        claimed = state[address]
        state[address] = claimed + self._replicas * stream.type.nbytes
        state[left] -= 1
        return claimed


def _is_joint(step: Step) -> bool:
    return holds(step, Claim | Visit | Post | Collect)


def _cycles(steps: list[Step]) -> int:
    """A rough time for some steps. The loops among them count their own trips."""
    total = _CYCLES_OF_A_STEP * (len(steps) + 1)
    for step in steps:
        if isinstance(step, Kernel):
            total += int(step.cycles)
        elif isinstance(step, Visit):
            total += _CYCLES_OF_A_VISIT
        elif isinstance(step, Concurrent) or (
            isinstance(step, Nested) and step.node.op is blocks.if_
        ):
            total += max(map(_cycles, step.bodies))
    return min(total, _CYCLES_BETWEEN_POLLS)
