"""How large a program may be. Each limit is far above real use; docs/language.md lists them."""

import sys

FILE_BYTES = 64 << 20
NESTING = 200
"""Of blocks (each `else if` is one more), of calls, and of includes."""
BRACKETS = 2 * NESTING
"""Open at once, braces included: the deepest block has room for those of its statements."""
INTEGER_BITS = 1023
"""Of a compile-time integer, so that each converts to a float."""
LENGTH = 1 << 20
"""Of a compile-time string, and of a list with all the lists inside it."""
RANK = 32
"""Of a tensor, and of a nested list."""
ELEMENTS = 1 << 40
"""Of a tensor."""
SPECIALISATIONS = 20_000

_PYTHON_FRAMES = 8000


def allow_nesting() -> None:
    """Give Python the stack that a program nested to the limit needs, here and in the passes."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _PYTHON_FRAMES))
