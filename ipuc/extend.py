"""All that a plugin needs to define ops. `docs/extending.md` shows how."""

from ipuc.dtypes import DType, TensorType
from ipuc.errors import Error
from ipuc.loops import maths
from ipuc.loops.index import Index, count
from ipuc.ops import ops
from ipuc.ops.checks import FLOATS, INTEGERS, NUMBERS, axis_of, broadcast, require
from ipuc.ops.custom import Domain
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
