"""A plugin's mistakes are the user's faults, with a message, and no bugs of ipuc's."""

import pytest

from tests.commands.support import outputs, write

PLUGIN = """\
from ipuc.extend import DType, Domain, Element, Reduction, Tensor, TensorType
@Domain("my").primitive
def op(x: Tensor): return {type}
op.lowers(lambda _, x: {lowering})
op.differentiates(lambda g, y, x: {gradient})
"""
PROGRAM = """\
d2h_stream y: f32[]
var x: f32[20000] = 1
graph main { host_store(y, sum(my.op(x)) + sum(grad(sum(my.op(x)) + sum(x), wrt=x))) }
"""
USUAL = {"type": "x.type", "lowering": "Element(lambda _, at: x[at] * 2, 1)", "gradient": "None"}
TOTAL = {"type": "TensorType(x.dtype)", "lowering": "Reduction(x, (0,), lambda a, b: a + b, 0)"}


@pytest.fixture
def run(ipurun):
    def run(changes, status=0):
        plugin = write("plugin.py", PLUGIN.format(**USUAL | changes))
        return ipurun(write("p.ipuir", PROGRAM), "--json", "--plugin", plugin, status=status)

    return run


@pytest.mark.parametrize(("changes", "expected"), [({}, 60000), (TOTAL, 40000)])
def test_an_op_without_a_gradient(run, changes, expected):
    assert outputs(run(changes))["y"] == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"gradient": "(g, g)"}, "must give one for each operand"),
        ({"lowering": "Element(lambda _, at: x[at].to(DType.i32), 1)"}, "gives i32, and not f32"),
    ],
)
def test_mistakes(run, changes, message):
    assert message in run(changes, status=1).stderr
