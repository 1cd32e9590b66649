"""Winograd's F(2x2, 3x3): a convolution in 16 products for each 4 outputs, and not 36.

Each 4x4 patch of the image and each kernel become 16 *components*. There is a matrix product over
the channels for each component, and the outputs are signed sums of those. The only factors are
powers of two, and no output touches an input outside its own window.
"""

from collections.abc import Mapping, Sequence

from ipuc.dtypes import DType, TensorType
from ipuc.ir.graph import Node, Region, Value
from ipuc.loops.code import Code
from ipuc.loops.index import Index, Indices
from ipuc.loops.instructions import Expr
from ipuc.loops.target import Target
from ipuc.ops import views
from ipuc.ops.arithmetic import nop
from ipuc.ops.definition import primitive
from ipuc.ops.linear import batch_matmul
from ipuc.ops.lowering import Element, Source
from ipuc.ops.marks import VIRTUAL_GRAPH
from ipuc.ops.padding import bordered
from ipuc.ops.tensor import Tensor
from ipuc.ops.windows import windows
from ipuc.schedule.hoisting import Levels
from ipuc.transforms.prune import prune
from ipuc.transforms.rewriter import Rewriter, tensors

_FEWEST_CHANNELS = 24
"""As the harmonic mean of inputs and outputs, which weighs the products against the transforms."""
_FEWEST_PATCHES = 12
_PATCHES_FOR_A_KERNEL = 256
"""These pay for transforming a kernel that changes from run to run."""
_PLAIN = {"size": (3, 3), "stride": (1, 1), "dilation": (1, 1)}

# Component `a` along an axis is `d[_FIRST[a]] + _SIGN[a] * d[_SECOND[a]]`.
_FIRST, _SECOND, _SIGN = (0, 1, 2, 1), (2, 2, 1, 3), (-1, 1, -1, -1)
_BY_TAP = (1, 0.5, 0.5, 0), (0, 0.5, -0.5, 0), (0, 0.5, 0.5, 1)


def _entry(code: Code, table: Sequence[float], at: Index, dtype: DType = DType.f32) -> Expr:
    found = code.constant(table[at.low], dtype)
    for number, item in enumerate(table[at.low + 1 : at.high + 1], at.low + 1):
        found = at.value(code).eq(number).select(code.constant(item, dtype), found)
    return found


