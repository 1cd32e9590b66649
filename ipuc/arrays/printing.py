"""An array as text, with the format options of PopTorch's `ipu_print_tensor`."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ipuc.dtypes import Array

_GAP = "..."


class Style(NamedTuple):
    summarise_threshold: int
    edge_items: int
    max_line_width: int
    digits: int
    float_format: str
    separator: str
    open_bracket: str
    close_bracket: str

    def text(self, array: Array) -> str:
        if not array.size:
            return self.open_bracket + self.close_bracket
        cut = []
        if 0 < self.summarise_threshold < array.size:
            cut = [axis for axis, extent in enumerate(array.shape) if extent > 2 * self.edge_items]
        for axis in cut:
            array = np.take(array, np.r_[: self.edge_items, -self.edge_items : 0], axis)
        words = np.array(self._words(array), object).reshape(array.shape)
        return "\n".join(self._lines(words, cut, 0)) if array.ndim else str(words[()])

    def _words(self, array: Array) -> list[str]:
        if array.dtype.kind in "biu":
            words = [str(element).lower() for element in array.ravel().tolist()]
        elif self.digits:
            numbers = array.astype(np.float64).ravel().tolist()
            spec = self._float_spec([abs(each) for each in numbers if each and math.isfinite(each)])
            words = [format(each, spec) for each in numbers]
        else:
            words = [str(element) for element in array.flat]
        is_aligned = self.digits and self.float_format != "none"
        width = max(map(len, words), default=0) if is_aligned else 0
        return [word.rjust(width) for word in words]

    def _float_spec(self, sizes: list[float]) -> str:
        if self.float_format == "none":
            return f".{self.digits}g"
        least, most = min(sizes, default=1), max(sizes, default=1)
        # Rounding may carry into another digit, so the rounded number decides.
        exponent = int(f"{most:.{self.digits - 1}e}".partition("e")[2])
        decimals = self.digits - 1 - max(exponent, 0)
        fits = decimals >= 0 and least >= 10.0**-decimals
        if self.float_format == "fixed" or (self.float_format == "auto" and fits):
            return f".{max(decimals, 0)}f"
        return f".{self.digits - 1}e"

    def _lines(self, words: Array, cut: list[int], axis: int) -> Iterator[str]:
        items: list[Any] = list(words)
        if axis in cut:
            items.insert(self.edge_items, _GAP)
        margin = " " * axis
        if words.ndim == 1:
            yield from self._row(items, margin)
            return
        yield margin + self.open_bracket
        for item in items:
            yield from [f"{margin} {_GAP}"] if item is _GAP else self._lines(item, cut, axis + 1)
        yield margin + self.close_bracket

    def _row(self, words: list[str], margin: str) -> Iterator[str]:
        first, *others = [word + self.separator for word in words[:-1]] + [
            words[-1] + self.close_bracket
        ]
        line = margin + self.open_bracket + first
        for piece in others:
            if 0 < self.max_line_width < len((line + piece).rstrip()):
                yield line.rstrip()
                line = f"{margin}  "
            line += piece
        yield line
