"""Host arrays: their conversion to a tensor's element type, and the files that hold them."""

from ipuc.arrays.conversion import as_numbers, check_fit, convert, position
from ipuc.arrays.formats import archive_format, holds_named_arrays, is_array_file
from ipuc.arrays.reading import open_archive, read_array, read_arrays, release_pages
from ipuc.arrays.writing import write_array, write_arrays

__all__ = [
    "archive_format",
    "as_numbers",
    "check_fit",
    "convert",
    "holds_named_arrays",
    "is_array_file",
    "open_archive",
    "position",
    "read_array",
    "read_arrays",
    "release_pages",
    "write_array",
    "write_arrays",
]
