"""Loss scaling, and groups of variables with an optimiser each."""

import numpy as np
import pytest

from ipuc.errors import Error
from tests.running import MACHINES, printed, start

HALVES = """
    h2d_stream x: f16[]
    var w: f32[] = 1
    graph main {{
      train(sgd(lr=1e6, momentum=0.5){}) {{
        identity_loss(cast(cast(w, f16) * host_load(x), f32) * 1e-8)
      }}
    }}
"""


@pytest.mark.parametrize("way", MACHINES)
@pytest.mark.parametrize(
    ("scale", "expected"), [("", 1), (", loss_scale=4096", 0.99), (', loss_scale="auto"', 0.99)]
)
def test_a_scale_saves_gradients_that_vanish_in_f16(scale, expected, way):
    with start(HALVES.format(scale), way) as session:
        session.run({"x": 1})
    assert session.variables["w"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("way", MACHINES)
def test_an_automatic_scale_skips_an_overflow_and_then_grows(way):
    with start(HALVES.format(', loss_scale="auto", growth_interval=3'), way) as session:
        variables, scales = session.variables, []
        for x in (1, np.inf, 1, 1, 1, 1):
            before = variables["w"], variables["w.sgd.momentum_buffer"]
            session.run({"x": x})
            assert ((variables["w"], variables["w.sgd.momentum_buffer"]) == before) == (x != 1)
            scales.append(np.log2(variables["loss_scale.value"]))
    assert scales == [16, 15, 15, 15, 16, 16]
    assert variables["loss_scale.skipped"] == 1


GROUPS = """
    var head.w: f32[2] = 0
    var head.b: f32[] = 0
    var body: f32[] = 0
    graph main {{ train({}) {{ identity_loss(sum(head.w * [3, 4]) + 12 * head.b + body) }} }}
"""


@pytest.mark.parametrize("way", MACHINES)
@pytest.mark.parametrize(
    ("optimizers", "expected"),
    [
        ('[sgd(lr=1), sgd(lr=2, wrt="head.*")]', [-6, -24, -1]),
        ("[sgd(lr=1, wrt=body), adam(lr=5, wrt=head.b)]", [0, -5, -1]),
        ('[sgd(lr=1, wrt="head.*", clip_norm=1.3), sgd(lr=1)]', [-0.3, -1.2, -1]),
    ],
)
def test_groups(optimizers, expected, way):
    with start(GROUPS.format(optimizers), way) as session:
        session.run()
    found = [session.variables[name].flat[0] for name in ("head.w", "head.b", "body")]
    np.testing.assert_allclose(found, expected, 1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("[sgd(), adam()]", "all but one"),
        ('[sgd(wrt="head.*"), adam(wrt=head.b)]', "`head.b`"),
        ("sgd(), loss_scale=0", "above 0, not 0"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(Error, match=message):
        printed(GROUPS.format(arguments), "autodiff")
