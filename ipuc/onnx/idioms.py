"""Recognises the layers that exporters spell out: norms, GELU, log-softmax and attention.

Each function looks back from a layer's last op. The ops that it replaces are pruned later.
"""

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from ipuc.dtypes import Array, DType
from ipuc.ir.graph import Node
from ipuc.onnx.folding import FoldingBuilder
from ipuc.ops import ops
from ipuc.ops.checks import axes_of, stretches_to
from ipuc.ops.linear import flipped
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import reshaped
from ipuc.transforms.rewriter import tensors

_SAMPLES = np.linspace(-6, 6, 49)
_SMOOTH: dict[str, Any] = {"add": np.add, "mul": np.multiply, "div": np.divide, "pow": np.power}
_SMOOTH |= {"tanh": np.tanh, "erf": np.vectorize(math.erf)}
_GELUS = {
    False: _SAMPLES / 2 * (1 + _SMOOTH["erf"](_SAMPLES / math.sqrt(2))),
    True: _SAMPLES
    / 2
    * (1 + np.tanh(math.sqrt(2 / math.pi) * (_SAMPLES + 0.044715 * _SAMPLES**3))),
}
_DEEPEST = 10


def recognised(y: Tensor) -> Tensor:
    if not y.dtype.has_gradient:
        return y
    match _view(y):
        case "mul" | "div", _:
            return _gelu(y) or _normalised(y) or _with_weights(y) or y
        case "sub", [shifted, total]:
            return _log_softmax(shifted, total) or y
        case "add", _:
            return _with_weights(y) or y
        case "reshape", [norm]:
            return _group_norm(y, norm) or y
        case "matmul", [weights, v]:
            return _attention(weights, v) or y
    return y


def _maker(x: Tensor) -> Node | None:
    return cast("FoldingBuilder", x.builder).definitions.get(x.value)


def _view(x: Tensor) -> tuple[str, list[Tensor]]:
    """The op that made a tensor, and its operands."""
    node = _maker(x)
    return (node.op.name, tensors(x.builder, node.inputs)) if node else ("", [])


def _arguments(x: Tensor) -> dict[str, Any]:
    node = _maker(x)
    assert node
    return node.arguments(tensors(x.builder, node.inputs))


def _number(x: Tensor) -> float | None:
    return cast("FoldingBuilder", x.builder).scalar(x.value)


def _unscaled(x: Tensor) -> tuple[Tensor, float]:
    """`x` as a tensor times a number."""
    op, operands = _view(x)
    for inner, other in [operands, operands[::-1]][: {"mul": 2, "div": 1}.get(op, 0)]:
        if inner.shape == x.shape and (number := _number(other)):
            inner, scale = _unscaled(inner)
            return inner, scale * (number if op == "mul" else 1 / number)
    return x, 1


def _gelu(y: Tensor) -> Tensor | None:
    """It has many spellings, so any smooth function of one of the factors is tried on samples."""
    for factor in _view(_unscaled(y)[0])[1]:
        for x in (_unscaled(factor)[0], *_view(factor)[1]):
            found = _sampled(y, x, _DEEPEST) if x.type == y.type else None
            tolerance = 1e-6 if y.dtype.itemsize > 2 else 1e-4  # The two differ by 5e-4.
            for approximate, wanted in _GELUS.items():
                if found is not None and np.allclose(found, wanted, 0, tolerance):
                    return ops.gelu(x, approximate)
    return None


def _sampled(y: Tensor, x: Tensor, depth: int) -> Array | float | None:
    if y.value is x.value:
        return _SAMPLES
    op, operands = _view(y)
    if op not in _SMOOTH or not depth:
        return _number(y)
    values = []
    for operand in operands:
        if (value := _sampled(operand, x, depth - 1)) is None:
            return None
        values.append(value)
    with np.errstate(all="ignore"):
        return np.asarray(_SMOOTH[op](*values))


def _log_softmax(shifted: Tensor, total: Tensor) -> Tensor | None:
    """`shifted - log(sum(exp(shifted)))`, which loses small values as it stands."""
    match _view(total), [_view(each) for each in _view(total)[1]]:
        case ("log", [sums]), [("sum", [weights])] if _view(weights)[0] == "exp":
            _, axis, keepdims = _arguments(sums).values()
            if keepdims and len(axis) == 1 and _view(weights)[1][0].value is shifted.value:
                return ops.log_softmax(shifted, axis[0])
    return None


def _mean_of(y: Tensor) -> tuple[Tensor, int] | None:
    """If `y` is a mean over the last axes, which it keeps: of what, and from which axis."""
    if _view(y)[0] != "mean":
        return None
    x, axis, keepdims = _arguments(y).values()
    axes = axes_of(x, axis)
    return (x, axes[0] - x.rank) if keepdims and axes and len(axes) == x.rank - axes[0] else None


