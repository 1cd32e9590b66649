"""The host's side of the control block: waiting for work, finding faults, and stopping."""

import time
from collections.abc import Sequence

import numpy as np

from ipuc.bundle import abi, commands
from ipuc.bundle.contents import Fault
from ipuc.dtypes import Array
from ipuc.errors import Error, fault_text
from ipuc.runtime.cuda.driver import Device, Queue
from ipuc.runtime.memory import address_of
from ipuc.runtime.visits import PATIENCE

_SPIN, _NAP = 0.02, 0.0002
"""Seconds. A wait polls, so that signals are heard."""
_LAUNCH_BITS = 16


def first_epoch(graph: int, launch: int) -> int:
    """Each launch that is under way has epochs that no other has."""
    return (graph << _LAUNCH_BITS | launch) << commands.EPOCH_BITS


class Control:
    def __init__(self, device: Device, faults: Sequence[Fault], sites: int) -> None:
        self._device, self._faults = device, faults
        log = abi.log_words(sites) if sites else 0
        self.address = device.allocate(8 * (commands.LOG + log))
        self._stopped, self._idle = device.pinned(8).view(np.int64), device.event()
        self._stopped[0] = 0

    def wait_for(self, event: object) -> None:
        start = time.perf_counter()
        while not self._device.has_come(event):
            if time.perf_counter() - start > _SPIN:
                time.sleep(_NAP)

    def ask(self, queue: Queue) -> None:
        """Have the queue fetch what `raise_fault` looks at."""
        if self._faults:
            self._device.copy(address_of(self._stopped), self.address, 8, queue)

    def catch_up(self) -> None:
        """Wait for all that has been launched, and raise its fault, if it has one."""
        self.ask(Queue.COMPUTE)
        self._device.mark(self._idle, Queue.COMPUTE)
        self.wait_for(self._idle)
        self.raise_fault()

    def raise_fault(self, graph: int = 0) -> None:
        """If it happened in this graph. A later one's may show before its turn."""
        if first_epoch(graph, 0) < self._stopped[0] < first_epoch(graph + 1, 0):
            words = self.read(commands.FAULT, np.empty(8, np.int64))
            number = (commands.MOST_RANK - (int(words[0]) >> 8)) >> commands.POSITION_BITS
            message, dtype, span = self._faults[number - 1]
            value = words[: dtype.itemsize].astype(np.uint8).view(dtype.numpy)
            raise Error(fault_text(message, value[0]), span)

    def read(self, first: int, words: Array) -> Array:
        self._device.copy(address_of(words), self.address + 8 * first, words.nbytes)
        self._device.finish()
        return words

    def recover(self) -> None:
        """The work that is under way gets a moment to reach its end, and is then stopped."""
        device, deadline = self._device, time.monotonic() + PATIENCE
        device.mark(self._idle, Queue.COMPUTE)
        try:
            while not device.has_come(self._idle) and time.monotonic() < deadline:
                time.sleep(_NAP)
        finally:
            stop = np.full(1, -1, np.int64)
            if not device.has_come(self._idle):
                device.copy(self.address, address_of(stop), stop.nbytes, Queue.INBOUND)
            for queue in Queue:
                device.finish(queue)
            zeros = np.zeros(commands.LOG, np.int64)
            device.copy(self.address, address_of(zeros), zeros.nbytes)
            device.finish()
            self._stopped[0] = 0
