"""Makes a picture small enough to read: some clusters become boxes, or all but one go."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ipuc.errors import Error, counted, nearest
from ipuc.viz.picture import Box, Cluster, Edge, Picture

Member = Box | Cluster

_WHOLE, _OVERVIEW = 130, 60
"""The most boxes in a picture that hides nothing, and in one that is an overview of more."""
_MOST_TYPES = 2
_GRAPHS = ("entry", "subgraph")


def tidied(picture: Picture) -> Picture:
    """With each weight beside its users, and one cluster for scopes that only hold each other."""
    paths = dict(_paths(picture.members, ()))
    users: dict[Box, list[tuple[Cluster, ...]]] = {}
    for source, target, *_ in picture.edges:
        if source.kind in ("variable", "constant") and not paths[source]:
            users.setdefault(source, []).append(paths[target])
    for box, (first, *others) in users.items():
        shared = list(itertools.takewhile(lambda each: all(each in o for o in others), first))  # noqa: B023
        if shared:
            shared[-1].members.append(box)
            picture.members.remove(box)
    return Picture([*map(_joined, picture.members)], picture.edges)


def _paths(
    members: Iterable[Member], path: tuple[Cluster, ...]
) -> Iterator[tuple[Box, tuple[Cluster, ...]]]:
    for member in members:
        if isinstance(member, Box):
            yield member, path
        else:
            yield from _paths(member.members, (*path, member))


def _joined(member: Member) -> Member:
    if isinstance(member, Box):
        return member
    members = [*map(_joined, member.members)]
    match members:
        case [Cluster("scope") as only] if member.kind == "scope":
            return replace(only, title=f"{member.title}.{only.title}")
    return replace(member, members=members)


def folded(picture: Picture, depth: int | None, whole: int = _WHOLE) -> Picture:
    """With clusters open to some depth within each graph: by default, as far as can be read."""
    if depth is not None:
        return _to_depth(picture, depth)
    if len(picture.whole.boxes()) <= whole:
        return picture
    found = _to_depth(picture, 0)
    for deeper in (_to_depth(picture, each) for each in itertools.count(1)):
        if len(deeper.whole.boxes()) > _OVERVIEW:
            break
        found = deeper
    return found


def _to_depth(picture: Picture, depth: int) -> Picture:
    stand_ins: dict[Box, Box] = {}

    def fold(member: Member, left: int) -> Member:
        if isinstance(member, Box):
            return member
        if left > 0 or member.kind in _GRAPHS or not (boxes := member.boxes()):
            left -= member.kind not in _GRAPHS
            return replace(member, members=[fold(each, left) for each in member.members])
        ops = sum(box.kind in ("op", "backward", "call") for box in boxes)
        group = Box("group", [member.title, counted(ops, "op")], folded=member)
        stand_ins.update(dict.fromkeys(boxes, group))
        return group

    members = [fold(member, depth) for member in picture.members]
    return Picture(members, _rerouted(picture.edges, stand_ins))


def _rerouted(edges: Iterable[Edge], stand_ins: dict[Box, Box]) -> list[Edge]:
    """Edges that now have the same ends become one."""
    kept, labels = [], dict[Edge, dict[str, None]]()
    for edge in edges:
        source, target = (stand_ins.get(end, end) for end in edge[:2])
        if (source, target) == edge[:2]:
            kept.append(edge)
        elif source is not target:
            type = edge.label.rpartition(": ")[2]
            labels.setdefault(Edge(source, target, "", edge.kind), {})[type] = None
    for edge, types in labels.items():
        label = ", ".join(types) if len(types) <= _MOST_TYPES else f"{len(types)} types"
        kept.append(edge._replace(label=label))
    return kept


def narrowed(picture: Picture, clusters: list[Cluster]) -> Picture:
    """Only these clusters, and a plain box for each thing outside that they touch."""
    whole = Cluster("entry", "", [*clusters])
    inside = set(whole.boxes())
    edges = [edge for edge in picture.edges if not inside.isdisjoint(edge[:2])]
    others = dict.fromkeys(end for edge in edges for end in edge[:2] if end not in inside)
    stubs = {box: Box("outside", box.lines[:1], box.span) for box in others}
    opened = [replace(each, kind="subgraph") for each in clusters]
    edges = [Edge(stubs.get(a, a), stubs.get(b, b), label, kind) for a, b, label, kind in edges]
    return Picture([*stubs.values(), *opened], edges)


def only_graph(picture: Picture, name: str) -> Picture:
    graphs = [each for each in picture.members if isinstance(each, Cluster)]
    return _chosen(
        picture, "graph", name, [(each.title.removeprefix("graph "), each) for each in graphs]
    )


def only_scope(picture: Picture, name: str) -> Picture:
    def scopes(members: list[Member], prefix: str) -> Iterator[tuple[str, Cluster]]:
        for each in (member for member in members if isinstance(member, Cluster)):
            parts = each.title.split(".") if each.kind == "scope" else []
            names = list(itertools.accumulate((f"{part}." for part in parts), initial=prefix))
            yield from ((found.removesuffix("."), each) for found in names[1:])
            yield from scopes(each.members, names[-1])

    return _chosen(picture, "scope", name, list(scopes(picture.members, "")))


def _chosen(picture: Picture, kind: str, name: str, known: list[tuple[str, Cluster]]) -> Picture:
    """The end of a name will do."""
    exact = [cluster for each, cluster in known if each == name]
    found = exact or [cluster for each, cluster in known if each.endswith(f".{name}")]
    if not found:
        hint = nearest(name, [each for each, _ in known])
        raise Error(f"the picture has no {kind} `{name}`", hint=hint)
    outermost = [a for a in dict.fromkeys(found) if not any(a in b.walk() for b in found)]
    return narrowed(picture, outermost)


def in_parts(picture: Picture) -> Picture:
    """With clusters for stretches of any list of members that is too long to read."""
    return picture._replace(members=_in_parts(picture.whole, _OVERVIEW).members)


def _in_parts(cluster: Cluster, size: int) -> Cluster:
    members = [_in_parts(m, size) if isinstance(m, Cluster) else m for m in cluster.members]
    while len(members) > _WHOLE:
        starts = range(0, len(members), size)
        members = [
            Cluster("scope", f"part {n + 1}", members[at : at + size])
            for n, at in enumerate(starts)
        ]
    return replace(cluster, members=members)
