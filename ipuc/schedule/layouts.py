"""Lays a tensor out in blocks with gaps, where workers split it between them.

A matrix that they split by columns lies in blocks of columns. A small tensor that they split by
rows lies in two halves, as does each entry of a stash. Without the gaps, each core's prefetcher
would run on into the other's part, and those lines would cross between them at every step.

A trained weight lies in blocks as narrow as a tile, as does a stash that is a right operand. Those
are panels, which need no packing.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

from ipuc.ir.declarations import Variable
from ipuc.ir.graph import Node, Value
from ipuc.loops.index import Symbol
from ipuc.loops.target import Target
from ipuc.ops.lowering import Contraction
from ipuc.schedule.budgets import tiling_within_budget
from ipuc.schedule.buffers import Buffer, Home
from ipuc.schedule.fusion import SHARED_FROM
from ipuc.schedule.probe import probe
from ipuc.schedule.steps import Blocks, Collect, Kernel, Nest, Read, Step, Visit
from ipuc.schedule.tiling import Problem, Tiling, panel_rows, problem_as_laid_out, right_matrix
from ipuc.schedule.vectors import widest_step

_MOST_HALVED = 1 << 14
"""Elements. The lines at the middle of a larger tensor are too few of them to matter."""
_MOST_UNEVEN = 1 << 16
"""Elements. A larger matrix gains too little from two blocks of an odd width."""
_NARROW = 32
"""Columns. Nor does one with so few."""
_GAP = 1088
"""Unused elements after each block, for the prefetcher to run on into: a page and a bit."""


def choose_layouts(
    steps: Sequence[Step],
    inlined: Mapping[Value, Node],
    buffers: Mapping[Value, Buffer],
    target: Target,
) -> None:
    """Set the layout of each buffer. These are all entries' steps, since they share variables."""
    chooser = _Chooser(steps, inlined, buffers, target)
    kernels = [step for step in steps if isinstance(step, Kernel)]
    chooser.grant(chooser.panels(kernels))  # First, since products are then cut differently.
    chooser.grant(wish for kernel in kernels for wish in chooser.as_written(kernel))


def _memory(buffer: Buffer) -> Hashable:
    return buffer.home or buffer


