"""The text of an op's arguments."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ipuc.dtypes import DType, TensorType
from ipuc.ir.declarations import Stream, Variable
from ipuc.ops.definition import attribute_key
from ipuc.ops.parameters import REQUIRED, Parameter
from ipuc.text.spelling import quote, spell_array, spell_name, spell_number

_ALWAYS_NAMED = {"wrt"}


class Spelled(NamedTuple):
    """An argument that is text already, such as a tensor's name."""

    text: str


def spell_call(callee: str, parameters: Iterable[Parameter], arguments: Mapping[str, Any]) -> str:
    """Required arguments go by position, and the others by name unless they have their default."""
    texts = []
    by_name = False
    for name, _, default in parameters:
        by_name = by_name or default is not REQUIRED or name in _ALWAYS_NAMED
        if attribute_key(arguments[name]) != attribute_key(default):
            text = spell_attribute(arguments[name])
            texts.append(f"{name}={text}" if by_name else text)
    return f"{callee}({', '.join(texts)})"


def spell_attribute(attribute: Any) -> str:
    match attribute:
        case Spelled(text):
            return text
        case None:
            return "none"
        case np.ndarray() | np.generic():
            return spell_array(np.asarray(attribute))
        case bool() | int() | float():
            return spell_number(attribute)
        case str():
            return quote(attribute)
        case DType() | TensorType():
            return str(attribute)
        case Stream() | Variable():
            return spell_name(attribute.name)
        case tuple() | list():
            return f"[{', '.join(map(spell_attribute, attribute))}]"
    raise TypeError(f"the attribute {attribute!r} has no spelling")
