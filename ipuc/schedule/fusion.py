"""Groups nodes into nests, and nests into kernels."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from ipuc.dtypes import Shape
from ipuc.ir.declarations import RemoteBuffer
from ipuc.ir.graph import Node, Region, Value, innermost
from ipuc.loops.target import WARP, Target
from ipuc.ops import state
from ipuc.ops.arithmetic import nop
from ipuc.ops.collectives import exchange
from ipuc.ops.definition import HostCall, is_elementwise
from ipuc.ops.linear import batch_matmul
from ipuc.ops.lowering import (
    Check,
    Contraction,
    Element,
    Lowering,
    Procedure,
    Scatter,
    is_pointwise,
)
from ipuc.ops.marks import IN_SEQUENCE
from ipuc.ops.placement import ipu_of
from ipuc.schedule.elements import lowering_of
from ipuc.schedule.gpu.costs import pays_to_join
from ipuc.schedule.gpu.cublas import goes_to_cublas
from ipuc.schedule.hoisting import is_long_loop
from ipuc.schedule.panels import FEWEST_TILE_ROWS, is_at_hand
from ipuc.schedule.prepare import move, room
from ipuc.schedule.probe import prefixes, probe, reduced_shape, shape_of
from ipuc.schedule.steps import (
    Claim,
    Collect,
    Kernel,
    Move,
    Nest,
    Nested,
    Post,
    Read,
    Step,
    Visit,
    walk,
)

SHARED_FROM = 1500
"""Cycles. A shorter kernel runs on one worker: sharing it would cost more than it saves."""
_FEWEST_ROWS = 8
_MOST_NODES = 32
_MOST_PRODUCTS = 3
_THIN = 256
_LONG_SCALAR = 50
"""Cycles."""


def fuse(entry: Region, inlined: Mapping[Value, Node], target: Target) -> list[Step]:
    variables = {n.attributes["variable"]: n.outputs[0] for n in entry.nodes if n.op is state.read}
    writes = (node for node in entry.nodes if node.op is state.write)
    successions = {node.inputs[0]: variables.get(node.attributes["variable"]) for node in writes}
    steps = _Fuser(inlined, target, entry, successions).steps
    _mark_kept(steps)
    return steps


def single(node: Node, inlined: Mapping[Value, Node], target: Target) -> Kernel:
    """The kernel of one node."""
    lowering = lowering_of(node)
    assert lowering
    found = probe(target, inlined, [node])
    shape, reads = found.shape, found.reads()
    lanes = WARP if target.gpu else target.vector_bytes / 4
    vectors = math.prod(shape) * math.prod(reduced_shape(lowering)) / lanes
    splits, is_foreign = prefixes(shape), False
    if isinstance(lowering, Contraction) and target.gpu:
        is_foreign = goes_to_cublas(node, inlined, target.gpu)
        splits, cycles = frozenset() if is_foreign else prefixes(shape[:-1]), vectors / 2
    elif isinstance(lowering, Contraction):
        is_ready = is_at_hand(inlined, node, target) and shape[-2] >= 2 * FEWEST_TILE_ROWS
        splits = prefixes(shape[:-1]) if is_ready or _pays_by_rows(node) else frozenset()
        cycles = vectors / 2
    elif isinstance(lowering, Procedure):
        cycles = math.prod(shape) * lowering.cycles
    else:
        cycles = (vectors + 1) * (found.instructions + 1) / 2
    if isinstance(lowering, Scatter) and lowering.colliding:
        splits = prefixes(shape[: lowering.colliding.start])
    if not (is_pointwise(lowering) or isinstance(lowering, Check)):
        reads = [each._replace(in_step=False, slab=0) for each in reads]
    return Kernel([Nest([node], lowering, shape, reads, cycles, is_foreign)], splits)


def _tables_of(region: Region) -> set[Value]:
    """What pointwise scatters change. A remote buffer's accesses must stay where they are."""
    makers = region.makers
    tables: set[Value] = set()
    for node in region.nodes:
        is_placing = isinstance(lowering := lowering_of(node), Scatter) and is_pointwise(lowering)
        if not is_placing or not (moved := makers.get(node.inputs[0])) or moved.op is not move:
            continue
        source = makers.get(moved.inputs[0])
        if source and source.op is room:
            tables.update(source.outputs)
        if not (source and isinstance(source.attributes.get("variable"), RemoteBuffer)):
            tables.update(moved.outputs)
    return {table for table in tables if table.type.size}