@primitive(callable=False)
def of_patches(x: Tensor, rows: int) -> TensorType:
    """`[blocks, 4, 4, rows, columns, channels]`, for blocks of so many rows of patches."""
    batch, height, width, channels = x.shape
    blocks = batch * (height // 2 - 1) // rows
    return TensorType(x.dtype, (blocks, 4, 4, rows, width // 2 - 1, channels))


@of_patches.lowers
def _(_: TensorType, x: Source, rows: int) -> Element:
    def element(code: Code, at: Indices) -> Expr:
        block, a, b, row, column, channel = at
        image, top = divmod(block * rows + row, x.type.shape[1] // 2 - 1)

        def taps(component: Index) -> list[Index]:
            if not component.terms:
                return [Index(table[component.constant]) for table in (_FIRST, _SECOND)]
            return [
                Index.below(4, _entry(code, t, component, DType.i64)) for t in (_FIRST, _SECOND)
            ]

        def down(j: Index) -> Expr:
            first, second = (x[image, top * 2 + i, column * 2 + j, channel] for i in taps(a))
            return _entry(code, _SIGN, a).fma(second, first)

        first, second = map(down, taps(b))
        return _entry(code, _SIGN, b).fma(second, first)

    return Element(element, 8, together=(1, 2))


@primitive(callable=False)
def of_kernel(w: Tensor) -> TensorType:
    """`[4, 4, channels, outputs]`, from `[3, 3, channels, outputs]`."""
    return TensorType(w.dtype, (4, 4, *w.shape[2:]))


@of_kernel.lowers
def _(_: TensorType, w: Source) -> Element:
    def element(code: Code, at: Indices) -> Expr:
        def mixed(parts: list[Expr], component: Index) -> Expr:
            a, b, c = (_entry(code, by, component) for by in _BY_TAP)
            return a.fma(parts[0], b.fma(parts[1], c * parts[2]))

        taps = [[w[(Index(i), Index(j), *at[2:])] for j in range(3)] for i in range(3)]
        return mixed([mixed(row, at[1]) for row in taps], at[0])

    return Element(element, 20, together=(0, 1))


@primitive(callable=False)
def from_components(m: Tensor) -> TensorType:
    """`[blocks, rows, 2, columns, 2, outputs]`, which is the image in row-major order."""
    blocks, _, _, rows, columns, outputs = m.shape
    return TensorType(m.dtype, (blocks, rows, 2, columns, 2, outputs))


@from_components.lowers
def _(_: TensorType, m: Source) -> Element:
    def element(code: Code, at: Indices) -> Expr:
        block, row, a, column, b, output = at

        def signed(parts: list[Expr], half: Index) -> Expr:
            return _entry(code, (1, -1), half).fma(parts[1] + parts[2], parts[0])

        near = [[m[block, a + i, b + j, row, column, output] for j in range(3)] for i in range(3)]
        return signed([signed(each, b) for each in near], a)

    return Element(element, 18, together=(2, 4))


def with_winograd(entry: Region, target: Target) -> Region:
    if not any(node.op is windows for node in entry.walk()):
        return entry
    return prune(_Transformer(entry, target).region(entry))


class _Transformer(Rewriter):
    def __init__(self, entry: Region, target: Target) -> None:
        super().__init__()
        self._target, self._levels = target, Levels(entry)
        self._makers = entry.makers

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        image = _image_of(node, self._makers)
        if image is None:
            return super().node(node, inputs)
        lasts = self._levels.outlasts(node.inputs[1], node)
        if node.outputs[0].type.shape[0] < 4 * (
            _FEWEST_PATCHES if lasts else _PATCHES_FOR_A_KERNEL
        ):
            return super().node(node, inputs)
        return [self._convolve(*tensors(self.builder, (self[image], inputs[1]))).value]

    def _convolve(self, x: Tensor, kernel: Tensor) -> Tensor:
        (batch, height, width, channels), outputs = x.shape, kernel.shape[-1]
        x = bordered(x, [(0, 0), (0, height % 2), (0, width % 2), (0, 0)], 0)
        down, across = x.shape[1] // 2 - 1, x.shape[2] // 2 - 1
        rows = self._rows_in_a_block(batch * down, across, channels, outputs)
        # The weights come first, or their kernels would part the patches from the product.
        weights = of_kernel(nop(views.reshape(kernel, (3, 3, channels, outputs))))
        patches = of_patches(x, rows)
        blocks = patches.shape[0]
        products = batch_matmul(
            views.reshape(patches, (blocks, 4, 4, rows * across, channels)),
            views.broadcast_to(weights, (blocks, *weights.shape)),
        )
        y = from_components(views.reshape(products, (*patches.shape[:-1], outputs)))
        y = views.reshape(y, (batch, 2 * down, 2 * across, outputs))
        y = bordered(y, [(0, 0), (0, -(height % 2)), (0, -(width % 2)), (0, 0)], 0)
        return views.reshape(y, (y.size // outputs, outputs))

    def _rows_in_a_block(self, rows: int, across: int, channels: int, outputs: int) -> int:
        """Each block goes through all the weights, so it is small only if they stay cached."""
        stay = 16 * channels * outputs * 4 <= self._target.cache_bytes
        fewest = 2 * _FEWEST_PATCHES if stay else _PATCHES_FOR_A_KERNEL
        return next((n for n in range(1, rows) if rows % n == 0 and n * across >= fewest), rows)


def _image_of(product: Node, makers: Mapping[Value, Node]) -> Value | None:
    """The padded image, if this is a plain 3x3 convolution that is wide enough."""
    if product.op is not batch_matmul or any(m.kind != VIRTUAL_GRAPH for m in product.marks):
        return None
    rows = makers.get(product.inputs[0])
    cut = makers.get(rows.inputs[0]) if rows and rows.op is views.reshape else None
    if not cut or cut.op is not windows or any(cut.attributes[k] != v for k, v in _PLAIN.items()):
        return None
    (dtype, shape), channels = product.inputs[1].type, cut.inputs[0].type.shape[-1]
    is_wide = 2 * channels * shape[-1] >= _FEWEST_CHANNELS * (channels + shape[-1])
    return (
        cut.inputs[0] if dtype is DType.f32 and shape[:-1] == (9 * channels,) and is_wide else None
    )
