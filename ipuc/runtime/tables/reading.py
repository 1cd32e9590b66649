"""Reading columns of numbers from a table."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ipuc.arrays import as_numbers
from ipuc.dtypes import Array
from ipuc.errors import Error
from ipuc.files import read_text
from ipuc.runtime.feeding.streams import suggest
from ipuc.runtime.tables.layout import HEADER_HINT, Row, find_layout, ragged

_EXACT = 2.0**53
"""Integers from here up may have been rounded on their way to float64."""

_BULK_FROM = 100_000
"""Characters. Fewer are read cell by cell in less time than Arrow takes to load."""

_TRUTH = {"true": 1, "false": 0}


class Table:
    """A table's file, parsed once however many inputs take columns from it.

    A large file is tried in bulk. Whatever that refuses is read again cell by cell, which
    either succeeds or finds the place and the cause.
    """

    def __init__(self, path: Path, has_header: bool | None = None) -> None:
        layout = find_layout(path, read_text(path), has_header)
        self._text, self._header, self._first = layout
        self._names = self._header.cells if self._header else []
        self._width = len(self._first.cells)
        cells = enumerate(self._first.cells)
        self._text_columns = {index for index, cell in cells if not _is_plain_number(cell)}
        self._bulk = None
        if len(self._text.whole) >= _BULK_FROM:
            from ipuc.runtime.tables.bulk import Bulk

            self._bulk = Bulk.parse(self._text, self._first, self._text_columns)

    def columns(self, selectors: Sequence[str] | None = None) -> Array:
        """An array `[rows, columns]` of these names, positions and ranges, or of all columns."""
        if selectors is None:
            indices = self._all_columns()
        else:
            indices = [index for selector in selectors for index in self._select(selector)]
        if self._bulk and self._text_columns.isdisjoint(indices):
            chosen = self._bulk.numbers(indices)
            if chosen is not None and not _may_have_rounded(chosen):
                return chosen
        values = [[self._parse_cell(row, index) for index in indices] for row in self._rows]
        return as_numbers(values, str(self._text.path))

    @functools.cached_property
    def _rows(self) -> list[Row]:
        rows = list(self._text.rows(self._first))
        for row in rows:
            if len(row.cells) != self._width:
                self._even_out(row)
        return rows

    def _even_out(self, row: Row) -> None:
        """Let separators at the end of a row pass, where they hide no value."""
        shared = min(self._width, len(row.cells))
        named = self._names[shared:] or self._first.cells[shared:]
        if any(row.cells[shared:]) or any(named):
            raise ragged(self._text, row, self._first)
        row.cells.extend([""] * (self._width - shared))

    def _all_columns(self) -> list[int]:
        """All but the index that pandas writes without a name, and empty ones at the end."""
        stop = self._width
        while stop > 1 and self._is_unused(stop - 1):
            stop -= 1
        has_index = stop > 1 and self._names[:1] == [""]
        return list(range(int(has_index), stop))

    def _is_unused(self, index: int) -> bool:
        if self._first.cells[index] or any(self._names[index : index + 1]):
            return False
        if self._bulk and self._bulk.is_empty(index):
            return True
        return not any(row.cells[index] for row in self._rows)

    def _select(self, selector: str) -> range:
        first = last = selector
        if ".." in selector and selector not in self._names:
            first, _, last = selector.partition("..")
        start, stop = self._find(first.strip()), self._find(last.strip())
        if start > stop:
            raise Error(f"in {self._text.path}, the column `{first}` comes after `{last}`")
        return range(start, stop + 1)

    def _find(self, name: str) -> int:
        path = self._text.path
        for fold in (str, str.casefold):
            found = [index for index, known in enumerate(self._names) if fold(known) == fold(name)]
            if len(found) > 1:
                hint = f"give a position, counted from 0: {found[0]} or {found[1]}"
                raise Error(f"{path} has {len(found)} columns named `{name}`", hint=hint)
            if found:
                return found[0]
        if re.fullmatch(r"-?[0-9]{1,9}", name) and -self._width <= int(name) < self._width:
            return int(name) % self._width
        if self._header is None:
            hint = f"give positions, from 0 to {self._width - 1}, or {HEADER_HINT}"
            raise Error(f"{path} has no header, and so no column `{name}`", hint=hint)
        raise Error(f"{path} has no column `{name}`", hint=suggest(name, self._names, "columns"))

    def _parse_cell(self, row: Row, index: int) -> float:
        cell = row.cells[index]
        try:
            return _parse_number(cell)
        except ValueError:
            pass
        column = f"`{self._names[index]}`" if any(self._names[index : index + 1]) else index
        problem, hint = _diagnose(cell)
        if row.line == self._first.line and self._header is None:
            hint += f"; if this row is a header, {HEADER_HINT}"
        raise Error(f"column {column} {problem}", self._text.span(row.line, index), hint=hint)


def _parse_number(cell: str) -> float:
    if cell.lower() in _TRUTH:
        return _TRUTH[cell.lower()]
    cell = cell.replace("\N{MINUS SIGN}", "-")
    return int(cell) if cell.lstrip("+-").isdigit() and cell != "-0" else float(cell)


def _is_plain_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


def _may_have_rounded(numbers: Array) -> bool:
    if numbers.dtype.kind == "i":
        return False
    # These two reductions pass over NaN, and need no array as large as the table.
    greatest, least = np.fmax.reduce(numbers, axis=None), np.fmin.reduce(numbers, axis=None)
    if not (greatest >= _EXACT or least <= -_EXACT):
        return False
    sizes = np.abs(numbers)
    return bool(((sizes >= _EXACT) & (sizes <= 2.0**64)).any())


def _diagnose(cell: str) -> tuple[str, str]:
    """What is wrong with a cell that is no number, and the cure."""
    if not cell:
        return "is empty in this row", "fill it in, or write `nan`"
    if re.fullmatch(r"[-+]?[\d.]*,[\d.,]*(e[-+]?\d+)?", cell, re.IGNORECASE):
        problem = f"has `{cell}`, whose comma may mark decimals or thousands"
        return problem, "save numbers with a decimal point, and without thousands separators"
    return f"has {cell[:40]!r}, which is not a number", "correct it, or choose other `columns:`"
