"""Every op in every element type that it takes, with the values at the edges of each."""

import ml_dtypes
import numpy as np
import pytest

from ipuc.dtypes import DType, TensorType
from ipuc.errors import Error
from ipuc.ops import OPS
from ipuc.text.loader import parse
from tests.ops.cases import Batch, Case, agrees, case_of, drawn, is_float, op_of, wide
from tests.ops.oracles import APART, FIXED, TYPED

ALL = set(DType)
FLOATS = {dtype for dtype in DType if dtype.is_float and not dtype.is_float8}
INTEGERS = {dtype for dtype in DType if dtype.is_integer}
NUMBERS, BOOL = FLOATS | INTEGERS, {DType.bool}

ELEMENTWISE = [
    (ALL, 1, "isnan isinf isfinite identity detach nop"),
    (ALL, 2, "equal not_equal less less_equal greater greater_equal maximum minimum"),
    (NUMBERS, 1, "negate abs sign square relu"),
    (NUMBERS, 2, "add sub mul pow fmod mod floor_divide truncated_remainder"),
    (FLOATS, 1, "floor ceil trunc round sqrt rsqrt reciprocal exp expm1 log log1p log2 sin cos"),
    (FLOATS, 1, "tanh erf sigmoid swish softplus gelu leaky_relu"),
    (FLOATS, 2, "div float_power"),
    (INTEGERS, 2, "left_shift right_shift truncated_quotient"),
    (INTEGERS | BOOL, 1, "bitwise_not"),
    (INTEGERS | BOOL, 2, "bitwise_and bitwise_or bitwise_xor"),
    (BOOL, 1, "logical_not"),
    (BOOL, 2, "logical_and logical_or"),
]
OTHERS = [
    (ALL, "zeros ones zeros_like ones_like where max min argmax argmin reshape transpose"),
    (ALL, "broadcast_to slice update_slice flatten squeeze expand_dims swapaxes flip tile split"),
    (ALL, "roll"),
    (ALL, "concat stack take put gather take_along_axis scatter dynamic_slice dynamic_update"),
    (NUMBERS, "sum prod scatter_add batch_matmul matmul einsum"),
    (FLOATS, "mean variance std logsumexp softmax log_softmax layer_norm cross_entropy"),
    (FLOATS, "attention identity_loss grad"),
]
SPELLED_OUT = [
    (ALL, "clip(f32[3, 7], f32[7], f32[3, 1])"),
    (ALL, "pad(f32[2, 3], [[0, 1], [2, 2]], constant_values=1)"),
    (ALL, "full(f32[3], 1)"),
    (ALL, "constant([1, 0, 1], f32)"),
    (ALL, "cast(f32[3], bool)"),
    (ALL, "check([true, true], f32[2], 'bad')"),
    (ALL, "arange(2, dtype=f32)"),
    (ALL, "ipu_copy(f32[5, 3], 1)"),
    (BOOL, "any(f32[5, 3], axis=1)"),
    (BOOL, "all(f32[5, 3], axis=1)"),
]
CALLS = SPELLED_OUT + [
    (dtypes, OPS[name].examples[0].replace("i32", "f32"))
    for dtypes, names in OTHERS
    for name in names.split()
]
CALLS += [({"all": ALL, "numbers": NUMBERS, "floats": FLOATS}[kind], call) for kind, call in TYPED]
EITHER_ZERO = {"maximum", "minimum", "relu", "sign"}
"""NumPy leaves the sign of a zero from these to the CPU."""


def edges(dtype):
    if dtype is DType.bool:
        return np.array([False, True])
    if dtype.is_integer:
        low, high = dtype.limits
        bits = 8 * dtype.itemsize
        numbers = [0, 1, 2, 3, 7, bits - 1, bits, high // 2 + 1, high - 1, high]
        return np.array(numbers + [-1, -2, -7, low + 1, low] * dtype.is_signed, dtype.numpy)
    info = ml_dtypes.finfo(dtype.numpy)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.1, 0.5, 1, 2, 2.5, 3, 20, 1000, info.max]
    sizes = np.array([*map(float, sizes), np.inf])  # Without infinity, those too large are NaN.
    return np.array([*sizes, *-sizes, np.nan]).astype(dtype.numpy)


