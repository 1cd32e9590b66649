"""Writes an imported model as text and weights."""

from dataclasses import replace
from pathlib import Path

from ipuc.arrays import read_arrays, write_arrays
from ipuc.cli.outputs import refuse_overwriting, write_text
from ipuc.dtypes import Array
from ipuc.errors import Error, counted
from ipuc.ir.declarations import Stored
from ipuc.ir.graph import Module
from ipuc.runtime.manifest.ledger import check_writable
from ipuc.text.printer import print_module


def write_program(module: Module, path: Path) -> str:
    """Returns what there is to say of it."""
    weights = path.with_suffix(".safetensors").absolute()
    if path.suffix.lower() == ".safetensors":
        raise Error(f"{path} would be both the program and its weights", hint="name an .ipuir file")
    for each in (path, weights):
        refuse_overwriting(module.files, each)
        check_writable(each)
    arrays = {variable.name: variable.initial_value() for variable in module.variables}
    if arrays and weights.exists():
        _spare(weights, arrays)
    if arrays:
        write_arrays(weights, arrays)
    stored = tuple(replace(each, initial=Stored(weights, each.name)) for each in module.variables)
    write_text(path, print_module(replace(module, variables=stored), path.parent))
    size = sum(array.size for array in arrays.values())
    return (
        f"{path}: {counted(len(arrays), 'tensor')} of {size:,} elements"
        + f", in {weights.name}" * bool(arrays)
    )


def _spare(path: Path, arrays: dict[str, Array]) -> None:
    """It may hold a fine-tuning, or the model's own checkpoint. Nothing in it may be lost."""
    for name, old in read_arrays(path).items():
        if name not in arrays or old.tobytes() != arrays[name].tobytes():
            hint = "remove it, or choose another name with -o"
            raise Error(f"{path} holds other weights, such as `{name}`", hint=hint)
