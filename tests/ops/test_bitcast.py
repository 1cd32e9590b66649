"""`bitcast` between all sizes and kinds."""

import numpy as np
import pytest

from ipuc.dtypes import DType, TensorType
from ipuc.errors import Error
from ipuc.text.loader import parse
from tests.ops.cases import Batch, drawn

TYPES = [dtype for dtype in DType if dtype is not DType.bool]


def test_to_and_from_integers_of_each_size():
    batch = Batch()
    for dtype in TYPES:
        for other in (DType.i8, DType.u16, DType.i32, DType.u64):
            joined = (other.itemsize // dtype.itemsize,) * (other.itemsize > dtype.itemsize)
            split = (-1,) * (other.itemsize < dtype.itemsize)
            x = drawn(TensorType(dtype, (19, *joined)))
            bits = np.frombuffer(x.tobytes(), other.numpy).reshape(19, *split)
            batch.add(f"bitcast({batch.feed(x)}, {other})", [bits], f"{dtype} as {other}")
            batch.add(f"bitcast({batch.feed(bits)}, {dtype})", [x], f"{other} as {dtype}")
    batch.check(compare=np.equal)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("bitcast(zeros(u8[3]), bool)", r"cannot read u8\[3\] as bool"),
        ("bitcast(zeros(u8[3]), f32)", r"needs a last axis of 4 to read u8\[3\] as f32"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(Error, match=message):
        parse(f"graph main {{ y = {call} }}")
