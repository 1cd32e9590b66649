"""An op's parameters, read from its Python signature, and the binding of arguments to them."""

import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np

from ipuc.dtypes import DType, TensorType
from ipuc.errors import Error, counted, nearest
from ipuc.ir.declarations import Stream, Variable
from ipuc.ops.tensor import Tensor

Ints = tuple[int, ...]
Axes = int | Ints | None
Number = bool | int | float
Literals = Annotated[Any, "a number or a nested list of numbers"]

# A literal given for a plain `Tensor` takes the element type of the op's other such operands.
Apart = Annotated[Tensor, "apart"]
"""An operand with a type of its own, such as indices or a mask."""
Exact = Annotated[Tensor, "exact"]
"""An operand whose literals lose nothing: they are `i64` or `f64`."""
Ref = Annotated[Tensor, "ref"]
"""An operand that the op may give a new value of, after its result. `ref` writes that back."""
_OPERANDS = (Tensor, Apart, Exact, Ref)

REQUIRED = inspect.Parameter.empty

_NOUNS = {
    Tensor: "a tensor",
    int: "a compile-time integer",
    float: "a compile-time number",
    bool: "`true` or `false`",
    str: "a string",
    DType: "an element type such as `f32`",
    TensorType: "a type such as `f32[2, 3]`",
    Stream: "a stream",
    Variable: "a variable",
}
_PLURALS = {
    Tensor: "tensors",
    bool: "booleans",
    int: "compile-time integers",
    float: "numbers",
    str: "strings",
    Variable: "variables",
}
_OTHER_NAMES = {"dim": "axis", "dims": "axes", "perm": "axes", "learning_rate": "lr"}
"""What users of other libraries call an argument."""
_FOR_TWO = {"max": "maximum", "min": "minimum"}


class Parameter(NamedTuple):
    name: str
    annotation: Any
    default: Any

    def kinds(self) -> list[Any]:
        """Every annotation that this one is made of."""
        found = [self.annotation]
        for kind in found:
            if typing.get_origin(kind) is not Annotated:
                found += typing.get_args(kind)
        return found

    @property
    def operand(self) -> Any:
        """`Tensor`, `Apart`, `Exact` or `Ref` if it takes tensors, or else None."""
        return next((kind for kind in self.kinds() if kind in _OPERANDS), None)


class Pending(NamedTuple):
    """A literal that stands where a tensor should, and waits for its element type."""

    values: Any
    kind: Any


class _Mismatch(Exception):
    pass


def parameters_of(function: Callable[..., Any]) -> tuple[Parameter, ...]:
    found = inspect.signature(function).parameters.values()
    return tuple(Parameter(each.name, each.annotation, each.default) for each in found)


def bind(
    callee: str,
    parameters: Sequence[Parameter],
    positional: Sequence[Any],
    named: Mapping[str, Any],
) -> dict[str, Any]:
    """Every parameter's argument, checked against its annotation."""
    names = [parameter.name for parameter in parameters]
    if len(positional) > len(names):
        listed = f": {', '.join(names)}" if names else ""
        taken = counted(len(names), "argument")
        raise Error(f"`{callee}` takes {taken}{listed}; it was given {len(positional)}")
    given = dict(zip(names, positional, strict=False))
    if callee in _FOR_TWO and type(given.get("axis")) in (float, Tensor):  # As in `max(x, 0.0)`.
        message = f"`{callee}` takes an axis second, not {describe_argument(given['axis'])}"
        raise Error(message, hint=f"to compare two values, use `{_FOR_TWO[callee]}`")
    for name, argument in named.items():
        if name not in names:
            meant = _OTHER_NAMES.get(name, name)
            hint = nearest(meant, names) or f"it takes {', '.join(names) or 'none'}"
            raise Error(f"`{callee}` has no argument `{name}`", hint=hint)
        if name in given:
            raise Error(f"`{callee}` was given `{name}` twice")
        given[name] = argument
    bound = {}
    for name, annotation, default in parameters:
        if name not in given and default is REQUIRED:
            raise Error(f"`{callee}` needs the argument `{name}`")
        try:
            bound[name] = _accept(annotation, given[name]) if name in given else default
        except _Mismatch:
            wanted, found = _describe(annotation), describe_argument(given[name])
            message = f"`{name}` of `{callee}` must be {wanted}, not {found}"
            raise Error(message, hint=cure_for(given[name])) from None
    return bound


def _accept(annotation: Any, argument: Any) -> Any:
    if type(argument) is annotation or annotation in (Any, REQUIRED):
        return argument
    if annotation in _OPERANDS:
        return argument if type(argument) is Tensor else Pending(_literal(argument), annotation)
    if annotation is Literals:
        return _literal(argument)
    if annotation is float and type(argument) is int:
        return argument
    if annotation is int and type(argument) is float and argument.is_integer():
        return int(argument)  # `/` on compile-time integers gives a float: `width / heads`.
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Literal and argument in members:
        return argument
    if origin is tuple and type(argument) in (tuple, list):
        kinds = members[:1] * len(argument) if members[-1] is ... else members
        if len(kinds) == len(argument):
            return tuple(_accept(kind, item) for kind, item in zip(kinds, argument, strict=True))
    if origin in (typing.Union, types.UnionType):
        for member in sorted(members, key=lambda member: member is not type(argument)):
            try:
                return _accept(member, argument)
            except _Mismatch:
                continue
    raise _Mismatch


def _literal(argument: Any) -> Any:
    if type(argument) in (tuple, list):
        return [_literal(item) for item in argument]
    if not isinstance(argument, Number | np.ndarray):
        raise _Mismatch
    return argument


def _describe(annotation: Any, plural: bool = False) -> str:
    """What a parameter takes. A class that is not in the tables says so in its `noun`."""
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is Literals:
        return str(members[1])
    if origin is Annotated:
        return _describe(members[0], plural)
    if origin is Literal:
        return _either([f'"{member}"' for member in members])
    if origin is tuple:
        length = "" if members[-1] is ... else f"{len(members)} "
        return f"{'lists' if plural else 'a list'} of {length}{_describe(members[0], plural=True)}"
    if members:
        return _either([_describe(each, plural) for each in members if each is not types.NoneType])
    return (_PLURALS if plural else _NOUNS).get(annotation) or str(annotation.noun)


def _either(choices: Sequence[str]) -> str:
    return " or ".join(filter(None, [", ".join(choices[:-1]), choices[-1]]))


def cure_for(argument: Any) -> str | None:
    """A hint for an argument of the wrong kind, if it shows what was meant."""
    if isinstance(argument, Stream) and argument.kind == "h2d_stream":
        return f"load it with `host_load({argument.name})`"
    return None


def describe_argument(argument: Any) -> str:
    """An argument, as an error message names it."""
    match argument:
        case Tensor():
            return f"a tensor of type {argument}"
        case TensorType() | DType():
            return f"the type {argument}"
        case Stream() | Variable():
            return f"the {argument.kind} `{argument.name}`"
        case bool() | None:
            return f"`{str(argument).lower()}`"
        case str():
            return f'the string "{argument}"'
        case [*_] if type(argument) in (tuple, list):
            shown = [*map(describe_argument, argument[:6]), *["..."] * (len(argument) > 6)]
            return f"[{', '.join(shown)}]"
    return str(argument)
