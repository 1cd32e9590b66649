"""The nodes that cost less to do again than to keep the results of."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from ipuc.ir.graph import Node, Operand, Region, Value
from ipuc.ops import arithmetic, creation, indexing, state, views
from ipuc.ops.collectives import COLLECTIVES
from ipuc.ops.definition import Composite, Primitive
from ipuc.transforms.effects import first_effect, parts_of

_LARGE = 1 << 20
"""Bytes. A value this large goes out to memory and back, which costs as much as a `tanh`."""

_VIEWS = {views.reshape, views.transpose, views.broadcast_to, views.slice_}
_TRIVIAL = _VIEWS | {
    *(creation.full, creation.zeros, creation.ones, creation.arange, creation.constant),
    *(indexing.gather, indexing.take, arithmetic.detach, state.read_const),
}


def trivial_nodes(
    region: Region, known: Collection[Value], ends: Sequence[Value], *, casts: bool = False
) -> tuple[Node, ...]:
    """The nodes that give some of `ends` at next to no cost, from known values alone.

    `casts` suit a loop's body: its known values are kept once, however much wider they are.
    """
    ops = _TRIVIAL | {arithmetic.cast} if casts else _TRIVIAL
    free, candidates = {*known, *region.captures}, []
    for node in region.nodes:
        is_index = all(v.type.rank == 0 and v.type.dtype.is_integer for v in node.outputs)
        is_plain = not (node.regions or node.callee or node.op in COLLECTIVES or first_effect(node))
        if (node.op in ops or (is_index and is_plain)) and free.issuperset(node.inputs):
            free.update(node.outputs)
            candidates.append(node)
    needed, chosen = set(ends), []
    for node in reversed(candidates):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            chosen.append(node)
    return tuple(reversed(chosen))


def unchecked(node: Node) -> Node:
    """A subscript without the check of its index, which another node must then make."""
    if node.op is not indexing.gather or not node.effectful:
        return node
    axis = node.attributes["axis"] % node.inputs[0].type.rank
    attributes = {"x": Operand(0), "indices": Operand(1), "axis": axis}
    return replace(node, op=indexing.take, attributes=attributes, effectful=False)


def views_of(region: Region, kept: Collection[Value]) -> tuple[Node, ...]:
    """The nodes that give kept values as views of one that is no larger than they are together."""
    elements = Counter({value: value.type.size for value in kept})
    leading = []
    for node in reversed(region.nodes):
        if (count := sum(min(elements[v], v.type.size) for v in node.outputs)) and _is_view(node):
            elements[node.inputs[0]] += count
            leading.append(node)
    free = {value for value, count in elements.items() if count >= value.type.size}
    chosen = []
    for node in reversed(leading):
        if node.inputs[0] in free:
            free.update(node.outputs)
            chosen.append(node)
    return tuple(chosen)


def _is_view(node: Node) -> bool:
    if len(node.inputs) == 1 and (isinstance(node.op, Composite) or node.callee):
        return all(map(_is_view, parts_of(node)))
    return node.op in _VIEWS


def activations_of(region: Region, kept: Collection[Value]) -> tuple[Node, ...]:
    """The nodes that give a large kept value from another, element by element."""
    made_again: set[Value] = set()
    chosen = []
    for node in region.nodes:
        if len(node.inputs) == len(node.outputs) == 1 and node.outputs[0].type.nbytes >= _LARGE:
            (source,), (value,) = node.inputs, node.outputs
            if value in kept and source in kept and source not in made_again and _is_plain(node):
                made_again.add(value)
                chosen.append(node)
    return tuple(chosen)


def _is_plain(node: Node) -> bool:
    if isinstance(node.op, Composite):
        return all(map(_is_plain, parts_of(node)))
    return isinstance(node.op, Primitive) and (node.op.is_elementwise or not node.inputs)
