"""Variables from and to files, and outputs to files."""

import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from ipuc.arrays import holds_named_arrays, read_arrays, write_array, write_arrays
from ipuc.dtypes import Array
from ipuc.errors import Error, nearest
from ipuc.runtime.feeding.streams import listing
from ipuc.runtime.manifest.document import File, Output
from ipuc.runtime.manifest.loading import located
from ipuc.runtime.tables import is_table
from ipuc.runtime.tables.writing import write_table
from ipuc.runtime.variables import Variables

OWN = "ipuc.checkpoint/"
"""Starts the names of what a checkpoint holds beside the variables."""

_Test = Callable[[Array], Array]


def read_variables(file: File, variables: Variables, partial: bool) -> dict[str, Array]:
    """A file's values, checked against the variables but not yet given to them."""
    with located(file.span):
        values = read_arrays(file.path, lambda name: not name.startswith(OWN))
        extra = [name for name in values if name not in variables]
        missing = [name for name in variables if name not in values]
        # Even a partial load that loads nothing is surely a mistake.
        if (extra or missing) and (not partial or len(extra) == len(values)):
            raise _names_differ(file.path, extra, missing, partial)
        return variables.checked({name: values[name] for name in values if name in variables})


def save_variables(file: File, values: Mapping[str, Array]) -> str | None:
    """Write the variables, unless NaN or infinity would replace good values. Gives any warning."""
    broken = refuse_spoiling(file, values, lambda array: ~np.isfinite(array))
    with located(file.span):
        write_arrays(file.path, values)
    if undefined := [name for name in broken if np.isnan(values[name]).any()]:
        return f"{file.path} is saved with NaN in {listing(undefined)}"
    return None


def refuse_spoiling(file: File, values: Mapping[str, Array], is_bad: _Test) -> list[str]:
    """Gives the names with bad elements, if the file loses nothing by getting them."""
    broken = [name for name, array in values.items() if is_bad(array).any()]
    if lost := _good_in(file.path, broken, is_bad):
        raise Error(
            f"{file.path} is left as it was: the runs put NaN or infinity in {listing(lost)}",
            file.span,
            hint="a lower learning rate may help, and `--trap-nan` finds the cause",
        )
    return broken


def save_outputs(outputs: Mapping[str, Output], results: Mapping[str, Array]) -> None:
    archives: dict[Path, dict[str, Array]] = {}
    for name, output in outputs.items():
        for file in output.files:
            if is_table(file.path):
                write_table(file.path, results[name])
            elif holds_named_arrays(file.path):
                archives.setdefault(file.path.resolve(), {})[file.key or name] = results[name]
            else:
                write_array(file.path, results[name])
    for path, arrays in archives.items():
        write_arrays(path, arrays)


def _good_in(path: Path, names: list[str], is_bad: _Test) -> list[str]:
    """Those of the variables for which a file that may be there has no value as bad."""
    if not names or not path.is_file():
        return []
    saved: dict[str, Array] = {}
    with contextlib.suppress(Error):
        saved = read_arrays(path, names.__contains__)
    floats = {name: array for name, array in saved.items() if array.dtype.kind in "fV"}
    return [name for name in names if name not in floats or not is_bad(floats[name]).any()]


def _names_differ(path: Path, extra: list[str], missing: list[str], partial: bool) -> Error:
    message = f"{path} does not match the program's variables:"
    if missing:
        message += f"\n  the file lacks {listing(missing)}"
    if extra:
        message += f"\n  the program lacks {listing(extra)}"
    hints = [nearest(extra[0], missing)] if extra else []
    if not partial:
        hints.append("`partial: true` loads the names that both have")
    return Error(message, hint=" ".join(filter(None, hints)))
