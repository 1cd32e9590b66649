"""Checks many calls in one program. The text of a call is also Python, which the oracles run."""

import re
import warnings
import zlib
from typing import NamedTuple

import numpy as np

from ipuc.dtypes import DType, TensorType
from ipuc.ops import OPS
from tests.ops.oracles import ORACLES
from tests.running import MACHINES, program, run

TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 1e-5, "float64": 1e-12}
TOLERANCES |= {"float8_e4m3fnuz": 0, "float8_e5m2fnuz": 0}

_TYPE = re.compile(rf"\b({'|'.join(DType.__members__)})\[([\d, ]*)\]")
_NAMES = {"true": True, "false": False, "none": None, "inf": np.inf, "nan": np.nan}
_NAMES |= {dtype.name: dtype.numpy for dtype in DType}


class Case(NamedTuple):
    call: str
    """With `{0}`, `{1}` and so on in the place of the operands."""
    operands: list[np.ndarray]

    def __str__(self):
        return self.call.format(*map(TensorType.of, self.operands))

    def exact(self):
        """The oracle's results, with no rounding after it."""
        names = {f"x{n}": wide(operand) for n, operand in enumerate(self.operands)}
        call = _TYPE.sub(r"empty([\2], \1)", self.call.format(*names))
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            found = eval(call, {**ORACLES, **_NAMES, **names, "empty": np.empty})
        return [np.asarray(each) for each in (found if type(found) is list else [found])]

    def expected(self):
        floats = [operand.dtype for operand in self.operands if is_float(operand)]
        if not floats or re.match(r"cast|\w*pow2scale", self.call):
            return self.exact()
        with np.errstate(all="ignore"):
            return [each.astype(floats[0]) if is_float(each) else each for each in self.exact()]


def is_float(array):
    return array.dtype.name in TOLERANCES


def wide(array):
    return array.astype(np.float64) if is_float(array) else array


def op_of(call):
    return call.partition("(")[0]


def drawn(type, seed=0):
    """Values of a moderate size. Integers are not 0, so that they can be divisors."""
    generator = np.random.default_rng([seed, zlib.crc32(str(type).encode())])
    if type.dtype.is_float:
        values = generator.normal(size=type.shape)
    elif type.dtype.is_integer:
        signs = generator.choice([-1, 1] if type.dtype.is_signed else [1], type.shape)
        values = generator.integers(1, 10, type.shape) * signs
    else:
        values = generator.random(type.shape) < 0.5
    return np.asarray(values).astype(type.dtype.numpy)


def case_of(example):
    """A call that has types in the place of its tensors, with values for those."""
    op, operands = OPS.get(op_of(example)), []

    def operand(match):
        if makes_type and match.start() == example.index("(") + 1:
            return match[0]
        shape = tuple(map(int, re.findall(r"\d+", match[2])))
        operands.append(drawn(TensorType(DType[match[1]], shape), seed=len(operands)))
        return f"{{{len(operands) - 1}}}"

    example = example.replace("{}", "{{}}")
    takes_tensors = op is None or any(parameter.operand for parameter in op.parameters)
    makes_type = op is not None and op.parameters[0].annotation is TensorType
    return Case(_TYPE.sub(operand, example) if takes_tensors else example, operands)


class Batch:
    """A program under construction, and what its outputs should be."""

    def __init__(self, cases=()):
        self.inputs, self.expected, self.labels, self.lines = {}, {}, {}, []
        for case in cases:
            self.add(case.call.format(*map(self.feed, case.operands)), case.expected(), case)

    def feed(self, array):
        """The name of an input with these values."""
        name = f"x{zlib.crc32(str(TensorType.of(array)).encode() + array.tobytes())}"
        self.inputs[name] = array
        return name

    def add(self, expression, expected, label):
        names = [f"y{len(self.expected) + n}" for n in range(len(expected))]
        self.expected.update(zip(names, expected, strict=True))
        self.labels.update(dict.fromkeys(names, label))
        self.lines.append(f"{', '.join(names)} = {expression}" if names else expression)

    @property
    def text(self):
        return program("\n".join(self.lines), self.inputs, self.expected)

    def check(self, ways=MACHINES, compare=None):
        """Report every output that is wrong, and not only the first."""
        faults = []
        for way in ways:
            for name, found in run(self.text, self.inputs, way).items():
                expected = self.expected[name]
                assert found.shape == expected.shape
                wrong = ~(compare or agrees)(found, expected)
                if wrong.any():
                    shown = f"{found[wrong][:4]}, not {expected[wrong][:4]}"
                    faults.append(f"{way}: {self.labels[name]} gives {shown}")
        assert not faults, "\n".join(faults)


def agrees(found, expected, tolerance=None):
    if not is_float(expected):
        return np.asarray(found == expected)
    tolerance = tolerance or TOLERANCES[expected.dtype.name]
    return np.asarray(np.isclose(wide(found), wide(expected), tolerance, tolerance, equal_nan=True))
