"""Readable names, from those that exporters give to nodes and weights."""

import re

import onnx

_ANONYMOUS = re.compile(r"(onnx::\w+_|val_)?\d+")
_ROLES = {"MatMul": "weight", "Gemm": "weight bias", "Conv": "weight bias", "Add": "bias"}
_ROLES["ConvTranspose"] = _ROLES["Conv"]


def scope_of(node: onnx.NodeProto) -> str:
    """The module that a node is in, such as `encoder.layer.0.output`."""
    for key, value in ((each.key, each.value) for each in node.metadata_props):
        if key == "pkg.torch.onnx.name_scopes":  # A list of the modules around it, and itself.
            return plain(["", *re.findall(r"'([^']*)'", value)[:-1]][-1])
    return plain(node.name.rpartition("/")[0])


def plain(name: str) -> str:
    """A name that needs no backticks, unless it starts with a digit."""
    return re.sub(r"[^\w.]", "_", name.strip("/").replace("/", "."), flags=re.ASCII)


def value_name(node: onnx.NodeProto, op: str) -> str:
    return ".".join(filter(None, [scope_of(node), op]))


def weight_name(name: str, user: onnx.NodeProto | None) -> str:
    """Its own, unless the exporter has lost that, as it does for a weight that it transposes."""
    if not user or not _ANONYMOUS.fullmatch(name) or not scope_of(user):
        return name
    roles = ["", *_ROLES.get(user.op_type, "").split()]
    position = list(user.input).index(name)
    return f"{scope_of(user)}.{roles[position] if 0 < position < len(roles) else 'constant'}"
