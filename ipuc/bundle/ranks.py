"""The processes that run one program together."""

from collections.abc import Sequence
from typing import NamedTuple

from ipuc.errors import Error, counted
from ipuc.groups import Grouping, Share


class Exchange(NamedTuple):
    """One place where each replica sends a piece of some tensors to each member of its group."""

    grouping: Grouping
    scatter: bool
    """Whether each member gets a piece of its own, and not the same one."""
    pieces: Sequence[int]
    """Their bytes."""


class Ranks:
    """One process alone. Every rank must call these methods in the same order."""

    rank, count = 0, 1
    neighbours = 1
    """How many ranks may run on this one's cores, itself among them."""

    def share(self, replicas: int) -> Share:
        each, left = divmod(replicas, self.count)
        if left:
            message = (
                f"{counted(replicas, 'replica')} cannot be shared evenly by {self.count} ranks"
            )
            raise Error(message, hint=f"compile it with `--replicas {self.count * max(each, 1)}`")
        return Share(replicas, range(self.rank * each, (self.rank + 1) * each))

    def require_same(self, what: str, own: str, hint: str = "give each the same files") -> None:
        found = self.everyones(own)
        if other := next((rank for rank, each in enumerate(found) if each != found[0]), 0):
            message = f"ranks 0 and {other} have different {what}: {found[0]}, and {found[other]}"
            raise Error(message, hint=hint)

    def everyones[Item](self, item: Item) -> list[Item]:
        """What each rank gives."""
        return [item]

    def gathered[Item](self, item: Item) -> list[Item]:
        """The same on the first rank. The others get only their own."""
        return [item]

    def post(self, exchange: Exchange, share: Share, replica: int, places: Sequence[int]) -> object:
        """Start what a replica sends to other ranks, and gets from them.

        `places` has the addresses of its operands, and then of its results.
        """
        raise NotImplementedError

    def finish(self, posted: Sequence[object]) -> None:
        raise NotImplementedError


ALONE = Ranks()
