"""The functions of a program's kernels, whatever kind of worker runs them."""

import abc
from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple

from ipuc.ir.graph import Node, Value
from ipuc.loops.instructions import Function
from ipuc.loops.printer import print_function
from ipuc.loops.target import Target
from ipuc.schedule.buffers import Buffer
from ipuc.schedule.frame import Frame
from ipuc.schedule.likeness import Likeness
from ipuc.schedule.steps import Kernel, Rows

OnBuilt = Callable[[Function], None]
"""It is given each function once, as soon as that is built."""


class Streamed(NamedTuple):
    """A product's weights, which come from memory panel by panel."""

    argument: int
    tasks: int
    """For each panel."""
    period: int
    """The tasks after which the first panel comes again."""
    panel_bytes: int


class Routine(NamedTuple):
    """How to run a kernel."""

    function: str
    arguments: list[Value | Node]
    tasks: int
    is_shared: bool
    rows: Rows | None
    """None if its tasks are tiles, or the parts of a table."""
    scratch_bytes: int = 0
    shared_bytes: int = 0
    streamed: Streamed | None = None


class Library(abc.ABC):
    """Equal kernels share one function."""

    def __init__(
        self,
        target: Target,
        inlined: Mapping[Value, Node],
        buffers: Mapping[Value, Buffer],
        on_built: OnBuilt,
    ) -> None:
        self._target, self._inlined, self._buffers = target, inlined, buffers
        self._on_built = on_built
        self._by_text: dict[str, Function] = {}
        self._built: dict[Hashable, tuple[Routine, Mapping[Value | Node, int]]] = {}

    @property
    def functions(self) -> list[Function]:
        return list(self._by_text.values())

    @abc.abstractmethod
    def add(self, kernel: Kernel) -> Routine:
        """Kernels must come in the order of their steps."""

    def _once(self, kernel: Kernel, choice: Hashable, build: Callable[[], Routine]) -> Routine:
        """`build` is called unless an equal kernel has been built with this choice."""
        likeness = Likeness(kernel, self._inlined, self._buffers)
        if (key := (likeness.key, choice)) not in self._built:
            self._built[key] = build(), likeness.parts
        (routine, numbers), own = self._built[key], list(likeness.parts)
        return routine._replace(arguments=[own[numbers[each]] for each in routine.arguments])

    def _finish(self, frame: Frame, tasks: int, is_shared: bool, rows: Rows | None) -> Routine:
        function = frame.code.finish("")
        if (text := print_function(function)) not in self._by_text:
            self._by_text[text] = function._replace(name=f"kernel_{len(self._by_text)}")
            self._on_built(self._by_text[text])
        name = self._by_text[text].name
        return Routine(name, list(frame.arguments), tasks, is_shared, rows, frame.scratch_bytes)
