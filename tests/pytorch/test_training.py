"""From the same weights and data, 20 steps give PyTorch's losses."""

import numpy as np
import pytest
import torch

import ipuc
from benchmarks.contenders.torch import prepare
from benchmarks.race import case_of
from benchmarks.workloads import training
from tests.running import start

STEPS = 20


@pytest.mark.parametrize(("name", "classes"), [("cnn", 10), ("lstm", 10), ("gpt", 256)])
def test_a_benchmark_program(name, classes, tmp_path):
    case = case_of(training(name, (), STEPS, 1, classes), tmp_path)
    with ipuc.Session(case.bundle) as session:
        (found,) = session.run(case.inputs).values()
    (expected,) = prepare(case)()
    np.testing.assert_allclose(found, expected, rtol=1e-4)


PROGRAM = """
    h2d_stream x: f32[8, 5]
    h2d_stream y: f32[8, 3]
    d2h_stream loss: f32[]
    var w: f32[5, 7] = normal(std=0.5)
    var v: f32[7, 3] = normal(std=0.5)
    frozen var step: i32[] = 0
    graph main {{
      train({}) {{
        host_store(loss, identity_loss(square(tanh(host_load(x) @ w) @ v - host_load(y))))
      }}
      step <- step + 1
    }}
"""
NAMES = {"sgd": "SGD", "adamw": "AdamW", "rmsprop": "RMSprop"}


def follows(arguments, optimizer_of, before_step=None, schedule_of=None):
    random = np.random.default_rng(0)
    x, y = (random.standard_normal((STEPS, 8, n), np.float32) for n in (5, 3))
    with start(PROGRAM.format(arguments), "native") as session:
        w, v = (torch.tensor(session.variables[name], requires_grad=True) for name in "wv")
        found = session.run({"x": x, "y": y})["loss"]
    optimizer, expected = optimizer_of(w, v), []
    schedule = schedule_of and schedule_of(optimizer)
    for batch, wanted in zip(torch.tensor(x), torch.tensor(y), strict=True):
        optimizer.zero_grad()
        loss = ((batch @ w).tanh() @ v - wanted).square().mean()
        loss.backward()
        if before_step:
            before_step(w, v)
        optimizer.step()
        if schedule:
            schedule.step()
        expected.append(loss.item())
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    np.testing.assert_allclose(session.variables["w"], w.detach(), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    "call",
    [
        "sgd()",
        "sgd(lr=0.1, momentum=0.9, dampening=0.2, weight_decay=0.01)",
        "sgd(lr=0.01, momentum=0.8, nesterov=true, maximize=true)",
        "adam()",
        "adam(lr=0.05, betas=[0.8, 0.9], weight_decay=0.1, amsgrad=true)",
        "adamw(lr=0.05)",
        "adamax(weight_decay=0.1)",
        "rmsprop()",
        "rmsprop(momentum=0.5, centered=true, weight_decay=0.1)",
        "adagrad()",
        "adagrad(lr=0.1, lr_decay=0.1, initial_accumulator_value=0.5)",
        "adadelta(weight_decay=0.1)",
    ],
)
def test_an_optimiser(call):
    name, _, rest = call.partition("(")
    settings = eval(f"dict({rest}", {"true": True})
    kind = getattr(torch.optim, NAMES.get(name, name.title()))
    follows(call, lambda *weights: kind(weights, **settings))


def test_groups_and_clipping():
    follows(
        "[adam(lr=0.1, wrt=v), adam(lr=0.01)], clip_norm=0.3",
        lambda w, v: torch.optim.Adam([{"params": [v], "lr": 0.1}, {"params": [w]}], lr=0.01),
        lambda *weights: torch.nn.utils.clip_grad_norm_(weights, 0.3),
    )


@pytest.mark.parametrize(
    ("ours", "theirs", "settings"),
    [
        ("cosine_schedule(step, 20)", "CosineAnnealingLR", [20]),
        ("step_schedule(step, 6, 0.5)", "StepLR", [6, 0.5]),
        ("linear_schedule(step, 9, 0.25, 1)", "LinearLR", [0.25, 1, 9]),
    ],
)
def test_a_scheduled_rate(ours, theirs, settings):
    follows(
        f"sgd(lr=0.1 * {ours})",
        lambda *weights: torch.optim.SGD(weights, lr=0.1),
        schedule_of=lambda each: getattr(torch.optim.lr_scheduler, theirs)(each, *settings),
    )
