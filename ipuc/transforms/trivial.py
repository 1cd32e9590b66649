"""The nodes that cost less to do again than to keep the results of."""

from collections.abc import Collection, Sequence

from ipuc.ir.graph import Node, Region, Value
from ipuc.ops import arithmetic, creation, indexing, state, views
from ipuc.ops.collectives import COLLECTIVES
from ipuc.transforms.effects import first_effect

_TRIVIAL = {
    *(creation.full, creation.zeros, creation.ones, creation.arange, creation.constant),
    *(views.reshape, views.transpose, views.broadcast_to, views.slice_),
    *(indexing.gather, indexing.take, arithmetic.detach, state.read_const),
}


def trivial_nodes(
    region: Region, known: Collection[Value], ends: Sequence[Value]
) -> tuple[Node, ...]:
    """The nodes that give some of `ends` at next to no cost, from known values alone."""
    free, candidates = {*known, *region.captures}, []
    for node in region.nodes:
        is_index = all(v.type.rank == 0 and v.type.dtype.is_integer for v in node.outputs)
        is_plain = not (node.regions or node.callee or node.op in COLLECTIVES or first_effect(node))
        if (node.op in _TRIVIAL or (is_index and is_plain)) and free.issuperset(node.inputs):
            free.update(node.outputs)
            candidates.append(node)
    needed, chosen = set(ends), []
    for node in reversed(candidates):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            chosen.append(node)
    return tuple(reversed(chosen))
