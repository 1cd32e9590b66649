"""Keeps images channels-last from one convolution or pooling to the next.

Those ops end in `channels_first`. An op on that result is done on its operand instead, with a
`channels_first` after it, until the next convolution's transpose cancels that.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ipuc.ir.graph import Node, Value
from ipuc.ops import indexing, padding, reductions, views
from ipuc.ops.definition import Primitive
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import channels_first, channels_first_axes, channels_last, reshaped
from ipuc.transforms.rewriter import tensors
from ipuc.transforms.simplify.algebra import InformedBuilder

_REDUCTIONS = (reductions.sum_, reductions.prod, reductions.max_, reductions.min_)


def done_channels_last(builder: InformedBuilder, node: Node) -> Value | None:
    """Build a node's output from channels-last operands, if one of its own was such."""
    if spelled_out := _spelled_out(builder, node):
        return channels_first(spelled_out).value
    origins = (builder.definitions.get(value) for value in node.inputs)
    images = [each for each in origins if each and each.op is channels_first]
    if not images or not isinstance(node.op, Primitive):
        return None
    image = max(images, key=lambda each: each.outputs[0].type.size)
    found = _moved(builder, node.op, node, Tensor(builder, image.inputs[0]))
    return found.value if found else None


def padded_channels_last(builder: InformedBuilder, arguments: dict[str, Any]) -> Value | None:
    """`pad` must move before it is expanded, since how it pads depends on the order of the axes."""
    x = arguments["x"]
    if not (image := builder.definitions.get(x.value)) or image.op is not channels_first:
        return None
    widths = np.broadcast_to(arguments["pad_width"], (x.rank, 2)).tolist()
    changes = {"x": Tensor(builder, image.inputs[0]), "pad_width": _reordered(widths)}
    return channels_first(padding.pad.function(**arguments | changes)).value


def _moved(builder: InformedBuilder, op: Primitive, node: Node, x: Tensor) -> Tensor | None:
    type, places = node.outputs[0].type, channels_first_axes(x.rank)
    operands, attributes = tensors(builder, node.inputs), dict(node.attributes)
    if op is views.transpose:
        return views.transpose(x, [places[axis] for axis in attributes["axes"]])
    if op in _REDUCTIONS:
        kept = op(x, [places[axis] for axis in attributes["axis"]], keepdims=True)
        return reshaped(channels_first(kept), type.shape)
    if op is views.reshape and type.rank > 2 and type.shape[:2] == operands[0].shape[:2]:
        return channels_first(reshaped(x, _reordered(type.shape)))
    if type.rank != x.rank:
        return None
    if op is views.broadcast_to:
        return channels_first(views.broadcast_to(x, _reordered(type.shape)))
    if op.is_elementwise and type.size == x.size:
        operands = [_last(each, x.rank) if each.rank else each for each in operands]
    elif op in (views.slice_, views.update_slice):
        operands, attributes["axis"] = [*map(channels_last, operands)], places[attributes["axis"]]
    elif op is indexing.take and operands[1].rank == 1:
        operands[0], attributes["axis"] = x, places[attributes["axis"]]
    elif op is padding.border:
        return channels_first(padding.bordered(x, _reordered(attributes["widths"]), operands[1]))
    else:
        return None
    (output,) = builder.add(op, [each.value for each in operands], attributes)
    return channels_first(Tensor(builder, output))


def _spelled_out(builder: InformedBuilder, node: Node) -> Tensor | None:
    """The image, if a node turns a row for each position into `[batch, channels, *space]`."""
    shape = node.outputs[0].type.shape
    turn = builder.definitions.get(node.inputs[0]) if node.op is views.reshape else None
    if not turn or turn.op is not views.transpose or turn.attributes["axes"] != (0, 2, 1):
        return None
    if len(shape) < 4 or turn.outputs[0].type.shape[:2] != shape[:2]:
        return None
    return reshaped(Tensor(builder, turn.inputs[0]), _reordered(shape))


def _reordered[T](by_axis: Sequence[T]) -> tuple[T, ...]:
    """A shape or some widths, in the order of a channels-last image."""
    return by_axis[0], *by_axis[2:], by_axis[1]


def _last(operand: Tensor, rank: int) -> Tensor:
    """An operand that broadcasts, in the order of a channels-last image."""
    return channels_last(views.with_rank(operand, rank))
