"""An entry's function. Every worker runs all of it, and takes its own share of each kernel."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ipuc.bundle import abi
from ipuc.dtypes import DType
from ipuc.ir.declarations import Stream
from ipuc.ir.graph import Node, Value
from ipuc.loops.code import WORD, Cell
from ipuc.loops.index import Index
from ipuc.loops.instructions import Expr, Function, Operand
from ipuc.loops.memory import Memory
from ipuc.loops.target import Target
from ipuc.ops import control as blocks
from ipuc.schedule import team
from ipuc.schedule.barriers import Barriers
from ipuc.schedule.buffers import Buffer, Home
from ipuc.schedule.kernels import Routine
from ipuc.schedule.steps import Barrier, Claim, Kernel, Nested, Step

_CYCLES_BETWEEN_POLLS = 50_000_000
_CYCLES_OF_A_STEP = 20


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


class _Cursor(NamedTuple):
    """A worker's place in a stream's window. All workers' places are always the same."""

    address: Cell
    left: Cell


def entry_function(name: str, plan: Plan, tables: Tables, target: Target) -> Function:
    builder = _EntryBuilder(plan, tables, target)
    builder.build()
    return builder.code.finish(name, exported=True)


class _EntryBuilder:
    def __init__(self, plan: Plan, tables: Tables, target: Target) -> None:
        self._plan, self._tables = plan, tables
        self._control = control = team.Control(target)
        self.code = code = control.code
        self._worker, self._workers = code.parameter(), control[abi.WORKERS]
        self._arena, self._tensors = control[abi.ARENA], Memory(control[abi.TENSORS], WORD)
        self._scratch = control[abi.SCRATCH] + control[abi.SCRATCH_STRIDE] * self._worker
        self._run, self._fuel = code.cell(0), code.cell(_CYCLES_BETWEEN_POLLS)
        self._cursors = {stream: _Cursor(code.cell(0), code.cell(0)) for stream in plan.streams}
        self._words: dict[Value, Expr] = {}
        """Loops' counters, and the addresses of transfers."""
        self._is_alone = not plan.is_shared

    def build(self) -> None:
        code, control = self.code, self._control
        for stream in self._plan.streams:
            self._open_window(stream)
        with code.forever():
            code.leave_if(self._run.value >= control[abi.RUNS])
            self._trip(self._plan.steps)
            self._run.value += 1
        with code.when(self._worker.eq(0)):
            for stream, cursor in self._cursors.items():
                control[self._window(stream) + 1] = cursor.left.value

    def _trip(self, steps: list[Step]) -> None:
        """A loop's body. It visits the host now and then, for the sake of Ctrl-C and progress."""
        self._fuel.value -= _cycles(steps)
        with self.code.when(self._fuel.value < 0):
            self._fuel.value = _CYCLES_BETWEEN_POLLS
            self._control.call_or_stop(team.POLL, self._worker, self._run.value)
        self._steps(steps)

    def _steps(self, steps: list[Step]) -> None:
        for step in steps:
            match step:
                case Barrier():
                    self._barrier()
                case Claim(node, value):
                    self._words[value] = self._claim(node.attributes["stream"])
                case Kernel() if self._is_alone or self._plan.routines[step].is_shared:
                    self._kernel(step)
                case Nested() if self._is_alone or not self._plan.barriers.runs_alone(step):
                    self._block(step)
                case _:
                    with self.code.when(self._worker.eq(0)):
                        self._is_alone = True
                        self._steps([step])
                        self._is_alone = False

    def _barrier(self) -> None:
        if not self._is_alone:
            self._control.call_or_stop(team.BARRIER)

    def _kernel(self, kernel: Kernel) -> None:
        routine = self._plan.routines[kernel]
        share: list[Operand] = [0, routine.tasks]
        if routine.is_shared:
            share = [(self._worker + edge) * routine.tasks / self._workers for edge in (0, 1)]
        arguments = map(self._argument, routine.arguments)
        failed = self.code.call(routine.function, *share, self._scratch, *arguments)
        if kernel.may_fault:
            with self.code.when(failed.ne(0)):
                self.code.return_(self._control.call(team.HALT))

    def _block(self, block: Nested) -> None:
        code, node = self.code, block.node
        if node.op is blocks.repeat:
            for trip in code.loop(0, node.attributes["count"]):
                self._words[node.regions[0].parameters[0]] = trip
                self._trip(block.bodies[0])
            return
        condition = Memory(self._argument(node.inputs[0]), DType.bool)
        if node.op is blocks.while_:
            with code.forever():
                code.leave_if(~condition[Index()])
                self._trip(block.bodies[0])
            return
        with code.when(condition[Index()]):
            self._steps(block.bodies[0])
        with code.otherwise():
            self._steps(block.bodies[1])

    def _argument(self, key: Value | Node) -> Expr:
        if isinstance(key, Node):
            return self.code.word(self._tables.faults.setdefault(key, len(self._tables.faults) + 1))
        if key in self._words:
            return self._words[key]
        buffer, tensors = self._plan.buffers[key], self._tables.tensors
        if buffer.home is None:
            return self.code.effect("add", self._arena, self.code.word(buffer.offset))
        return self._tensors[Index(tensors.setdefault(buffer.home, len(tensors)))]

    def _window(self, stream: Stream) -> int:
        return abi.WINDOWS + 2 * self._plan.streams.index(stream)

    def _open_window(self, stream: Stream) -> None:
        cursor, window = self._cursors[stream], self._window(stream)
        cursor.address.value, cursor.left.value = self._control[window], self._control[window + 1]

    def _claim(self, stream: Stream) -> Expr:
        cursor, number = self._cursors[stream], self._plan.streams.index(stream)
        with self.code.when(cursor.left.value.eq(0)):
            self._barrier()
            self._control.call_or_stop(team.REFILL, self._worker, self._run.value, number)
            self._barrier()
            self._open_window(stream)
        address = cursor.address.value
        cursor.address.value = address + stream.type.nbytes
        cursor.left.value -= 1
        return address


def _cycles(steps: list[Step]) -> int:
    """A rough time for some steps. The loops among them count their own trips."""
    total = _CYCLES_OF_A_STEP * (len(steps) + 1)
    for step in steps:
        if isinstance(step, Kernel):
            total += int(step.cycles)
        elif isinstance(step, Nested) and step.node.op is blocks.if_:
            total += max(map(_cycles, step.bodies))
    return min(total, _CYCLES_BETWEEN_POLLS)
