"""Host data to a tensor's element type. Floats may round; nothing else may change a value."""

import numbers
import reprlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from ipuc.arrays.reading import release_pages
from ipuc.dtypes import FLOAT8, Array, DType, Shape, is_narrow_float
from ipuc.errors import Error

_BLOCK = 1 << 20
"""Elements checked at a time, so that a file larger than memory can be checked."""

_EXACT = 2.0**53
"""Integers from here up may not survive a trip through float64."""


def convert(data: object, dtype: DType, what: str) -> Array:
    """A C-contiguous, aligned array of `dtype`: `data` itself, where it is one already.

    `what` names the data in an error, as in "the input `x`".
    """
    array = as_numbers(data, what)
    check_fit(array, dtype, what)
    if array.dtype == object and dtype.is_float:
        array = array.astype(np.float64)
    if array.dtype == dtype.numpy and array.flags.c_contiguous and array.flags.aligned:
        return array
    return array.astype(dtype.numpy, order="C")


def as_numbers(data: object, what: str) -> Array:
    """An array of real numbers, of whatever element type holds them exactly."""
    try:
        array = np.asarray(data)
    except (ValueError, TypeError, RuntimeError) as error:
        _check_nesting(data, what)
        raise Error(f"{what} is not an array of numbers: {error}") from None
    if array.dtype.kind in "biuf" or is_narrow_float(array):
        if isinstance(data, list | tuple) and _may_have_rounded(array):
            return np.asarray(data, dtype=object)
        return array
    if array.dtype.kind in "OSU":
        # NumPy turns the numbers beside a text into text, so look at what was given.
        array = np.asarray(data, dtype=object)
        for index, value in np.ndenumerate(array):
            if not isinstance(value, numbers.Real | np.bool_):
                raise Error(f"{what} has {reprlib.repr(value)}{_at(index)}, which is not a number")
        return array
    raise Error(f"{what} holds {array.dtype} values, which are not real numbers")


def check_fit(array: Array, dtype: DType, what: str) -> None:
    """Refuse the first of an array's numbers that `dtype` cannot hold."""
    if array.dtype == dtype.numpy or _always_fits(array, dtype):
        return
    done = 0
    flags: Any = ["external_loop", "buffered", "zerosize_ok", "refs_ok"]
    for block in np.nditer(array, flags, order="C", buffersize=_BLOCK):
        fits = _fits(np.asarray(block), dtype)
        if not fits.all():
            index = np.unravel_index(done + int(fits.argmin()), array.shape)
            message = f"{what} has {array[index]}{_at(index)}, which does not fit {dtype}"
            raise Error(message, hint=_describe_range(dtype))
        done += len(fits)
        release_pages(array)


def position(index: Iterable[Any]) -> str:
    """An index or a shape as programs spell it: `[2, 3]`."""
    return f"[{', '.join(map(str, index))}]"


def _at(index: tuple[Any, ...]) -> str:
    return f" at {position(index)}" if index else ""


def _may_have_rounded(array: Array) -> bool:
    """NumPy makes floats of a list in which a huge integer meets a number of another kind."""
    return array.dtype == np.float64 and bool((np.abs(array[np.isfinite(array)]) >= _EXACT).any())


def _always_fits(array: Array, dtype: DType) -> bool:
    if dtype.is_float8 or is_narrow_float(array):
        # ml_dtypes calls some casts safe that are not, such as that of `int8` to an 8-bit float.
        return dtype in (DType.f32, DType.f64)
    if array.dtype.kind in "iu" and dtype.is_float and dtype is not DType.f16:
        return True
    return bool(np.can_cast(array.dtype, dtype.numpy))


def _fits(block: Array, dtype: DType) -> Array:
    if block.dtype == object:
        return np.array([_number_fits(number, dtype) for number in block])
    with np.errstate(all="ignore"):
        if dtype.is_float8:  # It has no infinity.
            return np.asarray(~np.isnan(block.astype(dtype.numpy)) | np.isnan(block))
        if dtype.is_float:
            return np.asarray(np.isfinite(block.astype(dtype.numpy)) | ~np.isfinite(block))
        least, greatest = map(int, dtype.limits)
        if block.dtype.kind in "iu":
            return (block >= least) & (block <= greatest)
        # Unlike `greatest`, the next integer is a power of two, which a float holds exactly.
        wide = block.astype(np.float64)
        return np.asarray((wide >= least) & (wide < greatest + 1) & (np.trunc(wide) == wide))


def _number_fits(number: Any, dtype: DType) -> bool:
    if not dtype.is_float:
        least, greatest = dtype.limits
        return bool(least <= number <= greatest and number == int(number))
    try:
        return bool(_fits(np.array([float(number)]), dtype)[0])
    except OverflowError:
        return False


def _describe_range(dtype: DType) -> str | None:
    if dtype.is_float8:
        return f"{dtype} holds numbers up to ±{FLOAT8[dtype].greatest:g}, and NaN"
    if dtype.is_float:
        return None
    least, greatest = map(int, dtype.limits)
    return f"{dtype} holds the whole numbers from {least} to {greatest}"


def _check_nesting(data: object, what: str, index: Shape = ()) -> Shape:
    """The shape of nested lists, which must not be ragged."""
    if not isinstance(data, list | tuple):
        return tuple(getattr(data, "shape", ()))
    if len(index) == 64:  # NumPy's limit.
        raise Error(f"{what} is nested more than {len(index)} deep")
    first: Shape = ()
    for number, item in enumerate(data):
        shape = _check_nesting(item, what, (*index, number))
        if number == 0:
            first = shape
        elif shape != first:
            raise Error(
                f"{what} is ragged: item {position((*index, number))} has the shape "
                f"{position(shape)}, but item {position((*index, 0))} has {position(first)}"
            )
    return (len(data), *first)
