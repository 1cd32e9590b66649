"""Comparing an output with what a manifest expects."""

import numpy as np

from ipuc.arrays import position
from ipuc.dtypes import Array, Shape, TensorType
from ipuc.errors import Error
from ipuc.runtime.manifest.document import Expectation


def compare(name: str, found: Array, expected: Array, expectation: Expectation) -> Error | None:
    """The mismatch, if there is one. NaN matches NaN, and an infinity itself."""
    span = expectation.data.span
    if _trimmed(found.shape) != _trimmed(expected.shape):
        shapes = f"{position(found.shape)}, but {position(expected.shape)} is expected"
        return Error(f"the output `{name}` has the shape {shapes}", span)
    shape = found.shape
    found, expected = found.ravel(), expected.ravel()
    with np.errstate(all="ignore"):
        excess = _excess(found, expected, expectation)
    wrong = np.count_nonzero(excess > 0)
    if not wrong:
        return None
    worst = int(excess.argmax())
    place = f" at {position(np.unravel_index(worst, shape))}" if shape else ""
    message = f"the output `{name}` is {found[worst]!s}{place}, but {expected[worst]!s} is expected"
    if len(found) > 1:
        message += f"; this is the worst of {wrong} that differ among {len(found)} elements"
    return Error(f"{message} (rtol {expectation.rtol:g}, atol {expectation.atol:g})", span)


def _trimmed(shape: Shape) -> Shape:
    while shape[:1] == (1,):
        shape = shape[1:]
    return shape


def _excess(found: Array, expected: Array, expectation: Expectation) -> Array:
    """By how much each element misses its tolerance: not above 0 where it matches."""
    is_float = TensorType.of(found).dtype.is_float
    wanted = expected.astype(np.float64)
    if not is_float and found.itemsize == 8 and expected.dtype.kind in "iuO":
        # float64 would not tell large integers apart.
        distance = np.abs(found.astype(object) - expected.astype(object)).astype(np.float64)
    else:
        distance = np.abs(found.astype(np.float64) - wanted)
    excess: Array = distance - (expectation.atol + expectation.rtol * np.abs(wanted))
    excess[np.isnan(excess)] = np.inf
    if is_float:
        # No tolerance asks for more than the nearest value that the output's type has.
        nearest = np.where(np.isfinite(found), wanted.astype(found.dtype), wanted)
        excess[(found == nearest) | (np.isnan(found) & np.isnan(wanted))] = 0
    return excess
