"""From a module to a picture. Each subgraph is drawn once, however often it is called."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ipuc.dtypes import DType, TensorType
from ipuc.errors import GradientSpan
from ipuc.ir.graph import Graph, Module, Node, Region, Value
from ipuc.ops import control, state
from ipuc.ops.checkpoints import dot_checkpoint
from ipuc.ops.creation import constant, full
from ipuc.ops.definition import Definition, attribute_key
from ipuc.ops.placement import ipu_of, unplaced
from ipuc.ops.training import TRAIN_PARAMETERS, train
from ipuc.text.attributes import spell_attribute
from ipuc.viz.folding import tidied
from ipuc.viz.picture import Box, BoxKind, Cluster, ClusterKind, Edge, Picture
from ipuc.viz.scopes import Scope, scopes_in

_DECLARED: dict[str, BoxKind] = {
    "h2d_stream": "input",
    "d2h_stream": "output",
    "var": "variable",
    "frozen var": "variable",
    "const": "constant",
    "remote_buffer": "remote",
}


class _Level(NamedTuple):
    """One of the clusters around a node, within its region."""

    key: Hashable
    kind: ClusterKind
    title: str


def draw(module: Module) -> Picture:
    drawing = _Drawing(None)
    for declaration in (*module.streams, *module.variables):
        drawing.declared(declaration)
    for entry in module.entries:
        drawing.graph(entry, "entry")
    return tidied(drawing.picture)


def draw_up_to(entry: Graph, last: Node) -> Picture:
    """What an entry does until it first comes to a node, which may be in a block or a subgraph."""
    drawing = _Drawing(last)
    drawing.graph(entry, "entry")
    return drawing.picture


class _Drawing:
    def __init__(self, last: Node | None) -> None:
        self.picture = Picture([], [])
        self._last, self._has_ended = last, False
        self._sources: dict[Value, Box] = {}
        self._literals: dict[Value, str] = {}
        """Scalars, which are written in the boxes that use them."""
        self._declarations: dict[object, Box] = {}
        self._headings: dict[Graph, Box] = {}

    def declared(self, declaration: Any) -> Box:
        if declaration not in self._declarations:
            lines = [f"{declaration.kind} {declaration.name}", str(declaration.type)]
            box = Box(_DECLARED[declaration.kind], lines, declaration.span)
            self._declarations[declaration] = box
            self.picture.members.append(box)
        return self._declarations[declaration]

    def graph(self, graph: Graph, kind: ClusterKind) -> None:
        cluster = Cluster(kind, f"graph {graph.name}")
        self.picture.members.append(cluster)
        if kind == "subgraph":
            heading = Box("boundary", [graph.name], graph.span)
            self._headings[graph] = self._add(cluster, heading, (), graph.body.parameters)
        self._region(graph.body, cluster)
        if graph.body.results and not self._has_ended:
            self._add(cluster, Box("boundary", ["return"]), graph.body.results, ())

    def _region(self, region: Region, cluster: Cluster) -> None:
        scopes, inner = scopes_in(region), dict[Hashable, Cluster]()
        for node in region.nodes:
            if self._has_ended:
                return
            if not self._draws_nothing(node):
                self._node(node, _descend(cluster, _levels(node, scopes[node]), inner))
            self._has_ended |= node is self._last

    def _draws_nothing(self, node: Node) -> bool:
        if node.op in (state.read, state.read_const):
            self._sources[node.outputs[0]] = self.declared(node.attributes["variable"])
        elif node.op is full and not node.outputs[0].type.rank:
            literal = np.array(node.attributes["value"], node.outputs[0].type.dtype.numpy)
            self._literals[node.outputs[0]] = spell_attribute(literal)
        else:
            return False
        return True

    def _node(self, node: Node, cluster: Cluster) -> None:
        if node.regions:
            self._block(node, cluster)
            return
        box = self._add(cluster, _box_of(node), node.inputs, node.outputs)
        if node.callee:
            if node.callee not in self._headings:
                self.graph(node.callee, "subgraph")
            self.picture.edges.append(Edge(box, self._headings[node.callee], kind="control"))
        elif node.op is not state.write:
            for declaration in filter(_is_declaration, node.attributes.values()):
                ends = [self.declared(declaration), box][:: 1 if node.outputs else -1]
                self.picture.edges.append(Edge(ends[0], ends[1], str(declaration.type)))

    def _block(self, node: Node, outer: Cluster) -> None:
        """All that a block carries goes in through its first box, and out through its last."""
        name = (
            "pipeline"
            if node.op is control.repeat and "schedule" in node.attributes
            else node.op.name
        )
        cluster = Cluster("block", " ".join([name, *_settings(node)]))
        outer.members.append(cluster)
        parameters = [value for region in node.regions for value in region.parameters]
        first = None
        if node.inputs or not set(parameters).isdisjoint(_used_in(node)):
            box = Box("boundary", [node.op.name], node.span)
            first = self._add(cluster, box, node.inputs, parameters)
        for region, title in zip(node.regions, ("then", "else"), strict=False):
            body = cluster
            if node.op is control.if_:
                cluster.members.append(body := Cluster("branch", title))
            self._region(region, body)
        if first and node.outputs and not self._has_ended:
            results = [value for region in node.regions for value in region.results]
            last = self._add(cluster, Box("boundary", ["end"], node.span), results, node.outputs)
            if node.op is not control.if_:
                self.picture.edges.append(Edge(last, first, kind="control"))

    def _add(
        self, cluster: Cluster, box: Box, inputs: Iterable[Value], outputs: Iterable[Value]
    ) -> Box:
        cluster.members.append(box)
        inputs = list(inputs)
        if not self._literals.keys().isdisjoint(inputs):
            box.lines[0] += f"({', '.join(self._literals.get(value, '_') for value in inputs)})"
        for value in inputs:
            if value not in self._literals:
                source = self._sources[value]
                is_named = value.name and source.kind not in ("variable", "constant")
                label = f"{value.name}: {value.type}" if is_named else str(value.type)
                self.picture.edges.append(Edge(source, box, label))
        self._sources |= dict.fromkeys(outputs, box)
        return box


def _used_in(block: Node) -> Iterator[Value]:
    for region in block.regions:
        yield from (value for node in region.nodes for value in node.uses())


def _levels(node: Node, scope: Scope) -> list[_Level]:
    marks = [_Level(mark, "mark", mark.kind) for mark in unplaced(node.marks)]
    if (ipu := ipu_of(node.marks)) is not None:
        marks.insert(0, _Level(ipu, "ipu", f"IPU {ipu}"))
    return marks + [_Level(part, "scope", part) for part in scope]


def _descend(cluster: Cluster, levels: list[_Level], made: dict[Hashable, Cluster]) -> Cluster:
    for level in levels:
        key = cluster, level.key
        if key not in made:
            made[key] = Cluster(level.kind, level.title)
            cluster.members.append(made[key])
        cluster = made[key]
    return cluster


def _box_of(node: Node) -> Box:
    if node.callee:
        return Box("call", [node.callee.name], node.span)
    if node.op is state.write:
        # A box of its own, so that values flow only downward.
        return Box("variable", [f"{node.attributes['variable'].name} <-"], node.span)
    if node.op is dot_checkpoint:
        return Box("checkpoint", [node.attributes["name"]], node.span)
    if node.op is constant:
        return Box("constant", [node.op.name, str(node.outputs[0].type)], node.span)
    return Box(
        "backward" if isinstance(node.span, GradientSpan) else "op",
        [node.op.name, *_settings(node)],
        node.span,
    )


def _settings(node: Node) -> list[str]:
    """The attributes that are plain values, and not the defaults."""
    parameters = node.op.parameters if isinstance(node.op, Definition) else ()
    parameters = TRAIN_PARAMETERS if node.op is train else parameters
    defaults = {each.name: attribute_key(each.default) for each in parameters}
    return [
        f"{name}={spell_attribute(attribute)}"
        for name, attribute in node.attributes.items()
        if _is_plain(attribute) and attribute_key(attribute) != defaults.get(name)
    ]


def _is_plain(attribute: object) -> bool:
    if type(attribute) is tuple:
        return all(map(_is_plain, attribute))
    return isinstance(attribute, int | float | str | DType | TensorType)


def _is_declaration(attribute: object) -> bool:
    return getattr(attribute, "kind", None) in _DECLARED