def _factors_of(region: Region, inlined: Mapping[Value, Node]) -> set[tuple[Value, ...]]:
    """The two values in memory that each stack of products has views of as its operands."""

    def viewed(value: Value) -> Value:
        while (view := inlined.get(value)) and len(view.inputs) == 1:
            value = view.inputs[0]
        return value

    stacks = (n for n in region.nodes if n.op is batch_matmul and n.outputs[0].type.rank > 2)
    return {tuple(map(viewed, node.inputs)) for node in stacks}


def _pays_by_rows(product: Node) -> bool:
    """Whether a few rows at a time pay for going through the right operand again."""
    *batch, rows, _ = product.inputs[0].type.shape
    thin, long = sorted(product.inputs[1].type.shape[-2:])
    if thin > _THIN:
        return min(rows, long) >= 8 * thin  # A result this large must not go through memory.
    return math.prod(batch) > 1 or min(rows, long) >= 4 * thin


class _Fuser:
    """Plans one region. A node joins an earlier kernel where it can, or else starts one."""

    def __init__(
        self,
        inlined: Mapping[Value, Node],
        target: Target,
        region: Region,
        successions: Mapping[Value, Value | None],
        ipu: int | None = None,
        is_loop: bool = False,
    ) -> None:
        self._inlined, self._target, self._ipu, self._is_loop = inlined, target, ipu, is_loop
        self._own = region.defined
        self.steps: list[Step] = []
        self._made_at: dict[Value, int] = {}
        self._made_on: dict[Value, int | None] = {}
        self._last_read: dict[Value, int] = {}
        self._last_stop = -1
        """The last step at which the run may end early."""
        self._moved = {node.inputs[0] for node in region.nodes if node.op is move}
        """These may lie in a variable, so a run that stops must have made all of one, or none."""
        self._last_moved = -1
        self._early: dict[int, list[Step]] = {}
        """Claims, posts and the like, by the step that they come before."""
        self._claim_from: dict[object, int] = {}
        self._after_block = 0
        self._replaces = dict(successions)
        """For a value that would best overwrite another, that other."""
        elementwise = [n for n in region.nodes if is_elementwise(n)]
        self._makers = {node.outputs[0]: node for node in elementwise}
        self._users: defaultdict[Value, list[Node]] = defaultdict(list)
        for node in elementwise:
            for value in node.inputs:
                self._users[value].append(node)
        self._stores = {n.inputs[0]: n for n in region.nodes if n.op is state.host_store}
        self._tables = _tables_of(region)
        self._factors = _factors_of(region, inlined)
        self._waiting: dict[Value, Node] = {}
        """The moves that make those. Each goes just before the kernel that its scatter joins."""
        for node in reversed(region.nodes):
            if node.op is move and node.outputs[0] in self._replaces:
                self._replaces[node.inputs[0]] = self._replaces[node.outputs[0]]
        for node in region.nodes:
            self._add(node)
        for at in sorted(self._early, reverse=True):
            self.steps[at:at] = self._early[at]

    def _add(self, node: Node) -> None:
        lowering = lowering_of(node)
        if node.regions:
            bodies = [self._body(region, node) for region in node.regions]
            self._append(Nested(node, bodies), node, stops=True)
            self._after_block = len(self.steps)
        elif node.op is state.host_load:
            self._append(Claim(node, node.outputs[0]), node, stops=True)
        elif isinstance(node.op, HostCall):
            self._append(Visit(node), node, stops=True)
        elif node.op is exchange:
            ready = max(self._made_at.get(value, -1) for value in node.inputs) + 1
            self._early.setdefault(ready, []).append(Post(node))
            self._append(Collect(node), node)
        elif node.op in (move, room) and node.outputs[0] in self._tables:
            self._waiting[node.outputs[0]] = node
        elif node.op in (move, room):
            if store := self._stores.get(node.outputs[0]):
                self._claim(store)
                self._claim_from[store.attributes["stream"]] = len(self.steps) + 1
            self._append(Move(node), node)
        elif lowering and not any(output in self._inlined for output in node.outputs):
            self._place(node, lowering)

    def _ipu_of(self, node: Node) -> int | None:
        return self._ipu if (own := ipu_of(node.marks)) is None else own

    def _body(self, region: Region, block: Node) -> list[Step]:
        successions = dict(zip(region.results[::-1], region.parameters[::-1], strict=False))
        ipu, is_loop = self._ipu_of(block), is_long_loop(block)
        steps = _Fuser(self._inlined, self._target, region, successions, ipu, is_loop).steps
        _mark_staying(steps, self._target)
        return steps

    def _steady_sources(self, value: Value) -> frozenset[Value] | None:
        """What a value is loaded from, if that is the same at every trip."""
        if value not in self._inlined:
            return None if value in self._own else frozenset([value])
        found = [self._steady_sources(each) for each in self._inlined[value].inputs]
        return None if None in found else frozenset().union(*filter(None, found))

    def _append(self, step: Step, node: Node, *, stops: bool = False) -> None:
        self._note(len(self.steps), node, node.uses(), stops)
        if (ipu := self._ipu_of(node)) is not None:
            self._made_on.update(dict.fromkeys(node.outputs, ipu))
        self.steps.append(step)

    def _note(self, at: int, node: Node, reads: tuple[Value, ...], stops: bool) -> None:
        self._made_at.update(dict.fromkeys(node.outputs, at))
        for value in reads:
            self._last_read[value] = max(self._last_read.get(value, -1), at)
        if stops:
            self._last_stop = at

    def _place(self, node: Node, lowering: Lowering) -> None:
        store = self._stores.get(node.outputs[0]) if node.outputs else None
        claimed = self._claim(store) if store else 0
        is_empty = node.outputs and not any(value.type.size for value in node.outputs)
        if is_empty or not math.prod(shape_of(node, lowering)):
            return
        alone, is_check = single(node, self._inlined, self._target), isinstance(lowering, Check)
        reads = tuple(read.value for read in alone.nests[0].reads)
        if alone.products and self._is_loop:
            alone.nests[0].weights = self._steady_sources(node.inputs[1]) or frozenset()
        earliest, last = max(claimed, self._earliest(node, reads, is_check)), len(self.steps) - 1
        if _works_together(lowering):
            earliest = max(earliest, last)  # Further back, its product could not join it.
        moves = self._moves_before(node)
        for source in (value for each in moves for value in each.inputs):
            busy = self._made_at.get(source, -1), self._last_read.get(source, -1)
            earliest = max(earliest, (last if source in reads else max(busy)) + 1)
        alone.ipu = self._ipu_of(node)
        is_arriving = any(self._made_on.get(value, alone.ipu) != alone.ipu for value in reads)
        self._made_on.update(dict.fromkeys(node.outputs, alone.ipu))
        for at in () if is_arriving else dict.fromkeys((earliest, last)):
            if earliest <= at <= last and self._join(self.steps[at], alone):
                break
        else:
            # A small copy for the next node's sake should not part that from the kernel before.
            is_aside = node.op is nop and alone.cycles < SHARED_FROM and earliest < last
            if is_aside and not store and self._moved.isdisjoint(node.outputs):
                self._early.setdefault(at := last, []).append(alone)
            else:
                at = len(self.steps)
                self.steps.append(alone)
        for each in moves:
            self._early.setdefault(at, []).append(Move(each))
            self._note(at, each, each.inputs, stops=False)
        self._note(at, node, reads, stops=is_check)
        if isinstance(lowering, Scatter) or not self._moved.isdisjoint(node.outputs):
            self._last_moved = max(self._last_moved, at)
        if store:
            self._claim_from[store.attributes["stream"]] = at + 1

    def _moves_before(self, node: Node) -> list[Node]:
        first = self._waiting.pop(node.inputs[0], None) if node.inputs else None
        return [*self._moves_before(first), first] if first else []

    def _claim(self, store: Node) -> int:
        """Claim an output's room as early as can be, so that any kernel since may write to it."""
        at = max(self._claim_from.get(store.attributes["stream"], 0), self._after_block)
        self._early.setdefault(at, []).append(Claim(store, store.inputs[0]))
        return at

    def _earliest(self, node: Node, reads: tuple[Value, ...], is_check: bool) -> int:
        """The first step that a node may be part of."""
        bounds = [0, *(self._made_at.get(value, 0) for value in reads)]
        if isinstance(lowering_of(node), Scatter):
            bounds.append(self._last_stop + 1)  # It may be changing a variable.
        if is_check:
            bounds += [self._last_stop + 1, self._last_moved + 1]
        if innermost(node.marks, IN_SEQUENCE):
            bounds.append(len(self.steps) - 1)
        for output in self._moved.intersection(node.outputs):
            bounds.append(self._last_stop + 1)
            if old := self._replaces.get(output):
                bounds.append(self._last_read.get(old, 0))
        return max(bounds)

    def _join(self, kernel: Step, alone: Kernel) -> bool:
        """Put a node's kernel into another, if that is right and worth it."""
        (nest,) = alone.nests
        if not isinstance(kernel, Kernel) or not alone.takes_more or kernel.ipu != alone.ipu:
            return False
        if sum(len(each.nodes) for each in kernel.nests) >= _MOST_NODES:
            return False
        makers = {output: each for each in kernel.nests for output in each.outputs}
        inner = [read for read in nest.reads if read.value in makers]
        updates = [each for read in inner for each in makers[read.value].updates_of(read.value)]
        splits = kernel.splits.intersection(alone.splits, *(r.splits for r in inner + updates))
        latest = max((kernel.nests.index(makers[read.value]) for read in inner), default=-1)
        is_in_step = inner and not updates and all(read.in_step for read in inner)
        if is_in_step and not splits - {1} and _rides_along(kernel.nests[latest], nest):
            splits = kernel.splits  # Its own shape has none of those rows, but it needs no loops.
        rows_fit = kernel.takes_more and self._rows_fit(kernel, alone, splits, bool(inner))
        if rows_fit:
            may_ride = not self._overwrites_rows(kernel.nests[latest], nest, splits)
        else:
            may_ride = bool(inner) and kernel.is_tiled
        hosts = kernel.nests[latest], kernel.nests[-1]
        if host := next((each for each in hosts if may_ride and _rides_along(each, nest)), None):
            host.nodes += nest.nodes
            host.reads += nest.reads
            host.cycles += nest.cycles
        elif rows_fit:
            kernel.nests.append(nest)
        else:
            return False
        kernel.splits = splits
        return True

    def _overwrites_rows(self, product: Nest, nest: Nest, splits: frozenset[int]) -> bool:
        """Whether a node would best overwrite a product's operand, as only a later nest can."""
        olds = {self._replaces.get(output) for output in nest.outputs}
        reads = [read for read in product.reads if read.value in olds and not read.in_step]
        is_by_rows = bool(reads) and all(splits <= read.splits for read in reads)
        return isinstance(product.root, Contraction) and is_by_rows

    def _rows_fit(
        self, kernel: Kernel, alone: Kernel, splits: frozenset[int], passes: bool
    ) -> bool:
        """Whether two kernels should share these numbers of rows. Data `passes` between them."""
        (nest,), rows = alone.nests, max(splits)
        is_tiny = kernel.cycles + nest.cycles < SHARED_FROM
        if gpu := self._target.gpu:  # There, kernels that need nothing of each other run at once.
            is_alike = kernel.splits == alone.splits and _rides_along(kernel.nests[-1], nest)
            is_related = passes or is_alike or self._is_related(kernel, alone)
            return is_related and pays_to_join(gpu, kernel, alone, splits)
        # Rows that are too few to share are no reason to stop sharing.
        are_enough = rows >= max(min(_FEWEST_ROWS, max(kernel.splits | alone.splits)), 2)
        if not passes and not nest.shape and _is_long_scalar(kernel):
            return False
        if not (kernel.products or alone.products):
            is_alike = _extents(kernel.nests[-1].shape) == _extents(nest.shape)
            are_factors = (*kernel.nests[-1].outputs[-1:], *nest.outputs) in self._factors
            return is_tiny or (are_enough and (passes or is_alike or are_factors))
        products = [each.nodes[0] for each in (*kernel.products, *alone.products)]
        if cached := {each.inputs[1] for each in products if not _pays_by_rows(each)}:
            is_too_much = sum(value.type.nbytes for value in cached) > self._target.cache_bytes
            if is_too_much or len(products) > _MOST_PRODUCTS:
                return False
        largest = max(
            math.prod(each.shape) * value.type.dtype.itemsize
            for each in (*kernel.nests, nest)
            for value in each.outputs
        )
        stay_near = rows == max(kernel.splits) or largest <= rows * self._target.cache_bytes
        # Even a far cache is better than memory for what a transform makes many times larger.
        stay_near = stay_near or any(_works_together(each.root) for each in (*kernel.nests, nest))
        is_related = passes or self._is_related(kernel, alone)
        is_worth_it = self._is_loop or not is_tiny  # In a loop, rows may spare every barrier.
        return is_related and are_enough and stay_near and is_worth_it

    def _is_related(self, kernel: Kernel, alone: Kernel) -> bool:
        """Whether a node stores away what a kernel reads, or will be combined with its result."""
        (nest,) = alone.nests
        sources = {read.value for read in nest.reads if nest.scatters and read.in_step}
        if any(read.value in sources for read in kernel.inputs):
            return True
        return bool(alone.products) and self._will_meet(nest, kernel)

    def _will_meet(self, product: Nest, kernel: Kernel) -> bool:
        """Whether a product's epilogue will read, element for element, what a kernel makes."""

        def spread(start: list[Value], step: Callable[[Value], Iterable[Value]]) -> list[Value]:
            for value in itertools.islice(start, _MOST_NODES):
                start += (each for each in step(value) if each.type.shape == product.shape)
            return start

        def results(value: Value) -> Iterable[Value]:
            return (user.outputs[0] for user in self._users[value])

        def operands(value: Value) -> Iterable[Value]:
            return self._makers[value].inputs if value in self._makers else ()

        made = {output for nest in kernel.nests for output in nest.outputs}
        return not made.isdisjoint(spread(spread(product.outputs, results), operands))


