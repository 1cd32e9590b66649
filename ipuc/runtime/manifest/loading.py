"""The arrays that a manifest names."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ipuc.arrays import as_numbers, read_array
from ipuc.dtypes import Array, Shape
from ipuc.errors import Error, Span
from ipuc.runtime.manifest.document import File, Inline
from ipuc.runtime.tables import is_table

if TYPE_CHECKING:
    from ipuc.runtime.tables.reading import Table


@contextlib.contextmanager
def located(span: Span | None) -> Iterator[None]:
    """Point an error that has no place yet to this one."""
    try:
        yield
    except Error as error:
        raise error.at(span) from None


class Loader:
    """Reads arrays, and parses a table only once however often it is named."""

    def __init__(self) -> None:
        self._tables: dict[tuple[Path, bool | None], Table] = {}

    def load(self, data: File | Inline, stream: str, shape: Shape) -> Array:
        """The array for a stream of this name and shape."""
        if isinstance(data, Inline):
            return data.array
        with located(data.span):
            if is_table(data.path):
                return _arrange(self._columns(data), shape)
            if data.columns is not None or data.header is not None:
                raise Error(f"{data.path} is not a .csv or .tsv file, so it has no columns")
            return as_numbers(read_array(data.path, data.key, default_key=stream), str(data.path))

    def _columns(self, file: File) -> Array:
        from ipuc.runtime.tables.reading import Table

        if file.key is not None:
            raise Error(f"{file.path} is a table, so it has no keys", hint="say `columns:`")
        identity = file.path, file.header
        if identity not in self._tables:
            self._tables[identity] = Table(file.path, file.header)
        return self._tables[identity].columns(file.columns)


def _arrange(table: Array, shape: Shape) -> Array:
    """A table has two axes whatever it holds: take each line for a row, or else for a transfer."""
    lines, width = table.shape
    for piece in (shape[1:], shape):
        if width == math.prod(piece):
            return table.reshape(lines, *piece)
    return table
