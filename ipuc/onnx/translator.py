"""Walks a model's nodes. Each goes through its rule, or else the function that defines it."""

import functools
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from ipuc.dtypes import Array, DType, TensorType
from ipuc.errors import Error, Span, counted
from ipuc.ir.declarations import Variable
from ipuc.onnx import naming, reading, rules
from ipuc.onnx.folding import FoldingBuilder
from ipuc.onnx.idioms import recognised
from ipuc.onnx.rule import UseFunction
from ipuc.onnx.weights import Kind, Weights, kind_of
from ipuc.ops import ops
from ipuc.ops.tensor import Tensor

_OLDEST_OPSET = 7
_DEEPEST = 100
_Schema = Any  # Its stub leaves out what it says of functions.


class _Failed:
    """Stands for what an unsupported node would have given."""


class _Lost(Exception):
    """An input failed, so nothing more can be learnt of this node."""


class _Initializer:
    """Is read at its first use, and declared once for each kind of use."""

    def __init__(self, tensor: onnx.TensorProto) -> None:
        self.tensor = tensor
        self.array: Array | None = None
        self.declared: dict[Kind, Variable | Array] = {}


class _Scope(NamedTuple):
    values: ChainMap[str, Tensor | _Initializer | _Failed | None]
    opsets: Mapping[str, int]
    attributes: Mapping[str, onnx.AttributeProto]
    """Those of the function whose body this is."""
    depth: int = 0


class Unsupported(Error):
    """Has a line for each node that cannot be translated."""

    def __init__(self, lines: list[str]) -> None:
        heading = f"{counted(len(lines), 'node')} cannot be imported:"
        super().__init__("\n  ".join([heading, *lines]))
        self.lines = lines


