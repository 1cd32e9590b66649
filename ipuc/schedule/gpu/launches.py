"""The function of one launch. Every block runs all of it, and takes its own tasks of each wave."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from ipuc.bundle.commands import Launch, Place
from ipuc.dtypes import DType
from ipuc.errors import Error
from ipuc.ir.declarations import Stream, Variable
from ipuc.ir.graph import Node, Value
from ipuc.loops.code import Code
from ipuc.loops.index import Index
from ipuc.loops.instructions import Expr, Function
from ipuc.loops.memory import Memory
from ipuc.loops.target import Target
from ipuc.ops import control as blocks
from ipuc.schedule.buffers import Buffer
from ipuc.schedule.gpu import control
from ipuc.schedule.gpu.costs import BARRIER
from ipuc.schedule.gpu.kernels import emit_task
from ipuc.schedule.gpu.threads import BlockFrame, Loop, Words
from ipuc.schedule.gpu.waves import Around, Stage, Wave, every_stage
from ipuc.schedule.plan import Plan, Tables
from ipuc.schedule.steps import Claim, Kernel, Nested, Step, cycles_of, walk

_MOST_ARGUMENTS = 4000
"""A launch's parameters have 32,764 bytes."""
_OCCUPANCY = 2
_HELD_REGISTERS = 192
"""Of a thread's 255."""
_MOST_SCRATCH = 256 << 20
_CYCLES_BETWEEN_POLLS = 20_000_000


class Host(Protocol):
    """What lies outside a launch."""

    plan: Plan
    tables: Tables
    target: Target

    def place_of(self, value: Value) -> Place: ...


