"""The pictures that `--dot-checks` asks for."""

import re
from typing import NamedTuple

from ipuc.compiler.frontend import run_passes
from ipuc.errors import Error, nearest
from ipuc.ir.graph import Graph, Module, Node
from ipuc.ops.checkpoints import ALL, FINAL, SEPARATORS, dot_checkpoint
from ipuc.viz.drawing import draw, draw_up_to
from ipuc.viz.picture import Picture


class _Place(NamedTuple):
    entry: Graph
    node: Node


def checkpoint_pictures(module: Module, wanted: str) -> dict[str, Picture]:
    """By the names that the program gives. `wanted` is a list of those, in any case."""
    places = _places(module)
    spelled = {key: found[0].node.attributes["name"] for key, found in places.items()}
    spelled[FINAL] = FINAL
    keys: list[str] = []
    for name in filter(None, map(str.strip, re.split(f"[{SEPARATORS}]", wanted))):
        if name.upper() not in (ALL, *spelled):
            known = [*spelled.values(), ALL]
            hint = nearest(name, known) or f"`--dot-checks` can take {', '.join(known)}"
            raise Error(f'the program reaches no dot_checkpoint("{name}")', hint=hint)
        keys += spelled if name.upper() == ALL else [name.upper()]
    return {
        spelled[key]: draw(run_passes(module, ["autodiff"]))
        if key == FINAL
        else draw_up_to(*_only(places[key]))
        for key in dict.fromkeys(keys)
    }


def _places(module: Module) -> dict[str, list[_Place]]:
    places: dict[str, list[_Place]] = {}
    for entry in module.entries:
        for node in entry.body.reach():
            if node.op is dot_checkpoint:
                places.setdefault(node.attributes["name"].upper(), []).append(_Place(entry, node))
    return places


def _only(places: list[_Place]) -> _Place:
    """One statement may be reached in several ways, of which the first counts."""
    first = places[0].node
    for _, node in places:
        if node.span != first.span:
            error = Error(f'two checkpoints are named "{node.attributes["name"]}"', node.span)
            raise error.note("the other is here", first.span)
    return places[0]