class _Chooser:
    def __init__(
        self,
        steps: Sequence[Step],
        inlined: Mapping[Value, Node],
        buffers: Mapping[Value, Buffer],
        target: Target,
    ) -> None:
        self._inlined, self._buffers, self._target = inlined, buffers, target
        self._reads: defaultdict[Hashable, list[Read]] = defaultdict(list)
        self._uses: defaultdict[Hashable, list[tuple[Nest, Value]]] = defaultdict(list)
        self._row_major: set[Hashable] = set()
        """What the host or another replica sees."""
        for step in steps:
            if isinstance(step, Visit | Collect):
                seen = buffers.keys() & {*step.node.inputs, *step.node.outputs}
                self._row_major.update(_memory(buffers[value]) for value in seen)
            elif isinstance(step, Kernel):
                updates = [each for value in step.kept for each in step.updates_of(value)]
                for read in (each for each in step.inputs + updates if each.value in buffers):
                    self._reads[_memory(buffers[read.value])].append(read)
                for nest in step.nests:
                    for value in buffers.keys() & {*nest.outputs, *(r.value for r in nest.reads)}:
                        self._uses[_memory(buffers[value])].append((nest, value))

    def grant(self, wishes: Iterable[tuple[Buffer, Blocks]]) -> None:
        """The first wish for each memory that has no layout yet, if that suits all its users."""
        wanted: dict[Hashable, Blocks] = {}
        for buffer, blocks in wishes:
            if not buffer.blocks:
                wanted.setdefault(_memory(buffer), blocks)
        granted = {key: blocks for key, blocks in wanted.items() if self._suits_all(key, blocks)}
        for buffer in dict.fromkeys(self._buffers.values()):
            if chosen := granted.get(_memory(buffer)):
                buffer.blocks, buffer.size = chosen, chosen.bytes_for(buffer.size)

    def _suits_all(self, key: Hashable, blocks: Blocks) -> bool:
        stops = (self._stops_at_rows(*use, blocks.columns) for use in self._uses[key])
        return (
            key not in self._row_major
            and (_is_aligned(blocks.columns, blocks.width, self._target) or all(stops))
            and all(_suits(read, blocks) for read in self._reads[key])
        )

    def _stops_at_rows(self, nest: Nest, value: Value, columns: int) -> bool:
        """Whether a nest's vectors start afresh in each row, so that no register straddles."""
        if isinstance(nest.root, Contraction):
            problem, marks = self._problem(nest), nest.nodes[0].marks
            tiling = tiling_within_budget(self._target, problem, marks, in_blocks=False)
            return not (tiling.packs_left and value in problem.along_rows)
        if columns % widest_step(self._target) == 0:
            return True
        found = probe(self._target, self._inlined, nest.nodes)
        return (columns,) in (found.merged(found.position)[-1:], found.merged(found.reduced)[-1:])

    def panels(self, kernels: Sequence[Kernel]) -> Iterator[tuple[Buffer, Blocks]]:
        """For what a product would have to pack, if it is a trained weight or a stash."""
        tiled = (kernel for kernel in kernels if kernel.is_tiled)
        updated = {each.home for kernel in tiled for each in self._stored_whole(kernel)} - {None}
        for nest in (nest for kernel in kernels for nest in kernel.products):
            buffer = self._buffers.get(right_matrix(self._inlined, nest))
            if buffer and (buffer.home in updated or self._is_plain_stash(buffer)):
                tiling, (dtype, shape) = self._tiling(nest), nest.nodes[0].inputs[1].type
                if tiling.packs_right and dtype is dtype.wide and len(shape) == 2:
                    rows, columns = shape
                    pitch = panel_rows(rows) * tiling.width
                    yield buffer, Blocks(rows, columns, tiling.width, pitch)

    def _is_plain_stash(self, buffer: Buffer) -> bool:
        """Whether no product goes along its rows in depth, which is slower from panel to panel."""
        uses = self._uses[buffer]
        return any(nest.updates_of(value) for nest, value in uses) and not any(
            isinstance(nest.root, Contraction) and value in self._problem(nest).along_depth
            for nest, value in uses
        )

    def as_written(self, kernel: Kernel) -> Iterator[tuple[Buffer, Blocks]]:
        if blocks := self._written_in(kernel):
            yield from ((buffer, blocks) for buffer in self._stored_whole(kernel))
        for value, halves in _written_in_halves(kernel, self._target):
            if self._buffers[value].home is None:
                yield self._buffers[value], halves

    def _stored_whole(self, kernel: Kernel) -> list[Buffer]:
        """A lone product's outputs, where their layout is the compiler's to choose."""
        buffers = (self._buffers[v] for v in kernel.kept if not kernel.nests[0].updates_of(v))
        return [each for each in buffers if each.home is None or _has_own_memory(each.home)]

    def _written_in(self, kernel: Kernel) -> Blocks | None:
        nest = kernel.nests[0]
        if not kernel.is_tiled or len(nest.shape) > 2 or kernel.cycles < SHARED_FROM:
            return None
        (rows, columns), width = nest.shape, self._tiling(nest).block_width
        is_small_and_halved = rows * columns <= _MOST_UNEVEN and _NARROW < columns <= 2 * width
        if rows == 1 or columns == width:
            return None
        if not (_is_aligned(columns, width, self._target) or is_small_and_halved):
            return None
        return Blocks(rows, columns, width, rows * width + _GAP)

    def _problem(self, nest: Nest) -> Problem:
        return problem_as_laid_out(self._target, self._inlined, nest, self._blocks_of)

    def _tiling(self, nest: Nest) -> Tiling:
        problem, marks = self._problem(nest), nest.nodes[0].marks
        return tiling_within_budget(self._target, problem, marks, in_blocks=True)

    def _blocks_of(self, value: Value) -> Blocks | None:
        return self._buffers[value].blocks if value in self._buffers else None


def _has_own_memory(home: Home) -> bool:
    return isinstance(home, Variable) and not home.home


def _is_aligned(columns: int, width: int, target: Target) -> bool:
    """Whether no vector of any loop straddles two blocks."""
    return columns % width == 0 and width % widest_step(target) == 0


def _written_in_halves(kernel: Kernel, target: Target) -> Iterator[tuple[Value, Blocks]]:
    if kernel.is_tiled or not _is_halved(kernel.splits) or kernel.cycles < SHARED_FROM:
        return
    for nest in kernel.nests:
        for value in (each for each in nest.outputs if each in kernel.kept):
            size = value.type.size
            entry = next((each.slab for each in nest.updates_of(value) if each.slab), size)
            is_even = size % entry == 0 and entry % (2 * widest_step(target)) == 0
            if is_even and entry <= _MOST_HALVED:
                yield value, Blocks(size // entry, entry, entry // 2, size // 2 + _GAP)


def _is_halved(splits: frozenset[int]) -> bool:
    return any(rows % 2 == 0 for rows in splits)


def _suits(read: Read, blocks: Blocks) -> bool:
    """Whether a reader's vectors stay contiguous."""
    is_by_halves = read.slab == blocks.columns or (blocks.rows == 1 and _is_halved(read.splits))
    return is_by_halves or _takes_whole_rows(read, blocks)


def _takes_whole_rows(read: Read, blocks: Blocks) -> bool:
    """Whether one axis of the reader runs along a row, so that its vectors stay contiguous."""
    _, column = divmod(read.offset, blocks.columns)
    if len(column.terms) == 2:  # Or along a block of it, as in a slab of a product's depth.
        _, column = divmod(column, blocks.width)
    terms = list(column.terms.items())
    return not column.constant and [(type(term), step) for term, step in terms] == [(Symbol, 1)]