def elementwise_case(name, arity, dtype):
    values = others = edges(dtype)
    if dtype.is_integer and name in ("fmod", "mod", "floor_divide"):
        others = values[values != 0]
    if dtype.is_integer and name == "pow":
        others = values[values >= 0]
    if arity == 1:
        return Case(f"{name}({{0}})", [values])
    return Case(f"{name}({{0}}, {{1}})", [values[:, None], others])


def agrees_in_sign(found, expected):
    if not is_float(expected):
        return found == expected
    same_sign = np.signbit(wide(found)) == np.signbit(wide(expected))
    return agrees(found, expected) & (same_sign | (expected != 0) | (found != 0))


def test_the_tables_hold_every_op():
    names = {name for *_, names in ELEMENTWISE for name in names.split()}
    assert names | {op_of(call) for _, call in CALLS} == set(OPS) - {*APART, *FIXED}


@pytest.mark.parametrize("dtype", DType, ids=str)
def test_elementwise_ops_at_the_edges(dtype):
    batch = Batch(
        elementwise_case(name, arity, dtype)
        for dtypes, arity, names in ELEMENTWISE
        for name in names.split()
        if dtype in dtypes
    )
    loose = {
        id(batch.expected[y]) for y in batch.labels if op_of(batch.labels[y].call) in EITHER_ZERO
    }
    batch.check(compare=lambda a, b: (agrees if id(b) in loose else agrees_in_sign)(a, b))


@pytest.mark.parametrize("dtype", DType, ids=str)
def test_other_ops(dtype):
    calls = [call.replace("f32", dtype.name) for dtypes, call in CALLS if dtype in dtypes]
    values = edges(dtype)
    pairs = np.stack(np.meshgrid(values, values), -1)
    names = ["max", "min", "argmax", "argmin", *["sum", "prod"] * (dtype in NUMBERS)]
    at_edges = [Case(f"{name}({{0}}, axis=-1)", [pairs]) for name in names]
    Batch([*map(case_of, calls), *at_edges]).check()


@pytest.mark.parametrize("dtype", DType, ids=str)
def test_other_element_types_are_refused(dtype):
    cases = [case_of(call.replace("f32", dtype.name)) for ok, call in CALLS if dtype not in ok]
    for dtypes, arity, names in ELEMENTWISE:
        if dtype not in dtypes:
            cases += [elementwise_case(name, arity, dtype) for name in names.split()]
    for case in cases:
        operands = [f"zeros({TensorType.of(operand)})" for operand in case.operands]
        with pytest.raises(
            Error, match=rf"` needs \w+( or \w+| for `\w+`)?, but was given {dtype}\["
        ):
            parse(f"graph main {{ {case.call.format(*operands)} }}")


def test_casts_between_all_types():
    Batch(Case(f"cast({{0}}, {to})", [edges(dtype)]) for dtype in DType for to in DType).check(
        compare=agrees_in_sign
    )


def test_indices_of_every_integer_type():
    table, cases = drawn(TensorType(DType.f32, (300, 2))), []
    for dtype in sorted(INTEGERS, key=str):
        low, high = dtype.limits
        inside = np.array([0, min(high, 299), max(low, -300), 5], dtype.numpy)
        cases += [
            Case("take({0}, {1})", [table, edges(dtype)]),
            Case("gather({0}, {1})", [table, inside]),
            Case("scatter_add({0}, {1}, 1)", [table[:, 0], inside]),
            Case("dynamic_slice({0}, {1})", [table, np.asarray(inside[1])]),
            Case("cross_entropy({0}, {1})", [table.T, inside[:2]]),
        ]
    Batch(cases).check()


@pytest.mark.parametrize("dtype", [DType.f16, DType.bf16], ids=str)
def test_halves_accumulate_in_f32(dtype):
    ones, places = np.ones(4096, dtype.numpy), np.zeros(4096, np.int32)
    rows = np.ones((2, 4096), dtype.numpy)
    batch = Batch(
        [
            Case("sum({0})", [ones]),
            Case("sum({0}, axis=0)", [rows.T]),
            Case("{0} @ {0}", [ones]),
            Case("{0} @ {1}", [rows, rows.T]),
            Case("scatter_add({0}, {1}, {2})", [ones[:2] * 0, places, ones]),
            Case("put({0}, {1}, {2}, add=true)", [ones[:2] * 0, places, ones]),
        ]
    )
    batch.check(compare=lambda found, expected: np.asarray(found == expected))
