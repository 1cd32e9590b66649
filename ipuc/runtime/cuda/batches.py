"""Runs a script in which the host decides nothing, many runs at a time.

A batch is one CUDA graph. While it computes, the next one's inputs and the last one's outputs cross
through pinned memory, so the batches take turns with a few *slots* for those.
"""

import time
from collections import Counter, deque
from collections.abc import Callable, Mapping

from ipuc.bundle import abi, commands
from ipuc.bundle.commands import Script, Transfer, unrolled
from ipuc.bundle.signature import Entry, ran_dry
from ipuc.dtypes import Array
from ipuc.runtime.cuda.driver import Queue
from ipuc.runtime.cuda.player import Equipment, Player
from ipuc.runtime.cuda.streams import Intake, Outlet
from ipuc.runtime.memory import address_of

_SLOTS = 3
_FIRST_BYTES, _SLOT_BYTES, _MOST_BYTES = 256 << 10, 4 << 20, 256 << 20
"""Of the transfers in a first batch, for which the GPU waits; in any other; and in one run."""
_GRAPH_NODES, _MOST_NODES = 512, 1 << 14
"""In a graph of several runs, and in one run."""
_MOST_RUNS = 1 << 16
_BRIEF = 0.01
"""Seconds. Batches grow while they take less, so that a run that is interrupted ends soon."""
_ALIGNMENT = 256


