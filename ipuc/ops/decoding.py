"""Decoding sequences."""

import math
from typing import NamedTuple

from ipuc.dtypes import DType, Shape, TensorType
from ipuc.errors import Error
from ipuc.ops.arithmetic import abs_, cast, detach, maximum, minimum, to_dtype, where, widen
from ipuc.ops.control import build_repeat
from ipuc.ops.creation import counting, filled
from ipuc.ops.definition import composite
from ipuc.ops.division import floor_divide
from ipuc.ops.indexing import in_range, take
from ipuc.ops.logic import demand, equal, not_equal
from ipuc.ops.maths import exp, log1p
from ipuc.ops.parameters import Apart
from ipuc.ops.reductions import max_
from ipuc.ops.scattering import put_elements, take_elements
from ipuc.ops.sorting import argsort
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import expand_dims, expanded, reshaped, slice_, swapaxes

_NEVER = -math.inf


class _Beams(NamedTuple):
    """The most likely prefixes so far, best first. Each part starts with `[batch, beams]`."""

    ends_in_blank: Tensor
    """The logarithm of the probability of those of its alignments that do."""
    ends_in_label: Tensor
    length: Tensor
    labels: Tensor
    shared: Tensor
    """For each two beams, how many labels they start with in common."""

    @property
    def score(self) -> Tensor:
        return _log_sum(self.ends_in_blank, self.ends_in_label)


def _log_sum(a: Tensor, b: Tensor) -> Tensor:
    peak = maximum(a, b)
    return where(equal(a, b), peak + math.log(2), peak + log1p(exp(-abs_(a - b))))


def _down(x: Tensor) -> Tensor:
    return expand_dims(x, 2)


def _across(x: Tensor) -> Tensor:
    return expand_dims(x, 1)


def _step(beams: _Beams, probs: Tensor, blank: int) -> _Beams:
    """Take in `[batch, classes]`. A beam has a candidate for each class; the blank's is itself."""
    (batch, width), classes, score = beams.length.shape, probs.shape[1], beams.score
    last = reshaped(take_elements(beams.labels, _down(beams.length - 1), 2), (batch, width))
    last = where(beams.length > 0, last, blank)
    repeats = equal(_down(last), counting(probs, classes))
    longer = where(repeats, _down(beams.ends_in_blank), _down(score)) + _across(probs)
    longer = reshaped(longer, (batch, width * classes))

    # A beam that is another plus one label takes over that candidate.
    is_live, numbers = score > _NEVER, counting(probs, width)
    is_child = equal(beams.shared, _across(beams.length)) & _across(is_live) & _down(is_live)
    is_child &= equal(_down(beams.length), _across(beams.length) + 1)
    parent, own = (
        max_(where(is_child, numbers, -1), 2),
        expanded(numbers * classes + blank, last.shape),
    )
    twin = where(parent >= 0, parent * classes + last, own)
    inherited = where(parent >= 0, take_elements(longer, twin, 1), _NEVER)
    same = beams._replace(
        ends_in_blank=score + slice_(probs, blank, blank + 1, axis=1),
        ends_in_label=_log_sum(beams.ends_in_label + take_elements(probs, last, 1), inherited),
    )
    candidates = put_elements(longer, twin, filled(score, _NEVER), 1)
    candidates = put_elements(candidates, own, same.score, 1)

    best = argsort(candidates, 1, descending=True, k=width)
    origin = floor_divide(best, classes)
    label = best - origin * classes
    grows = not_equal(label, blank)
    old = _Beams(*(_rows(part, origin) for part in same))
    is_new = _down(grows) & equal(_down(old.length), counting(probs, old.labels.shape[2]))
    labels, length = where(is_new, _down(label), old.labels), old.length + cast(grows, DType.i32)
    shared = take_elements(old.shared, expanded(_across(origin), old.shared.shape), 2)
    # Two beams have at most one more label in common than their origins had.
    following = take_elements(labels, shared, 2)
    agree = equal(following, swapaxes(following, 1, 2))
    agree &= shared < minimum(_down(length), _across(length))
    return _Beams(
        where(grows, _NEVER, old.ends_in_blank),
        where(grows, take_elements(candidates, best, 1), old.ends_in_label),
        length,
        labels,
        shared + cast(agree, DType.i32),
    )


def _rows(part: Tensor, origin: Tensor) -> Tensor:
    """For each batch, the beams at these places."""
    batch, width = origin.shape
    places = origin + reshaped(counting(origin, batch) * width, (batch, 1))
    return take(reshaped(part, (batch * width, *part.shape[2:])), places)


@composite(
    "ctc_beam_search_decoder(f32[4, 2, 3], [4, 2], beam_width=31, top_paths=6)",
    "ctc_beam_search_decoder(f32[3, 1, 4], [3], blank=3, beam_width=40)",
)
def ctc_beam_search_decoder(
    probs: Tensor, lengths: Apart, blank: int = 0, beam_width: int = 100, top_paths: int = 1
) -> list[Tensor]:
    """The likeliest labels, by prefix beam search in log probabilities `[time, batch, classes]`.

    Gives their log probabilities and lengths, `[batch, top_paths]`, and the labels themselves,
    `[batch, top_paths, time]`, filled up with 0. A path that is impossible has `-inf` and length 0.
    """
    if probs.rank != 3 or lengths.shape != probs.shape[1:2]:
        raise Error(f"needs [time, batch, classes] and [batch], not {probs} and {lengths}")
    (time, batch, classes), wide = probs.shape, widen(detach(probs))
    if not 0 <= blank < classes:
        raise Error(f"has no class {blank} for `blank` in {probs}")
    if not 1 <= top_paths <= beam_width:
        raise Error(f"cannot give {top_paths} paths from a beam of width {beam_width}")
    demand(in_range(lengths, 0, time), lengths, f"the length {{}} is not from 0 to {time}")

    def zeros(*more: int) -> Tensor:
        shape: Shape = (batch, beam_width, *more)
        return filled(probs, 0, TensorType(DType.i32, shape))

    def trip(now: Tensor, state: list[Tensor]) -> _Beams:
        # Past its end, a sequence is all blanks.
        surely_blank = where(equal(counting(now, classes), blank), filled(now, 0, scalar), _NEVER)
        goes_on = expand_dims(now < to_dtype(lengths, DType.i32), 1)
        return _step(_Beams(*state), where(goes_on, take(wide, now), surely_blank), blank)

    scalar = TensorType(wide.dtype)
    never = filled(probs, _NEVER, TensorType(wide.dtype, (batch, beam_width)))
    empty = where(equal(counting(probs, beam_width), 0), 0, never)
    first = _Beams(empty, never, zeros(), zeros(time), zeros(beam_width))
    last = build_repeat(probs.builder, time, first, trip)
    best = _Beams(*(slice_(part, 0, top_paths, axis=1) for part in last))
    is_possible = not_equal(best.score, _NEVER)
    length, labels = where(is_possible, best.length, 0), where(_down(is_possible), best.labels, 0)
    return [to_dtype(best.score, probs.dtype), length, labels]
