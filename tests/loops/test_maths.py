"""The generated functions, compiled, against wider arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest

from ipuc.codegen.objects import assembly
from ipuc.codegen.targets import find_target
from ipuc.dtypes import DType
from ipuc.loops import maths
from ipuc.loops.code import Code
from ipuc.loops.index import Index
from ipuc.loops.maths.arctangent import atan2
from ipuc.loops.memory import Memory

f32, f64 = np.float32, np.float64

# The greatest error in ulp, for f32 and for f64.
BOUNDS = {
    "exp": (2, 2),
    "expm1": (2, 2),
    "log": (1.5, 2),
    "log1p": (2, 2),
    "tanh": (6, 3),
    "erf": (7.5, 2),
    "sin": (1, 1),
    "cos": (1, 1),
}

FUNCTIONS = {name: getattr(maths, name) for name in maths.__all__} | {"atan2": atan2}

each_function = pytest.mark.parametrize("name", BOUNDS)
each_float = pytest.mark.parametrize("dtype", [f32, f64])


@pytest.fixture(autouse=True)
def _quiet_overflow():
    with np.errstate(all="ignore"):
        yield


def exact(name, *operands):
    if name == "erf":
        return np.vectorize(math.erf)(operands[0].astype(f64))
    wider = f64 if operands[0].dtype == f32 else np.longdouble
    return getattr(np, name)(*(operand.astype(wider) for operand in operands))


def both_signs(values, dtype):
    values = np.asarray(values, dtype)
    return np.concatenate([values, -values])


def edges(dtype):
    """The special values, and the neighbourhoods of those where a function changes its ways."""
    info = np.finfo(dtype)
    limits = np.array([info.smallest_subnormal, info.smallest_normal, info.eps, info.max], dtype)
    seams = [0.5, math.sqrt(0.5), 1, math.sqrt(2), 2, 3.75, 8.25, 20, 2**24]
    roots = np.pi / 2 * np.arange(1, 200)
    centres = np.concatenate([limits, abs(np.log(limits)), seams, roots]).astype(dtype)
    bits = centres.view(f"i{info.bits // 8}")
    nearby = bits[:, None] + np.arange(-1, 2, dtype=bits.dtype)
    return both_signs([*nearby.ravel().view(dtype), np.nan], dtype)


def samples(dtype, count):
    random = np.random.default_rng(0)
    any_bits = np.frombuffer(random.bytes(count * dtype().itemsize), dtype)
    overflow = np.log(np.finfo(dtype).max)
    ranges = [random.uniform(-end, end, count) for end in (1, 10, 1.2 * overflow, 1e7)]
    return np.concatenate([edges(dtype), any_bits, *ranges], dtype=dtype)


def arity(name):
    return 2 if name in ("atan2", "fmod", "power") else 1


def every_pair(values):
    return (grid.ravel() for grid in np.meshgrid(values, values))


def special_pairs(dtype):
    info = np.finfo(dtype)
    tiny = [0, info.smallest_subnormal, 3 * info.smallest_subnormal, info.smallest_normal]
    huge = [info.max / 2, info.max / 1.5, info.max, np.inf, np.nan]
    return every_pair(both_signs([*tiny, 0.1, 0.5, 1, 2, 3, 2**26, 2**27, *huge], dtype))


def quarter_turn():
    """π / 2 to 1,400 bits, by Euler's series."""
    term, total, n = 1 << 1400, 0, 0
    while term:
        total, n = total + term, n + 1
        term = term * n // (2 * n + 1)
    return Fraction(total, 1 << 1400)


