"""Modules that no user wrote must print too, as text that means the same."""

import random
from collections import Counter

import numpy as np
import pytest

from ipuc.dtypes import DType, TensorType
from ipuc.ir.builder import Builder
from ipuc.ir.declarations import Given, Stream, Variable
from ipuc.ir.graph import Graph, Module, Value
from ipuc.ops import OPS, control, state
from ipuc.ops.definition import as_tensor
from ipuc.ops.tensor import Tensor
from ipuc.text.loader import parse
from ipuc.text.printer import print_module

SCALAR = TensorType(DType.i32)
HINTS = [None, None, "x", "x", "x_1", "t1", "v", "out", "if", "i32", "ref", "a`b\\\n", "sum"]


class RandomModule:
    """Any value in sight may be an operand, a result, or carried, as often as chance has it."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.builder = Builder()
        self.out = Stream("out", SCALAR, "d2h_stream")
        self.variable = Variable("v", SCALAR, "var", Given(np.array(3)))
        self.const = Variable("true", SCALAR, "const", Given(np.array(7)))

    def module(self):
        main = Graph("main", self.region([], [], 0, depth=3))
        return Module((self.out,), (self.variable, self.const), (main,))

    def value(self, type=SCALAR):
        return Value(type, self.random.choice(HINTS))

    def region(self, outer, parameters, results, depth, leading=list):
        def fill():
            visible = [*outer, *(each for each in parameters if each.type == SCALAR)]
            visible = visible or [as_tensor(self.builder, 1).value]
            for _ in range(self.random.randrange(8)):
                for value in self.step(visible, depth):
                    value.name = self.random.choice(HINTS)
                    visible.append(value)
            return [*leading(), *self.random.choices(visible[-5:], k=results)]

        return self.builder.region(parameters, fill)

    def step(self, visible, depth):
        builder = self.builder
        a, b = (Tensor(builder, value) for value in self.random.choices(visible[-6:], k=2))
        steps = [
            lambda: [as_tensor(builder, self.random.randrange(-3, 4))],
            lambda: [a - b],
            lambda: OPS["where"].apply(builder, a < b, a, b),
            lambda: OPS["maximum"].apply(builder, a, b),
            lambda: state.read.apply(builder, self.variable),
            lambda: state.read_const.apply(builder, self.const),
            lambda: state.write.apply(builder, self.variable, a),
            lambda: state.host_store.apply(builder, self.out, a),
            lambda: state.host_store.apply(builder, self.out, b),
        ]
        if depth and self.random.random() < 0.4:
            return self.block(visible, a < b, depth - 1)
        return [tensor.value for tensor in self.random.choice(steps)()]

    def block(self, visible, condition, depth):
        firsts = self.random.choices(visible[-4:], k=self.random.randrange(4))

        def body(*leading, outer=visible, **options):
            parameters = [*leading, *(self.value() for _ in firsts)]
            return self.region(outer, parameters, len(firsts), depth, **options)

        add = self.builder.add
        match self.random.randrange(4):
            case 0:
                return add(control.repeat, firsts, {"count": 2}, [body(self.value())])
            case 1:
                return add(control.if_, [condition.value, *firsts], {}, [body(), body()])
            case 2:
                going = self.value(control.CONDITION)
                once = body(going, leading=lambda: [(~Tensor(self.builder, going)).value])
                return add(control.while_, [condition.value, *firsts], {}, [once])[1:]
        graph = Graph(self.random.choice(["f", "main", "where", "return"]), body(outer=[]))
        return add(control.call, firsts, {"graph": graph})


def shape_of(module):
    """Its nodes, but for those that the text repeats at each use."""
    nodes = module.entries[0].body.reach()
    counts = Counter((node.op.name, len(node.inputs), len(node.outputs)) for node in nodes)
    return {key: n for key, n in counts.items() if key[0] not in ("full", "read", "read_const")}


@pytest.mark.parametrize(
    "seeds", [range(start, start + 20) for start in range(0, 100, 20)], ids=str
)
def test_random_modules(seeds, outputs_of):
    for seed in seeds:
        module = RandomModule(seed).module()
        outputs_of(module)
        assert shape_of(parse(print_module(module))) == shape_of(module)


@pytest.mark.parametrize("dtype", [DType.f16, DType.bf16, DType.f32, DType.f64])
def test_floats_keep_their_bits(dtype):
    noise = np.random.default_rng(0).bytes(500 * dtype.itemsize)
    values = np.frombuffer(noise, dtype.numpy)
    with np.errstate(invalid="ignore"):
        values = values[values == values]
    variable = Variable("w", TensorType.of(values), "const", Given(values))
    (again,) = parse(print_module(Module((), (variable,), ()))).variables
    assert again.initial_value().tobytes() == values.tobytes()
