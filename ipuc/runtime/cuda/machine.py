"""Runs a bundle's PTX."""

import weakref
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from ipuc.bundle import abi, commands
from ipuc.bundle.commands import Script
from ipuc.bundle.contents import Bundle
from ipuc.bundle.ranks import ALONE, Ranks
from ipuc.bundle.signature import Again, Entry, Sink, Source
from ipuc.bundle.usage import LASTING
from ipuc.errors import Error
from ipuc.runtime.compiled import CompiledMachine
from ipuc.runtime.cuda import driver
from ipuc.runtime.cuda.batches import Batches, Demand
from ipuc.runtime.cuda.control import Control
from ipuc.runtime.cuda.memory import DeviceMemory
from ipuc.runtime.cuda.player import Equipment
from ipuc.runtime.cuda.steering import Steering, rooms_of
from ipuc.runtime.cuda.streams import Intake, Outlet
from ipuc.runtime.profile import Profile

_DERIVING = Entry("", {}, {})


class CudaMachine(CompiledMachine):
    """A `Machine`, for one thread at a time. Its variables stay on the GPU until they are read."""

    def __init__(self, bundle: Bundle, ranks: Ranks = ALONE) -> None:
        if ranks.count > 1:
            hint = "run it without `mpiexec`: its replicas then take turns on one GPU"
            raise Error("the target `cuda` cannot run on several ranks", hint=hint)
        self._device = device = driver.Device()
        self._release = weakref.finalize(self, device.close)
        code, entries = bundle.code, [*bundle.signature.entries.values()]
        self._replicas = bundle.signature.share.replicas
        entries += [_DERIVING] * (len(code.scripts) - len(entries))
        self._scripts = list(zip(entries, code.scripts, strict=True))
        device.load(code.objects[0], code.commands(commands.Launch))
        dtypes = {each.dtype for each in code.commands(commands.Multiply)}
        multiply = device.load_cublas(dtypes) if dtypes else None
        self._control = Control(device, code.faults, len(code.sites))
        scratch = code.gpu_scratch_bytes
        spare = sum(self._bytes_for_streams(*each) for each in self._scripts)
        room = f"free memory on the {device.name}", device.free_bytes()
        bundle.usage.require_room(self._replicas, more=scratch + spare, other=room)
        bundle.usage.require_room(self._replicas, LASTING)  # The host has a copy of these.
        super().__init__(bundle, ranks)
        self.variables = DeviceMemory(device, bundle, self._tensors, scratch)
        parts = device, self.variables, self._control, code, self._calls, multiply
        self._equipment = Equipment(*parts)
        self._runners: dict[int, Batches | Steering] = {}
        self.profile = Profile(code.sites, 1) if code.sites else None

    def _demand(self, entry: Entry, script: Script) -> Demand:
        return Demand(entry, script, self._replicas)

    def _bytes_for_streams(self, entry: Entry, script: Script) -> int:
        demand = self._demand(entry, script)
        return (
            demand.device_bytes if demand.suits_batches else sum(rooms_of(entry, script).values())
        )

    def _runner(self, number: int) -> Batches | Steering:
        if number not in self._runners:
            demand = self._demand(*(own := self._scripts[number]))
            self._runners[number] = (
                Batches(self._equipment, *own, demand)
                if demand.suits_batches
                else Steering(self._equipment, *own)
            )
        return self._runners[number]

    def attach_file(self, name: str, path: Path) -> None:
        hint = "leave it in the host's memory, or compile for the CPU"
        raise Error(
            f"the target `cuda` cannot keep the remote buffer `{name}` in a file", hint=hint
        )

    def note_changes(self, variables: Iterable[str]) -> None:
        self.variables.host_changes(names := list(variables))
        super().note_changes(names)

    def execute(
        self,
        entry: Entry,
        runs: int,
        sources: Mapping[str, Source],
        sinks: Mapping[str, Sink],
        progress: Callable[[int], None] | None = None,
        again: Again | None = None,
    ) -> None:
        self._calls.require(entry)
        self._device.enter()
        self.variables.link()
        runner = self._runner(list(self.signature.entries).index(entry.name))
        intakes = {name: Intake(source) for name, source in sources.items()}
        outlets = {name: Outlet(sink) for name, sink in sinks.items()}
        stretch = range(runs)
        while True:
            try:
                self.variables.device_changes(self._code.writes[entry.name])
                self.variables.is_busy = True
                if entry.name != self._latest:
                    self._turn_to(entry.name)
                runner.run(stretch, intakes, outlets, progress)
            except BaseException:
                self._recover()
                raise
            finally:
                self.variables.is_busy = False
            for outlet in outlets.values():
                outlet.commit()
            more = again and again({name: each.loaded for name, each in intakes.items()})
            if not more:
                break
            stretch = range(stretch.stop, stretch.stop + more)
        if self.profile:
            self._control.read(
                commands.LOG, self.profile.logs[0, : abi.log_words(len(self._code.sites))]
            )

    def _derive(self, number: int) -> None:
        self._runner(number).run(range(1), {}, {}, None)

    def _recover(self) -> None:
        self._control.recover()
        self.variables.is_busy = False
        self.note_changes(self.signature.deciding)
        self._tensors.reconcile()

    def close(self) -> None:
        """The variables can still be read, and so come to the host first."""
        if self._release.alive:
            try:
                self.variables.fetch(self.variables)
            finally:
                self._release()
