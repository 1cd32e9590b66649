"""Carries out a script's commands, by asking the GPU for each in turn."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ipuc.bundle import commands
from ipuc.bundle.calls import Call, HostCalls
from ipuc.bundle.commands import Command, Multiply, Place, Transfer
from ipuc.bundle.contents import NativeCode
from ipuc.bundle.ranks import Exchange
from ipuc.bundle.signature import Entry
from ipuc.dtypes import Array, DType, TensorType
from ipuc.runtime.cuda.control import Control, first_epoch
from ipuc.runtime.cuda.driver import Device
from ipuc.runtime.cuda.memory import DeviceMemory
from ipuc.runtime.memory import address_of

_MOST_AHEAD = 256
"""Outside a graph. The driver waits if its queue is full, and no signal would be heard."""


class Equipment(NamedTuple):
    """All that a session's scripts work with."""

    device: Device
    memory: DeviceMemory
    control: Control
    code: NativeCode
    calls: HostCalls
    multiply: Callable[[Multiply, int, int, int], None] | None


class Player:
    """`transfer` gives the address of a command's transfers. `graph` numbers a recording.

    Replicas take turns with each command. A launch that makes runs by itself makes `runs`.
    """

    def __init__(
        self,
        equipment: Equipment,
        entry: Entry,
        transfer: Callable[[Transfer], int],
        graph: int = 0,
        runs: int = 1,
    ) -> None:
        self._equipment, self._transfer, self._runs = equipment, transfer, runs
        self._ports = {**entry.inputs, **entry.outputs}
        self._graph, self._launched = graph, 0
        self._words: dict[int, tuple[int, int]] = {}
        """For each transfer and each counter, the first replica's word and the step to the next."""

    def play(self, script: Sequence[Command], replicas: Sequence[int] | None = None) -> None:
        equipment = self._equipment
        replicas = range(len(equipment.memory.arenas)) if replicas is None else replicas
        for command in script if replicas else ():
            match command:
                case commands.Launch():
                    for replica in replicas:
                        self._launch(command, replica)
                case Multiply(left=left, right=right, result=result):
                    assert equipment.multiply
                    for replica in replicas:
                        self._count()
                        equipment.multiply(
                            command, *self._at([left.place, right.place, result], replica)
                        )
                case Transfer(number, stream):
                    self._words[number] = self._transfer(command), self._ports[stream].type.nbytes
                case commands.CallHost(call, operands):
                    for replica in replicas:
                        self._call(equipment.code.calls[call], self._at(operands, replica))
                case commands.Gather(exchange, operands):
                    self._gather(equipment.code.exchanges[exchange], operands, replicas)
                case commands.Repeat(counter, trips, (body,)):
                    for trip in range(trips):
                        self._words[counter] = trip, 0
                        self.play(body, replicas)
                case commands.While(condition, (body,)):
                    going = replicas
                    while going := self._those(condition, going):
                        self.play(body, going)
                case commands.If(condition, (then, otherwise)):
                    chosen = self._those(condition, replicas)
                    self.play(then, chosen)
                    self.play(otherwise, [each for each in replicas if each not in chosen])

    def _at(self, places: Sequence[Place], replica: int) -> list[int]:
        memory, words = self._equipment.memory, []
        for kind, number, offset in places:
            if kind == "arena":
                words.append(memory.arenas[replica] + offset)
            elif kind == "tensor":
                words.append(memory.addresses[number][replica] + offset)
            else:
                first, step = self._words[number]
                words.append(first + replica * step + offset)
        return words

    def _launch(self, launch: commands.Launch, replica: int) -> None:
        device, memory, control = self._equipment[:3]
        epoch = first_epoch(self._graph, self._count())
        own = control.address, memory.scratch, epoch, self._runs
        device.launch(launch, [*own, *self._at(launch.arguments, replica)])

    def _count(self) -> int:
        """The number of one more piece of work, among those under way."""
        if not self._graph and self._launched == _MOST_AHEAD:
            self._equipment.control.catch_up()
            self._launched = 0
        self._launched += 1
        return self._launched

    def _those(self, condition: Place, replicas: Sequence[int]) -> list[int]:
        """The replicas for which a condition holds."""
        self._equipment.control.catch_up()
        type = TensorType(DType.bool)
        return [each for each in replicas if self._fetched(self._at([condition], each)[0], type)]

    def _fetched(self, address: int, type: TensorType) -> Array:
        array = np.empty(type.shape, type.dtype.numpy)
        self._equipment.device.copy(address_of(array), address, array.nbytes)
        self._equipment.device.finish()
        return array

    def _call(self, call: Call, addresses: list[int]) -> None:
        self._equipment.control.catch_up()
        results = self._equipment.calls.carry_out(
            call, [*map(self._fetched, addresses, call.inputs, strict=False)]
        )
        for address, result in zip(addresses[len(call.inputs) :], results, strict=False):
            self._equipment.device.copy(address, address_of(result), result.nbytes)
        self._equipment.device.finish()

    def _gather(self, exchange: Exchange, places: Sequence[Place], replicas: Sequence[int]) -> None:
        grouping, scatter, pieces = exchange
        addresses = {replica: self._at(places, replica) for replica in replicas}
        for replica in replicas:
            members = grouping.members(replica)
            own = members.index(replica) * scatter
            for position, peer in enumerate(members):
                ends = zip(pieces, addresses[peer], addresses[replica][len(pieces) :], strict=False)
                for size, source, result in ends:
                    self._equipment.device.copy(result + position * size, source + own * size, size)
