"""Makes a backward pass compute the values of `recompute` blocks again, just before it needs them.

All that the backward pass does for one block lies under one fresh `in_sequence` mark. So the
simplifier does not merge it with the forward pass, and the scheduler does not move it there.
"""

from collections.abc import Sequence
from dataclasses import replace

from ipuc.ir.graph import Mark, Node, Region, Value, innermost
from ipuc.ops.definition import Composite
from ipuc.ops.logic import check
from ipuc.ops.marks import IN_SEQUENCE, MEMORY_LIMITS, RECOMPUTE
from ipuc.ops.memory import recomputation_checkpoint
from ipuc.ops.placement import Place, place_of
from ipuc.transforms.effects import first_effect
from ipuc.transforms.rewriter import Rewriter


class Recomputation:
    """The state of one sweep."""

    def __init__(self) -> None:
        self._sequences: dict[tuple[Mark | None, Place | None], Mark] = {}
        """The backward pass's mark for each `recompute` block that it has met, in each stage."""
        self._stages: dict[Place, Mark] = {}

    def backward_marks(self, node: Node) -> tuple[Mark, ...]:
        """The marks for what a backward pass does on account of a node."""
        marks = [mark for mark in node.marks if mark.kind in MEMORY_LIMITS]
        if place := place_of(node.marks):
            marks.insert(0, self._stages.setdefault(place, place._replace(backward=True).mark()))
        if innermost(node.marks, RECOMPUTE):
            marks.insert(0, self._sequences.setdefault(_block(node), Mark(IN_SEQUENCE, {})))
        return tuple(marks)

    def insert(self, forward: Sequence[Node], backward: Region) -> Region:
        """The backward half, with a copy of each forward node that it should not keep values of."""
        if not self._sequences:
            return backward
        makers = {
            value: place
            for place, node in enumerate(forward)
            if _block(node) in self._sequences and _is_repeatable(node)
            for value in node.outputs
        }
        for node in forward:
            if node.op is recomputation_checkpoint:
                for value in node.inputs:
                    makers.pop(value, None)
        nodes: list[Node] = []
        for node in backward.nodes:
            for again in (forward[place] for place in self._missing(node, forward, makers)):
                nodes.append(replace(again, marks=self.backward_marks(again)))
                for value in again.outputs:
                    makers.pop(value, None)
            nodes.append(node)
        # Copying gives the repeated nodes values of their own, which the later nodes then use.
        copier = _Copier(repeated={*nodes} - {*backward.nodes})
        return copier.region(replace(backward, nodes=tuple(nodes)))

    def _missing(self, user: Node, forward: Sequence[Node], makers: dict[Value, int]) -> list[int]:
        """The places of the forward nodes to repeat for a backward node, in order.

        Each value that it meets leaves `makers`. One from another block is not computed again but
        kept, so that the blocks of a chain are never all in memory at once.
        """
        places, wanted = set(), list(user.uses())
        while wanted:
            if (place := makers.pop(wanted.pop(), None)) is None:
                continue
            if self.backward_marks(forward[place])[0] in user.marks and place not in places:
                places.add(place)
                wanted += forward[place].inputs
        return sorted(places)


class _Copier(Rewriter):
    def __init__(self, repeated: set[Node]) -> None:
        super().__init__()
        self._repeated = repeated

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node in self._repeated:
            return _Unchecked(self.builder).node(node, inputs)
        return super().node(node, inputs)


class _Unchecked(Rewriter):
    """Leaves out checks. They have held once, and no update of a variable could move past them."""

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        op, builder = node.op, self.builder
        if node.effectful and isinstance(op, Composite):
            return self.inline(
                builder.region((), lambda: op.expand_node(builder, node, inputs)), ()
            )
        return () if op is check else super().node(node, inputs)


def _block(node: Node) -> tuple[Mark | None, Place | None]:
    return innermost(node.marks, RECOMPUTE), place_of(node.marks)


def _is_repeatable(node: Node) -> bool:
    """A block is not: it has the mark inside, and keeps what it carries."""
    return not node.regions and not first_effect(node)
