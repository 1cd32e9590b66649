"""Lays a tensor out in blocks with gaps, where workers split it between them.

A matrix that they split by columns lies in blocks of columns. A small tensor that they split by
rows lies in two halves, as does each entry of a stash. Without the gaps, each core's prefetcher
would run on into the other's part, and those lines would cross between them at every step.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence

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
from ipuc.schedule.tiling import problem_of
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

    def memory(buffer: Buffer) -> Hashable:
        return buffer.home or buffer

    wanted: dict[Hashable, Blocks] = {}
    reads: defaultdict[Hashable, list[Read]] = defaultdict(list)
    uses: defaultdict[Hashable, list[tuple[Nest, Value]]] = defaultdict(list)
    for kernel in (step for step in steps if isinstance(step, Kernel)):
        for read in kernel.inputs:
            if read.value in buffers:
                reads[memory(buffers[read.value])].append(read)
        for nest in kernel.nests:
            for value in buffers.keys() & {*nest.outputs, *(read.value for read in nest.reads)}:
                uses[memory(buffers[value])].append((nest, value))
        if blocks := _written_in(kernel, inlined, target):
            for buffer in (buffers[v] for v in kernel.kept if not kernel.nests[0].updates_of(v)):
                if buffer.home is None or _has_own_memory(buffer.home):
                    wanted.setdefault(memory(buffer), blocks)
        for value, halves in _written_in_halves(kernel, target):
            if buffers[value].home is None:
                wanted.setdefault(buffers[value], halves)
    for node in (step.node for step in steps if isinstance(step, Visit | Collect)):
        for value in buffers.keys() & {*node.inputs, *node.outputs}:
            wanted.pop(memory(buffers[value]), None)  # Others know only row-major order.
    for key, blocks in list(wanted.items()):
        each = (_stops_at_rows(*use, blocks.columns, inlined, target) for use in uses[key])
        if not (_is_aligned(blocks.columns, blocks.width, target) or all(each)):
            del wanted[key]
    for buffer in dict.fromkeys(buffers.values()):
        blocks = wanted.get(memory(buffer))
        if blocks and all(_suits(read, blocks) for read in reads[memory(buffer)]):
            buffer.blocks = blocks
            buffer.size = blocks.bytes_for(buffer.size)


def _has_own_memory(home: Home) -> bool:
    return isinstance(home, Variable) and not home.home


def _written_in(kernel: Kernel, inlined: Mapping[Value, Node], target: Target) -> Blocks | None:
    nest = kernel.nests[0]
    if not kernel.is_tiled or len(nest.shape) > 2 or kernel.cycles < SHARED_FROM:
        return None
    rows, columns = nest.shape
    problem = problem_of(target, inlined, nest)
    width = tiling_within_budget(target, problem, nest.nodes[0].marks, in_blocks=True).block_width
    is_small_and_halved = rows * columns <= _MOST_UNEVEN and _NARROW < columns <= 2 * width
    if rows == 1 or columns == width:
        return None
    if not (_is_aligned(columns, width, target) or is_small_and_halved):
        return None
    return Blocks(rows, columns, width, rows * width + _GAP)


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


def _stops_at_rows(
    nest: Nest, value: Value, columns: int, inlined: Mapping[Value, Node], target: Target
) -> bool:
    """Whether a nest's vectors start afresh in each row, so that no register's lanes straddle."""
    if isinstance(nest.root, Contraction):
        problem = problem_of(target, inlined, nest)
        tiling = tiling_within_budget(target, problem, nest.nodes[0].marks, in_blocks=False)
        return not (tiling.packs_left and value in problem.along_rows)
    found = probe(target, inlined, nest.nodes)
    return (columns,) in (found.merged(found.position)[-1:], found.merged(found.reduced)[-1:])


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
