"""The small matrices of Winograd's F(2, 3), and the op that applies them.

Along one axis, three taps and the four inputs of two neighbouring outputs each become four
*components*. The outputs are signed sums of the components' four products. A longer kernel is cut
into runs of three taps, whose products are added up. The only factors are powers of two, and no
output touches an input outside its own window.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from ipuc.dtypes import DType, TensorType
from ipuc.loops.code import Code
from ipuc.loops.index import Index, Indices
from ipuc.loops.instructions import Expr
from ipuc.ops.definition import primitive
from ipuc.ops.lowering import Element, Source
from ipuc.ops.parameters import Ints
from ipuc.ops.tensor import Tensor

Matrix = tuple[tuple[float, ...], ...]

COMPONENTS = 4
RUN = 3
TO_OUTPUTS: Matrix = (1, 1, 1, 0), (0, 1, -1, -1)

# By the length of a run. Only a kernel's last one may be short.
_OF_INPUTS: dict[int, Matrix] = {
    1: ((1, 0), (0, 0), (0, 0), (0, -1)),
    2: ((1, -1, 0), (0, 1, 0), (0, 0, 0), (0, 1, -1)),
    3: ((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1)),
}
_OF_TAPS: dict[int, Matrix] = {
    1: ((1,), (0,), (0,), (1,)),
    2: ((1, 0), (1, 1), (0, 0), (0, 1)),
    3: ((1, 0, 0), (0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0, 0, 1)),
}
_SHARED = 1
"""An input, and a tap, that both outputs of a pair depend on."""


def of_inputs(taps: int) -> Matrix:
    return _for_each_run(_OF_INPUTS, taps, taps + 1)


def of_taps(taps: int) -> Matrix:
    return _for_each_run(_OF_TAPS, taps, taps)


def _for_each_run(by_length: dict[int, Matrix], taps: int, columns: int) -> Matrix:
    """A row for each component of each run, with a component's runs next to each other."""
    starts = range(0, taps, RUN)
    whole = np.zeros((COMPONENTS, len(starts), columns))
    for run, start in enumerate(starts):
        part = by_length[min(RUN, taps - start)]
        whole[:, run, start : start + len(part[0])] = part
    return tuple(map(tuple, whole.reshape(-1, columns).tolist()))


def transposed(matrix: Matrix) -> Matrix:
    return tuple(zip(*matrix, strict=True))


@primitive(callable=False)
def winograd(x: Tensor, axes: Ints, matrices: tuple[Matrix, ...]) -> TensorType:
    """`x`, multiplied by a matrix along each of these axes."""
    extents = dict(zip(axes, map(len, matrices), strict=True))
    return TensorType(x.dtype, tuple(extents.get(*each) for each in enumerate(x.shape)))


@winograd.lowers
def _(_: TensorType, x: Source, axes: Ints, matrices: tuple[Matrix, ...]) -> Element:
    def element(code: Code, at: Indices, left: int = len(axes)) -> Expr:
        if not left:
            return x[at]
        axis, total = axes[left - 1], None
        for factor, column in _terms(code, matrices[left - 1], at[axis], x.type.dtype):
            part = element(code, (*at[:axis], column, *at[axis + 1 :]), left - 1)
            total = factor * part if total is None else factor.fma(part, total)
        return code.constant(0, x.type.dtype) if total is None else total

    return Element(element, COMPONENTS << len(axes), together=axes)


def _terms(code: Code, matrix: Matrix, row: Index, dtype: DType) -> Iterable[tuple[Expr, Index]]:
    """The factors of a row that are not zero, with their columns. The row may not be known yet."""
    rows = [
        [(factor, column) for column, factor in enumerate(each) if factor]
        for each in matrix[row.low : row.high + 1]
    ]
    for number in range(max(map(len, rows))):
        # A shorter row takes none of a column that it depends on anyway, so no NaN strays.
        choices = (
            each[number] if number < len(each) else (0, each[0][1] if each else _SHARED)
            for each in rows
        )
        factors, columns = zip(*choices, strict=True)
        if len(set(columns)) == 1:
            column = Index(columns[0])
        else:
            column = Index.below(max(columns) + 1, _chosen(code, columns, row, DType.i64))
        yield _chosen(code, factors, row, dtype), column


def _chosen(code: Code, choices: Sequence[float], at: Index, dtype: DType) -> Expr:
    """`choices` has one for each value that `at` can take."""
    found = code.constant(choices[0], dtype)
    for number, choice in enumerate(choices[1:], at.low + 1):
        found = at.value(code).eq(number).select(code.constant(choice, dtype), found)
    return found
