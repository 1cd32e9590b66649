"""What a program needs of each IPU, for `inspect`. It is worked out at compile time."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from ipuc.errors import Span
from ipuc.resources import require_memory

KINDS = WEIGHTS, STATE, CONSTANTS, DERIVED, ACTIVATIONS, STASHES, REMOTE = (
    "weights",
    "optimiser state",
    "constants",
    "derived",
    "activations",
    "stashes",
    "remote",
)
LASTING = WEIGHTS, STATE, CONSTANTS, DERIVED

TRANSFER, OPERANDS = "transfer", "operands"


class Held(NamedTuple):
    """A tensor that takes memory."""

    name: str
    type: str
    bytes: int
    kind: str
    ipu: int
    span: Span | None


class Usage(NamedTuple):
    """For one replica."""

    ipus: Sequence[Mapping[str, int]] = ()
    """The bytes of each kind."""
    largest: Sequence[Held] = ()
    seconds: Mapping[str, Mapping[str, float]] = {}
    """On each device, an estimate for a run of each entry."""
    passing: Sequence[Held] = ()
    """What an IPU would hold besides: transfers, a remote variable, and a product's operands."""
    has_gradients: bool = False

    def require_room(
        self,
        replicas: int,
        kinds: Collection[str] = (*LASTING, ACTIVATIONS, STASHES),
        more: int = 0,
        other: tuple[str, int] | None = None,
    ) -> None:
        """For so many in this process, and `more` bytes. `other` is as `require_memory` has it.

        Remote buffers may yet get files, and are left out.
        """
        sizes = {kind: sum(each[kind] for each in self.ipus) for kind in kinds}
        size = sum(n if kind == CONSTANTS else n * replicas for kind, n in sizes.items())
        largest = (x for x in self.largest if x.kind in kinds)
        tensors = ((f"`{x.name}`: {x.type}", x.bytes, x.span) for x in largest)
        require_memory(size + more, tensors, "`ipuc inspect` shows where memory goes", other)
