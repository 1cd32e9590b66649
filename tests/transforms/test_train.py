"""`train`: the optimisers' formulas, and which variables get which gradients."""

import re

import numpy as np
import pytest

from ipuc.errors import Error
from tests.running import MACHINES, WAYS, printed, start
from tests.transforms.formulas import SETTINGS, step_of

TARGETS = np.random.default_rng(0).normal(size=(6, 3))
START = np.array([0.5, -1, 2])


def trained(setting, dtype=np.float64):
    """A weight after steps on `sum((w - target) ** 2)`."""
    w, step = START, step_of(setting)
    for target in TARGETS.astype(dtype):
        w = step(w, 2 * (w - target)).astype(dtype).astype(np.float64)
    return w


def train_each(settings, way, dtype="f64"):
    lines = [f"h2d_stream target: {dtype}[3]"]
    lines += [f"var w{n}: {dtype}[3] = {START.tolist()}" for n in range(len(settings))]
    lines += ["graph known(x: f64[]) { return x }", "graph main {", "target = host_load(target)"]
    for n, setting in enumerate(settings):
        lines += [f"train({setting}) {{ identity_loss(sum(square(w{n} - target))) }}"]
    with start("\n".join([*lines, "}"]), way) as session:
        session.run({"target": TARGETS[:2]})  # The state must outlast a call.
        session.run({"target": TARGETS[2:]})
    return session.variables


@pytest.mark.parametrize("way", WAYS)
def test_formulas(way):
    variables = train_each(SETTINGS, way)
    for n, setting in enumerate(SETTINGS):
        np.testing.assert_allclose(variables[f"w{n}"], trained(setting), 1e-12, err_msg=setting)


@pytest.mark.parametrize("way", MACHINES)
def test_hyperparameters_as_tensors(way):
    settings = [each for each in SETTINGS if "nesterov" not in each]
    variables = train_each([re.sub(r"\d\.\d+", r"known(\g<0>)", each) for each in settings], way)
    for n, setting in enumerate(settings):
        np.testing.assert_allclose(variables[f"w{n}"], trained(setting), 1e-12, err_msg=setting)


@pytest.mark.parametrize("way", MACHINES)
def test_f16_weights_have_f32_state(way):
    settings = ["sgd(lr=0.1, momentum=0.8, dampening=0.3)", "adam(lr=0.1, amsgrad=true)"]
    variables = train_each(settings, way, "f16")
    for n, setting in enumerate(settings):
        np.testing.assert_allclose(variables[f"w{n}"], trained(setting, np.float16), atol=2e-3)
    assert {name: values.dtype.name for name, values in variables.items()} == {
        "w0": "float16",
        "w0.sgd.step": "int64",
        "w0.sgd.momentum_buffer": "float32",
        "w1": "float16",
        "w1.adam.step": "int64",
        "w1.adam.exp_avg": "float32",
        "w1.adam.exp_avg_sq": "float32",
        "w1.adam.max_exp_avg_sq": "float32",
    }


DECLARATIONS = """
    h2d_stream x: f32[]
    var a: f32[] = 2
    var head.b: f32[] = 3
    var head.c: f32[] = 5
    frozen var fixed: f32[] = 7
    var count: i32[] = 0
    graph product() { return a * head.b }
    graph marked(y) { return identity_loss(y) }
    graph descend(optimizer, y) { train(optimizer) { identity_loss(y * head.c) } }
    graph remember() { head.b <- head.b + a }
    graph looks(p) { return p * 2 }
    graph passes(p) { return looks(ref p) }
"""
FIRST = {"a": 2, "head.b": 3, "head.c": 5, "fixed": 7, "count": 0}
ALL = "identity_loss(a * head.b * head.c)"

