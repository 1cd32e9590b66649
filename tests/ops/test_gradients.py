"""Each op's first and second derivatives, against finite differences in `f64`."""

import numpy as np
import pytest

from ipuc.dtypes import DType, TensorType
from tests.ops.cases import Batch, Case, agrees, case_of, drawn, is_float, op_of
from tests.ops.oracles import NO_DERIVATIVE
from tests.ops.test_examples import EXAMPLES
from tests.ops.test_shapes import EMPTY, SCALARS, VARIANTS, calls_in

POSITIVE = {"sqrt", "rsqrt", "log", "log1p", "log2", "pow", "float_power"}


def differentiable(calls):
    for call in calls:
        case = case_of(call.replace("f32", "f64"))
        if op_of(call) in POSITIVE:
            case = case._replace(
                operands=[np.asarray(abs(x) + 0.5, x.dtype) for x in case.operands]
            )
        if op_of(call) not in NO_DERIVATIVE and any(map(is_float, case.operands)):
            results = case.exact()
            if results and all(is_float(each) and np.isfinite(each).all() for each in results):
                yield case


def random_like(array, seed):
    return drawn(TensorType(DType.f64, array.shape), seed)


class Objective:
    """The weighted sum of a case's results, as text and as a function of its float operands."""

    def __init__(self, case):
        self.case = case
        self.places = [place for place, each in enumerate(case.operands) if is_float(each)]
        self.point = [case.operands[place] for place in self.places]
        self.weights = [random_like(each, 10 + n) for n, each in enumerate(case.exact())]

    def __call__(self, point):
        given = dict(zip(self.places, point, strict=True))
        operands = [given.get(place, each) for place, each in enumerate(self.case.operands)]
        results = self.case._replace(operands=operands).exact()
        return sum(np.sum(a * b) for a, b in zip(results, self.weights, strict=True))

    def slope(self, point, direction, step=1e-6, of=None):
        ahead, behind = (
            (of or self)([np.asarray(x + h * v) for x, v in zip(point, direction, strict=True)])
            for h in (step, -step)
        )
        return (ahead - behind) / (2 * step)

    def gradients(self):
        found = []
        for x in self.point:
            units = np.eye(x.size).reshape(x.size, *x.shape)
            slopes = [
                self.slope(self.point, [unit if each is x else 0 for each in self.point])
                for unit in units
            ]
            found.append(np.reshape(slopes, x.shape))
        return found

    def curvature(self, u, v):
        return self.slope(self.point, u, 1e-4, of=lambda point: self.slope(point, v, 1e-4))


def dot(batch, names, arrays):
    pairs = zip(names, arrays, strict=True)
    return " + ".join(f"sum({name} * {batch.feed(array)})" for name, array in pairs)


def derivatives(cases):
    """Whole gradients, and second derivatives along two random directions."""
    batch = Batch()
    for number, case in enumerate(cases):
        objective, operands = Objective(case), [*map(batch.feed, case.operands)]
        results = [f"r{number}.{n}" for n in range(len(objective.weights))]
        batch.lines.append(f"{', '.join(results)} = {case.call.format(*operands)}")
        wrt = f"wrt=[{', '.join(operands[place] for place in objective.places)}], allow_unused=true"
        batch.add(
            f"grad({dot(batch, results, objective.weights)}, {wrt})", objective.gradients(), case
        )
        firsts = list(batch.expected)[-len(objective.places) :]
        u, v = (
            [random_like(x, seed + n) for n, x in enumerate(objective.point)] for seed in (20, 30)
        )
        seconds = [f"s{number}.{n}" for n in range(len(u))]
        batch.lines.append(f"{', '.join(seconds)} = grad({dot(batch, firsts, v)}, {wrt})")
        curvature = np.asarray(objective.curvature(u, v), np.float64)
        batch.add(dot(batch, seconds, u), [curvature], f"the second derivative of {case}")
    return batch


def close(found, expected):
    return agrees(found, expected, 2e-5)


@pytest.mark.parametrize("part", range(4))
def test_examples(part):
    derivatives(differentiable(EXAMPLES[part::4])).check(compare=close)


def test_other_shapes_and_arguments():
    calls = [call for text in (EMPTY, SCALARS, VARIANTS) for call in calls_in(text)]
    small = [call for call in calls if "5000" not in call]
    derivatives(differentiable(small)).check(["reference"], compare=close)


def test_products_with_zeros():
    rows = np.array([[2.0, 3, 4], [0, 3, 4], [0, 0, 4], [0, 0, 0]])
    derivatives([Case("prod({0}, axis=1)", [rows])]).check(compare=close)


def test_conventions_where_there_is_no_derivative():
    batch, x = Batch(), np.array([-1, 0, 1, 1], np.float32)
    for call, expected in {
        "max(x)": [0, 0, 0.5, 0.5],
        "min(-x)": [0, 0, -0.5, -0.5],
        "maximum(x, 0)": [0, 0.5, 1, 1],
        "minimum(x, x)": [1, 1, 1, 1],
        "relu(x)": [0, 0, 1, 1],
        "abs(x)": [-1, 0, 1, 1],
        "clip(x, 0, 1)": [0, 1, 1, 1],
        "x % 1": [1, 1, 1, 1],
        "x * detach(x)": [-1, 0, 1, 1],
        "x * cast(cast(x, i32), f32)": [-1, 0, 1, 1],
    }.items():
        batch.add(f"grad(sum({call}), wrt=x)", [np.array(expected, np.float32)], call)
    batch.inputs["x"] = x
    batch.check()


def test_f16_has_the_gradients_of_f64():
    """The rules work in `f32` there, and must come back to their operands' type."""
    batch = Batch()
    for case in differentiable({op_of(each): each for each in EXAMPLES[::-1]}.values()):
        halves = [batch.feed(x.astype(np.float16) if is_float(x) else x) for x in case.operands]
        floats = [name for name in halves if is_float(batch.inputs[name])]
        doubles = [f"cast({name}, f64)" if name in floats else name for name in halves]
        first = "[0]" if len(case.exact()) > 1 else ""
        for x in floats:
            narrow, exact = (
                f"grad(sum(sin({case.call.format(*names)}{first})), wrt={x}, allow_unused=true)"
                for names in (halves, doubles)
            )
            error = f"max(abs({narrow} - {exact})) / (1 + max(abs({exact})))"
            batch.add(error, [np.zeros((), np.float16)], case)
    batch.check(["reference"], lambda found, expected: agrees(found, expected, 1e-2))
