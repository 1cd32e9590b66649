"""From `.ipuir` text to a module."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np

from ipuc.dtypes import DType, TensorType
from ipuc.errors import Error, Span
from ipuc.ir.graph import Module
from ipuc.ops.optimizers import Optimizer
from ipuc.text import limits, syntax
from ipuc.text.initial import FindStored
from ipuc.text.parser import parse_syntax
from ipuc.text.program import Elaborator
from ipuc.text.sources import Declarations, gather, read_source
from ipuc.text.spelling import require_bits
from ipuc.text.values import make_list

_NO_PARAMS: Mapping[str, object] = MappingProxyType({})


def load(
    path: Path, params: Mapping[str, object] = _NO_PARAMS, replicas: int | None = None
) -> Module:
    """The program in a file, with `params` and `replicas` in the place of its own."""
    module = parse(read_source(path), str(path), params, replicas=replicas, directory=path.parent)
    return replace(module, files=(path.absolute(), *module.files))


def parse(
    text: str,
    name: str = "<text>",
    params: Mapping[str, object] = _NO_PARAMS,
    *,
    replicas: int | None = None,
    directory: Path | None = None,
    origins: Mapping[int, Span] | None = None,
    stored: FindStored | None = None,
) -> Module:
    """The program in a text, whose paths are relative to `directory`, by default the current one.

    The other two serve the text that is kept in a bundle. `origins` gives, for a line of the text,
    the span that its nodes carry instead. `stored` resolves `file(...)` without the file system.
    """
    limits.allow_nesting()
    values = {key: _from_python(value, key) for key, value in params.items()}
    declarations = gather(text, name, directory or Path(), origins)
    return Elaborator(declarations, values, stored, replicas).module()


def param_value(text: str) -> object:
    """The value of `-D NAME=text`: that of a compile-time expression, or else the text itself."""
    try:
        match parse_syntax(f"param value = {text}", "-D").declarations:
            case [syntax.Param() as param]:
                return Elaborator(Declarations(), {}, None).resolve(param)
    except Error:
        pass
    return text


def _from_python(value: Any, name: str) -> Any:
    match value:
        case np.generic() | np.ndarray():
            return _from_python(value.tolist(), name)
        case int():
            require_bits(value.bit_length())
            return value
        case float() | str() | DType() | TensorType() | Optimizer() | None:
            return value
        case list() | tuple():
            return make_list([_from_python(item, name) for item in value])
    wanted = "a number, a bool, a string, a type or a list"
    raise Error(f"the param `{name}` must be {wanted}, not {type(value).__name__}")
