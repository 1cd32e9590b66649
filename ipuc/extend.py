"""All that a plugin needs to define ops. `docs/extending.md` shows how."""

from ipuc.dtypes import DType, TensorType
from ipuc.errors import Error, nearest
from ipuc.loops import maths
from ipuc.loops.index import Index, count
from ipuc.ops import OPS
from ipuc.ops.checks import FLOATS, INTEGERS, NUMBERS, axis_of, broadcast, require
from ipuc.ops.custom import Domain
from ipuc.ops.definition import Definition
from ipuc.ops.elementwise import stretched
from ipuc.ops.lowering import Element, Procedure, Reduction
from ipuc.ops.parameters import Apart
from ipuc.ops.tensor import Tensor

__all__ = [
    "FLOATS",
    "INTEGERS",
    "NUMBERS",
    "Apart",
    "DType",
    "Domain",
    "Element",
    "Error",
    "Index",
    "Procedure",
    "Reduction",
    "Tensor",
    "TensorType",
    "axis_of",
    "broadcast",
    "count",
    "maths",
    "ops",
    "require",
    "stretched",
]


class _Ops:
    """The built-in ops, by the names that programs call them by: `ops.exp(x)`."""

    def __getattr__(self, name: str) -> Definition:
        if name not in OPS:
            raise AttributeError(f"there is no op `{name}`; {nearest(name, OPS) or 'see ops.md'}")
        return OPS[name]


ops = _Ops()
