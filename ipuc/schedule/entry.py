"""An entry's function. Every worker runs all of it, and takes its own share of each kernel."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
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
from ipuc.schedule.barriers import Barriers
from ipuc.schedule.buffers import Buffer, Home
from ipuc.schedule.kernels import Routine
from ipuc.schedule.steps import Barrier, Claim, Kernel, Nested, Step, Visit, walk

_CYCLES_BETWEEN_POLLS = 50_000_000
_CYCLES_OF_A_STEP = 20
_CYCLES_OF_A_VISIT = 1_000_000
"""The host's code may take any time, and a poll costs little beside it."""
_MOST_STEPS = 128
"""In one function. LLVM takes a time that is quadratic in a function's length."""

# The start of a worker's state.
_RUN, _FUEL = Index(0), Index(1)
_CURSORS = 2
"""Two words for each stream: what is left of its window. All workers' are always the same."""


class Plan(NamedTuple):
    """All that has been decided for one entry."""

    steps: list[Step]
    inlined: Mapping[Value, Node]
    buffers: Mapping[Value, Buffer]
    routines: Mapping[Kernel, Routine]
    barriers: Barriers
    streams: Sequence[Stream]
    is_shared: bool


class Tables(NamedTuple):
    """What a program's entries share, numbered as each is first used."""

    tensors: dict[Home, int]
    faults: dict[Node, int]
    calls: dict[Node, int]
    sites: dict[Kernel | Barrier, int] | None
    """The steps whose times are logged, if any are."""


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
        self.functions: list[Function] = []
        builder = _FunctionBuilder(self, is_alone=not plan.is_shared)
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

    def part(self, steps: list[Step], is_alone: bool) -> str:
        """Build a function that takes some steps, and return its name."""
        builder = _FunctionBuilder(self, is_alone)
        builder.steps(steps)
        self.functions.append(builder.code.finish(f"{self.name}_part_{len(self.functions)}"))
        return self.functions[-1].name


