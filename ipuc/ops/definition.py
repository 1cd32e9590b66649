"""How an op is defined: by one Python function, whose signature and docstring are the op's.

A *primitive*'s function infers its type, and rules beside it evaluate and lower it. A
*composite*'s function builds it from other ops. Every rule takes the op's arguments in order.
"""

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ipuc.arrays import convert
from ipuc.dtypes import Array, DType, TensorType
from ipuc.errors import Error
from ipuc.ir.builder import Builder
from ipuc.ir.graph import (
    Attributes,
    Inferred,
    Node,
    Op,
    Operand,
    Region,
    Value,
    map_leaves,
    with_operands,
)
from ipuc.ops.checks import NeedsFloats
from ipuc.ops.lowering import Lowering
from ipuc.ops.parameters import Exact, Pending, bind, parameters_of
from ipuc.ops.tensor import BINARY, UNARY, Tensor

OPS: dict[str, Definition] = {}
"""Every op that a program can call, by name."""

Gradients = Tensor | Sequence[Tensor | None] | None


class _Misfit(Error):
    """A literal that its type cannot hold. The message is whole, with no op's name to come."""


class _Refusal(Error):
    """An op's complaint about its arguments, after its name."""

    def __init__(self, op: str, error: Error) -> None:
        # The user wrote a composite, so it takes the blame for the ops that it is made of.
        self.complaint: Error = error.complaint if isinstance(error, _Refusal) else error
        super().__init__(f"`{op}` {self.complaint.message}", hint=error.hint)


class Definition(Op):
    """An op that is called like a function."""

    def __init__(
        self,
        function: Callable[..., Any],
        *examples: str,
        name: str | None = None,
        doc: str | None = None,
        symbol: str | None = None,
        effectful: bool = False,
        callable: bool = True,
        gives_list: bool = False,
    ) -> None:
        self.function = function
        self.name = name or function.__name__.rstrip("_")
        self.doc = doc or function.__doc__ or ""
        self.parameters = parameters_of(function)
        self.examples = examples
        """Calls with types in the place of tensors. The manual shows them; the tests run them."""
        self.symbol = symbol
        self.effectful = effectful
        self.gives_list = gives_list
        """Whether it does even where that has one item, so that `split(x, n)[0]` is a part."""
        self.gradient: Callable[..., Gradients] | None = None
        """From the output's gradient, the output and the arguments to each input's gradient."""
        if callable:
            OPS[self.name] = self
        if symbol:
            (UNARY if len(self.parameters) == 1 else BINARY)[symbol] = self

    def differentiates[Rule: Callable[..., Any]](self, rule: Rule) -> Rule:
        self.gradient = rule
        return rule

    def infer(
        self, inputs: Sequence[Value], attributes: Attributes, regions: Sequence[Region]
    ) -> Inferred:
        return self._infer(_Use(inputs, attributes))

    @functools.lru_cache(maxsize=1 << 14)  # noqa: B019 (ops live as long as the process)
    def _infer(self, use: _Use) -> Inferred:
        scratch = Builder()
        tensors = [Tensor(scratch, Value(type)) for type in use.types]
        try:
            return self._interpret(scratch, with_operands(use.attributes, tensors), use.attributes)
        except _Misfit:
            raise
        except Error as error:
            raise _Refusal(self.symbol or self.name, error) from None

    def _interpret(self, _: Builder, arguments: Attributes, attributes: Attributes) -> Inferred:
        found = self.function(*arguments.values())
        types, standard = found if isinstance(found, Standardised) else (found, {})
        each: Any = (types,) if isinstance(types, TensorType) else tuple(types)
        return Inferred(each, {**attributes, **standard}, self.effectful)

    def apply(self, builder: Builder, /, *positional: Any, **named: Any) -> list[Tensor]:
        """Add a node of this op. Literals may stand for tensors."""
        arguments = bind(self.name, self.parameters, positional, named)
        inputs, attributes = split_operands(self._settle_literals(builder, arguments))
        return [Tensor(builder, output) for output in builder.add(self, inputs, attributes)]

    def __call__(self, *positional: Any, **named: Any) -> Tensor:
        """Add a node with one output, beside its first operand."""
        builder = next(tensors_in([*positional, *named.values()])).builder
        (output,) = self.apply(builder, *positional, **named)
        return output

    def _settle_literals(self, builder: Builder, arguments: dict[str, Any]) -> dict[str, Any]:
        pending = [leaf for leaf in _leaves(arguments.values()) if type(leaf) is Pending]
        if not pending:
            return arguments
        peers = [arguments[each.name] for each in self.parameters if each.operand is Tensor]
        peer = next(tensors_in(peers), None)
        loose = [leaf.values for leaf in pending if leaf.kind is Tensor]
        shared = peer.dtype if peer else natural_dtype(loose)
        if not peer and shared is DType.i32 and self._needs_floats(arguments):
            shared = DType.f32
        return _settled(builder, arguments, shared)

    def _needs_floats(self, arguments: dict[str, Any]) -> bool:
        """Whether the op refuses its literals as integers. Only a trial can tell of a composite."""
        try:
            self.infer(*split_operands(_settled(Builder(), arguments, DType.i32)), ())
        except _Refusal as refusal:
            return isinstance(refusal.complaint, NeedsFloats)
        return False


