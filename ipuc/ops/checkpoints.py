"""Places at which the graph can be drawn."""

from ipuc.errors import Error
from ipuc.ops.definition import composite

ALL, FINAL = "ALL", "FINAL"
"""What `--dot-checks` takes beside the names of checkpoints."""

SEPARATORS = ",:"


@composite()
def dot_checkpoint(name: str) -> tuple[()]:
    """Name this place, so that `--dot-checks NAME` draws the graph up to it. It makes no code."""
    if name.upper() in (ALL, FINAL):
        raise Error(f'cannot be named "{name}": `--dot-checks {name.upper()}` has its own meaning')
    if not name or name != name.strip() or not set(name).isdisjoint(SEPARATORS):
        raise Error(f'needs a name with no comma, colon or outer space, not "{name}"')
    return ()