class Translator:
    def __init__(self, model: onnx.ModelProto, path: Path | None, prefix: str) -> None:
        self._model, self._folder = model, path and path.parent
        self._name = str(path or "model")
        """With a node's number in the place of a line, it says where a fault at run time is."""
        self.builder = FoldingBuilder()
        self.weights = Weights(self.builder, prefix)
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self.files: set[str] = set()
        """Those of external data that it has read."""

    def translate(self, inputs: Mapping[str, Tensor], outputs: Sequence[str]) -> list[Tensor]:
        opsets = _opsets(self._model.opset_import)
        newest = onnx.defs.onnx_opset_version()
        if not _OLDEST_OPSET <= opsets.get("", newest) <= newest:
            hint = (
                "upgrade the onnx package" if opsets[""] > newest else "use onnx.version_converter"
            )
            raise Error(f"opset {opsets['']} is not from {_OLDEST_OPSET} to {newest}", hint=hint)
        return self.graph(self._model.graph, _Scope(ChainMap(), opsets, {}), inputs, outputs)

    def graph(
        self,
        graph: onnx.GraphProto,
        outer: _Scope,
        inputs: Mapping[str, Tensor],
        outputs: Sequence[str],
    ) -> list[Tensor]:
        own = {each.name: _Initializer(each) for each in graph.initializer}
        scope = outer._replace(values=outer.values.new_child({**own, **inputs}))
        return self._nodes(graph.node, scope, outputs)

    def _nodes(
        self, nodes: Sequence[onnx.NodeProto], scope: _Scope, outputs: Sequence[str]
    ) -> list[Tensor]:
        refusals, is_outermost = [], not scope.depth
        numbers = {node.output[0]: n for n, node in enumerate(nodes, 1) if node.output}
        for node in needed(nodes, outputs)[0]:
            if twin := _twin(node, scope):
                scope.values[node.output[0]] = twin
                continue
            found: Sequence[Tensor | _Failed] = [_Failed()] * len(node.output)
            label = f"`{node.name or next(iter(node.output), '')}` ({node.op_type})"
            if is_outermost:
                self.builder.span = Span(self._name, numbers[node.output[0]], 1, len(label), label)
            try:
                found = self._node(node, scope)
            except Unsupported as inner:
                refusals += [f"{label}: in it, {line}" for line in inner.lines]
            except Error as error:
                refusals.append(f"{label}: {error.message}")
            except (IndexError, ValueError, TypeError, ArithmeticError) as error:
                # A rule assumes what the standard demands, such as its operands' ranks.
                refusals.append(f"{label}: its inputs or attributes are malformed ({error})")
            except _Lost:
                pass
            scope.values.update(zip(node.output, found, strict=False))
        if refusals:
            raise Unsupported(refusals)
        return [tensor for name in outputs if (tensor := self._value(scope, name, None))]

    def _value(
        self, scope: _Scope, name: str, user: onnx.NodeProto | None, position: int = 0
    ) -> Tensor | None:
        if not name:
            return None
        if name not in scope.values:
            raise Error(f"the model is damaged: nothing gives `{name}` before it is used")
        found = scope.values[name]
        if isinstance(found, _Failed):
            raise _Lost
        if not isinstance(found, _Initializer):
            return found
        if found.array is None:
            found.array = self.array(found.tensor)
        if (
            kind := kind_of(found.array, user.op_type if user else "", position)
        ) not in found.declared:
            hint = naming.weight_name(name, user)
            found.declared[kind] = self.weights.declare(found.array, hint, kind)
        return self.weights.use(found.declared[kind])

    def array(self, tensor: onnx.TensorProto) -> Array:
        self.files.update(filter(None, [reading.external_file(tensor)]))
        return reading.array_of(tensor, self._folder)

    def _node(self, node: onnx.NodeProto, scope: _Scope) -> list[Tensor]:
        attributes = _resolved(node.attribute, scope.attributes)
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            return self._call(function, node, scope, attributes, self._inputs(node, scope))
        schema = _schema(node, scope.opsets)
        _check_form(node, schema, attributes)
        defaults = {
            n: a.default_value for n, a in schema.attributes.items() if a.default_value.type
        }
        rule = None if schema.domain else rules.RULES.get(node.op_type)
        if rule:
            settings = rule.settings(_values(attributes), _values(defaults))
        elif not (schema.has_function or schema.has_context_dependent_function):
            raise Error(rules.why_not(node.op_type))
        inputs = self._inputs(node, scope)
        try:
            if not rule:
                raise UseFunction
            site = _Site(self, node, scope)
            found = [recognised(each) for each in rule.apply(site, inputs, settings)]
            if len(found) < site.outputs:
                raise Error(f"its output `{node.output[site.outputs - 1]}` is not supported")
        except UseFunction:
            function = _standard_function(schema, node, scope, attributes, inputs)
            found = self._call(function, node, scope, {**defaults, **attributes}, inputs)
        for tensor in filter(None, found):
            maker = self.builder.definitions.get(tensor.value)
            if maker and maker.inputs and naming.scope_of(node) and not tensor.value.name:
                tensor.value.name = naming.value_name(node, maker.op.name)
        return found

    def _inputs(self, node: onnx.NodeProto, scope: _Scope) -> list[Tensor | None]:
        return [self._value(scope, name, node, place) for place, name in enumerate(node.input)]

    def _call(
        self,
        function: onnx.FunctionProto,
        node: onnx.NodeProto,
        caller: _Scope,
        attributes: Mapping[str, onnx.AttributeProto],
        inputs: Sequence[Tensor | None],
    ) -> list[Any]:
        if caller.depth > _DEEPEST:
            raise Error(f"functions and subgraphs are nested more than {_DEEPEST} deep")
        given = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        attributes = {**{each.name: each for each in function.attribute_proto}, **attributes}
        opsets = {**caller.opsets, **_opsets(function.opset_import)}
        scope = _Scope(ChainMap(given), opsets, attributes, caller.depth + 1)
        wanted = [own for own, name in zip(function.output, node.output, strict=False) if name]
        found = iter(self._nodes(function.node, scope, wanted))
        return [next(found) if name else None for name in node.output][: len(function.output)]


def _twin(node: onnx.NodeProto, scope: _Scope) -> _Initializer | None:
    """Exporters store equal weights once. Equal matrices are tied, but vectors only start alike."""
    is_copy = (node.op_type, node.domain, len(node.input), len(node.attribute)) == (
        "Identity",
        "",
        1,
        0,
    )
    if not is_copy or not isinstance(source := scope.values.get(node.input[0]), _Initializer):
        return None
    return _Initializer(source.tensor) if len(source.tensor.dims) == 1 else source


