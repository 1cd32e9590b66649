"""`If`, `Loop` and `Scan`, as blocks on the device. A loop whose shapes vary is unrolled."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

import onnx

from ipuc.dtypes import DType, TensorType
from ipuc.errors import Error
from ipuc.ir.graph import Region, Value
from ipuc.onnx.rule import Ints, Site, rule
from ipuc.ops import control, ops
from ipuc.ops.checks import axis_of
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import reshaped
from ipuc.transforms.rewriter import tensors, values_of

_MOST_UNROLLED = 1000
_VARIES = "the shapes of its results depend on data"

_Body = Callable[[Tensor, list[Tensor]], list[Tensor]]
"""From the trip's number and the state, to the next state and then what is to be stacked."""


def _types(values: Sequence[Value | Tensor]) -> list[TensorType]:
    return [value.type for value in values]


@rule("If")
def _(
    site: Site, condition: Tensor, then_branch: onnx.GraphProto, else_branch: onnx.GraphProto
) -> list[Tensor]:
    builder, condition = site.builder, reshaped(condition, ())

    def region(graph: onnx.GraphProto) -> Region:
        return builder.region((), lambda: values_of(site.inline(graph, [])))

    if condition.value not in builder.constants:
        try:
            first, second = region(then_branch), region(else_branch)
            if _types(first.results) != _types(second.results):
                raise Error(_VARIES)
        except Error:
            if not builder.can_know(condition):
                raise
        else:
            zeros = [site.full(type, 0) for type in _types(first.results)]
            both = (replace(r, parameters=(*map(Value.fresh, r.results),)) for r in (first, second))
            return control.add_block(builder, control.if_, [condition, *zeros], {}, *both)
    return site.inline(then_branch if builder.demand(condition) else else_branch, [])


def _repeat(site: Site, count: int, firsts: Sequence[Tensor], body: _Body) -> list[Tensor]:
    """The last state, and then the stacks. Their types are known only once the body is built."""
    builder, counter = site.builder, Tensor(site.builder, Value(control.COUNTER, "trip"))
    stacks: list[Value] = []

    def trip(state: list[Tensor]) -> list[Tensor]:
        results = body(counter, state)
        if _types(results[: len(state)]) != _types(state):
            raise Error("the shapes of what it carries change from trip to trip")
        rows = results[len(state) :]
        stacks.extend(Value(row.type._replace(shape=(count, *row.shape)), "stack") for row in rows)
        pairs = zip(tensors(builder, stacks), rows, strict=True)
        return [*results[: len(state)], *(ops.put(stack, counter, row) for stack, row in pairs)]

    region = control.build_region(builder, firsts, trip, counter)
    region = replace(region, parameters=(*region.parameters, *stacks))
    inputs = [*firsts, *(site.full(stack.type, 0) for stack in stacks)]
    return control.add_block(builder, control.repeat, inputs, {"count": count}, region)


@rule("Loop")
def _(*inputs: Tensor | None, site: Site, body: onnx.GraphProto) -> list[Tensor]:
    given: list[Tensor | None] = [*inputs, None, None]
    most, condition, *firsts = given
    loop = _Loop(
        site, body, most and reshaped(most, ()), condition, [each for each in firsts if each]
    )
    try:
        return loop.counted()
    except Error as error:
        failure = error
    for way in (loop.open_ended, loop.unrolled):
        with contextlib.suppress(Error):
            return way()
    raise failure


