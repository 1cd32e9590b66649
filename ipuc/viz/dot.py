"""A picture in Graphviz's language."""

import itertools
import warnings
from collections.abc import Callable, Iterable

import graphviz

from ipuc.errors import Error, harmless
from ipuc.viz.picture import Box, BoxKind, Cluster, ClusterKind, EdgeKind, Picture

_LONGEST_LINE = 120
_FONT = {"fontname": "Helvetica", "fontsize": "11"}

# Each kind has a shape of its own, so that no meaning rests on colour alone.
_BOXES: dict[BoxKind, dict[str, str]] = {
    "op": {"shape": "box", "style": "filled,rounded", "fillcolor": "white"},
    "backward": {"shape": "box", "style": "filled,rounded,dashed", "fillcolor": "#ffe4c8"},
    "group": {"shape": "box3d", "fillcolor": "#eef1f5"},
    "outside": {"shape": "plaintext", "style": "", "fontcolor": "#666666"},
    "call": {"shape": "component", "fillcolor": "#e4ddf4"},
    "boundary": {"shape": "hexagon", "fillcolor": "#e6e6e6"},
    "checkpoint": {"shape": "note", "fillcolor": "#ffffe0"},
    "input": {"shape": "invhouse", "fillcolor": "#f8cfc8"},
    "output": {"shape": "house", "fillcolor": "#f8cfc8"},
    "variable": {"shape": "ellipse", "fillcolor": "#c9def6"},
    "constant": {"shape": "octagon", "fillcolor": "#f7e3a1"},
    "remote": {"shape": "cylinder", "fillcolor": "#cdebd0"},
}
_CLUSTERS: dict[ClusterKind, dict[str, str]] = {
    "entry": {"style": "solid", "color": "#555555"},
    "subgraph": {"style": "solid", "color": "#7b62b8"},
    "block": {"style": "rounded,bold", "color": "#d08428"},
    "branch": {"style": "rounded", "color": "#d08428"},
    "mark": {"style": "dashed", "color": "#3c8a4a"},
    "ipu": {"style": "filled,bold", "color": "#2f7fa8", "fillcolor": "#f0f8fc"},
    "scope": {"style": "dotted", "color": "#555555"},
}
_EDGES: dict[EdgeKind, dict[str, str]] = {
    "value": {},
    "control": {"style": "dashed", "color": "#999999", "constraint": "false"},
}


def as_dot(picture: Picture, ids: Callable[[Box], str] | None = None) -> str:
    """Users' text goes only into labels. Nodes and clusters are named by number.

    With `ids`, each box has one in the place of a tooltip.
    """
    names: dict[Box, str] = {}
    numbers = itertools.count()

    def add(graph: graphviz.Digraph, members: Iterable[Box | Cluster]) -> None:
        for member in members:
            if isinstance(member, Box):
                names[member] = f"n{next(numbers)}"
                place = {"tooltip": _label([str(member.span)])} if member.span else {}
                place = {"id": ids(member)} if ids else place
                graph.node(names[member], _label(member.lines), **_BOXES[member.kind], **place)
            elif member.members:
                inner = graphviz.Digraph(f"cluster_{next(numbers)}")
                inner.attr(label=_label([member.title]), **_CLUSTERS[member.kind])
                add(inner, member.members)
                graph.subgraph(inner)

    whole = graphviz.Digraph(
        graph_attr={**_FONT, "labeljust": "l", "ranksep": "0.25", "newrank": "true"},
        node_attr={**_FONT, "style": "filled", "height": "0.3"},
        edge_attr={**_FONT, "fontsize": "9", "arrowsize": "0.7"},
    )
    add(whole, picture.members)
    for source, target, label, kind in picture.edges:
        whole.edge(
            names[source], names[target], _label([f" {label}"]) if label else None, **_EDGES[kind]
        )
    return str(whole.source)


def rendered(dot: str, format: str) -> bytes:
    try:
        import pygraphviz
    except ImportError:
        hint = "install it with `pip install 'ipuc[viz]'`; a .dot file needs nothing"
        raise Error("laying a picture out needs the `viz` extra", hint=hint) from None
    with warnings.catch_warnings(action="ignore"):  # Graphviz remarks on its own layouts.
        return bytes(pygraphviz.AGraph(string=dot).draw(format=format, prog="dot"))


def _label(lines: Iterable[str]) -> str:
    label: str = graphviz.nohtml("\\n".join(map(_as_text, lines)))
    return label


def _as_text(line: str) -> str:
    """Graphviz obeys backslashes and HTML's entities, even in a quoted string."""
    if len(line) > _LONGEST_LINE:
        line = f"{line[: _LONGEST_LINE // 2]}...{line[-_LONGEST_LINE // 2 :]}"
    return str(graphviz.escape(harmless(line))).replace("&", "&amp;")
