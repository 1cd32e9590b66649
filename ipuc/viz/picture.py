"""A picture: boxes in nested clusters, and edges. Its text is plain, and it knows of no format."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ipuc.errors import Span

BoxKind = Literal[
    "op",
    "call",
    "boundary",
    "checkpoint",
    "input",
    "output",
    "variable",
    "constant",
    "remote",
    "backward",
    "group",
    "outside",
]
ClusterKind = Literal["entry", "subgraph", "block", "branch", "mark", "scope", "ipu"]
EdgeKind = Literal["value", "control"]


@dataclass(frozen=True, eq=False)
class Box:
    kind: BoxKind
    lines: list[str]
    span: Span | None = None
    folded: Cluster | None = None
    """What it stands for, if it is a group."""


@dataclass(frozen=True, eq=False)
class Cluster:
    kind: ClusterKind
    title: str
    members: list[Box | Cluster] = field(default_factory=list)

    def walk(self) -> Iterator[Box | Cluster]:
        for member in self.members:
            yield member
            if isinstance(member, Cluster):
                yield from member.walk()

    def boxes(self) -> list[Box]:
        return [member for member in self.walk() if isinstance(member, Box)]


class Edge(NamedTuple):
    source: Box
    target: Box
    label: str = ""
    kind: EdgeKind = "value"


class Picture(NamedTuple):
    members: list[Box | Cluster]
    edges: list[Edge]

    @property
    def whole(self) -> Cluster:
        return Cluster("entry", "", self.members)
