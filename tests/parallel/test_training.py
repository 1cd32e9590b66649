"""However a batch is cut into stages, micro-batches and replicas, training gives the same."""

import random
from dataclasses import dataclass, replace

import numpy as np
import pytest

from tests.backend.harness import scheduled
from tests.running import printed, start

BATCH, STEPS, LAYERS = 120, 2, 4
OPTIMIZERS = (
    "sgd(lr=0.1)",
    "sgd(lr=0.05, momentum=0.9), clip_norm=0.5",
    "adam(lr=0.01, eps=1e-3)",
    "lamb(lr=0.01, eps=1e-3)",
    "sgd(lr=0.1), loss_scale=8",
)


@dataclass(frozen=True)
class Setup:
    stages: int = 1
    replicas: int = 1
    micro_batches: int = 1
    options: str = ""
    recompute: bool = False
    optimizer: str = OPTIMIZERS[0]
    dropout: float = 0
    width: int = 24

    @property
    def rows(self):
        return BATCH // (self.replicas * self.micro_batches)

    @property
    def text(self):
        """The first layer's weights are tied to the last one's, and a value skips the stages."""
        layers = [
            "h0 = tanh(host_load(x) @ w0)",
            f"h1 = dropout(gelu(h0 @ w1 + b), p={self.dropout})",
            f"h2 = dropout(tanh(h1 @ w2), p={self.dropout}) + h0",
            "loss = identity_loss((h2 @ transpose(w0) - host_load(y)) ** 2)",
        ]
        if self.stages > 1:
            places = (number * self.stages // LAYERS for number in range(LAYERS))
            layers = [f"virtual_graph({k}) {{ {x} }}" for k, x in zip(places, layers, strict=True)]
        body = "\n".join(layers)
        return f"""
            replicas {self.replicas}
            h2d_stream x: f32[{self.rows}, 5]
            h2d_stream y: f32[{self.rows}, 5]
            d2h_stream loss: f32[]
            var w0: f32[5, {self.width}] = normal(std=0.3)
            var w1: f32[{self.width}, {self.width}] = normal(std=0.1)
            var b: f32[{self.width}] = 0.1
            var w2: f32[{self.width}, {self.width}] = normal(std=0.1)
            graph main {{
              train({self.optimizer}, micro_batches={self.micro_batches}{self.options}) {{
                {f"recompute {{ {body} }}" if self.recompute else body}
                host_store(loss, loss)
              }}
            }}
        """


def trained(setup, way="native", threads=1):
    x, y = np.random.default_rng(0).normal(size=(2, STEPS * BATCH, 5))
    with start(setup.text, way, threads) as session:
        losses = session.run({"x": x, "y": y})["loss"]
        weights = {name: session.variables[name] for name in ("w0", "w1", "b", "w2")}
    return weights | {"loss": losses.reshape(STEPS, -1).mean(axis=1)}


def assert_close(found, wanted):
    for name in wanted:
        np.testing.assert_allclose(found[name], wanted[name], 1e-4, 2e-6, err_msg=name, strict=True)


def drawn(seed):
    choose = random.Random(seed).choice
    options = choose(['"grouped"', '"1f1b"', '"1f1b"', '"grouped"', '"sharded"'])
    options += choose(["", ", shard_state=true"]) + choose(["", "", ", remote_state=true"])
    return Setup(
        stages=seed % 4 + 1,
        replicas=seed // 4 % 4 + 1,
        micro_batches=choose([1, 2, 5, 10]),
        options=f", schedule={options}",
        recompute=choose([False, True]),
        optimizer=choose(OPTIMIZERS),
        width=choose([7, 24, 160]),
    )


@pytest.mark.parametrize("seed", range(32))
def test_weights_are_those_of_one_device(seed):
    setup = drawn(seed)
    wanted = trained(Setup(optimizer=setup.optimizer, width=setup.width), "reference")
    found = trained(setup, threads=1)
    assert_close(found, wanted)
    for name, other in trained(setup, threads=2 + seed % 7).items():
        assert other.tobytes() == found[name].tobytes()
    assert_close(trained(setup, ("reference", "autodiff,pipeline,replicate")[seed % 2]), wanted)


@pytest.mark.parametrize("seed", range(1, 16, 2))
def test_no_mask_changes(seed):
    setup = replace(drawn(seed), dropout=0.4, micro_batches=5, recompute=seed % 3 > 0)
    plain = replace(setup, stages=1, recompute=False)
    assert_close(trained(setup, threads=3), trained(plain, "reference"))


@pytest.mark.parametrize("schedule", ["grouped", "1f1b"])
def test_neither_text_nor_memory_grows_with_the_micro_batches(schedule):
    text = Setup(4, micro_batches=10, options=f', schedule="{schedule}"').text
    few, many = (text.replace("micro_batches=10", f"micro_batches={n}") for n in (10, 1000))
    assert printed(few, "pipeline").count("\n") == printed(many, "pipeline").count("\n")
    assert scheduled(few).arenas == scheduled(many).arenas


def test_alternating_and_recomputing_each_keep_less():
    def first_arena(**changes):
        text = replace(Setup(4, micro_batches=10, width=16), **changes).text
        return scheduled(text.replace("f32[12, 5]", "f32[512, 5]")).arenas[1]

    assert first_arena(options=', schedule="1f1b"') < first_arena()
    assert first_arena(recompute=True) < first_arena()
