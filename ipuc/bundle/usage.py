"""What a program needs of each IPU, for `inspect`. It is worked out at compile time."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ipuc.errors import Span

KINDS = WEIGHTS, STATE, CONSTANTS, DERIVED, ACTIVATIONS, STASHES, REMOTE = (
    "weights",
    "optimiser state",
    "constants",
    "derived",
    "activations",
    "stashes",
    "remote",
)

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
