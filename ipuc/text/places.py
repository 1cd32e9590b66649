"""What `<-` and `ref` overwrite: a local or a variable."""

from collections.abc import Mapping
from typing import Any

from ipuc.errors import Error
from ipuc.ir.declarations import RemoteBuffer, Stream, Variable
from ipuc.ops.arithmetic import identity
from ipuc.ops.state import read, write
from ipuc.ops.tensor import Tensor
from ipuc.text import syntax
from ipuc.text.scope import Scope
from ipuc.text.values import to_typed


def place(scope: Scope, name: syntax.Name) -> Tensor | Variable:
    """What `<-` or `ref` would overwrite under this name."""
    try:
        found = scope.find(name)
    except Error as error:
        error.hint = error.hint or f"introduce it with `{name.text} = ...`"
        raise
    if isinstance(found, RemoteBuffer):
        hint = f"store to an entry with `remote_store({name.text}, offset, x)`"
        raise Error(f"the remote buffer `{name.text}` cannot be overwritten", name.span, hint=hint)
    if isinstance(found, Tensor) or (isinstance(found, Variable) and found.kind != "const"):
        return found
    if isinstance(found, Stream):
        hint = f"send a value with `host_store({name.text}, ...)`"
        raise Error(f"the stream `{name.text}` cannot be overwritten", name.span, hint=hint)
    kind = "const" if isinstance(found, Variable) else "compile-time value"
    hint = "only a `var`, a graph's parameter or a local can be"
    raise Error(f"the {kind} `{name.text}` cannot be overwritten", name.span, hint=hint)


def store(scope: Scope, name: syntax.Name, value: Any) -> None:
    old = place(scope, name)
    new = to_typed(scope.builder, value, old.type, f"`{name.text}`")
    if isinstance(old, Variable):
        write.apply(scope.builder, old, new)
    else:
        needs_copy = scope.takes_gradients and new.dtype.is_float and _has_owner(new)
        scope.bind(name.text, identity(new) if needs_copy else new)
        scope.stored.add(name.text)


def _has_owner(tensor: Tensor) -> bool:
    """Whether a local or a variable holds this value already."""
    makers = (node.op for node in reversed(tensor.builder.nodes) if tensor.value in node.outputs)
    return tensor.value.name is not None or next(makers, None) is read


def references(scope: Scope, given: Mapping[str, syntax.Argument]) -> dict[str, syntax.Name]:
    """For each parameter passed by `ref`, the caller's name that it is written back to."""
    found: dict[str, syntax.Name] = {}
    for parameter, argument in given.items():
        if argument.by_reference:
            name = syntax.name_under(argument.value)
            place(scope, name)
            if any(name.text == earlier.text for earlier in found.values()):
                raise Error(f"`{name.text}` is passed by `ref` twice in one call", name.span)
            found[parameter] = name
    return found
