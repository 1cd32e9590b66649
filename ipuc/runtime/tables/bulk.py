"""Parsing a large, clean table on all cores, with Arrow."""

import itertools
from collections.abc import Sequence, Set
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
from pyarrow import csv

from ipuc.dtypes import Array
from ipuc.runtime.tables.layout import COMMENT, Row, Text

_BLOCK_BYTES = 1 << 20
_BLOCK_ROWS = 512
"""A block has at least about as many of both. Each of its columns costs an allocation."""
_MISSING = ["", "NA"]
"""These are no fault in a column that nobody chooses."""


class Bulk:
    def __init__(self, table: pa.Table) -> None:
        self._table = table

    @classmethod
    def parse(cls, text: Text, first: Row, text_columns: Set[int]) -> Self | None:
        """The rows from `first` on, if all are like it."""
        start = sum(len(line) + 1 for line in itertools.islice(text.lines(), first.line - 1))
        if 0 in text_columns and text.whole.find(f"\n{COMMENT}", start) >= 0:
            return None  # A row that is commented out would pass for one with an odd label.
        source, line = _source(text, first), text.line(first.line)
        names = [str(index) for index in range(len(first.cells))]
        block = max(_BLOCK_BYTES, min(_BLOCK_ROWS * len(line), 1 << 30))
        reading = csv.ReadOptions(column_names=names, skip_rows=first.line - 1, block_size=block)
        has_quotes = '"' in text.whole
        spaced = (each for each in text.lines() if ' "' in each)
        if has_quotes and ' "' in text.whole and any(each.count('"') % 2 for each in spaced):
            return None  # Arrow overlooks a quote that follows a space.
        parsing = csv.ParseOptions(delimiter=text.separator, newlines_in_values=has_quotes)
        numeric = [cell for index, cell in enumerate(first.cells) if index not in text_columns]
        is_integer = all(cell.lstrip("+-").isdigit() for cell in numeric)
        # Arrow would read 0xFFFFFFFFFFFFFFFF as the integer -1.
        is_integer = is_integer and "0x" not in text.whole and "0X" not in text.whole
        for number in (pa.int64(), pa.float64()) if is_integer else (pa.float64(),):
            types = dict.fromkeys(names, number) | {names[n]: pa.binary() for n in text_columns}
            converting = csv.ConvertOptions(column_types=types, null_values=_MISSING)
            try:
                table = csv.read_csv(source, reading, parsing, converting)
            except pa.ArrowInvalid:
                continue
            # A stray quote takes in the lines below it.
            is_short = has_quotes and len(table) < sum(map(bool, text.lines(first.line)))
            return None if is_short else cls(table)
        return None

    def numbers(self, columns: Sequence[int]) -> Array | None:
        """None if one is missing."""
        chosen = self._table.select(columns)
        if any(column.null_count for column in chosen.columns):
            return None
        numbers, start = np.empty(chosen.shape, chosen.schema.types[0].to_pandas_dtype()), 0
        for block in chosen.to_batches():
            numbers[start : start + len(block)] = block.to_tensor().to_numpy()
            start += len(block)
        return numbers

    def is_empty(self, column: int) -> bool:
        return not any(self._table[column].to_pylist())


def _source(text: Text, first: Row) -> Path | pa.Buffer:
    """The file, or else its lines without padding: to Arrow, each space would begin a cell."""
    is_padded = text.separator == " " and text.line(first.line) != " ".join(first.cells)
    if is_padded:
        lines = (" ".join(filter(None, line.split(" "))) for line in text.lines())
        return pa.py_buffer("\n".join(lines).encode())
    return text.path.absolute() if text.path.is_file() else pa.py_buffer(text.whole.encode())
