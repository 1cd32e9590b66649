"""What the code of one kernel can reach: its arguments, and its worker's scratch memory."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from ipuc.bundle import abi
from ipuc.dtypes import DType
from ipuc.ir.graph import Node, Value
from ipuc.loops.halves import rounded
from ipuc.loops.index import Index, flatten, unflatten
from ipuc.loops.instructions import Block, Expr
from ipuc.loops.memory import Memory
from ipuc.ops.lowering import Scatter
from ipuc.schedule.buffers import Buffer
from ipuc.schedule.elements import Elements, lowering_of
from ipuc.schedule.squares import Squares
from ipuc.schedule.steps import Blocks, Kernel, Nest


class _Window(NamedTuple):
    """The part of a value that is in scratch memory."""

    address: Expr
    first: Index


class Frame:
    """A kernel's first parameter is its scratch memory. Its last are a word for each argument."""

    def __init__(
        self,
        scratch: Expr,
        kernel: Kernel,
        inlined: Mapping[Value, Node],
        buffers: Mapping[Value, Buffer],
    ) -> None:
        self.code, self.scratch = scratch.code, scratch
        self.inlined, self._buffers = inlined, buffers
        self.arguments: dict[Value | Node, Expr] = {}
        """The address of a value, the value of a loop's counter, or the number of a check."""
        self.scratch_bytes = abi.ALIGNMENT
        self._kept = set(kernel.kept)
        self._made = {output for nest in kernel.nests for output in nest.outputs}
        self.windows: dict[Value, _Window] = {}
        """The values that pass between nests and go no further."""

    def argument(self, key: Value | Node) -> Expr:
        if key not in self.arguments:
            self.arguments[key] = self.code.parameter()
        return self.arguments[key]

    def allocate(self, dtype: DType, count: int) -> Expr:
        address = self.scratch + self.scratch_bytes
        self.scratch_bytes += abi.aligned(count * dtype.itemsize)
        return address

    def scratch_memory(self, dtype: DType, count: int) -> Memory:
        return Memory(self.allocate(dtype, count), dtype)

    def open_window(self, value: Value, address: Expr, first: Index) -> None:
        # An address of its own keeps its loads apart from those of the memory's earlier value.
        self.windows[value] = _Window(self.code.effect("add", address, self.code.word(0)), first)

    def elements(self, steady_within: Block, squares: Squares | None = None) -> Elements:
        load = partial(self._load, steady_within=steady_within)
        turning = squares and partial(squares.load, load, self._hint)
        return Elements(self.code, self.inlined, turning or load)

    def _load(self, value: Value, offset: Index, steady_within: Block) -> Expr:
        if value not in self._buffers and value not in self.windows:  # A loop's counter.
            return self.argument(value).to(value.type.dtype)
        memory, offset = self.locate(value, offset, steady_within)
        return memory[offset]

    def hints(self, further: Index | None = None) -> Elements:
        """Elements that are only prefetched, or what lies `further` on. They need not exist."""
        return Elements(self.code, self.inlined, partial(self._hint, further=further))

    def _hint(self, value: Value, offset: Index, further: Index | None = None) -> Expr:
        if value.type.size == 1:  # It may be an index that says where the others are.
            return self._load(value, offset, self.code.block)
        memory, place = self.locate(value, offset)
        memory.prefetch(place + further if further else place, is_near=not further)
        return self.code.constant(0, value.type.dtype.wide)

    def _storing(self, nest: Nest) -> list[Node]:
        return [node for node in nest.nodes if not self._kept.isdisjoint(node.outputs)]

    def stored_bytes(self, nest: Nest) -> int:
        return sum(node.outputs[0].type.nbytes for node in self._storing(nest))

    def reserve_outputs(self, nest: Nest, offset: Index, further: int = 0) -> None:
        """Prepare for what `finish` will store at an offset, or so many elements `further` on."""
        elements = Elements(self.code, self.inlined, self.guess)
        for node in self._storing(nest):
            if isinstance(scatter := lowering_of(node, elements), Scatter):
                memory, place = self._destination(node, scatter, offset)
            else:
                memory, place = self.locate(node.outputs[0], offset)
            memory.reserve(place + further)

    def guess(self, value: Value, offset: Index) -> Expr:
        """An element, or 0 if this kernel may be yet to make it."""
        if value in self._made:
            return self.code.constant(0, value.type.dtype.wide)
        return self._load(value, offset, self.code.block)

    def blocks_of(self, value: Value) -> Blocks | None:
        return self._buffers[value].blocks if value in self._buffers else None

    def locate(
        self, value: Value, offset: Index, steady_within: Block | None = None
    ) -> tuple[Memory, Index]:
        address, first = self.windows.get(value) or (self.argument(value), Index())
        blocks = self.blocks_of(value)
        place = blocks.place(offset) if blocks else offset - first
        return self._memory(value, address, steady_within), place

    def _memory(self, value: Value, address: Expr, steady_within: Block | None) -> Memory:
        return Memory(address, value.type.dtype, steady_within)

    def finish(
        self, nest: Nest, offset: Index, elements: Elements, root: Expr | None = None
    ) -> None:
        """Compute a nest's pointwise nodes at an offset, after its root's, and store them.

        Offsets that are given the same `elements` share the building of what they both read.
        """
        updates = []
        elements.at_hand.clear()
        for number, node in enumerate(nest.nodes):
            (value,) = node.outputs
            if number == 0 and root is not None:
                elements.at_hand[value] = rounded(root, value.type.dtype)
            elif isinstance(scatter := lowering_of(node, elements), Scatter):
                updates.append(self._update(node, scatter, offset))
            else:
                elements.at_hand[value] = elements.compute(
                    node, unflatten(offset, value.type.shape)
                )
        # An output may overwrite an input, so the stores come after all the loads.
        for value, element in elements.at_hand.items():
            self.store(value, offset, element)
        for memory, place, element in updates:
            memory[place] = element

    def _update(self, node: Node, scatter: Scatter, offset: Index) -> tuple[Memory, Index, Expr]:
        memory, place = self._destination(node, scatter, offset)
        update = scatter.updates[unflatten(offset, scatter.updates.type.shape)]
        if scatter.combine:
            update = rounded(scatter.combine(memory[place], update), memory.dtype)
        return memory, place, update

    def _destination(self, node: Node, scatter: Scatter, offset: Index) -> tuple[Memory, Index]:
        position = scatter.destination(unflatten(offset, scatter.updates.type.shape))
        return self.locate(node.inputs[0], flatten(position, node.outputs[0].type.shape))

    def store(self, value: Value, offset: Index, element: Expr) -> None:
        """Store an element, if anything will read it."""
        if value in self._kept or value in self.windows:
            memory, place = self.locate(value, offset)
            memory[place] = element
