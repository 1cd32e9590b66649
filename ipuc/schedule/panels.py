"""Lays the right operand of a product out in panels beforehand, if it outlasts the product.

This pass only says so in the graph. `hoisting` then moves the copy to where it is made once.
"""

from collections.abc import Mapping, Sequence

from ipuc.dtypes import DType, TensorType
from ipuc.ir.graph import Node, Region, Value
from ipuc.loops.code import Code
from ipuc.loops.index import Index, Indices
from ipuc.loops.instructions import Expr
from ipuc.loops.target import Target
from ipuc.ops import views
from ipuc.ops.arithmetic import cast, nop
from ipuc.ops.definition import primitive
from ipuc.ops.indexing import take
from ipuc.ops.linear import batch_matmul
from ipuc.ops.lowering import Element, Source
from ipuc.ops.padding import bordered
from ipuc.ops.tensor import Tensor
from ipuc.ops.windows import windows
from ipuc.schedule.dots import dot_products, is_dot_products
from ipuc.schedule.hoisting import Levels, is_held
from ipuc.schedule.registers import ceil_div, register_tile
from ipuc.transforms.prune import prune
from ipuc.transforms.rewriter import Rewriter, tensors

_FEWEST_ELEMENTS = 1 << 7
FEWEST_TILE_ROWS = 6
PLENTY_OF_TASKS = 8


@primitive(callable=False)
def to_panels(x: Tensor, width: int) -> TensorType:
    """A view of `[*batch, rows, columns]` as `[*batch, panels, rows, width]`.

    The last panel ends at the last column, so it may repeat some of the one before.
    """
    *batch, rows, columns = x.shape
    return TensorType(x.dtype, (*batch, ceil_div(columns, width), rows, width))


@to_panels.lowers
def _(_: TensorType, x: Source, width: int) -> Element:
    def element(code: Code, at: Indices) -> Expr:
        *batch, panel, row, within = at
        columns = x.type.shape[-1]
        return x[(*batch, row, panel * width + within - _overlap(code, panel, columns, width))]

    return Element(element, 0)


def _overlap(code: Code, panel: Index, columns: int, width: int) -> Index:
    """How many of a panel's columns the one before has too."""
    last, repeated = (columns - 1) // width, -columns % width
    if not repeated or not last or panel.high < last:
        return Index()
    if panel.low == last:
        return Index(repeated)
    return Index.below(2, panel.value(code).eq(last)) * repeated


@primitive(callable=False)
def from_panels(panels: Tensor, columns: int, dtype: DType) -> TensorType:
    """The view that undoes `to_panels`. It may widen."""
    return TensorType(dtype, (*panels.shape[:-3], panels.shape[-2], columns))


@from_panels.lowers
def _(_: TensorType, panels: Source, columns: int, dtype: DType) -> Element:
    def element(code: Code, at: Indices) -> Expr:
        panel, within = divmod(at[-1], width := panels.type.shape[-1])
        within += _overlap(code, panel, columns, width)
        return panels[(*at[:-2], panel, at[-2], within)].to(dtype.wide)

    return Element(element, 0)


def panel_width(inlined: Mapping[Value, Node], right: Value) -> int | None:
    view = inlined.get(right)
    return view.inputs[0].type.shape[-1] if view and view.op is from_panels else None


def is_at_hand(inlined: Mapping[Value, Node], product: Node, target: Target) -> bool:
    """Whether each core can keep all of a product's right operand, ready to use."""
    return panel_width(inlined, product.inputs[1]) is not None and _fits(product, target)


def _fits(product: Node, target: Target) -> bool:
    return product.inputs[1].type.nbytes <= target.cache_bytes


def rows_at_hand(total: int) -> int:
    """The rows of a task of such a product, which may be as few as one tile's."""
    tasks = 1 << (max(total // FEWEST_TILE_ROWS, 1).bit_length() - 1)
    return ceil_div(total, min(tasks, PLENTY_OF_TASKS))


def with_panels(entry: Region, target: Target) -> Region:
    return prune(_Packer(entry, target).region(entry))


class _Packer(Rewriter):
    def __init__(self, entry: Region, target: Target) -> None:
        super().__init__()
        self._target, self._levels = target, Levels(entry)
        self._entry, self._makers = entry, entry.makers

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op is batch_matmul and not is_held(node) and (packed := self._packed(node)):
            inputs[1] = packed
        elif node.op is batch_matmul and is_dot_products(node, self._makers):
            return [dot_products(*tensors(self.builder, inputs)).value]
        return super().node(node, inputs)

    def _packed(self, product: Node) -> Value | None:
        (*_, rows, depth), (dtype, shape) = product.inputs[0].type.shape, product.inputs[1].type
        lanes, stored, layer = self._target.lanes(dtype), product.inputs[1], None
        if (maker := self._makers.get(stored)) and _repeats_matrices(maker):
            stored = maker.inputs[0]
        if (maker := self._makers.get(stored)) and maker.op is cast and _widens(maker):
            stored = maker.inputs[0]  # It then crosses from memory in its smaller type.
        if (maker := self._makers.get(stored)) and picks_layer(maker) and len(shape) == 2:
            stored, layer = maker.inputs
        is_worth_it = depth * shape[-1] >= _FEWEST_ELEMENTS and 2 * shape[-1] >= lanes
        if not is_worth_it or not self._levels.outlasts(stored, product):
            return None
        left = self._entry.maker_past(product.inputs[0], views.reshape, views.transpose)
        rows_jump = left is not None and left.op is windows
        if self._levels.at[product] and _fits(product, self._target):
            rows = rows_at_hand(rows)  # A loop's other work is likely to join it, row by row.
        is_near = rows > FEWEST_TILE_ROWS  # A lone tile reads each panel only once.
        _, width = register_tile(self._target, lanes, rows, shape[-1], rows_jump, is_near=is_near)
        panels = _in_panels(Tensor(self.builder, self[stored]), width)
        panels = take(panels, Tensor(self.builder, self[layer])) if layer else panels
        panels = views.expanded(panels, (*shape[:-2], *panels.shape[-3:]))
        return from_panels(panels, shape[-1], dtype).value


def _widens(node: Node) -> bool:
    narrow, wide = node.inputs[0].type.dtype, node.outputs[0].type.dtype
    return wide is DType.f32 and narrow.itemsize <= 2 and not narrow.is_float8


def _repeats_matrices(node: Node) -> bool:
    shapes = [value.type.shape[-2:] for value in (*node.inputs, *node.outputs)]
    return node.op is views.broadcast_to and shapes[0] == shapes[1]


def picks_layer(node: Node) -> bool:
    return node.op is take and not node.inputs[1].type.rank and node.attributes["axis"] == 0


def _in_panels(x: Tensor, width: int) -> Tensor:
    if x.shape[-1] < width:
        x = bordered(x, [*[(0, 0)] * (x.rank - 1), (0, width - x.shape[-1])], 0)
    return nop(to_panels(x, width))
