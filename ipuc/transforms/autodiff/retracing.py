"""Goes back through the trips of a `while`, whose number is too late for the size of a stash.

A small stack holds some earlier states. To reach a trip, the loop runs on from the top one, and
pushes its state halfway there, again and again. So n trips cost about (n / 2) log n more.
"""

from collections.abc import Callable

from ipuc.dtypes import DType, TensorType
from ipuc.ops.arithmetic import where
from ipuc.ops.control import build_while
from ipuc.ops.creation import filled
from ipuc.ops.division import floor_divide
from ipuc.ops.indexing import put, take
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import broadcast_to

TRIPS = TensorType(DType.i64)
_DEEPEST = 10
_MOST_BYTES = 32 << 20
"""It is filled even for one trip. A shallower stack takes the last of the way in one go."""

State = list[Tensor]


def retrace(
    trips: Tensor,
    firsts: State,
    trip: Callable[[State], State],
    gradients: State,
    trip_back: Callable[[State, State], State],
) -> State:
    """`trip_back` is given the state before each trip, the last first, and the gradients so far."""
    size = sum(first.type.nbytes for first in firsts)
    slots = max(2, min(_DEEPEST, _MOST_BYTES // size))
    zero = filled(trips, 0)
    stacks = [broadcast_to(each, (slots, *each.shape)) for each in (zero, *firsts)]

    def back_to(goal: Tensor, carried: State) -> State:
        def push(current: State) -> State:
            top, *stacks = current
            done, *state = (take(stack, top) for stack in stacks)
            steps = where(top + 2 < slots, floor_divide(goal - done + 1, 2), goal - done)
            reached = done + steps, *_count_down(steps, state, lambda _, state: trip(state))
            pushed = (
                put(stack, top + 1, each) for stack, each in zip(stacks, reached, strict=True)
            )
            return [reached[0] < goal, top + 1, *pushed]

        top, *stacks = carried[len(gradients) :]
        top, *stacks = build_while(goal.builder, take(stacks[0], top) < goal, [top, *stacks], push)
        state = [take(stack, top) for stack in stacks[1:]]
        return [*trip_back(state, carried[: len(gradients)]), top - 1, *stacks]

    return _count_down(trips, [*gradients, zero, *stacks], back_to)[: len(gradients)]


def _count_down(count: Tensor, firsts: State, body: Callable[[Tensor, State], State]) -> State:
    """A loop of `count` trips, whose body is told how many come after it."""

    def trip(current: State) -> State:
        left = current[0] - 1
        return [left > 0, left, *body(left, current[1:])]

    return build_while(count.builder, count > 0, [count, *firsts], trip)[1:]