def _normalised(y: Tensor) -> Tensor | None:
    """`x / sqrt(mean(x * x) + eps)`, where `x` may have had its mean taken off."""
    op, (x, root) = _view(y)
    if op == "mul":
        match _view(root):
            case "reciprocal", [root]:
                pass
            case "div", [one, root] if _number(one) == 1:
                pass
            case _:
                return None
    match _view(root), [_view(each) for each in _view(root)[1]]:
        case ("sqrt", _), [("add", [variance, eps])] if (_number(eps) or 0) > 0 and (
            mean := _mean_of(variance)
        ):
            squares, axis = mean
        case _:
            return None
    match _view(squares):
        case "pow", [base, power] if base.value is x.value and _number(power) == 2:
            pass
        case "mul", [a, b] if a.value is b.value is x.value:
            pass
        case _:
            return None
    match _view(x):
        case "sub", [raw, centre] if (mean := _mean_of(centre)) and mean[0].value is raw.value:
            if mean[1] == axis:
                return (
                    ops.layer_norm(raw, eps=_number(eps), axis=axis) if y.type == x.type else None
                )
    return ops.rms_norm(x, eps=_number(eps), axis=axis) if y.type == x.type else None


def _group_norm(y: Tensor, norm: Tensor) -> Tensor | None:
    """A plain `instance_norm`, between reshapes that make a channel of each group of channels."""
    if _view(norm)[0] != "instance_norm":
        return None
    groups, weight, bias, eps = _arguments(norm).values()
    match _view(groups):
        case "reshape", [x] if x.type == y.type and x.rank > 1 and x.shape[0] == groups.shape[0]:
            count = groups.shape[1]
            if x.size and x.shape[1] % count == 0 and _is_all(weight, 1) and _is_all(bias, 0):
                return ops.group_norm(x, num_groups=count, eps=eps)
    return None


def _is_all(x: Tensor, number: float) -> bool:
    values = cast("FoldingBuilder", x.builder).constants.get(x.value)
    return values is not None and bool((values == number).all())


def _with_weights(y: Tensor) -> Tensor | None:
    """A norm takes in a product with a row, and then a sum."""
    op, operands = _view(y)
    role = {"mul": "weight", "add": "bias"}.get(op)
    for norm, row in (operands, operands[::-1]):
        if (name := _view(norm)[0]) in ("layer_norm", "rms_norm"):
            arguments = _arguments(norm)
            is_free = role in arguments and not arguments[role] and not arguments.get("bias")
            if role and is_free and row.shape == norm.shape[arguments["axis"] :]:
                return cast("Tensor", getattr(ops, name)(**{**arguments, role: row}))
    return None


def _attention(weights: Tensor, v: Tensor) -> Tensor | None:
    match _view(weights):
        case "where", [guard, zero, inner] if _number(zero) == 0 and _view(guard)[0] == "isnan":
            weights = inner if _view(guard)[1][0].value is inner.value else weights
    if _view(weights)[0] != "softmax" or min(weights.rank, v.rank) < 2:
        return None
    scores, axis = _arguments(weights).values()
    found = _unmasked(scores, 3) if axis % scores.rank == scores.rank - 1 else None
    if not found:
        return None
    product, scale, mask = found
    (q, q_scale), (keys, k_scale) = map(_unscaled, _view(product)[1])
    if min(q.rank, keys.rank) < 2:
        return None
    scale = float(f"{scale * q_scale * k_scale:.7g}")
    return ops.attention(q, _untransposed(keys), v, mask, scale=scale)


def _unmasked(scores: Tensor, depth: int) -> tuple[Tensor, float, Tensor | None] | None:
    """The product behind some scores, its factor, and all that is added after that."""
    product, scale = _unscaled(scores)
    if _view(product)[0] == "matmul":
        return product, scale, None
    op, operands = _view(scores)
    choices: list[tuple[Tensor, Tensor, Callable[[Any], Tensor]]] = []
    """The scores before, what masks them, and how that changes an earlier mask."""
    if op == "add":
        choices = [(a, b, b.__add__) for a, b in (operands, operands[::-1])]
    elif op == "where" and scores.dtype is DType.f32:
        condition, a, b = operands
        # No score shows beside such a number, so choosing it is adding it.
        if (_number(b) or 0) < -1e30:
            choices = [(a, ops.where(condition, 0, b), lambda mask: ops.where(condition, mask, b))]
        elif (_number(a) or 0) < -1e30:
            choices = [(b, ops.where(condition, a, 0), lambda mask: ops.where(condition, a, mask))]
    for inner, mask, change in choices:
        found = _unmasked(inner, depth - 1) if depth else None
        if found and inner.shape == scores.shape and stretches_to(mask.shape, scores.shape):
            return found[0], found[1], change(found[2]) if found[2] else mask
    return None


def _untransposed(keys: Tensor) -> Tensor:
    """`flipped(keys)`, without leaving two transposes in the text."""
    match _view(keys):
        case "transpose", [x]:
            *batch, a, b = _arguments(keys)["axes"]
            axes = [*batch, b, a]
            return x if axes == sorted(axes) else ops.transpose(x, axes)
        case "reshape", [stack] if _view(stack)[0] == "transpose":
            x, axes = _arguments(stack).values()
            if (
                axes == (0, 2, 1)
                and stack.shape[1:] == keys.shape[-2:]
                and _view(x)[0] == "reshape"
            ):
                whole = _view(x)[1][0]
                return reshaped(whole, (*keys.shape[:-2], *x.shape[1:]))
    return flipped(keys)
