"""What a program looks like from the host, and the contract of whatever runs it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from ipuc.bundle.ranks import Ranks
from ipuc.dtypes import Array, TensorType
from ipuc.errors import Error, Span
from ipuc.groups import Grouping, Share

if TYPE_CHECKING:
    from ipuc.bundle.buffers import Buffers


class Port(NamedTuple):
    """One entry's use of a stream."""

    type: TensorType
    transfers: int | None
    """How many transfers a run makes, or None where that depends on data."""
    mixes_rows: str | None = None
    """For an input: where padded rows would spoil a result, such as "the variable `w`"."""
    mixes_transfers: str | None = None
    """The same, for padding that is whole transfers."""
    loaded_at: Span | None = None
    overlap: bool = False
    """Whether the host may make its transfers while the program computes."""
    share: Share = Share()

    @property
    def together(self) -> TensorType:
        """A transfer of each of this process's replicas, which all make theirs at once."""
        return TensorType(self.type.dtype, (*self.share.axis, *self.type.shape))

    def own(self, transfers: Array) -> Array:
        """This process's part of `[count, replicas, ...]`."""
        replicas, own = self.share
        return transfers[:, own.start : own.stop] if replicas > 1 else transfers[:, 0]


class Entry(NamedTuple):
    """An entry's streams, in the order of their declarations."""

    name: str
    inputs: Mapping[str, Port]
    outputs: Mapping[str, Port]
    functions: Mapping[str, Span | None] = {}
    """The host functions that it may call, each with the place of a call."""
    flops: int = 0
    """Of the products and convolutions in one run of one replica."""


class Prototype(NamedTuple):
    """A `host_function`, as it is declared."""

    parameters: Sequence[TensorType]
    results: Sequence[TensorType]
    span: Span | None


class Remote(NamedTuple):
    """A `remote_buffer`."""

    type: TensorType
    """Of all its entries together, which its first axis counts."""
    is_written: bool
    residents: Mapping[str, int]
    """The offset of each variable that lives in it."""
    span: Span | None


class Signature(NamedTuple):
    entries: Mapping[str, Entry]
    variables: Mapping[str, TensorType]
    functions: Mapping[str, Prototype] = {}
    buffers: Mapping[str, Remote] = {}
    share: Share = Share()
    groupings: Mapping[str, Grouping] = {}
    """For each variable that groups of replicas have their own values of."""
    deciding: Sequence[str] = ()
    """The variables that must be the same on all replicas, to keep them in step."""

    def shared_as(self, share: Share) -> Signature:
        def ports(streams: Mapping[str, Port]) -> dict[str, Port]:
            return {name: port._replace(share=share) for name, port in streams.items()}

        entries = {
            name: entry._replace(inputs=ports(entry.inputs), outputs=ports(entry.outputs))
            for name, entry in self.entries.items()
        }
        return self._replace(entries=entries, share=share)

    def per_replica(self, name: str, type: TensorType, values: Array) -> list[Array]:
        """A variable's value on each own replica, from one for all, each group or each replica."""
        if values.ndim <= type.rank:
            return [values] * len(self.share.own)
        is_by_group = len(values) != self.share.replicas
        rows = map(self.groupings[name].number, self.share.own) if is_by_group else self.share.own
        return [values[row, ...] for row in rows]


Source = Iterator[Array]
"""Gives an input's transfers a window at a time.

A window is a C-contiguous, aligned array of the type `Port.together`, after an axis with a
count of at least 1. Only the first may be empty, which puts off the rest until a load needs them.
A window is read in place, and only until the next one is asked for.
"""


def ran_dry(entry: Entry, stream: str, runs_done: int) -> Error:
    message = f"the input `{stream}` ran dry in run {runs_done + 1}"
    return Error(message, entry.inputs[stream].loaded_at, hint="give it more data")


Again = Callable[[Mapping[str, int]], int]
"""Is told how many transfers each input has given so far, and says how many more runs to make.

When it is asked, the variables are at rest, and the sinks have all that was stored.
"""


class Sink(Protocol):
    """Takes an output's transfers a window at a time."""

    def room(self) -> Array:
        """A window for the program to fill."""

    def commit(self, count: int) -> None:
        """The first `count` transfers of the last window are written; called once for each."""


class Machine(Protocol):
    """Runs one program, natively or through the evaluator, and holds its variables."""

    @property
    def signature(self) -> Signature: ...

    @property
    def files(self) -> Sequence[Path]:
        """What the program was read from."""

    @property
    def ranks(self) -> Ranks: ...

    @property
    def variables(self) -> Mapping[str, Sequence[Array]]:
        """Each own replica's live array: to write into one between runs is to set the variable.

        Each has its variable's elements in row-major order, but may have another shape, and spare
        elements after each row. `runtime.memory` reads and sets such arrays.
        """

    @property
    def buffers(self) -> Buffers:
        """The live entries of each remote buffer."""

    def note_changes(self, variables: Iterable[str]) -> None:
        """Whoever writes to `variables` says so, since code may keep what follows from them."""

    def attach_file(self, name: str, path: Path) -> None:
        """Keep a remote buffer in a `.npy` file, which is made if it is missing. Do this first."""

    def bind_functions(self, functions: Mapping[str, Callable[..., Any]]) -> None:
        """Give host functions their Python code. Each name must be in the signature."""

    def execute(
        self,
        entry: Entry,
        runs: int,
        sources: Mapping[str, Source],
        sinks: Mapping[str, Sink],
        progress: Callable[[int], None] | None = None,
        again: Again | None = None,
    ) -> None:
        """Run an entry `runs` times, and then for as long as `again` says.

        `progress` is told now and then how many runs are done.
        A fault, a source that runs dry and an exception from a source, a sink or `progress` each
        end the work, and are raised.
        """

    def close(self) -> None: ...
