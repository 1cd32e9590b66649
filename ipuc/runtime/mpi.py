"""Ranks that `mpiexec` started."""

import os
import time
from collections.abc import Sequence
from typing import Any, NoReturn

from mpi4py import MPI
from mpi4py.util import pkl5

from ipuc.bundle.ranks import Exchange, Ranks
from ipuc.groups import Share

_HEAD_START = 1.5
"""Seconds that a failed rank gives the first, which may be about to report the same fault."""
_FORWARDING = 0.2
"""Seconds for the launcher to pass a message on. It drops what is unread at an abort."""
_LONGEST_BLOCK = 1 << 30


class MpiRanks(Ranks):
    def __init__(self) -> None:
        self._world = MPI.COMM_WORLD
        self.rank, self.count = self._world.rank, self._world.size
        cores, host = os.sched_getaffinity(0), self._world.Split_type(MPI.COMM_TYPE_SHARED)
        self.neighbours = sum(not cores.isdisjoint(others) for others in host.allgather(cores))

    def everyones[Item](self, item: Item) -> list[Item]:
        return self._world.allgather(item)

    def gathered[Item](self, item: Item) -> list[Item]:
        return pkl5.Intracomm(self._world).gather(item) or [item]  # It has no limit of 2 GiB.

    def post(self, exchange: Exchange, share: Share, replica: int, places: Sequence[int]) -> object:
        """One message to each member of the group on another rank, and one from it."""
        members, each, count = (
            exchange.grouping.members(replica),
            len(share.own),
            len(exchange.pieces),
        )
        requests = []
        for number, member in enumerate(members):
            if member not in share.own:
                rank, there, here = member // each, member % each, replica % each
                sent = _layout(places[:count], exchange.pieces, number * exchange.scatter)
                received = _layout(places[count:], exchange.pieces, number)
                requests.append(
                    self._world.Irecv((MPI.BOTTOM, 1, received), rank, there * each + here)
                )
                requests.append(self._world.Isend((MPI.BOTTOM, 1, sent), rank, here * each + there))
                sent.Free()
                received.Free()
        return requests

    def finish(self, posted: Sequence[Any]) -> None:
        MPI.Request.Waitall([request for requests in posted for request in requests])

    def give_way(self) -> None:
        time.sleep(_HEAD_START * bool(self.rank))

    def abort(self, status: int) -> NoReturn:
        time.sleep(_FORWARDING)
        self._world.Abort(status)


def _layout(places: Sequence[int], pieces: Sequence[int], row: int) -> MPI.Datatype:
    """One row of each tensor, where it lies: a bucket that nothing has to be copied into."""
    blocks = [
        (min(size - start, _LONGEST_BLOCK), place + row * size + start)
        for place, size in zip(places, pieces, strict=True)
        for start in range(0, size, _LONGEST_BLOCK)
    ]
    return MPI.BYTE.Create_hindexed([n for n, _ in blocks], [at for _, at in blocks]).Commit()
