"""A picture: boxes in nested clusters, and edges. Its text is plain, and it knows of no format."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ipuc.errors import Span

BoxKind = Literal[
    "op", "call", "boundary", "checkpoint", "input", "output", "variable", "constant", "remote"
]
ClusterKind = Literal["entry", "subgraph", "block", "branch", "mark", "scope"]
EdgeKind = Literal["value", "control"]


@dataclass(frozen=True, eq=False)
class Box:
    kind: BoxKind
    lines: list[str]
    span: Span | None = None


@dataclass(frozen=True, eq=False)
class Cluster:
    kind: ClusterKind
    title: str
    members: list["Box | Cluster"] = field(default_factory=list)


class Edge(NamedTuple):
    source: Box
    target: Box
    label: str = ""
    kind: EdgeKind = "value"


class Picture(NamedTuple):
    members: list[Box | Cluster]
    edges: list[Edge]