class _FunctionBuilder:
    """Builds `(control, worker)`, which returns 1 if the work is to stop."""

    def __init__(self, entry: EntryCode, is_alone: bool) -> None:
        self._entry, self._plan, self._is_alone = entry, entry.plan, is_alone
        self._control = control = team.Control(entry.target)
        self.code = code = control.code
        self._worker, self._workers = code.parameter(), control[abi.WORKERS]
        self._arena, self._tensors = control[abi.ARENA], Memory(control[abi.TENSORS], WORD)
        self._scratch = control[abi.SCRATCH] + control[abi.SCRATCH_STRIDE] * self._worker
        self._state = Memory(self._scratch + entry.state_at, WORD)

    def runs(self) -> None:
        code, control, state = self.code, self._control, self._state
        window_words = 2 * len(self._plan.streams)
        for word in count(code, window_words):
            state[word + _CURSORS] = control[(word + abi.WINDOWS).value(code)]
        state[_RUN], state[_FUEL] = code.word(0), code.word(_CYCLES_BETWEEN_POLLS)
        with code.forever():
            code.leave_if(state[_RUN] >= control[abi.RUNS])
            self._trip(self._plan.steps)
            state[_RUN] += 1
        with code.when(self._worker.eq(0)):
            for word in count(code, window_words):
                control[(word + abi.WINDOWS).value(code)] = state[word + _CURSORS]

    def _trip(self, steps: list[Step]) -> None:
        """A loop's body. It visits the host now and then, for the sake of Ctrl-C and progress."""
        state = self._state
        state[_FUEL] -= _cycles(steps)
        with self.code.when(state[_FUEL] < 0):
            state[_FUEL] = self.code.word(_CYCLES_BETWEEN_POLLS)
            self._control.call_or_stop(team.VISIT, self._worker, state[_RUN], abi.POLL)
        self.steps(steps)

    def steps(self, steps: list[Step]) -> None:
        if len(steps) > 1 and len(list(walk(steps))) > _MOST_STEPS:
            middle = len(steps) // 2
            for half in (steps[:middle], steps[middle:]):
                self._control.call_or_stop(self._entry.part(half, self._is_alone), self._worker)
            return
        for step in steps:
            self._step(step)

    def _step(self, step: Step) -> None:
        match step:
            case Barrier():
                with self._timed(step):
                    self._control.call_or_stop(team.BARRIER)
            case Claim(node, value):
                word = self._entry.new_word(self._plan.buffers[value])
                self._state[word] = self._claim(node.attributes["stream"])
            case Visit(node) if self._is_alone:
                self._call_host(node)
            case Kernel() if self._is_alone or self._plan.routines[step].is_shared:
                self._kernel(step)
            case Nested() if self._is_alone or not self._plan.barriers.runs_alone(step):
                self._block(step)
            case _:
                with self.code.when(self._worker.eq(0)):
                    self._is_alone = True
                    self._step(step)
                    self._is_alone = False

    def _kernel(self, kernel: Kernel) -> None:
        routine = self._plan.routines[kernel]
        share: list[Operand] = [0, routine.tasks]
        if routine.is_shared and not self._is_alone:
            share = [(self._worker + edge) * routine.tasks / self._workers for edge in (0, 1)]
        arguments = map(self._argument, routine.arguments)
        with self._timed(kernel):
            failed = self.code.call(routine.function, *share, self._scratch, *arguments)
        if kernel.may_fault:
            with self.code.when(failed.ne(0)):
                self.code.return_(self._control.call(team.HALT))

    @contextmanager
    def _timed(self, step: Kernel | Barrier) -> Iterator[None]:
        sites = self._entry.tables.sites
        if sites is None:
            yield
            return
        start = self._control.call(logs.NOW, self._worker)
        yield
        self._control.call(logs.LOG, self._worker, sites.setdefault(step, len(sites)), start)

    def _call_host(self, node: Node) -> None:
        entry, calls = self._entry, self._entry.tables.calls
        values = (*node.inputs, *node.outputs)
        words = [entry.new_word((node, position)) for position in range(len(values) or 1)]
        for word, value in zip(words, values, strict=False):
            self._state[word] = self._argument(value) if value.type.size else self._arena
        self._control[abi.OPERANDS] = self._scratch + (entry.state_at + 8 * words[0].constant)
        request = abi.call_request(calls.setdefault(node, len(calls)))
        self._control.call_or_stop(team.VISIT, self._worker, self._state[_RUN], request)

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

    def _argument(self, key: Value | Node) -> Expr:
        tensors, faults, *_ = self._entry.tables
        if isinstance(key, Node):
            return self.code.word(faults.setdefault(key, len(faults) + 1))
        if word := self._entry.words.get(self._plan.buffers.get(key, key)):
            return self._state[word]
        buffer = self._plan.buffers[key]
        if buffer.home is None:
            return self.code.effect("add", self._arena, self.code.word(buffer.offset))
        return self._tensors[Index(tensors.setdefault(buffer.home, len(tensors)))]

    def _claim(self, stream: Stream) -> Expr:
        """The address of a stream's next transfer."""
        number, state = self._entry.streams[stream], self._state
        address, left = Index(_CURSORS + 2 * number), Index(_CURSORS + 2 * number + 1)
        with self.code.when(state[left].eq(0)):
            self._control.call_or_stop(
                team.REFILL, self._worker, state[_RUN], number, self._plan.is_shared
            )
            window = abi.WINDOWS + 2 * number
            state[address], state[left] = self._control[window], self._control[window + 1]
        claimed = state[address]
        state[address] = claimed + stream.type.nbytes
        state[left] -= 1
        return claimed


def _cycles(steps: list[Step]) -> int:
    """A rough time for some steps. The loops among them count their own trips."""
    total = _CYCLES_OF_A_STEP * (len(steps) + 1)
    for step in steps:
        if isinstance(step, Kernel):
            total += int(step.cycles)
        elif isinstance(step, Visit):
            total += _CYCLES_OF_A_VISIT
        elif isinstance(step, Nested) and step.node.op is blocks.if_:
            total += max(map(_cycles, step.bodies))
    return min(total, _CYCLES_BETWEEN_POLLS)
