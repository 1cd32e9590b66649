"""How an ONNX op is translated: by one Python function, whose signature is the op's.

Inputs fill its parameters in order, and attributes by name, so one rule serves the opsets on both
sides of an attribute's turning into an input. An input for a parameter that is no `Tensor` must be
known at compile time. An attribute without a parameter, or outside its `Literal`, is refused.
"""

import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol

import onnx

from ipuc.dtypes import Array, DType, TensorType
from ipuc.errors import Error
from ipuc.onnx.folding import FoldingBuilder
from ipuc.ops.parameters import parameters_of
from ipuc.ops.tensor import Tensor

Ints = list[int]

RULES: dict[str, Rule] = {}


class Site(Protocol):
    """The node that is being translated. A rule gets it as its parameter `site`."""

    builder: FoldingBuilder
    opset: int
    outputs: int
    """How many the node has, up to the last that it names."""

    def constant(self, values: Any, dtype: DType | None = None) -> Tensor: ...

    def array(self, tensor: onnx.TensorProto) -> Array: ...

    def full(self, type: TensorType, value: float) -> Tensor: ...

    def inline(self, graph: onnx.GraphProto, inputs: Sequence[Tensor]) -> list[Tensor]: ...


class UseFunction(Exception):
    """A rule leaves this case to the function that the ONNX standard defines the op by."""


class Rule:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._parameters = {each.name: each for each in parameters_of(function)}
        kinds = [each.kind for each in inspect.signature(function).parameters.values()]
        self._is_variadic = inspect.Parameter.VAR_POSITIONAL in kinds
        self._positional = [name for name in self._parameters if name != "site"]

    def settings(self, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
        """The attributes to call it with. `defaults` are the standard's, for the model's opset."""
        for name, value in given.items():
            if name in self._parameters:
                annotation = self._parameters[name].annotation
                is_choice = typing.get_origin(annotation) is Literal
                is_honoured = not is_choice or value in typing.get_args(annotation)
            else:
                is_honoured = name in defaults and value == defaults[name]
            if not is_honoured:
                shown = f"={value!r}" if isinstance(value, int | float | str) else ""
                raise Error(f"the attribute {name}{shown} is not supported")
        every = {**defaults, **given}
        return {name: value for name, value in every.items() if name in self._parameters}

    def apply(
        self, site: Site, inputs: Sequence[Tensor | None], settings: Mapping[str, Any]
    ) -> list[Tensor]:
        named = {**settings, **({"site": site} if "site" in self._parameters else {})}
        if self._is_variadic:
            found = self._function(*inputs, **named)
        else:
            for name, tensor in zip(self._positional, inputs, strict=False):
                if tensor is not None:
                    named[name] = self._argument(site, name, tensor)
            found = self._function(**named)
        return [found] if isinstance(found, Tensor) else list(found)

    def _argument(self, site: Site, name: str, tensor: Tensor) -> Any:
        parameter = self._parameters[name]
        if parameter.operand:
            return tensor
        array = site.builder.demand(tensor)
        if any(typing.get_origin(kind) is list for kind in parameter.kinds()):
            return array.reshape(-1).tolist()
        if array.size != 1:
            raise Error(f"it needs one number for `{name}`, but was given {tensor}")
        return array.item()


def rule[Function: Callable[..., Any]](*names: str) -> Callable[[Function], Function]:
    def enter(function: Function) -> Function:
        RULES.update(dict.fromkeys(names, Rule(function)))
        return function

    return enter
