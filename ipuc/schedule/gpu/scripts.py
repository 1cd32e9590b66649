"""Divides an entry between the GPU's own loops and the commands of the host.

A small entry is one *persistent* launch, as on an IPU: it makes all the runs, and its waves meet at
barriers. In any other, each wave is a launch, and only blocks that are small, long or decided by
data are persistent. The host keeps what a launch cannot do: cuBLAS, calls and exchanges.
"""

import math
from collections import Counter
from collections.abc import Iterator

from ipuc.bundle import commands
from ipuc.bundle.commands import Command, Matrices, Place, Script
from ipuc.ir.declarations import Stream
from ipuc.ir.graph import Node, Value
from ipuc.loops.instructions import Function
from ipuc.loops.printer import print_function
from ipuc.loops.target import Target
from ipuc.ops import control
from ipuc.schedule.buffers import Buffer
from ipuc.schedule.gpu.cublas import strided
from ipuc.schedule.gpu.launches import LaunchBuilder
from ipuc.schedule.gpu.waves import MOST_KERNELS, Around, Stage, Strand, Wave, Waves, every_stage
from ipuc.schedule.plan import Plan, Tables
from ipuc.schedule.steps import Claim, Collect, Kernel, Step, Visit, cycles_of, holds, walk

SMALL_WAVE = 1500
"""Cycles of each processor. A larger wave gains from a launch, which can hold more blocks."""
LARGE_WAVE = 100_000
"""Beside this, it costs little for the host to decide a branch."""
_MOST_UNROLLED = 256
_MOST_TRANSFER_BYTES = 64 << 20
_MANY_TURNS = 8


