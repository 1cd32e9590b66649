"""Runs a script that needs the host on the way, or is too large for a graph, step by step."""

from collections import defaultdict
from collections.abc import Callable, Mapping

import numpy as np

from ipuc.bundle.commands import Script, Transfer, unrolled
from ipuc.bundle.signature import Entry, ran_dry
from ipuc.dtypes import Array
from ipuc.runtime.cuda.player import Equipment, Player
from ipuc.runtime.cuda.streams import Intake, Outlet
from ipuc.runtime.interrupts import Deferral
from ipuc.runtime.memory import address_of


def rooms_of(entry: Entry, script: Script) -> dict[Transfer, int]:
    """The bytes that each of a script's transfers needs on the GPU."""
    ports = {**entry.inputs, **entry.outputs}
    found = (command for command, _ in unrolled(script.commands) if isinstance(command, Transfer))
    return {each: each.transfers * ports[each.stream].together.nbytes for each in found}


class Steering:
    def __init__(self, equipment: Equipment, entry: Entry, script: Script) -> None:
        self._equipment, self._entry, self._script = equipment, entry, script
        rooms = rooms_of(entry, script)
        self._addresses = {each: equipment.device.allocate(size) for each, size in rooms.items()}

    def run(
        self,
        runs: range,
        intakes: Mapping[str, Intake],
        outlets: Mapping[str, Outlet],
        progress: Callable[[int], None] | None,
    ) -> None:
        device, _, control = self._equipment[:3]
        owed: defaultdict[str, list[Transfer]] = defaultdict(list)
        """The outputs that have been given room, in order."""

        def deliver(stream: str, count: int) -> None:
            control.catch_up()
            for command in owed[stream][:count]:
                array = self._array(command)
                device.copy(address_of(array), self._addresses[command], array.nbytes)
                device.finish()
                outlets[stream].give(array)
            del owed[stream][:count]

        def transfer(command: Transfer) -> int:
            stream, address = command.stream, self._addresses[command]
            if stream in outlets:
                if command in owed[stream]:  # A loop has come round, so that much is written.
                    deliver(stream, owed[stream].index(command) + 1)
                owed[stream].append(command)
                return address
            control.catch_up()
            if intakes[stream].fill(array := self._array(command)) < len(array):
                raise ran_dry(self._entry, stream, run)
            device.copy(address, address_of(array), array.nbytes)
            device.finish()
            return address

        for run in runs:
            with Deferral():
                Player(self._equipment, self._entry, transfer).play(self._script.commands)
                control.catch_up()
            for stream, some in owed.items():
                deliver(stream, len(some))
            if progress:
                progress(run + 1)

    def _array(self, command: Transfer) -> Array:
        port = self._entry.inputs.get(command.stream) or self._entry.outputs[command.stream]
        return np.empty((command.transfers, *port.together.shape), port.type.dtype.numpy)
