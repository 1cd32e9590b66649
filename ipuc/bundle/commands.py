"""What the host has a GPU do for an entry, and the words that it shares with the kernels."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

# A control block of 64-bit words in the GPU's memory, which start as zeros.
STOPPED = 0
"""The *epoch* in which a check failed, or -1 from the host. No later epoch changes a variable.

An epoch is a launch, or the part of one between two barriers.
"""
FAULT = 1
"""Eight words, each with the `rank` of the first failure and then a byte of its value."""
ARRIVALS = 16
LOG = 32
"""For profiled code, the start of a log like a worker's."""

POSITION_BITS, MOST_RANK = 35, (1 << 55) - 1
"""A failure's rank is the greatest less its check's number and its position, side by side."""
EPOCH_BITS = 40
"""Each launch has so many to itself."""


class Place(NamedTuple):
    """An address for one replica, or a loop's counter."""

    kind: Literal["arena", "tensor", "transfer", "counter"]
    number: int
    """In the code's table of tensors, or as a `Transfer` or a `Repeat` gives it."""
    offset: int = 0


class Launch(NamedTuple):
    """Runs `function(control, scratch, first epoch, runs, *arguments)` in blocks of threads."""

    function: str
    blocks: int
    threads: int
    shared_bytes: int
    scratch_bytes: int
    """For each block."""
    is_cooperative: bool
    """Whether its blocks wait for each other. Then it gets no more than can run at once."""
    arguments: Sequence[Place]


class Matrices(NamedTuple):
    """An operand of cuBLAS. Steps are in elements."""

    place: Place
    by_columns: bool
    step: int
    batch_step: int


class Multiply(NamedTuple):
    dtype: str
    allows_tf32: bool
    sizes: Sequence[int]
    """The batch, the rows, the columns and the depth."""
    left: Matrices
    right: Matrices
    result: Place


class Transfer(NamedTuple):
    """Finds room for a stream's next transfers, one after the other, and brings an input's."""

    number: int
    stream: str
    transfers: int


class CallHost(NamedTuple):
    call: int
    operands: Sequence[Place]


class Gather(NamedTuple):
    """Each replica fetches its pieces of an exchange."""

    exchange: int
    operands: Sequence[Place]


class Repeat(NamedTuple):
    counter: int
    trips: int
    bodies: Sequence[Sequence[Command]]


class While(NamedTuple):
    condition: Place
    bodies: Sequence[Sequence[Command]]


class If(NamedTuple):
    condition: Place
    bodies: Sequence[Sequence[Command]]


Command = Launch | Multiply | Transfer | CallHost | Gather | Repeat | While | If


class Script(NamedTuple):
    """One run of an entry."""

    commands: Sequence[Command]
    makes_runs: bool
    """Whether its one launch makes any number of runs by itself."""


def unrolled(commands: Sequence[Command], times: int = 1) -> Iterator[tuple[Command, int]]:
    """Each command, and how often the `Repeat`s around it have it carried out."""
    for command in commands:
        yield command, times
        if isinstance(command, Repeat | While | If):
            for body in command.bodies:
                yield from unrolled(body, times * getattr(command, "trips", 1))


_KINDS: dict[str, Any] = {
    kind.__name__: kind for kind in (Script, Place, Matrices, *Command.__args__)
}


def to_json(item: Any) -> Any:
    if type(item).__name__ in _KINDS:
        return {type(item).__name__: [*map(to_json, item)]}
    return [*map(to_json, item)] if isinstance(item, list | tuple) else item


def from_json(item: Any) -> Any:
    if isinstance(item, dict):
        ((kind, fields),) = item.items()
        return _KINDS[kind](*map(from_json, fields))
    return [*map(from_json, item)] if isinstance(item, list) else item