class _Site:
    def __init__(self, translator: Translator, node: onnx.NodeProto, scope: _Scope) -> None:
        self._translator, self._node, self._scope = translator, node, scope
        self.builder, self.opset = translator.builder, scope.opsets[""]
        self.outputs = max((n for n, name in enumerate(node.output, 1) if name), default=0)
        self.array = translator.array

    def constant(self, values: Any, dtype: DType | None = None) -> Tensor:
        weights, array = self._translator.weights, np.asarray(values, dtype and dtype.numpy)
        return weights.use(weights.declare(array, naming.value_name(self._node, "constant")))

    def full(self, type: TensorType, value: float) -> Tensor:
        return ops.full.apply(self.builder, type, value)[0]

    def inline(self, graph: onnx.GraphProto, inputs: Sequence[Tensor]) -> list[Tensor]:
        if len(inputs) != len(graph.input):
            raise Error(
                f"its subgraph takes {counted(len(graph.input), 'input')}, not {len(inputs)}"
            )
        given = {each.name: tensor for each, tensor in zip(graph.input, inputs, strict=True)}
        inner = self._scope._replace(depth=self._scope.depth + 1)
        return self._translator.graph(graph, inner, given, [o.name for o in graph.output])


def needed(
    nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]
) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that some outputs depend on, and all the names that they do."""
    names, found = set(outputs), []
    for node in reversed(nodes):
        if not names.isdisjoint(node.output):
            names.update(reading.all_inputs(node))
            found.append(node)
    return found[::-1], names


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {"" if each.domain == "ai.onnx" else each.domain: each.version for each in imports}


def _resolved(
    attributes: Iterable[onnx.AttributeProto], outer: Mapping[str, onnx.AttributeProto]
) -> dict[str, onnx.AttributeProto]:
    """In a function's body, an attribute may stand for one of the call's, or for none."""
    found = {a.name: outer.get(a.ref_attr_name) if a.ref_attr_name else a for a in attributes}
    return {name: each for name, each in found.items() if each is not None}


def _values(attributes: Mapping[str, onnx.AttributeProto]) -> dict[str, Any]:
    return {name: reading.attribute_value(each) for name, each in attributes.items()}


def _schema(node: onnx.NodeProto, opsets: Mapping[str, int]) -> _Schema:
    domain = "" if node.domain == "ai.onnx" else node.domain
    if schema := _find_schema(node.op_type, opsets.get(domain, 0), domain):
        return schema
    raise Error(f"ops of `{domain}` are not supported" if domain else "its opset has no such op")


@functools.cache
def _find_schema(op_type: str, opset: int, domain: str) -> _Schema:
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except onnx.defs.SchemaError, TypeError:
        return None


def _check_form(
    node: onnx.NodeProto, schema: _Schema, attributes: Mapping[str, onnx.AttributeProto]
) -> None:
    """What the standard asks of any node of this op, so that its rule can rely on that."""
    if not schema.min_input <= len(node.input) <= schema.max_input:
        raise Error(f"it cannot have {counted(len(node.input), 'input')}")
    for formal, name in zip(schema.inputs, node.input, strict=False):
        if not name and formal.option.name != "Optional":
            raise Error(f"it needs the input `{formal.name}`")
    known = schema.attributes
    for name, attribute in attributes.items():
        if name not in known or int(known[name].type) != attribute.type:
            raise Error(f"its opset has no attribute `{name}` of that type")
    for name in (name for name in known if known[name].required and name not in attributes):
        raise Error(f"it needs the attribute `{name}`")


def _standard_function(
    schema: _Schema,
    node: onnx.NodeProto,
    scope: _Scope,
    attributes: Mapping[str, onnx.AttributeProto],
    inputs: Sequence[Tensor | None],
) -> onnx.FunctionProto:
    def version(versions: list[int]) -> int:
        return max((v for v in versions if v <= scope.opsets[schema.domain]), default=versions[0])

    if schema.has_function:
        body = schema.get_function_with_opset_version(version(schema.function_opset_versions))
    else:
        call = onnx.helper.make_node(node.op_type, node.input, node.output, domain=node.domain)
        for name, attribute in attributes.items():
            call.attribute.append(attribute)
            call.attribute[-1].name = name
        types = [
            onnx.helper.make_tensor_type_proto(reading.code_of(each.dtype), each.shape)
            if each
            else onnx.TypeProto()
            for each in inputs
        ]
        try:
            body = schema.get_context_dependent_function_with_opset_version(
                version(schema.context_dependent_function_opset_versions),
                call.SerializeToString(),
                [each.SerializeToString() for each in types],
            )
        except onnx.shape_inference.InferenceError as error:
            raise Error(f"it is malformed: {error}") from None
    if not body:
        raise Error("the standard does not define it for these inputs and attributes")
    function: onnx.FunctionProto = onnx.FunctionProto.FromString(body)
    return function
