"""Ops that users define. Each has a domain, so none can take the place of a built-in one."""

import inspect
import re
from collections.abc import Callable
from typing import Any, NoReturn

from ipuc.errors import Error
from ipuc.ops.definition import OPS, Composite, Definition, Primitive
from ipuc.ops.parameters import REQUIRED

_WORD = "[A-Za-z_][A-Za-z0-9_]*"
_VERSIONED = re.compile(r"(.+\..+)\.v([0-9]+)")
_LOAD_IT = "give its file with `--plugin`, or in Python import it first"


class Domain:
    """A family of custom ops, at one version.

    A program calls `DOMAIN.NAME.vN`, or `DOMAIN.NAME` for the latest version that is loaded.
    Printed IR has the first form, so a bundle is never compiled again with another version.
    """

    def __init__(self, name: str, version: int = 1) -> None:
        if not (isinstance(name, str) and re.fullmatch(rf"{_WORD}(\.{_WORD})*", name)):
            raise Error(f"a domain needs a name such as `com.example`, not {name!r}")
        if type(version) is not int or version < 1:
            raise Error(f"a domain's version must be a whole number from 1, not {version!r}")
        self.name, self.version = name, version

    def composite(self, function: Callable[..., Any]) -> Composite:
        """Define an op by a function that builds it from other ops."""
        return self._define(Composite, function)

    def primitive(self, function: Callable[..., Any]) -> Primitive:
        """Define an op by a function that infers its type. It needs `evaluates` and `lowers`."""
        op = self._define(Primitive, function)
        op.evaluate, op.lower = _lacking(op, "evaluates"), _lacking(op, "lowers")
        return op

    def _define[Kind: Definition](self, kind: type[Kind], function: Callable[..., Any]) -> Kind:
        if not re.fullmatch(_WORD, function.__name__):
            raise Error(f"an op cannot be named `{function.__name__}`")
        stem = f"{self.name}.{function.__name__.rstrip('_')}"
        function.__annotations__ = inspect.get_annotations(function, eval_str=True)
        for parameter in inspect.signature(function).parameters.values():
            if parameter.annotation is REQUIRED:
                hint = "say `Tensor`, `int`, `float`, `bool`, `str`, `DType` or a tuple of those"
                raise Error(f"`{parameter.name}` of `{stem}` needs an annotation", hint=hint)
        op = kind(function, name=f"{stem}.v{self.version}")
        OPS[stem] = OPS[f"{stem}.v{max(_versions(stem))}"]
        return op


def is_custom(op: Definition) -> bool:
    return bool(_VERSIONED.fullmatch(op.name))


def missing_op(name: str, unknown: Error) -> Error:
    """The error for a name that is no op's, with the cure where that is to load a plugin."""
    if versioned := _VERSIONED.fullmatch(name):
        stem, version = versioned.groups()
        loaded = " and ".join(map(str, _versions(stem)))
        message = f"this needs the plugin that defines `{stem}` at version {version}"
        hint = f"the plugins that are loaded have version {loaded}" if loaded else _LOAD_IT
        return Error(message, unknown.span, hint=hint)
    if "." in name:
        plugin = f"if a plugin defines it, {_LOAD_IT}"
        unknown.hint = f"{unknown.hint}\nhint: {plugin}" if unknown.hint else plugin
    return unknown


def _versions(stem: str) -> list[int]:
    matches = map(_VERSIONED.fullmatch, OPS)
    return sorted(int(match[2]) for match in matches if match and match[1] == stem)


def _lacking(op: Primitive, rule: str) -> Callable[..., NoReturn]:
    def refuse(*_: object) -> NoReturn:
        hint = f"put `@{op.function.__name__}.{rule}` above one in the plugin"
        raise Error(f"`{op.name}` lacks a rule that {rule} it", hint=hint)

    return refuse