def _is_long_scalar(kernel: Kernel) -> bool:
    """Such as an optimiser's for one variable. Kept apart, all variables' share their code."""
    return kernel.cycles >= _LONG_SCALAR and not any(nest.shape for nest in kernel.nests)


def _works_together(lowering: Lowering) -> bool:
    return isinstance(lowering, Element) and bool(lowering.together)


def _extents(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1)


def _rides_along(host: Nest, guest: Nest) -> bool:
    """Whether a node can be computed on the same trips as a nest."""
    own = set(host.outputs)
    reads = [read for read in guest.reads if not _fills_another_part(host, guest, read)]
    return (
        host.takes_more
        and is_pointwise(guest.root)
        and not any(host.updates_of(read.value) for read in reads)
        and math.prod(host.shape) == math.prod(guest.shape)
        and _extents(host.shape)[-1:] == _extents(guest.shape)[-1:]
        and all(read.in_step for read in reads if read.value in own)
    )


def _fills_another_part(host: Nest, guest: Nest, write: Read) -> bool:
    """Whether a scatter goes on with a nest's table, but nowhere that the nest writes."""
    table, earlier = write.value, list[Read]()
    if not any(node.inputs[0] is table for node in guest.scatters):
        return False
    while updates := host.updates_of(table):
        table, earlier = updates[0].value, earlier + updates

    def are_apart(other: Read, period: int) -> bool:
        one, two = (divmod(each.offset, period)[1] for each in (write, other))
        return one.high < two.low or two.high < one.low

    periods = [table.type.size // rows for rows in prefixes(table.type.shape)]
    return bool(earlier) and all(any(are_apart(each, n) for n in periods) for each in earlier)


def _mark_staying(body: list[Step], target: Target) -> None:
    products = [nest for step in body if isinstance(step, Kernel) for nest in step.products]
    rights = {value for nest in products for value in nest.weights or nest.nodes[0].inputs[1:]}
    is_flat = not any(isinstance(step, Nested) for step in body)
    if is_flat and sum(value.type.nbytes for value in rights) <= target.cache_bytes:
        for nest in products:
            nest.weights_stay = bool(nest.weights)


def _mark_kept(steps: list[Step]) -> None:
    wanted: set[Value] = set()
    for step in walk(steps):
        match step:
            case Kernel():
                wanted.update(read.value for read in step.inputs)
                wanted.update(node.outputs[0] for nest in step.nests for node in nest.scatters)
            case Move(node) | Claim(node) | Visit(node) | Collect(node):
                wanted.update(node.inputs)
    for step in walk(steps):
        if isinstance(step, Kernel):
            step.kept = [each for nest in step.nests for each in nest.outputs if each in wanted]
