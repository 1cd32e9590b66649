"""Decides which values are computed in the place of each use, and never get a nest of their own."""

import math
from collections import defaultdict
from collections.abc import Iterator

from ipuc.dtypes import DType
from ipuc.ir.graph import Node, Region, Value
from ipuc.ops import control, views
from ipuc.ops.arithmetic import nop
from ipuc.ops.definition import is_elementwise
from ipuc.ops.lowering import Check, Contraction, Element, Procedure, Reduction, Scatter
from ipuc.ops.placement import ipu_of
from ipuc.ops.windows import windows
from ipuc.schedule.elements import lowering_of

_MOST_REPEATED = 4
"""Instructions that are worth doing again for each use, to save a store and a load."""
_BORDERED = 1.25
"""A border asks for a few more elements than there are, which is no cause to store them."""
_MOST_SPREAD = 1 << 16
"""Elements. An instruction for so many takes longer than a small kernel and its barrier."""
_STORING = 16
"""Uses of an element that cost about as much as storing it, and loading it on another core."""
_DEEPEST = 24
_MANY_TAPS = 10
"""Windows that take each element this often repeat none of the work that makes it."""


def choose_inlined(entry: Region) -> dict[Value, Node]:
    chooser = _Chooser(_indices_in(entry), set(_epilogues_in(entry)))
    chooser.visit(entry)
    return chooser.inlined


def _indices_in(entry: Region) -> set[Value]:
    """The integers that follow from loops' counters alone. A kernel computes each only once."""
    found: set[Value] = set()
    for node in entry.walk():
        if node.op is control.repeat:
            found.add(node.regions[0].parameters[0])
        elif found.issuperset(node.inputs) and isinstance(lowering_of(node), Element):
            found.update(v for v in node.outputs if not v.type.rank and v.type.dtype is DType.i32)
    return found


def _epilogues_in(region: Region) -> Iterator[Value]:
    """The values that can be stored in the place of a product's result, at no cost."""
    chains: set[Value] = set()
    for node in region.nodes:
        goes_on = any(
            value in chains and region.use_counts[value] == 1 and value.type.size == each.type.size
            for value in node.inputs
            for each in node.outputs
        )
        match lowering_of(node):
            case Contraction() | Element(together=(_, *_)):
                chains.update(node.outputs)
            case Element() if goes_on and (is_elementwise(node) or node.op is views.reshape):
                chains.update(node.outputs)
        for inner in node.regions:
            yield from _epilogues_in(inner)
    yield from chains


class _Chooser:
    """Visits each value after all its users."""

    def __init__(self, indices: set[Value], epilogues: set[Value]) -> None:
        self._indices, self._epilogues = indices, epilogues
        self.inlined: dict[Value, Node] = {}
        self._demand: defaultdict[Value, float] = defaultdict(float)
        """How many elements its users ask for in all."""
        self._repeated: defaultdict[Value, float] = defaultdict(float)
        """The cost of the chain of users that is being done again already."""
        self._depth: defaultdict[Value, int] = defaultdict(int)
        self._in_memory: set[Value] = set()
        self._wanted_on: defaultdict[Value, set[int | None]] = defaultdict(set)

    def visit(self, region: Region) -> None:
        for node in reversed(region.nodes):
            for value in node.inputs:
                self._wanted_on[value].add(ipu_of(node.marks))
            for inner in node.regions:
                self.visit(inner)
                self._ask(inner.captures, math.inf)
            match lowering_of(node):
                case Element(cost=cost, together=()):
                    self._decide(node, cost)
                case Element():
                    self._ask(node.inputs, node.outputs[0].type.size)
                case Reduction(source=read) | Check(valid=read):
                    self._ask(node.inputs, read.type.size)
                case Scatter(updates=updates):
                    self._ask(node.inputs, updates.type.size)
                case Contraction() | Procedure():
                    self._ask(node.inputs, math.inf, repeated=math.inf)
                case None:
                    self._in_memory.update(node.inputs)

    def _decide(self, node: Node, cost: int) -> None:
        (value,) = node.outputs
        size, demand, depth = value.type.size, self._demand[value], self._depth[value]
        is_repeated = demand > _BORDERED * size
        repeated = self._repeated[value] + cost * is_repeated
        # Computing it again must not mean loading more than loading it would.
        loads = {each for each in node.inputs if each.type.size == size > 1}
        # An operand that is given twice is built once only if both are read at one position.
        operands = tuple(dict.fromkeys(node.inputs)) if is_elementwise(node) else node.inputs
        is_cheap = not cost or (repeated <= _MOST_REPEATED and (not is_repeated or len(loads) <= 1))
        if demand >= 2 * size and repeated < math.inf and _moves_last_axis(node):
            is_cheap = False  # Each use would gather it. A contraction turns it as it packs.
        if cost and demand > size and value in self._epilogues:
            is_cheap = False  # Storing it is free, so even a border's few repeats are waste.
        is_row = bool(node.inputs) and math.prod(value.type.shape[-1:]) > 1
        if cost and is_row and demand > _MOST_SPREAD + _STORING * size:
            is_cheap = False  # Every row of a large tensor would do it again, as for a mask.
        if cost and self._wanted_on[value] - {None, ipu_of(node.marks)}:
            is_cheap = False  # Its work must stay on its own IPU.
        is_cheap = is_cheap or value in self._indices
        if is_cheap and depth < _DEEPEST and node.op is not nop and value not in self._in_memory:
            self.inlined[value] = node
            for operand in operands:
                self._wanted_on[operand] |= self._wanted_on[value]
            if node.op is windows and size > operands[0].type.size:
                # Overlapping windows are read in place, and not packed.
                has_many_taps = size >= _MANY_TAPS * operands[0].type.size
                if has_many_taps or repeated == math.inf:
                    repeated = _MOST_REPEATED + 1
            self._ask(operands, demand, repeated, depth + 1)
        else:
            self._ask(operands, size)

    def _ask(
        self, values: tuple[Value, ...], demand: float, repeated: float = 0, depth: int = 0
    ) -> None:
        for value in values:
            self._demand[value] += demand
            self._repeated[value] = max(self._repeated[value], repeated)
            self._depth[value] = max(self._depth[value], depth)


def _moves_last_axis(node: Node) -> bool:
    shape = node.inputs[0].type.shape if node.inputs else ()
    if node.op is views.channels_first:
        axes = views.channels_first_axes(len(shape))
    else:
        axes = node.attributes["axes"] if node.op is views.transpose else ()
    longer = [axis for axis in axes if shape[axis] > 1]
    return bool(longer) and longer[-1] != max(longer)