def _settled(builder: Builder, arguments: dict[str, Any], shared: DType) -> dict[str, Any]:
    """The arguments with a tensor for each literal. Those that are peers get the `shared` type."""

    def settle(leaf: Any) -> Any:
        if type(leaf) is not Pending:
            return leaf
        if leaf.kind is Tensor:
            return as_tensor(builder, leaf.values, shared)
        return as_tensor(builder, leaf.values, natural_dtype(leaf.values, leaf.kind is Exact))

    return {name: map_leaves(argument, settle) for name, argument in arguments.items()}


class Standardised(tuple[TensorType | Sequence[TensorType], dict[str, Any]]):
    """What a primitive's function returns to put some attributes in their standard form."""

    def __new__(
        cls, types: TensorType | Sequence[TensorType], /, **attributes: Any
    ) -> Standardised:
        return super().__new__(cls, (types, attributes))


class Primitive(Definition):
    is_elementwise = False
    evaluate: Callable[..., Any]
    """From NumPy arrays to the output, or a tuple of several, which the evaluator then rounds."""
    lower: Callable[..., Lowering]
    """From the first output's type and the arguments, each tensor a `Source`, to a `Lowering`."""

    def evaluates[Rule: Callable[..., Any]](self, rule: Rule) -> Rule:
        self.evaluate = rule
        return rule

    def lowers[Rule: Callable[..., Any]](self, rule: Rule) -> Rule:
        self.lower = rule
        return rule


class HostCall(Definition):
    """An op that the host carries out in its place in the order, on operands in memory."""

    def __init__(self, function: Callable[..., Any], *examples: str, **options: Any) -> None:
        super().__init__(function, *examples, effectful=True, **options)


def is_elementwise(node: Node) -> bool:
    return isinstance(node.op, Primitive) and node.op.is_elementwise


class Composite(Definition):
    """An op made of others. If its function's first parameter is `builder`, it is given one."""

    def __init__(self, function: Callable[..., Any], *examples: str, **options: Any) -> None:
        super().__init__(function, *examples, **options)
        self._takes_builder = self.parameters[0].name == "builder"
        self.parameters = self.parameters[self._takes_builder :]

    def expand(self, builder: Builder, arguments: Attributes) -> list[Tensor]:
        found = self.function(*[builder] * self._takes_builder, *arguments.values())
        return [found] if isinstance(found, Tensor) else list(found)

    def expand_node(self, builder: Builder, node: Node, inputs: Sequence[Value]) -> list[Value]:
        with builder.at(node.span):
            arguments = node.arguments([Tensor(builder, value) for value in inputs])
            return [tensor.value for tensor in self.expand(builder, arguments)]

    def _interpret(
        self, scratch: Builder, arguments: Attributes, attributes: Attributes
    ) -> Inferred:
        types = tuple(output.type for output in self.expand(scratch, arguments))
        return Inferred(types, attributes, any(node.effectful for node in scratch.nodes))


