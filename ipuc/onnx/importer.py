"""A whole model as a module: a subgraph `forward`, its weights, and a `main` that streams it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import onnx

from ipuc.dtypes import Array, Shape, TensorType
from ipuc.errors import Error, nearest
from ipuc.ir.builder import Builder
from ipuc.ir.declarations import Stream
from ipuc.ir.graph import Graph, Module, Value
from ipuc.onnx.reading import dtype_of, read_model
from ipuc.onnx.translator import Translator, needed
from ipuc.ops import control, state
from ipuc.ops.tensor import Tensor
from ipuc.text import limits
from ipuc.text.values import within_limits
from ipuc.transforms.prune import prune

Shapes = Mapping[str, Sequence[int]]


def import_file(
    path: Path, shapes: Shapes | None = None, outputs: Sequence[str] = (), prefix: str = ""
) -> Module:
    model = read_model(path)
    try:
        module = import_model(model, shapes or {}, outputs, prefix, path)
    except Error as error:
        error.message = f"{path}: {error.message}"
        raise
    return replace(module, files=(path.absolute(), *module.files))


def import_model(
    model: onnx.ModelProto,
    shapes: Shapes,
    outputs: Sequence[str] = (),
    prefix: str = "",
    path: Path | None = None,
    fix_input: Callable[[str], Array] | None = None,
) -> Module:
    """`outputs` are any of its tensors. `fix_input` gives an input that a shape needs."""
    limits.allow_nesting()
    graph, prefix = model.graph, prefix and f"{prefix.removesuffix('.')}."
    is_whole, outputs = not outputs and not fix_input, _checked_outputs(graph, outputs)
    translator = Translator(model, path, prefix)
    builder, used = translator.builder, needed(graph.node, outputs)[1]
    types = _input_types(graph, shapes, used, keeps_all=is_whole)
    inputs = {name: Tensor(builder, Value(type, name)) for name, type in types.items()}
    if fix_input:
        builder.on_demand |= {inputs[name].value: partial(fix_input, name) for name in inputs}
    body = builder.region(
        [each.value for each in inputs.values()],
        lambda: [each.value for each in translator.translate(inputs, outputs)],
    )
    forward = Graph(f"{prefix}forward", prune(body))
    for value in (value for node in forward.body.walk() for value in node.outputs):
        within_limits(value.type)
    read = {node.attributes.get("variable") for node in forward.body.walk()}
    loads = [Stream(name, type, "h2d_stream") for name, type in types.items()]
    stores = [
        Stream(f"{name}.out" if name in types else name, result.type, "d2h_stream")
        for name, result in zip(outputs, body.results, strict=True)
    ]
    return Module(
        streams=(*loads, *stores),
        variables=tuple(each for each in translator.weights.variables.values() if each in read),
        entries=(_main(forward, loads, stores),),
        files=tuple((path.parent / name).absolute() for name in sorted(translator.files) if path),
    )


def _main(forward: Graph, loads: Sequence[Stream], stores: Sequence[Stream]) -> Graph:
    builder = Builder()

    def fill() -> list[Value]:
        arguments = [state.host_load.apply(builder, stream)[0].value for stream in loads]
        results = builder.add(control.call, arguments, {"graph": forward})
        for stream, result in zip(stores, results, strict=True):
            result.name = stream.name
            state.host_store.apply(builder, stream, Tensor(builder, result))
        return []

    return Graph("main", builder.region((), fill))


def _checked_outputs(graph: onnx.GraphProto, wanted: Sequence[str]) -> list[str]:
    known = [name for node in graph.node for name in node.output if name]
    for name in set(wanted).difference(known):
        raise Error(f"no node gives a tensor named `{name}`", hint=nearest(name, known))
    if not wanted and not all(each.name for each in graph.output):
        raise Error("one of the model's outputs has no name")
    return list(dict.fromkeys(wanted or [each.name for each in graph.output]))


def fed_inputs(graph: onnx.GraphProto) -> dict[str, onnx.TypeProto]:
    """Old models list their weights among the inputs too."""
    weights = {each.name for each in graph.initializer}
    return {each.name: each.type for each in graph.input if each.name not in weights}


def _input_types(
    graph: onnx.GraphProto, shapes: Shapes, used: set[str], keeps_all: bool
) -> dict[str, TensorType]:
    """A size that one input's shape gives to a name holds for the other inputs too.

    With `keeps_all`, an input that nothing uses stays if it can, so that the model's feeds suit.
    """
    declared = fed_inputs(graph)
    for name in shapes.keys() - declared.keys():
        hint = nearest(name, declared) or f"its inputs are {', '.join(declared)}"
        raise Error(f"a shape is given for `{name}`, which is no input", hint=hint)
    declared = {name: type for name, type in declared.items() if name in used or keeps_all}
    sizes: dict[str, int] = {}
    for name in shapes.keys() & declared.keys():
        _match(name, declared[name].tensor_type, tuple(shapes[name]), sizes)
    types, missing = {}, []
    for name, type in declared.items():
        if name not in used and type.tensor_type.elem_type in (0, onnx.TensorProto.STRING):
            continue
        if not type.HasField("tensor_type"):
            kind = str(type.WhichOneof("value")).removesuffix("_type")
            raise Error(f"the input `{name}` is of the kind {kind}; only tensors are supported")
        try:
            dtype = dtype_of(type.tensor_type.elem_type)
        except Error as error:
            raise Error(f"the input `{name}`: {error.message}") from None
        shape = tuple(shapes.get(name, [sizes.get(str(n), n) for n in _extents(type.tensor_type)]))
        if all(isinstance(extent, int) for extent in shape):
            types[name] = within_limits(TensorType(dtype, tuple(map(int, shape))))
        elif name in used:
            missing.append(f"--shape {name}={_spelled(shape)}")
    if missing:
        hint = f"give numbers for them: {' '.join(missing)}, or `shapes=` in Python"
        raise Error("the sizes of some inputs are left open", hint=hint)
    return types


def _extents(type: onnx.TypeProto.Tensor) -> list[int | str]:
    if not type.HasField("shape"):
        return ["..."]
    return [
        each.dim_value
        if each.HasField("dim_value") and each.dim_value >= 0
        else each.dim_param or "?"
        for each in type.shape.dim
    ]


def _match(name: str, type: onnx.TypeProto.Tensor, shape: Shape, sizes: dict[str, int]) -> None:
    extents = _extents(type)
    if extents == ["..."]:
        return
    pairs = list(zip(extents, shape, strict=False))
    if len(extents) != len(shape) or any(isinstance(a, int) and a != b for a, b in pairs):
        raise Error(f"the input `{name}` is {_spelled(extents)}, so it cannot be {_spelled(shape)}")
    sizes.update((a, b) for a, b in pairs if isinstance(a, str) and a != "?")


def _spelled(extents: Sequence[int | str]) -> str:
    return "x".join(f"<{n}>" if isinstance(n, str) else str(n) for n in extents) or "a scalar"