class LaunchBuilder:
    def __init__(self, host: Host, stages: list[Stage], firsts: dict[Stream, Place]) -> None:
        """`firsts` has the place of the first transfer that the stages claim from each stream."""
        assert host.target.gpu
        self._host, self._plan, self._stages = host, host.plan, stages
        self._gpu, self.code = host.target.gpu, Code(host.target)
        self._control, scratch, epoch, self._runs = (self.code.parameter() for _ in range(4))
        self._arguments: dict[Place, Expr] = {}
        self._inner: dict[Value | Buffer, Expr] = {}
        """The counters of the launch's own loops, and the addresses of its own transfers."""
        waves = [stage for stage in every_stage(stages) if isinstance(stage, Wave)]
        self._kernels = [kernel for wave in waves for kernel in wave.kernels]
        routines = [self._plan.routines[kernel] for kernel in self._kernels]
        self._shared_bytes = max((each.shared_bytes for each in routines), default=0)
        self._scratch_bytes = max((each.scratch_bytes for each in routines), default=0)
        most = max(_MOST_SCRATCH // self._scratch_bytes, 1) if self._scratch_bytes else 1 << 30
        self._blocks = min(max((wave.tasks for wave in waves), default=1), most) or 1
        self._block = self.code.effect("block")
        self._scratch = scratch + self._block * self._scratch_bytes
        self._epoch, self._fuel = self.code.cell(epoch), self.code.cell(_CYCLES_BETWEEN_POLLS)
        self._cursors = {each: self.code.cell(self._argument(at)) for each, at in firsts.items()}
        self._is_cooperative = self._needs_all_registers = False

    def build(self, makes_runs: bool = False) -> tuple[Launch, Function]:
        """Neither has the function's name yet."""
        stages, is_one_wave = self._stages, len(self._stages) == 1 and not makes_runs
        if is_one_wave and isinstance(wave := stages[0], Wave):
            if self._may_do_harm(wave):
                control.return_if_stopped(self._control, self._epoch.value)
            self._wave(wave, wave.tasks > self._blocks)
        else:
            self._is_cooperative = self._blocks > 1
            control.return_if_stopped(self._control, self._epoch.value)
            for _ in self.code.loop(0, self._runs) if makes_runs else [None]:
                self._in_turn(stages)
        if len(self._arguments) > _MOST_ARGUMENTS:
            message = (
                f"the target `cuda` cannot use more than {_MOST_ARGUMENTS:,} tensors in one step"
            )
            raise Error(message, self._kernels[0].nests[0].nodes[0].span, hint="stack them")
        sizes = self._blocks, self._gpu.threads, self._shared_bytes, self._scratch_bytes
        is_alone = self._is_cooperative or self._blocks <= self._gpu.processors
        occupancy = 1 if is_alone or self._needs_all_registers else _OCCUPANCY
        function = self.code.finish("", exported=True)._replace(occupancy=occupancy)
        return Launch("", *sizes, self._is_cooperative, [*self._arguments]), function

    def _may_do_harm(self, wave: Wave) -> bool:
        """Once a run has stopped, any other wave may as well work on whatever it finds."""
        homes = (self._plan.buffers[value].home for each in wave.kernels for value in each.kept)
        has_loop = any(isinstance(step, Nested) for each in wave.strands for step in each.steps)
        return wave.may_fault or has_loop or any(isinstance(home, Variable) for home in homes)

    def _in_turn(self, stages: Sequence[Stage]) -> None:
        for stage in stages:
            if isinstance(stage, Claim):
                stream = stage.node.attributes["stream"]
                self._inner[self._plan.buffers[stage.value]] = self._cursors[stream].value
                self._cursors[stream].value += self._plan.replicas * stream.type.nbytes
            elif isinstance(stage, Wave):
                self._wave(stage, self._is_cooperative or stage.tasks > 1)
                self._meet()
                self._epoch.value += 1
                if stage.may_fault:
                    control.return_if_stopped(self._control, self._epoch.value)
            else:
                assert isinstance(stage, Around)
                for body in self._bodies(stage.block, self._meet):
                    self._in_turn(stage.bodies[body])

    def _meet(self) -> None:
        if self._is_cooperative:
            control.meet(self._control)
        else:
            self._sync()

    def _sync(self) -> None:
        self.code.effect("sync")

    def _wave(self, wave: Wave, in_turns: bool) -> None:
        if (sites := self._host.tables.sites) is not None:
            site = tuple(wave.kernels)
            control.mark_time(self._control, sites.setdefault(site, len(sites)) if site else None)
        for task in self._own_tasks(wave.tasks) if in_turns else [self._block]:
            start = 0
            strands = (strand for strand in wave.strands if strand.tasks)
            for strand in sorted(strands, key=lambda each: -cycles_of([*each.steps]) / each.tasks):
                with self.code.when((task >= start) & (task < start + strand.tasks)):
                    self._strand([*strand.steps], task - start)
                start += strand.tasks

    def _own_tasks(self, tasks: int) -> Iterator[Expr]:
        task = self.code.cell(self._block)
        with self.code.forever():
            self.code.leave_if(task.value >= tasks)
            yield task.value
            task.value += self.code.effect("blocks")

    def _strand(self, steps: list[Step], task: Expr, loop: Loop | None = None) -> None:
        plan = self._plan
        for step in steps:
            if isinstance(step, Nested):
                inner = self._keeping_weights(step)
                for body in self._bodies(step, self._sync):
                    self._strand(step.bodies[body], task, inner)
                continue
            assert isinstance(step, Kernel)
            routine = plan.routines[step]
            words = Words(self._scratch, task, self._control, self._epoch.value)
            if loop and routine.rows and not loop.registers.keys().isdisjoint(step.nests):
                frame = BlockFrame(words, step, plan.inlined, plan.buffers, loop)
                frame.arguments = {key: self._anew(key) for key in routine.arguments}
                frame.arguments |= loop.weights
                emit_task(frame, step, routine.rows)
            else:
                self.code.call(routine.function, *words, *map(self._word, routine.arguments))
            self._sync()

    def _keeping_weights(self, block: Nested) -> Loop | None:
        """Shares out the registers among a loop's products, by the sizes of their weights."""
        kernels = (step for step in block.bodies[0] if isinstance(step, Kernel))
        products = [nest for kernel in kernels for nest in kernel.products if nest.weights]
        if not products:
            return None
        sizes = {nest: nest.nodes[0].inputs[1].type.nbytes + 1 for nest in products}
        shares = {nest: _HELD_REGISTERS * n // sum(sizes.values()) for nest, n in sizes.items()}
        self._needs_all_registers = True
        reads = (x.value for nest in products for x in nest.reads if x.value in nest.weights)
        return Loop(self.code.block, {value: self._anew(value) for value in reads}, shares)

    def _anew(self, key: Value | Node) -> Expr:
        """An address of its own keeps its loads apart from those of the memory's other values."""
        return self.code.effect("add", self._word(key), self.code.word(0))

    def _bodies(self, block: Nested, meet: Callable[[], None]) -> Iterator[int]:
        """Build a block's own code, and say where each of its regions goes."""
        code, node = self.code, block.node

        def holds() -> Expr:
            condition = Memory(self._word(node.inputs[0]), DType.bool)[Index()]
            meet()  # Nobody may overwrite it until all have read it.
            return condition

        if node.op is blocks.repeat:
            for trip in code.loop(0, node.attributes["count"]):
                self._inner[node.regions[0].parameters[0]] = trip
                self._poll(block)
                yield 0
        elif node.op is blocks.while_:
            with code.forever():
                code.leave_if(~holds())
                self._poll(block)
                yield 0
        else:
            with code.when(holds()):
                yield 0
            with code.otherwise():
                yield 1

    def _poll(self, loop: Nested) -> None:
        """Each loop looks now and then whether the host wants it to stop."""
        kernels = [step for step in walk(loop.bodies[0]) if isinstance(step, Kernel)]
        shares = (
            each.cycles / min(self._plan.routines[each].tasks, self._blocks) for each in kernels
        )
        self._fuel.value -= min(int(sum(shares)) + BARRIER, _CYCLES_BETWEEN_POLLS)
        with self.code.when(self._fuel.value < 0):
            self._fuel.value = self.code.word(_CYCLES_BETWEEN_POLLS)
            control.return_if_interrupted(self._control)

    def _word(self, key: Value | Node) -> Expr:
        if isinstance(key, Node):
            return self.code.word(self._host.tables.faults[key])
        inner = self._inner.get(self._plan.buffers.get(key, key))
        return self._argument(self._host.place_of(key)) if inner is None else inner

    def _argument(self, place: Place) -> Expr:
        if place not in self._arguments:
            self._arguments[place] = self.code.parameter()
        return self._arguments[place]