class ScriptWriter:
    def __init__(
        self, plan: Plan, tables: Tables, target: Target, functions: dict[str, Function]
    ) -> None:
        """`functions` has the launches of all entries, by their text, so equal ones are one."""
        assert target.gpu
        self.plan, self.tables, self.target, self._gpu = plan, tables, target, target.gpu
        self._functions = functions
        self._numbers: dict[object, int] = {}
        self.contents: dict[int, list[Stage]] = {}
        """What each launch and each call of cuBLAS does, by its `id`, for people to read."""
        for kernel in (step for step in walk(plan.steps) if isinstance(step, Kernel)):
            for check in (x for x in plan.routines[kernel].arguments if isinstance(x, Node)):
                tables.faults.setdefault(check, len(tables.faults) + 1)  # The earliest wins.
        stages = Waves(plan.barriers, plan.routines).of(plan.steps)
        makes_runs = self._can_persist(stages, SMALL_WAVE) and plan.replicas == 1
        found = [*(self._launch(stages, True) if makes_runs else self._commands(stages))]
        if tables.sites is not None:
            found += self._launch([Wave()])
        self.script = Script(found, makes_runs)

    def place_of(self, value: Value) -> Place:
        buffer, tensors = self.plan.buffers.get(value), self.tables.tensors
        if buffer is None:
            return Place("counter", self._number(value))
        if isinstance(buffer.home, Stream):
            return Place("transfer", self._number(buffer))
        if buffer.home is None:
            return Place("arena", 0, buffer.offset)
        return Place("tensor", tensors.setdefault(buffer.home, len(tensors)))

    def _number(self, key: Value | Buffer | object) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def _operands(self, node: Node) -> list[Place]:
        values = (*node.inputs, *node.outputs)
        return [self.place_of(value) if value.type.size else Place("arena", 0) for value in values]

    def _commands(self, stages: list[Stage]) -> Iterator[Command]:
        calls, exchanges = self.tables.calls, self.tables.exchanges
        for stage in stages:
            match stage:
                case Claim(node, value):
                    number = self._number(self.plan.buffers[value])
                    yield commands.Transfer(number, node.attributes["stream"].name, 1)
                case Visit(node):
                    yield commands.CallHost(
                        calls.setdefault(node, len(calls)), self._operands(node)
                    )
                case Collect(node):
                    number = exchanges.setdefault(node, len(exchanges))
                    yield commands.Gather(number, self._operands(node))
                case Wave():
                    yield from self._wave(stage)
                case Around():
                    yield from self._block(stage)

    def _block(self, around: Around) -> Iterator[Command]:
        node = around.block.node
        is_counted = node.op is control.repeat
        is_short = is_counted and _launches([around]) <= _MOST_UNROLLED
        if self._can_persist([around], SMALL_WAVE if is_short else LARGE_WAVE):
            yield from self._launch([around])
            return
        bodies = [[*self._commands(body)] for body in around.bodies]
        if is_counted:
            counter = self._number(node.regions[0].parameters[0])
            yield commands.Repeat(counter, node.attributes["count"], bodies)
        else:
            kind = commands.While if node.op is control.while_ else commands.If
            yield kind(self.place_of(node.inputs[0]), bodies)

    def _wave(self, wave: Wave) -> Iterator[Command]:
        """A strand that fills the GPU many times over has its own launch, and own registers."""
        together: list[Strand] = []
        for strand in wave.strands:
            first = strand.steps[0]
            if isinstance(first, Kernel) and first.nests[0].is_foreign:
                yield from self._multiply(first)
            elif strand.tasks > _MANY_TURNS * self._gpu.processors and not Wave([strand]).may_fault:
                yield from self._launch([Wave([strand])])
            else:
                together.append(strand)
        if together:
            yield from self._launch([Wave(together)])

    def _multiply(self, kernel: Kernel) -> Iterator[Command]:
        def matrices(operand: Value) -> Matrices:
            found = strided(operand, self.plan.inlined)
            assert found
            place = self.place_of(found.value)
            place = place._replace(offset=place.offset + found.start * operand.type.dtype.itemsize)
            return Matrices(place, found.by_columns, found.step, found.batch_step)

        wave = Wave([Strand(0, [kernel], set())])
        if self.tables.sites is not None:  # A launch that only reads the clock.
            yield from self._launch([wave])
        (left, right), (result,) = kernel.nests[0].nodes[0].inputs, kernel.nests[0].outputs
        dtype, (*batch, rows, columns) = result.type
        sizes = [math.prod(batch), rows, columns, left.type.shape[-1]]
        operands = matrices(left), matrices(right), self.place_of(result)
        command = commands.Multiply(dtype.name, self._gpu.allows_tf32, sizes, *operands)
        self.contents[id(command)] = [wave]
        yield command

    def _launch(self, stages: list[Stage], makes_runs: bool = False) -> Iterator[Command]:
        firsts = {}
        for stream, transfers in _transfers(stages).items():
            firsts[stream] = Place("transfer", self._number(object()))
            yield commands.Transfer(firsts[stream].number, stream.name, transfers)
        launch, function = LaunchBuilder(self, stages, firsts).build(makes_runs)
        named = function._replace(name=f"launch_{len(self._functions)}")
        name = self._functions.setdefault(print_function(function), named).name
        launch = launch._replace(function=name)
        self.contents[id(launch)] = stages
        yield launch

    def _can_persist(self, stages: list[Stage], largest: int) -> bool:
        waves = [stage for stage in every_stage(stages) if isinstance(stage, Wave)]
        kernels = [kernel for wave in waves for kernel in wave.kernels]
        if len(kernels) > MOST_KERNELS or any(each.nests[0].is_foreign for each in kernels):
            return False
        if any(map(_needs_host, every_stage(stages))):
            return False
        moved = sum(stream.type.nbytes * count for stream, count in _transfers(stages).items())
        is_small = all(
            cycles_of([*each.kernels]) <= largest * self._gpu.processors for each in waves
        )
        return is_small and moved <= _MOST_TRANSFER_BYTES


def unguarded(steps: list[Step]) -> set[Value]:
    """What cuBLAS and the host's copies write. They cannot see that a check has failed."""
    found: set[Value] = set()
    for step in walk(steps):
        if isinstance(step, Collect):
            found.update(step.node.outputs)
        elif isinstance(step, Kernel) and step.nests[0].is_foreign:
            found.update(step.kept)
    return found


def _needs_host(stage: Stage) -> bool:
    """Also for transfers whose number data decides."""
    if isinstance(stage, Around):
        return stage.block.node.op is not control.repeat and holds(stage.block, Claim)
    return isinstance(stage, Visit | Collect)


def _transfers(stages: list[Stage]) -> Counter[Stream]:
    found = Counter(stage.node.attributes["stream"] for stage in stages if isinstance(stage, Claim))
    for stage in stages:
        if isinstance(stage, Around):
            for stream, count in _transfers(stage.bodies[0]).items():
                found[stream] += count * stage.block.node.attributes["count"]
    return found


def _launches(stages: list[Stage]) -> int:
    """With every loop unrolled."""
    blocks = [stage for stage in stages if isinstance(stage, Around)]
    inner = (_launches(b.bodies[0]) * b.block.node.attributes.get("count", 1) for b in blocks)
    return len(stages) - len(blocks) + sum(inner)