class _Loop:
    def __init__(
        self,
        site: Site,
        body: onnx.GraphProto,
        most: Tensor | None,
        condition: Tensor | None,
        firsts: list[Tensor],
    ) -> None:
        self._site, self._builder, self._body = site, site.builder, body
        self._most, self._condition, self._firsts = most, condition, firsts

    def _trip(self, number: Tensor, state: list[Tensor]) -> list[Tensor]:
        """Whether to go on, and the body's other results. A trip that runs had a true condition."""
        true = self._site.constant(True)
        goes_on, *results = self._site.inline(
            self._body, [ops.cast(number, DType.i64), true, *state]
        )
        return [ops.reshape(goes_on, ()) if self._condition else true, *results]

    def counted(self) -> list[Tensor]:
        def trip(number: Tensor, state: list[Tensor]) -> list[Tensor]:
            goes_on, *results = self._trip(number, state)
            if not self._builder.scalar(goes_on.value):
                raise Error(_VARIES)
            return results

        if not self._most or (self._condition and not self._builder.demand(self._condition)):
            raise Error(_VARIES)
        return _repeat(
            self._site, max(int(self._builder.demand(self._most)), 0), self._firsts, trip
        )

    def open_ended(self) -> list[Tensor]:
        def within(number: Tensor, goes_on: Tensor) -> Tensor:
            return goes_on & (number < self._most) if self._most else goes_on

        def trip(carried: list[Tensor]) -> list[Tensor]:
            number, *state = carried
            goes_on, *results = self._trip(number, state)
            if _types(results) != _types(state):
                raise Error(_VARIES)
            return [within(number + 1, goes_on), number + 1, *results]

        zero = self._site.constant(0, DType.i64)
        starts = within(zero, ops.reshape(self._condition or self._site.constant(True), ()))
        return control.build_while(self._builder, starts, [zero, *self._firsts], trip)[1:]

    def unrolled(self) -> list[Tensor]:
        demand, state, rows = self._builder.demand, self._firsts, []
        goes_on = self._condition or self._site.constant(True)
        for number in itertools.count():
            if not demand(goes_on) or (self._most and number >= demand(self._most)):
                break
            if number == _MOST_UNROLLED:
                raise Error(_VARIES)
            goes_on, *results = self._trip(self._site.constant(number), state)
            state = results[: len(state)]
            rows.append(results[len(state) :])
        return [*state, *(ops.stack(each) for each in zip(*rows, strict=True))]


@rule("Scan")
def _(
    *inputs: Tensor,
    site: Site,
    body: onnx.GraphProto,
    num_scan_inputs: int,
    directions: Ints | None = None,
    scan_input_axes: Ints | None = None,
    scan_input_directions: Ints | None = None,
    scan_output_axes: Ints | None = None,
    scan_output_directions: Ints | None = None,
) -> list[Tensor]:
    def scan(operands: Sequence[Tensor]) -> list[Tensor]:
        firsts, scanned = operands[:-num_scan_inputs], operands[-num_scan_inputs:]
        how = _each(scanned, scan_input_axes, directions or scan_input_directions)
        counts = {x.shape[axis_of(x, axis)] for x, axis, _ in how}
        if len(counts) != 1:
            raise Error(f"its inputs have different lengths: {sorted(counts)}")

        def trip(number: Tensor, state: list[Tensor]) -> list[Tensor]:
            rows = [ops.take(x, -1 - number if back else number, axis) for x, axis, back in how]
            return site.inline(body, [*state, *rows])

        found = _repeat(site, counts.pop(), firsts, trip)
        stacks = _each(found[len(firsts) :], scan_output_axes, scan_output_directions)
        return [*found[: len(firsts)], *(_placed(*each) for each in stacks)]

    if site.opset > 8:
        return scan(inputs)
    lengths, *batched = inputs  # Then each operand had a batch axis first.
    if lengths:
        raise Error("its input `sequence_lens` is not supported")
    items = [scan([ops.take(x, item) for x in batched]) for item in range(batched[0].shape[0])]
    return [ops.stack(each) for each in zip(*items, strict=True)]


def _each(
    operands: Sequence[Tensor], axes: Ints | None, directions: Ints | None
) -> list[tuple[Tensor, int, int]]:
    axes, directions = (each or [0] * len(operands) for each in (axes, directions))
    if not len(axes) == len(directions) == len(operands):
        raise Error(f"it needs {len(operands)} axes and directions, not {axes} and {directions}")
    return list(zip(operands, axes, directions, strict=True))


def _placed(stack: Tensor, axis: int, is_reversed: int) -> Tensor:
    stack, order = ops.flip(stack, 0) if is_reversed else stack, list(range(1, stack.rank))
    order.insert(axis_of(stack, axis), 0)
    return ops.transpose(stack, order) if order[0] else stack
