"""`ipurun --check` and `--trap-nan`."""

import pytest

from ipuc.ops import OPS
from tests.backend.harness import scheduled
from tests.commands.support import SAMPLES, outputs, write

PROGRAM = """\
h2d_stream x: f32[3]
d2h_stream y: f32[3]
graph main {
  x = host_load(x)
  masked = where(x > 5, -inf, x)
  odd = log(exp(masked) - 1)
  host_store(y, tanh(odd) * 2)
}
"""


def run(ipurun, x, *options, program=PROGRAM, status=0):
    manifest = write("m.yaml", f"inputs: {{x: {x}}}")
    return ipurun(write("p.ipuir", program), manifest, "--json", *options, status=status)


@pytest.mark.parametrize("option", ["--check", "--trap-nan"])
@pytest.mark.parametrize("name", ["add_mul", "pipeline", "replicas", "remote_buffer"])
def test_a_sound_program_runs_as_ever(ipurun, name, option):
    program = SAMPLES / f"{name}.ipuir"
    plain, watched = (
        outputs(ipurun(program, program.with_suffix(".yaml"), "--json", *more))
        for more in ([], [option])
    )
    assert plain.keys() == watched.keys() and plain


@pytest.mark.parametrize("engine", [[], ["--reference"]])
@pytest.mark.parametrize(
    ("x", "message"),
    [
        ("[1, -1, 2]", "p.ipuir:6:9: error: `log` made nan"),
        ("[1, 0, 2]", "p.ipuir:6:9: error: `log` made -inf"),
        ("[1, 9, 2]", "p.ipuir:6:9: error: `log` made nan"),  # The mask itself is no fault.
        ("[1, .nan, 2]", "p.ipuir:4:7: error: `x` holds nan"),
    ],
)
def test_trap_nan_stops_at_the_line(ipurun, x, message, engine):
    assert message in run(ipurun, x, "--trap-nan", *engine, status=1).stderr


def test_trap_nan_blames_the_op_whose_gradient_made_it(ipurun):
    program = PROGRAM.replace("tanh(odd) * 2", "grad(sum(sqrt(x - 1)), wrt=x)")
    refused = run(ipurun, "[1, 2, 3]", "--trap-nan", program=program, status=1)
    assert "p.ipuir:7:26: error: the gradient of `sqrt` made inf" in refused.stderr


def test_check_names_the_first_value_that_differs(ipurun, monkeypatch):
    monkeypatch.setattr(OPS["exp"], "lower", OPS["tanh"].lower)
    refused = run(ipurun, "[1, 2, 3]", "--check", status=1).stderr
    assert "p.ipuir:6:13: error: in run 1, the result of `exp` differs at [0]: 0.76" in refused
    assert "the output `y` differs" in refused


def test_check_follows_a_variable_that_lies_in_uneven_blocks(ipurun):
    program = """
        h2d_stream x: f32[3]
        d2h_stream y: f32[101]
        var g: f32[48, 101] = normal()
        var w: f32[48, 101] = normal()
        graph main {
          g <- g * host_load(x)[0]
          w <- w - g[:, :48] @ g
          host_store(y, sum(w, axis=0))
        }
    """
    assert [each.name for each in scheduled(program).layouts] == ["w"]
    assert not run(ipurun, "[[1, 2, 3], [4, 5, 6]]", "--check", program=program).stderr


def test_a_mask_excuses_only_its_own_elements(ipurun):
    program = PROGRAM.replace("tanh(odd) * 2", "exp(masked * -50)")
    assert "`exp` made inf" not in run(ipurun, "[1, 2, 3]", "--trap-nan", program=program).stderr
    program = program.replace("log(exp(masked) - 1)", "exp(masked * 50)")
    refused = run(ipurun, "[1, 9, 4]", "--trap-nan", program=program, status=1)
    assert "p.ipuir:6:9: error: `exp` made inf" in refused.stderr


def test_a_finite_mask_hides_no_difference(ipurun, monkeypatch):
    monkeypatch.setattr(OPS["exp"], "lower", OPS["tanh"].lower)
    program = PROGRAM.replace("tanh(odd) * 2", "exp(x) + [0, 0, -1e9]")
    assert "`exp` differs" in run(ipurun, [1, 2, 3], "--check", program=program, status=1).stderr


@pytest.mark.parametrize(("scale", "status"), [("none", 1), ('"auto"', 0)])
def test_gradients_may_overflow_only_under_a_loss_scale(ipurun, scale, status):
    step = (
        f"train(sgd(lr=0.1), loss_scale={scale}) {{ identity_loss(sum(w * 4e4) + sum(w * 5e4)) }}"
    )
    program = write("p.ipuir", f"var w: f16[2] = 0.0001\ngraph main {{ {step} }}")
    ended = ipurun(program, "--trap-nan", "--runs", 3, status=status)
    assert ("a sum of gradients made inf" in ended.stderr) == bool(status)
