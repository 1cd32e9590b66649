"""How names, strings and numbers are written, in both directions."""

import math
import re
from typing import Any

import numpy as np

from ipuc.dtypes import Array, DType
from ipuc.errors import Error
from ipuc.text import limits

CONSTANTS: dict[str, Any] = {
    "true": True,
    "false": False,
    "none": None,
    "inf": math.inf,
    "nan": math.nan,
    **DType.__members__,
}
"""The names that have a value in every program."""

RESERVED = frozenset({"if", "else", "return", *CONSTANTS})

_PLAIN_NAME = re.compile(r"[^\W\d]\w*(\.\w+)*")
_ESCAPE = re.compile(r"""\\([\\"'`ntr]|u[0-9a-fA-F]{4})""")
_CONTROLS = {"n": "\n", "t": "\t", "r": "\r"}


def unquote(token: str) -> str:
    """The text between quotes or backticks. A backslash that starts no escape stands for itself."""

    def unescape(match: re.Match[str]) -> str:
        code = match[1]
        return chr(int(code[1:], 16)) if code[0] == "u" else _CONTROLS.get(code, code)

    text = _ESCAPE.sub(unescape, token[1:-1])
    if found := re.search("[\0\ud800-\udfff]", text):
        raise Error(f"a string or a name cannot hold the character U+{ord(found[0]):04X}")
    return text


def quote(text: str, mark: str = '"') -> str:
    text = text.replace("\\", "\\\\").replace(mark, f"\\{mark}")
    for letter, control in _CONTROLS.items():
        text = text.replace(control, f"\\{letter}")
    return f"{mark}{text}{mark}"


def spell_name(name: str) -> str:
    return name if _PLAIN_NAME.fullmatch(name) and name not in RESERVED else quote(name, "`")


def read_number(token: str) -> int | float:
    if token[:2] in ("0x", "0X"):
        number = int(token, 16)
    elif math.isinf(rounded := float(token)):
        raise Error("this number is too large", hint="infinity is written `inf`")
    elif token.replace("_", "").isdigit():
        number = int(token.lstrip("0_") or "0")
    else:
        return rounded
    require_bits(number.bit_length())
    return number


def require_bits(bits: int) -> None:
    if bits > limits.INTEGER_BITS:
        raise Error(f"this integer is too large: the limit is 2 ** {limits.INTEGER_BITS}")


def spell_array(array: Array) -> str:
    """A number or nested lists, with the fewest digits that give the same elements back."""
    if array.ndim:
        return f"[{', '.join(spell_array(np.asarray(row)) for row in array)}]"
    if array.dtype.kind in "biu" or array.dtype == np.float64:
        return spell_number(array.item())
    return spell_number(_shortest(array[()]))


def spell_number(number: bool | int | float) -> str:
    return re.sub(r"e\+?(-?)0*", r"e\1", repr(number)).lower()


def _shortest(element: Any) -> float:
    """The float with the fewest digits that rounds to a narrower one."""
    exact = float(element)
    with np.errstate(over="ignore"):
        for digits in range(1, 10):
            candidate = float(f"{exact:.{digits}g}")
            if type(element)(candidate) == element:
                return candidate
    return exact
