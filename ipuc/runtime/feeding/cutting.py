"""How input arrays divide into transfers, and how many runs they feed."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Self

from ipuc.arrays import position
from ipuc.bundle.signature import Port
from ipuc.dtypes import Shape
from ipuc.errors import Error, Span, counted

Remainder = Literal["pad", "drop"] | None


class Cut(NamedTuple):
    """An input array seen as a sequence of pieces: rows of a transfer, or whole transfers."""

    name: str
    port: Port
    pieces: int
    by_rows: bool
    bare: bool
    """Whether the array has exactly the stream's shape."""
    span: Span | None

    @property
    def piece_shape(self) -> Shape:
        return self.port.type.shape[1:] if self.by_rows else self.port.type.shape

    @property
    def per_replica(self) -> int:
        return self.port.type.shape[0] if self.by_rows else 1

    @property
    def per_transfer(self) -> int:
        """The pieces of a transfer that all replicas make."""
        return self.per_replica * self.port.share.replicas

    @property
    def per_step(self) -> int:
        """The pieces of a step: of a run, or of a transfer where a run's count is not known."""
        return self.per_transfer * (self.port.transfers or 1)

    def steps(self, remainder: Remainder) -> int:
        """How many steps the array feeds."""
        whole, left = divmod(self.pieces, self.per_step)
        if left and remainder == "pad":
            return whole + 1
        if left and (remainder is None or whole == 0):
            raise self._left_over(whole, left)
        return whole

    def transfers(self, runs: int, remainder: Remainder) -> int:
        """How many transfers the array gives in one pass of so many runs."""
        if self.port.transfers is None:
            return self.steps(remainder)
        return runs * self.port.transfers

    def amount(self) -> str:
        return counted(self.pieces, "row" if self.by_rows else "transfer")

    def _left_over(self, whole: int, left: int) -> Error:
        step = "run" if self.port.transfers else "transfer"
        message = f"the input `{self.name}` has {self.amount()}, and a {step} takes {self.per_step}"
        if self.port.share.replicas > 1:
            message += f" for its {self.port.share.replicas} replicas"
        if whole == 0:
            hint = "give more data, or say `remainder: pad` or `cycle: true` in a manifest"
            return Error(message, self.span, hint=hint)
        message += f": that is {counted(whole, step)}, with {left} left over"
        hint = "trim the data, or say `remainder: drop` or `remainder: pad` in a manifest"
        return Error(message, self.span, hint=hint)


def cut_array(name: str, port: Port, shape: Shape, span: Span | None = None) -> Cut:
    """Decide how an array of this shape feeds a stream."""
    wanted = port.type.shape
    leading = len(shape) - len(wanted)
    has_rows = bool(wanted) and wanted[0] > 0
    if leading == 0 and has_rows and shape[1:] == wanted[1:]:
        return Cut(name, port, shape[0], True, shape == wanted, span)
    if leading >= 0 and shape[leading:] == wanted:
        return Cut(name, port, math.prod(shape[:leading]), False, leading == 0, span)
    hint = f"give {position(wanted)}, or {position(['T', *wanted])} for T transfers"
    if has_rows:
        hint += f", or {position(['N', *wanted[1:]])} to be cut into batches of {wanted[0]} rows"
    message = f"the input `{name}` is {port.type}, but its data has the shape {position(shape)}"
    raise Error(message, span, hint=hint)


def count_runs(cuts: Sequence[Cut], runs: int | None, remainder: Remainder = None) -> int:
    """The runs of one pass over the inputs: `runs` if given, or else as many as they feed."""
    counting = [cut for cut in cuts if cut.port.transfers]
    if not counting:
        return 1 if runs is None else runs
    first = counting[0]
    fed = first.steps(remainder)
    rows_by_batch: dict[int, int] = {}
    for cut in counting:
        # Dropping or padding must not hide that two columns of one data set differ in length.
        ragged = cut.by_rows and rows_by_batch.setdefault(cut.per_step, cut.pieces) != cut.pieces
        if ragged or cut.steps(remainder) != fed:
            raise _disagreement(counting, cut)
    if runs is not None and runs > fed:
        raise Error(
            f"{counted(runs, 'run')} cannot be made: the input `{first.name}` feeds only {fed}",
            first.span,
            hint="give more data, or say `epochs:` or `cycle: true` in a manifest",
        )
    return fed if runs is None else runs


class Draining:
    """An `Again` that asks for runs until the inputs end, or a run takes nothing from them."""

    def __init__(self, totals: Mapping[str, int]) -> None:
        self._totals = totals
        self._unread = dict(totals)
        self.added_runs = 0

    @classmethod
    def of(cls, cuts: Sequence[Cut], runs: int | None, remainder: Remainder = None) -> Self | None:
        """None where `count_runs` has the whole answer."""
        totals = {cut.name: cut.steps(remainder) for cut in cuts if cut.port.transfers is None}
        is_counted = runs is not None or any(cut.port.transfers for cut in cuts)
        return cls(totals) if totals and not is_counted else None

    def __call__(self, loaded: Mapping[str, int]) -> bool:
        before = self._unread
        self.go_to(loaded, self.added_runs)
        goes_on = self._unread != before and any(self._unread.values())
        self.added_runs += goes_on
        return goes_on

    def go_to(self, loaded: Mapping[str, int], added_runs: int) -> None:
        self._unread = {name: total - loaded[name] for name, total in self._totals.items()}
        self.added_runs = added_runs

    def warning(self) -> str | None:
        unread = [f"{counted(n, 'transfer')} of `{name}`" for name, n in self._unread.items() if n]
        if not unread:
            return None
        return f"a run loaded nothing, which left {', '.join(unread)} unread; `runs:` makes more"


def _disagreement(cuts: Sequence[Cut], culprit: Cut) -> Error:
    message = "the inputs disagree about the number of runs:"
    for cut in cuts:
        whole, left = divmod(cut.pieces, cut.per_step)
        message += f"\n  `{cut.name}` has {cut.amount()}, for {counted(whole, 'run')}"
        message += f" with {left} left over" if left else ""
    hint = "in a manifest, `cycle: true` lets an input start again when it runs out"
    return Error(message, culprit.span, hint=hint)