# Each `sgd` has a rate of 1, and the stream `x` gives 1, 2, 3 and 4.
CHANGES = {
    "all that the loss depends on": ("train(sgd) { identity_loss(product()) }", [-1, 1]),
    "not what is frozen, an integer or detached": (
        "train(sgd) { identity_loss(a * fixed * detach(head.b) + cast(count, f32)) }",
        [-19],
    ),
    "not what the body overwrites": (
        "train(sgd) { remember(); count <- count + 1; identity_loss(product()) }",
        [-5, 5, 5, 7, 1],
    ),
    "no decay of what is unused": (
        "train(sgd(1, weight_decay=1)) { y = head.b * 2; identity_loss(a) }",
        [-1],
    ),
    "wrt a variable": (f"train(sgd, wrt=a) {{ {ALL} }}", [-13]),
    "wrt a pattern": (f"train(sgd, wrt='head.*') {{ {ALL} }}", [2, -7, -1]),
    "wrt a list": (f"train(sgd, wrt=[a, '*.c', 'a']) {{ {ALL} }}", [-13, 3, -1]),
    "micro-batches are averaged": (
        "train(sgd, micro_batches=4) { identity_loss(a * a * host_load(x)) }",
        [-8],
    ),
    "micro-batches are summed": (
        "train(sgd, 4, reduction='sum') { identity_loss(a * a * host_load(x)) }",
        [-38],
    ),
    "micro-batches see what earlier ones overwrote": (
        "h = 1.0; train(sgd, 2) { identity_loss(product() * h); remember(); h <- h * a }",
        [-4.5, 7],
    ),
    "the mark reduces": (
        "train(sgd) { identity_loss(a * [1, 3]) }; train(sgd) { identity_loss(a * [1, 3], 'sum') }",
        [-4],
    ),
    "only the last mark counts": (
        "train(sgd) { identity_loss(marked(a) * 2 + marked(head.b * [1, 5])) }",
        [0, 0],
    ),
    "locals come out": ("y = 0.0; train(sgd) { y <- marked(a * a) }; fixed <- y", [-2, 3, 5, 4]),
    "in a loop": ("repeat(4) { train(sgd) { identity_loss(a * host_load(x)) } }", [-8]),
    "a rate for each trip": (
        "repeat(3) as i { train(sgd(cast(i, f32))) { identity_loss(a) } }",
        [-1],
    ),
    "state carried between trips is constant": (
        "h = 1.0; repeat(2) { train(sgd) { h <- h * a; identity_loss(h) } }",
        [-1],
    ),
    "in a branch": (
        "repeat(3) as i { if (i != 1) { train(sgd) { identity_loss(a * 3) } } }",
        [-4],
    ),
    "in a subgraph": ("descend(sgd, a * 2); descend(sgd, head.b)", [-8, 2, -2]),
    "around a loop": ("train(sgd) { h = 1.0; repeat(3) { h <- h * a }; marked(h) }", [-10]),
    "around a gradient": ("train(sgd) { marked(square(grad(product(), wrt=a))) }", [2, -3]),
    "values from before": ("h = product(); train(sgd) { marked(h * a) }", [-10, -1]),
    "values from before, in micro-batches": (
        "h = product(); train(sgd, 2) { marked(h * a) }",
        [-10, -1],
    ),
    "values from before, overwritten": (
        "h = product(); train(sgd) { h <- h * a; marked(h) }",
        [-10, -1],
    ),
    "values from before a branch": (
        "h = product(); if (host_load(x) > 0) { h <- h * a; train(sgd) { marked(h + a) } }",
        [-11, -1],
    ),
    "values from before another block": (
        "h = a * a; train(sgd, wrt=head.b) { marked(product()) }; train(sgd) { marked(h * 2) }",
        [-6, 1],
    ),
    "values from a weight's earlier value": (
        "h = a * a; train(sgd) { marked(a) }; train(sgd) { marked(h + a) }",
        [0],
    ),
    "a ref to a parameter that is only read": ("descend(sgd, ref a)", [-3, 3, 3]),
    "such a ref in the body": ("train(sgd) { marked(passes(ref a) * head.b) }", [-4, -1]),
    "not a variable with the same value": ("head.b <- a; h = a * 3; descend(sgd, h)", [-13, 2, -1]),
    "detached before a loop": ("h = detach(a); repeat(2) { descend(sgd, h) }", [2, 3, 1]),
    "left out before a loop": (
        "h = a; repeat(2) { train(sgd, wrt=head.b) { marked(h * head.b) } }",
        [2, -1],
    ),
    "state from an earlier step, into micro-batches": (
        "h = 1.0; repeat(2) { train(sgd, 2) { h <- h * a; marked(h) } }",
        [-2.5],
    ),
    "not through another variable": (
        "h = a; fixed <- a * 4; train(sgd) { marked(fixed + h) }",
        [1, 3, 5, 8],
    ),
}