def nearest_to_roots(dtype):
    """For each exponent, a float that lies very near a multiple of π / 2."""
    info, quarter, found = np.finfo(dtype), quarter_turn(), []
    for exponent in range(-info.nmant, info.maxexp - info.nmant):
        # The last denominator that fits, of the continued fraction of 2**exponent / quarter.
        top, bottom = (Fraction(2) ** exponent / quarter % 1).as_integer_ratio()
        before, best = 0, 1
        while (following := bottom // top * best + before) < 2 << info.nmant:
            before, best, top, bottom = best, following, bottom % top, top
        found.append(math.ldexp(best, exponent))
    return both_signs(found, dtype)


def assert_identical(actual, expected):
    """Equal to the sign of each zero. Any NaN is as good as another."""
    np.testing.assert_array_equal(actual, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


def assert_within(ulps, actual, expected):
    nearest = expected.astype(actual.dtype)
    special = ~np.isfinite(nearest) | (expected == 0)
    assert_identical(actual[special], nearest[special])
    actual, expected, nearest = actual[~special], expected[~special], nearest[~special]
    np.testing.assert_array_equal(np.signbit(actual), np.signbit(expected))
    info = np.finfo(actual.dtype)
    _, exponent = np.frexp(np.maximum(abs(expected), info.smallest_normal))
    errors = np.ldexp(abs(actual - expected), info.nmant + 1 - exponent)
    if np.finfo(expected.dtype).nmant == info.nmant:
        ulps += 1  # The reference is no wider, and has an error of its own.
    assert errors.max() <= ulps, f"{actual[errors.argmax()]} for {expected[errors.argmax()]}"


@each_function
@each_float
def test_errors_are_within_bounds(machine, name, dtype):
    x = samples(dtype, 20_000)
    assert_within(BOUNDS[name][dtype is f64], machine.map(getattr(maths, name), x), exact(name, x))


@pytest.mark.parametrize("name", FUNCTIONS)
@each_float
def test_a_result_depends_on_neither_its_neighbours_nor_the_width(host, name, dtype):
    random = np.random.default_rng(1)
    operands = random.choice(samples(dtype, 1000), (arity(name), 3 * 16 * 100))
    alone = host.map(FUNCTIONS[name], *operands, lanes=1)
    for lanes in (3, 8, 16):
        assert_identical(host.map(FUNCTIONS[name], *operands, lanes=lanes), alone)


@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [
        ("exp", [0.0, -0.0, -1000, -np.inf], [1, 1, 0, 0]),
        ("expm1", [1e-30, -1e-40, -40, -1000, -np.inf], [1e-30, -1e-40, -1, -1, -1]),
        ("log", [1], [0]),
        ("log1p", [1e-30, -1e-40], [1e-30, -1e-40]),
        ("tanh", [1e-30, -1e-40], [1e-30, -1e-40]),
        ("sin", [1e-30, -1e-40], [1e-30, -1e-40]),
        ("cos", [0.0, -0.0, 1e-30], [1, 1, 1]),
    ],
)
@each_float
def test_exact_values(machine, name, x, expected, dtype):
    actual = machine.map(getattr(maths, name), np.array(x, dtype))
    assert_identical(actual, np.array(expected, dtype))


@pytest.mark.parametrize("name", ["sin", "cos"])
@each_float
def test_waves_are_accurate_beside_their_roots_at_every_exponent(machine, name, dtype):
    x = nearest_to_roots(dtype)
    assert abs(exact(name, x)).min() < np.finfo(dtype).eps / 16
    assert_within(1, machine.map(FUNCTIONS[name], x), exact(name, x))


@pytest.mark.parametrize("name", ["tanh", "erf"])
@each_float
def test_sigmoids_reach_one_and_never_pass_it(machine, name, dtype):
    x = both_signs([*np.linspace(3, 25, 50_000), 1e19, np.finfo(dtype).max, np.inf], dtype)
    actual = machine.map(getattr(maths, name), x)
    level = abs(exact(name, x).astype(dtype)) == 1
    assert abs(actual).max() == 1
    np.testing.assert_array_equal(actual[level], np.sign(x[level]))


@each_float
def test_power_is_within_an_ulp(machine, dtype):
    random = np.random.default_rng(2)
    x = samples(dtype, 10_000)
    # These exponents spread the results from underflow to overflow, whatever the base.
    y = random.uniform(-1.2, 1.2, len(x)) * np.log(np.finfo(dtype).max) / np.log(abs(x))
    y = np.where(x < 0, np.rint(y), y).astype(dtype)
    assert_within(1, machine.map(maths.power, x, y), exact("power", x, y))


@each_float
def test_power_has_the_special_cases_of_c(machine, dtype):
    info = np.finfo(dtype)
    ordinary = [0.5, 1, 1.5, 2, 3, 2**23 + 1, 2**24 - 1, 2**24, 2**31, 2**32]
    ordinary += [1 - info.epsneg, 1 + info.eps, 2**52 - 0.5, 2**52, 2**52 + 1, 2**53 - 1, 2**53 + 2]
    values = both_signs([0, info.smallest_subnormal, *ordinary, info.max, np.inf, np.nan], dtype)
    x, y = every_pair(values)
    assert_within(1, machine.map(maths.power, x, y), exact("power", x, y))


def test_power_is_within_an_ulp_where_it_magnifies_the_logarithm_most(machine):
    random = np.random.default_rng(3)
    x = random.uniform(0.7, 1.42, 50_000)
    y = random.choice([-1, 1], len(x)) * random.uniform(690, 750, len(x)) / np.log(x)
    assert_within(1, machine.map(maths.power, x, y), exact("power", x, y))


@each_float
def test_power_is_exact_where_it_can_be(machine, dtype):
    info = np.finfo(dtype)
    powers = [(x, y, x**y) for x in range(-300, 300) for y in range(54)]
    cases = [case for case in powers if abs(case[2]) <= 2 << info.nmant]
    cases += [(10, y, 10**y) for y in range(23) if 5**y <= 2 << info.nmant]
    cases += [(2, y, 2.0**y) for y in range(info.minexp - info.nmant, info.maxexp)]
    cases += [(x, 1, x) for x in samples(dtype, 2000)]
    cases += [(root * root, 0.5, root) for root in range(4096)]
    x, y, expected = np.array(cases, dtype).T
    assert_identical(machine.map(maths.power, x, y), expected)


@each_float
def test_power_spreads_a_scalar_on_either_side(host, dtype):
    def minus_two(like):
        return like.code.constant(-2, like.dtype)

    x = np.arange(-5, 6, dtype=dtype)
    assert_within(1, host.map(lambda x: maths.power(minus_two(x), x), x), (-2) ** x)
    assert_within(1, host.map(lambda x: maths.power(x, minus_two(x)), x), x**-2)


@each_float
def test_atan2_is_within_bounds(machine, dtype):
    random = np.random.default_rng(4)
    y = samples(dtype, 20_000)
    alike = (y * random.uniform(-3, 3, len(y))).astype(dtype)
    for operands in ((y, alike), (y, random.permutation(y)), tuple(special_pairs(dtype))):
        actual = machine.map(atan2, *operands)
        assert_within(2 if dtype is f64 else 3, actual, exact("arctan2", *operands))


@each_float
def test_fmod_is_exact(machine, dtype):
    random = np.random.default_rng(5)
    b = samples(dtype, 10_000)
    subnormal = (random.random(len(b)) ** 8 * np.finfo(dtype).smallest_normal).astype(dtype)
    cases = [(random.permutation(b), b), (b, subnormal), tuple(special_pairs(dtype))]
    for divisor in (b, subnormal):
        # Beside a multiple of the divisor, a rounded quotient can be one too large.
        multiple = divisor * np.rint(2 ** random.uniform(0, 60, len(b))).astype(dtype)
        cases += [(np.nextafter(multiple, toward), divisor) for toward in (0, multiple, np.inf)]
    x, y = np.concatenate(cases, axis=1, dtype=dtype)
    assert_identical(machine.map(maths.fmod, x, y), np.fmod(x, y))


@pytest.mark.parametrize("function", [atan2, maths.fmod])
@each_float
def test_a_scalar_is_spread_on_either_side(host, function, dtype):
    x = samples(dtype, 100)
    for order in (1, -1):

        def with_scalar(x, order=order):
            return function(*(x, x.code.constant(3, x.dtype))[::order])

        expected = host.map(function, *(x, np.full_like(x, 3))[::order])
        assert_identical(host.map(with_scalar, x), expected)


@pytest.mark.parametrize("dtype", [DType.f32, DType.f64])
@pytest.mark.parametrize("cpu", ["x86-64", "x86-64-v3", "x86-64-v4", "aarch64"])
def test_functions_call_nothing(cpu, dtype):
    target = find_target(cpu)
    code = Code(target)
    memory, index = Memory(code.parameter(), dtype), Index.lanes(target.lanes(dtype))
    for name, function in FUNCTIONS.items():
        memory[index] = function(*(memory[index + 64 * i] for i in range(arity(name))))
    words = assembly([code.finish("kernel", exported=True)], target).split()
    assert not {"call", "callq", "bl"} & set(words)
