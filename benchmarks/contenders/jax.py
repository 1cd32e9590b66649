"""JAX: one `jit` for each call, with all its steps inside `lax.scan` and the state donated."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.contenders import HEADS, Array, Call, Case

Tensor = Any
Weights = dict[str, Tensor]
State = tuple[Weights, Weights, Weights, Tensor]
"""The weights, Adam's two moments, and the number of steps taken."""


def mlp(w: Weights, x: Tensor) -> Tensor:
    return jax.nn.gelu(x @ w["w1"] + w["b1"]) @ w["w2"] + w["b2"]


def mlp_deep(w: Weights, x: Tensor) -> Tensor:
    return jax.nn.gelu(mlp(w, x)) @ w["w3"] + w["b3"]


def lstm(w: Weights, x: Tensor, unroll: int = 1) -> Tensor:
    def cell(state: tuple[Tensor, Tensor], fed: Tensor) -> tuple[tuple[Tensor, Tensor], None]:
        h, c = state
        i, f, g, o = jnp.split(fed + h @ w["w_rec"], 4, axis=-1)
        c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
        return (jax.nn.sigmoid(o) * jnp.tanh(c), c), None

    start = jnp.zeros((x.shape[1], w["w_rec"].shape[0]))
    # The inputs' projection is one large product before the loop.
    (h, _), _ = lax.scan(cell, (start, start), x @ w["w_in"] + w["b"], unroll=unroll)
    return h @ w["w_out"]


def cnn(w: Weights, x: Tensor) -> Tensor:
    x, layout = x.transpose(0, 2, 3, 1), ("NHWC", "OIHW", "NHWC")
    for kernel in (w["k1"], w["k2"]):
        x = jax.nn.relu(lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, layout))
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    return x.transpose(0, 3, 1, 2).reshape(len(x), -1) @ w["w"]


def gpt(w: Weights, x: Tensor) -> Tensor:
    def norm(h: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
        return jax.nn.standardize(h, epsilon=1e-5) * gain + bias

    h = w["embedding"][x] + w["position"]
    for i in range(len(w["w_qkv"])):
        mixed = jnp.split(norm(h, w["gain1"][i], w["bias1"][i]) @ w["w_qkv"][i], 3, axis=-1)
        q, k, v = (each.reshape(*x.shape, HEADS, -1) for each in mixed)
        h += jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(h.shape) @ w["w_out"][i]
        h += jax.nn.gelu(norm(h, w["gain2"][i], w["bias2"][i]) @ w["w_up"][i]) @ w["w_down"][i]
    return h @ w["embedding"].T


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    chosen = jnp.take_along_axis(logits, labels[..., None], axis=-1)[..., 0]
    return jnp.mean(jax.nn.logsumexp(logits, axis=-1) - chosen)


def adam(state: State, gradients: Weights) -> State:
    lr, beta1, beta2, eps = 1e-3, 0.9, 0.999, 1e-8
    w, m, v, t = state
    t = t + 1
    m = {n: beta1 * m[n] + (1 - beta1) * g for n, g in gradients.items()}
    v = {n: beta2 * v[n] + (1 - beta2) * g * g for n, g in gradients.items()}
    rate, scale = lr / (1 - beta1**t), lax.rsqrt(1 - beta2**t)
    return {n: w[n] - rate * m[n] / (jnp.sqrt(v[n]) * scale + eps) for n in w}, m, v, t


def training(model: Callable[[Weights, Tensor], Tensor], case: Case) -> Call:
    def objective(w: Weights, x: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(model(w, x), labels)

    def step(state: State, batch: tuple[Tensor, Tensor]) -> tuple[State, Tensor]:
        loss, gradients = jax.value_and_grad(objective)(state[0], *batch)
        return adam(state, gradients), loss

    steps = jax.jit(partial(lax.scan, step), donate_argnums=0)
    w = jax.tree.map(jnp.array, case.variables)
    state = w, jax.tree.map(jnp.zeros_like, w), jax.tree.map(jnp.zeros_like, w), jnp.float32(0)

    def call() -> list[Array]:
        nonlocal state
        state, losses = steps(state, (case.inputs["x"], case.inputs["labels"]))
        return [np.asarray(losses)]

    return call


def recurrence(case: Case, unroll: int = 1) -> Call:
    def trips(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        count = case.params["trips"]
        return lax.scan(lambda x, _: (jnp.tanh(x @ w + b), None), x, None, count, unroll=unroll)[0]

    compiled = jax.jit(trips)
    w, b = jnp.array(case.variables["w"]), jnp.array(case.variables["b"])
    return lambda: [np.asarray(compiled(case.inputs["x"], w, b))]


PROGRAMS: dict[str, Callable[[Case], Call]] = {
    **{model.__name__: partial(training, model) for model in (mlp, mlp_deep, lstm, cnn, gpt)},
    "recurrence": recurrence,
}


def prepare(case: Case) -> Call:
    return PROGRAMS[case.program](case)