def text_of(body):
    body = re.sub(r"sgd(?!\()", "sgd(lr=1)", body).replace(";", "\n")
    return f"{DECLARATIONS}\ngraph main {{\n{body}\n}}"


@pytest.mark.parametrize("name", CHANGES)
def test_what_changes(name):
    body, values = CHANGES[name]
    transfers = 4 if "4" in body else 1
    inputs = {"x": np.arange(1.0, 1 + transfers)} if "host_load" in body else {}
    for way in WAYS:
        with start(text_of(body), way) as session:
            session.run(inputs)
        found = {name: session.variables[name].item() for name in FIRST}
        assert found == FIRST | dict(zip(FIRST, values, strict=False)), way


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("train(sgd) { y = a }", "this `train` block has no loss"),
        ("train(sgd) { repeat(2) { marked(a) } }", "this `train` block has no loss"),
        ("train(sgd) { marked(a); marked(head.b) }", "this loss does not lead into the last one"),
        ("train(sgd) { identity_loss(a * [1, 2], 'none') }", "must give one number"),
        ("train(sgd) { marked(fixed) }", "depends on no variable that this block can train"),
        ("train(sgd, wrt=a) { marked(head.b) }", "depends on no variable"),
        ("train(sgd, wrt=fixed) { marked(fixed) }", "`fixed` in `wrt` is no float `var`"),
        ("train(sgd, wrt='haed.*') { marked(a) }", "`haed.*` in `wrt` is no float `var`"),
        ("train(sgd) { descend(sgd, a) }", "a `train` block cannot be inside another"),
        ("h = a * 2; repeat(1) { descend(sgd, h) }", "var `a` through `h`, which comes from"),
        ("h = a; repeat(2) { repeat(2) { descend(sgd, h * a) } }", "var `a` through `h`"),
        ("h = a; while (a > 0) { train(sgd) { h <- h * a; marked(h) } }", "`a` through `h`"),
        ("h = a * 2; train(sgd, 2) { h <- h * head.b; marked(h) }", "`h`, which is carried"),
        ("h = a; repeat(2) { train(sgd, 2) { h <- h * a; marked(h) } }", "`h`, which comes from"),
        ("train(sgd, 0) { marked(a) }", "`train` cannot run 0 micro-batches"),
        ("train(sgd(nesterov=true)) { marked(a) }", "needs a momentum and no dampening"),
        ("train(adam(betas=[a, 1])) { marked(a) }", "`betas` of `adam` must be less than 1, not 1"),
        ("train(sgd(-1)) { marked(a) }", "must be a number that is not negative"),
        ("train(sgd([1, 2])) { marked(a) }", "or a float scalar, not [1, 2]"),
        ("train(sgd(count)) { marked(a) }", "or a float scalar, not a tensor of type i32[]"),
        (
            "train(1) { marked(a) }",
            "must be an optimiser such as `adam(lr=0.01)`, or a list of them",
        ),
    ],
)
def test_errors(body, message):
    with pytest.raises(Error, match=re.escape(message)) as caught:
        printed(text_of(body), "autodiff")
    assert caught.value.span


def test_a_name_that_the_optimiser_needs():
    text = text_of("train(adam()) { marked(a) }") + "\nvar a.adam.step: f32[] = 0"
    with pytest.raises(Error, match=r"needs the name `a.adam.step` for a frozen var of type i64"):
        printed(text, "autodiff")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("most", "moved"), [("1", [0.6, 0.8]), ("limit", [1.5, 2]), ("9", [3, 4])])
def test_clip_norm_scales_the_averaged_gradients_together(way, most, moved):
    text = f"""
    var a: f32[] = 0
    var b: f64[] = 0
    frozen var limit: f32[] = 2.5
    graph main {{
      train(sgd(lr=1), micro_batches=2, clip_norm={most}) {{
        identity_loss(-3 * cast(a, f64) - 4 * b)
      }}
    }}"""
    with start(text, way) as session:
        session.run()
    np.testing.assert_allclose([session.variables["a"], session.variables["b"]], moved, 1e-6)
