"""Groups of replicas, as PopXL's `replica_grouping` makes them."""

from typing import Any, NamedTuple

from ipuc.errors import Error, counted

_MOST_REPLICAS = 1 << 16


def checked_replicas(number: int) -> int:
    if not 1 <= number <= _MOST_REPLICAS:
        raise Error(
            f"a program needs at least 1 replica and at most {_MOST_REPLICAS}, not {number}"
        )
    return number


class Grouping(NamedTuple):
    """Each group has `size` replicas that are `stride` apart."""

    size: int
    stride: int = 1

    @classmethod
    def among(cls, replicas: int, size: int | None, stride: int) -> Grouping:
        """By default a group is as large as its stride allows."""
        size = max(replicas // max(stride, 1), 1) if size is None else size
        if size < 1 or stride < 1 or replicas % (size * stride):
            message = f"{counted(replicas, 'replica')} cannot form groups of {size}, {stride} apart"
            raise Error(message, hint="`group_size * stride` must divide the number of replicas")
        return cls(size, stride)

    def offset(self, replica: Any) -> Any:
        """How far a replica is from the first of its group. Generated code's numbers will do."""
        return replica % (self.size * self.stride) - replica % self.stride

    def members(self, replica: int) -> range:
        first = replica - self.offset(replica)
        return range(first, first + self.size * self.stride, self.stride)

    def number(self, replica: int) -> int:
        """Groups are numbered in the order of their first members."""
        return replica // (self.size * self.stride) * self.stride + replica % self.stride


class Share(NamedTuple):
    """A program's replicas, and those of them that one process runs."""

    replicas: int = 1
    own: range = range(1)

    @classmethod
    def whole(cls, replicas: int) -> Share:
        return cls(replicas, range(replicas))

    @property
    def axis(self) -> tuple[int, ...]:
        """What comes before a shape, where each of the process's replicas has a tensor."""
        return (len(self.own),) if self.replicas > 1 else ()