class Demand:
    """What one run of a script asks for."""

    def __init__(self, entry: Entry, script: Script, replicas: int) -> None:
        self.ports = {**entry.inputs, **entry.outputs}
        self.transfers, nodes, is_steady = Counter[str](), 0, True
        for command, times in unrolled(script.commands):
            if isinstance(command, Transfer):
                self.transfers[command.stream] += command.transfers * times
            else:
                nodes += times * replicas ** (1 + isinstance(command, commands.Gather))
            is_steady &= not isinstance(command, commands.While | commands.If | commands.CallHost)
        self.bytes = sum(map(self.bytes_of, self.transfers))
        self.suits_batches = is_steady and nodes <= _MOST_NODES and self.bytes <= _MOST_BYTES
        most = _MOST_RUNS if script.makes_runs else _GRAPH_NODES // max(nodes, 1)
        self.most_runs = _rounded(min(most, self.runs_in(_SLOT_BYTES)))

    def bytes_of(self, stream: str) -> int:
        return self.transfers[stream] * self.ports[stream].together.nbytes

    def runs_in(self, size: int) -> int:
        return max(size // self.bytes, 1) if self.bytes else _MOST_RUNS

    @property
    def device_bytes(self) -> int:
        """An upper bound on what the slots take."""
        return _SLOTS * (self.bytes * self.most_runs + _ALIGNMENT * len(self.transfers))


def _rounded(runs: int) -> int:
    """Down to a power of two, since each size needs a graph."""
    return 1 << max(runs, 1).bit_length() - 1


class _Slot:
    def __init__(self, equipment: Equipment, demand: Demand, number: int) -> None:
        device, size = equipment.device, demand.device_bytes // _SLOTS
        self.number, self.runs, self.since = number, 0, 0.0
        self.graphs: dict[int, Callable[[], None]] = {}
        self.arrived, self.computed, self.returned = (device.event() for _ in range(3))
        self.rooms: dict[str, Array] = {}
        self.addresses: dict[str, int] = {}
        pinned, address, start = device.pinned(size), device.allocate(size), 0
        for name, transfers in demand.transfers.items():
            (dtype, extents), length = demand.ports[name].together, demand.bytes_of(name)
            room = pinned[start : start + length * demand.most_runs].view(dtype.numpy)
            self.rooms[name] = room.reshape(transfers * demand.most_runs, *extents)
            self.addresses[name] = address + start
            start += abi.aligned(room.nbytes, _ALIGNMENT)


class Batches:
    def __init__(self, equipment: Equipment, entry: Entry, script: Script, demand: Demand) -> None:
        self._equipment, self._entry, self._script, self._demand = equipment, entry, script, demand
        self._slots = [_Slot(equipment, demand, number + 1) for number in range(_SLOTS)]
        self._most_runs, self._is_slow = 1, True

    def run(
        self,
        runs: range,
        intakes: Mapping[str, Intake],
        outlets: Mapping[str, Outlet],
        progress: Callable[[int], None] | None,
    ) -> None:
        flying, spare = deque[_Slot](), self._slots[::-1]
        asked = done = runs.start
        most, dry = self._demand.runs_in(_FIRST_BYTES), None
        while flying or (asked < runs.stop and not dry):
            if spare and asked < runs.stop and not dry:
                slot = spare.pop()
                wanted = _rounded(min(runs.stop - asked, most, self._most_runs))
                dry, most = self._fill(slot, wanted, intakes), min(2 * most, _MOST_RUNS)
                self._start(slot, flying[-1] if flying else None, intakes, outlets)
                flying.append(slot)
                asked += slot.runs
            else:
                spare.append(slot := flying.popleft())
                self._collect(slot, outlets)
                done += slot.runs
                if progress:
                    progress(done)
        if dry:
            raise ran_dry(self._entry, dry, done)

    def _fill(self, slot: _Slot, wanted: int, intakes: Mapping[str, Intake]) -> str | None:
        """Take the inputs of as many runs as there are. Returns a stream that has run dry."""
        slot.runs, dry = wanted, None
        for name, transfers in self._demand.transfers.items():
            if transfers and name in intakes:
                found = intakes[name].fill(slot.rooms[name][: slot.runs * transfers]) // transfers
                slot.runs, dry = found, name if found < slot.runs else dry
        return dry

    def _start(
        self,
        slot: _Slot,
        previous: _Slot | None,
        intakes: Mapping[str, Intake],
        outlets: Mapping[str, Outlet],
    ) -> None:
        device, demand = self._equipment.device, self._demand
        if slot.runs and slot.runs not in slot.graphs:
            slot.graphs[slot.runs] = device.record(lambda: self._play(slot))
        ends = {name: (at, address_of(slot.rooms[name])) for name, at in slot.addresses.items()}
        for name in ends.keys() & intakes:
            device.copy(*ends[name], slot.runs * demand.bytes_of(name), Queue.INBOUND)
        device.mark(slot.arrived, Queue.INBOUND)
        device.hold(Queue.COMPUTE, slot.arrived)
        if previous and self._is_slow:  # Ctrl-C cannot take back what is in the queue.
            self._equipment.control.wait_for(previous.computed)
        if slot.runs:
            slot.graphs[slot.runs]()
        device.mark(slot.computed, Queue.COMPUTE)
        device.hold(Queue.OUTBOUND, slot.computed)
        for name in ends.keys() & outlets:
            device.copy(*ends[name][::-1], slot.runs * demand.bytes_of(name), Queue.OUTBOUND)
        self._equipment.control.ask(Queue.OUTBOUND)
        device.mark(slot.returned, Queue.OUTBOUND)
        slot.since = time.perf_counter()

    def _play(self, slot: _Slot) -> None:
        cursors, each = dict(slot.addresses), slot.runs if self._script.makes_runs else 1

        def transfer(command: Transfer) -> int:
            address, type = cursors[command.stream], self._demand.ports[command.stream].together
            cursors[command.stream] += each * command.transfers * type.nbytes
            return address

        player = Player(self._equipment, self._entry, transfer, slot.number, each)
        for _ in range(slot.runs // each):
            player.play(self._script.commands)

    def _collect(self, slot: _Slot, outlets: Mapping[str, Outlet]) -> None:
        self._equipment.control.wait_for(slot.returned)
        seconds = time.perf_counter() - slot.since
        self._is_slow = seconds > 4 * _SLOTS * _BRIEF
        if seconds < _SLOTS * _BRIEF and slot.runs == self._most_runs:
            self._most_runs = min(4 * slot.runs, self._demand.most_runs)
        elif seconds > 8 * _SLOTS * _BRIEF:
            self._most_runs = max(slot.runs // 2, 1)
        self._equipment.control.raise_fault(slot.number)
        for name, transfers in self._demand.transfers.items():
            if name in outlets:
                outlets[name].give(slot.rooms[name][: slot.runs * transfers])