def primitive(*examples: str, **options: Any) -> Callable[[Callable[..., Any]], Primitive]:
    return lambda function: Primitive(function, *examples, **options)


def composite(*examples: str, **options: Any) -> Callable[[Callable[..., Any]], Composite]:
    return lambda function: Composite(function, *examples, **options)


def structural(*examples: str, **options: Any) -> Callable[[Callable[..., Any]], Definition]:
    """Define an op that has only a type: the evaluator and the passes know it by name."""
    return lambda function: Definition(function, *examples, **options)


def split_operands(arguments: Mapping[str, Any]) -> tuple[list[Value], dict[str, Any]]:
    """A node's inputs and attributes, from arguments with tensors among them."""
    inputs: list[Value] = []

    def take(leaf: Any) -> Any:
        if type(leaf) is not Tensor:
            return leaf
        inputs.append(leaf.value)
        return Operand(len(inputs) - 1)

    return inputs, {name: map_leaves(argument, take) for name, argument in arguments.items()}


def attribute_key(attribute: Any) -> Hashable:
    """Equal for attributes that mean the same, which 0.0 and -0.0 do not, and two NaNs do."""
    if type(attribute) in (tuple, list):
        return tuple(map(attribute_key, attribute))
    if type(attribute) is dict:
        return tuple(map(attribute_key, attribute.values()))
    if isinstance(attribute, np.ndarray):
        return attribute.dtype, attribute.shape, attribute.tobytes()
    return repr(attribute) if type(attribute) in (float, bool) else attribute


class _Use:
    """All that inference may look at, as a key for its cache."""

    def __init__(self, inputs: Sequence[Value], attributes: Attributes) -> None:
        self.types = tuple([value.type for value in inputs])
        self.attributes = attributes
        self._key = (self.types, attribute_key(attributes))

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Use) and self._key == other._key


def _leaves(items: Iterable[Any]) -> Iterable[Any]:
    for item in items:
        if type(item) in (tuple, list):
            yield from _leaves(item)
        else:
            yield item


def tensors_in(items: Iterable[Any]) -> Any:
    return (leaf for leaf in _leaves(items) if type(leaf) is Tensor)


def natural_dtype(literal: Any, exact: bool = False) -> DType:
    """The element type of a literal that stands alone."""
    leaves = list(_leaves([literal]))
    if leaves and isinstance(leaves[0], np.ndarray):
        return TensorType.of(leaves[0]).dtype
    if leaves and all(type(leaf) is bool for leaf in leaves):
        return DType.bool
    if not leaves or any(type(leaf) is float for leaf in leaves):
        return DType.f64 if exact else DType.f32
    if exact:
        return DType.u64 if max(leaves) > DType.i64.limits[1] else DType.i64
    return DType.i32


def literal_array(literal: Any, dtype: DType) -> Array:
    try:
        return convert(literal, dtype, "a literal")
    except Error as error:
        is_fraction = type(literal) is float and not literal.is_integer() and not dtype.is_float
        hint = "that takes floats: convert with cast(x, f32)" if is_fraction else error.hint
        raise _Misfit(error.message, hint=hint) from None


def as_tensor(builder: Builder, literal: Any, dtype: DType | None = None) -> Tensor:
    """A tensor from a number, a nested list or an array. A tensor stays what it is."""
    if isinstance(literal, Tensor):
        return literal
    dtype = dtype or natural_dtype(literal)
    values = literal_array(literal, dtype)
    if values.ndim == 0:
        return OPS["full"].apply(builder, TensorType(dtype), values.item())[0]
    return OPS["constant"].apply(builder, values, dtype)[0]
