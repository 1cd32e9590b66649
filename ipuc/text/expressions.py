"""Evaluates expressions: at compile time where that is possible, and else by adding nodes."""

from collections.abc import Callable, Sequence
from typing import Any, cast

from ipuc.dtypes import DType
from ipuc.errors import Error, counted, nearest
from ipuc.groups import Grouping
from ipuc.ir.declarations import RemoteBuffer, Stream, Variable
from ipuc.ops import OPS
from ipuc.ops.collectives import GROUPED
from ipuc.ops.definition import Definition
from ipuc.ops.host import print_tensor
from ipuc.ops.optimizers import OPTIMIZERS, Optimizer
from ipuc.ops.parameters import Ref, bind, describe_argument, parameters_of
from ipuc.ops.remote import remote_load, remote_store
from ipuc.ops.subscripts import subscript
from ipuc.ops.tensor import BINARY, UNARY, Tensor
from ipuc.ops.training import grad
from ipuc.text import syntax
from ipuc.text.arithmetic import fold_binary, fold_unary
from ipuc.text.callees import REPLICA_COUNT, find_graph, unknown_callee
from ipuc.text.functions import QUERIES, fold_call, query
from ipuc.text.places import references, store
from ipuc.text.remote import access
from ipuc.text.scope import Scope
from ipuc.text.values import (
    NOTHING,
    as_integer,
    is_literal,
    make_list,
    make_type,
    mismatch,
    to_tensor,
    to_typed,
    within_limits,
)


def evaluate(scope: Scope, expression: syntax.Expression) -> Any:
    if isinstance(expression, syntax.Constant):
        return expression.value
    with scope.builder.at(expression.span):
        match expression:
            case syntax.Name():
                return scope.value_of(expression)
            case syntax.Call():
                return _call(scope, expression)
            case syntax.Binary():
                return _chain(scope, expression)
            case syntax.Subscript(base, items):
                return _subscript(scope, evaluate(scope, base), items)
            case syntax.List(items):
                return make_list([evaluate(scope, item) for item in items])
            case syntax.Unary(symbol, operand):
                return _unary(scope, symbol, evaluate(scope, operand))


def split_arguments(
    arguments: Sequence[syntax.Argument], values: Sequence[Any]
) -> tuple[list[Any], dict[str, Any]]:
    """The positional and the named values of the arguments of anything but a graph."""
    positional, named = [], {}
    for (keyword, expression, by_reference), value in zip(arguments, values, strict=True):
        if by_reference:
            raise Error("only a graph takes an argument by `ref`", expression.span)
        if keyword is None:
            positional.append(value)
        else:
            named[keyword] = value
    return positional, named


def bind_arguments(
    scope: Scope, callee: str, arguments: Sequence[syntax.Argument], signature: Callable[..., Any]
) -> dict[str, Any]:
    """Evaluate arguments, and check them against the parameters of a Python function."""
    values = [evaluate(scope, argument.value) for argument in arguments]
    return bind(callee, parameters_of(signature), *split_arguments(arguments, values))


def evaluate_items(scope: Scope, items: Sequence[syntax.Item]) -> tuple[Any, ...]:
    """What stands between the brackets of a subscript."""
    return tuple([_item(scope, item) for item in items])


def _unary(scope: Scope, symbol: str, operand: Any) -> Any:
    folded = fold_unary(symbol, operand)
    if folded is not NotImplemented:
        return folded
    tensor = to_tensor(scope.builder, operand, f"the operand of `{symbol}`")
    return tensor if symbol == "+" else UNARY[symbol](tensor)


def _chain(scope: Scope, last: syntax.Binary) -> Any:
    """A sum of thousands of terms is a tree as deep, so its left side is walked in a loop."""
    links = [last]
    while isinstance(links[-1].left, syntax.Binary):
        links.append(links[-1].left)
    value = evaluate(scope, links[-1].left)
    for _, symbol, right, span in reversed(links):
        with scope.builder.at(span):
            value = _binary(scope, symbol, value, evaluate(scope, right))
    return value


def _binary(scope: Scope, symbol: str, left: Any, right: Any) -> Any:
    folded = fold_binary(symbol, left, right)
    if folded is not NotImplemented:
        return folded
    for operand in (left, right):
        if not (isinstance(operand, Tensor) or is_literal(operand)):
            hint = "join lists with `concat([a, b])`" if type(operand) is list else None
            raise mismatch(f"an operand of `{symbol}`", "a tensor or a number", operand, hint)
    return _apply(scope, cast(Definition, BINARY[symbol]), [left, right], {})


def _apply(scope: Scope, op: Definition, positional: list[Any], named: dict[str, Any]) -> Any:
    outputs = op.apply(scope.builder, *positional, **named)
    for output in outputs:
        within_limits(output.type)
    if len(outputs) > 1 or op.gives_list:
        return outputs
    return outputs[0] if outputs else NOTHING


def _call(scope: Scope, call: syntax.Call) -> Any:
    name, arguments, _ = call
    if graph := find_graph(scope.program.declarations, call):
        return scope.program.call(scope, graph, call)
    if name in QUERIES:
        subjects = [_subject(scope, argument.value) for argument in arguments[:1]]
        others = [evaluate(scope, argument.value) for argument in arguments[1:]]
        return query(name, *split_arguments(arguments, subjects + others))
    if name == REPLICA_COUNT:
        bind_arguments(scope, name, arguments, lambda: None)
        return scope.program.replicas()
    op = OPS.get(name)
    if op and any(parameter.annotation is Stream for parameter in op.parameters):
        return _transfer(scope, op, arguments)
    if error := unknown_callee(scope.program.declarations, call):
        raise error
    values = [
        (unread if name in OPTIMIZERS and keyword == "wrt" else evaluate)(scope, expression)
        for keyword, expression, _ in arguments
    ]
    if op and any(parameter.operand is Ref for parameter in op.parameters):
        return _apply_with_references(scope, op, arguments, values)
    positional, named = split_arguments(arguments, values)
    if op in (remote_load, remote_store):
        return access(scope, op, positional, named)
    if op is print_tensor and len(positional) == 1 and isinstance(arguments[0].value, syntax.Name):
        named.setdefault("title", arguments[0].value.text)
    if op in GROUPED:
        _settle_group(scope, op, positional, named)
    if op is grad:
        _check_wrt(scope, arguments, values)
    if name in OPTIMIZERS:
        return Optimizer.configure(name, *positional, **named)
    folded = NotImplemented if named else fold_call(name, positional)
    if folded is not NotImplemented:
        return folded
    if op is None:
        raise mismatch(f"the arguments of `{name}`", "compile-time numbers", positional)
    return _apply(scope, op, positional, named)


def _settle_group(
    scope: Scope, op: Definition, positional: list[Any], named: dict[str, Any]
) -> None:
    """Check a collective's group against the number of replicas, and give it its size."""
    given = bind(op.name, op.parameters, positional, named)
    grouping = Grouping.among(scope.program.replicas(), given["group_size"], given["stride"])
    if (place := list(given).index("group_size")) < len(positional):
        positional[place] = grouping.size
    else:
        named["group_size"] = grouping.size


def _apply_with_references(
    scope: Scope, op: Definition, arguments: Sequence[syntax.Argument], values: Sequence[Any]
) -> Any:
    """Without `ref`, the new values that such an op gives are just more results."""
    by_value = [argument._replace(by_reference=False) for argument in arguments]
    outputs = _apply(scope, op, *split_arguments(by_value, values))
    names = (parameter.name for parameter in op.parameters)
    places = references(scope, {each.keyword or next(names): each for each in arguments})
    wanted = [parameter.name for parameter in op.parameters if parameter.operand is Ref]
    if places and set(places) != set(wanted):
        listed = " and ".join(f"`{name}`" for name in wanted)
        raise Error(f"`{op.name}` takes {listed} by `ref`, and nothing else")
    if not places or type(outputs) is not list:
        return outputs
    for name, value in zip(wanted, outputs[1:], strict=True):
        store(scope, places[name], value)
    return outputs[0]


def _check_wrt(scope: Scope, arguments: Sequence[syntax.Argument], values: Sequence[Any]) -> None:
    """Each use of a number or a `const` is a new value, which no gradient could ever reach."""
    for position, (keyword, wrt, _) in enumerate(arguments):
        if not (keyword == "wrt" if keyword else position == 1):
            continue
        given = values[position]
        for item in wrt.items if isinstance(wrt, syntax.List) else [wrt]:
            found = scope.find(item) if isinstance(item, syntax.Name) else None
            if isinstance(found, Variable) and found.kind == "const":
                hint = f"name its value, as in `x = {found.name}`, and use `x` throughout"
                raise Error(f"`wrt` cannot take the const `{found.name}`", item.span, hint=hint)
        for value in given if type(given) is list else [given]:
            if is_literal(value):
                message = f"`wrt` needs tensors, but {describe_argument(value)} is a literal"
                hint = "a name with a type is a tensor: `x: f32[] = 3.0`"
                raise Error(message, wrt.span, hint=hint)


def unread(scope: Scope, expression: syntax.Expression) -> Any:
    """`evaluate`, but a variable's name means the variable, and not its value."""
    match expression:
        case syntax.Name():
            return scope.find(expression)
        case syntax.List(items):
            return make_list([unread(scope, item) for item in items])
    return evaluate(scope, expression)


def _subject(scope: Scope, expression: syntax.Expression) -> Any:
    """Asking for a variable's type doesn't read it."""
    return (unread if isinstance(expression, syntax.Name) else evaluate)(scope, expression)


def _transfer(scope: Scope, op: Definition, arguments: Sequence[syntax.Argument]) -> Any:
    """Call an op whose first parameter is a stream. A literal takes the stream's type."""
    values = []
    for position, (keyword, expression, _) in enumerate(arguments):
        is_stream = keyword == op.parameters[0].name if keyword else position == 0
        if is_stream and isinstance(expression, syntax.Name):
            values.append(_stream(scope, expression))
        else:
            values.append(evaluate(scope, expression))
    stream = next((value for value in values if isinstance(value, Stream)), None)
    for position, value in enumerate(values):
        if stream and is_literal(value):
            what = f"the stream `{stream.name}`"
            values[position] = to_typed(scope.builder, value, stream.type, what)
    return _apply(scope, op, *split_arguments(arguments, values))


def _stream(scope: Scope, name: syntax.Name) -> Any:
    """Here a name means a stream, whatever value has that name too."""
    streams = scope.program.declarations.streams
    if isinstance(scope.locals.get(name.text), Stream):
        return scope.locals[name.text]
    if name.text in streams:
        return scope.program.resolve(streams[name.text])
    hint = nearest(name.text, streams) or "declare it with `h2d_stream` or `d2h_stream`"
    raise Error(f"unknown stream `{name.text}`", name.span, hint=hint)


def _item(scope: Scope, item: syntax.Item) -> Any:
    match item:
        case syntax.Dots():
            return ...
        case syntax.Slice(bounds, span):
            with scope.builder.at(span):
                return _slice([bound and evaluate(scope, bound) for bound in bounds])
    index = evaluate(scope, item)
    if index is None or isinstance(index, Tensor) or (type(index) is list and is_literal(index)):
        return index
    with scope.builder.at(item.span):
        return as_integer(index, "an index")


def _slice(bounds: list[Any]) -> slice:
    if any(isinstance(bound, Tensor) for bound in bounds):
        hint = "use `dynamic_slice(x, start, axis=0, size=n)`, or `dynamic_update`"
        raise Error("the bounds of a slice must be known at compile time", hint=hint)
    numbers = [None if bound is None else as_integer(bound, "a slice's bound") for bound in bounds]
    if numbers[2] == 0:
        raise Error("the step of a slice cannot be 0")
    return slice(*numbers)


def _subscript(scope: Scope, base: Any, items: Sequence[syntax.Item]) -> Any:
    if isinstance(base, DType):
        return make_type(base, [_size(scope, item) for item in items])
    indices = evaluate_items(scope, items)
    match base, indices:
        case list(), [slice() as stretch]:
            return base[stretch]
        case list(), [int(index)]:
            if not -len(base) <= index < len(base):
                length = counted(len(base), "item")
                raise Error(f"the index {index} is out of range for a list of {length}")
            return base[index]
    if isinstance(base, RemoteBuffer):
        hint = f"load an entry with `remote_load({base.name}, offset)`"
        raise Error(f"the remote buffer `{base.name}` takes no subscript", hint=hint)
    if not isinstance(base, Tensor | list):
        raise Error(
            f"only a tensor or a list takes a subscript, and this is {describe_argument(base)}"
        )
    part = subscript(to_tensor(scope.builder, base, "what has this subscript"), indices)
    within_limits(part.type)
    return part


def _size(scope: Scope, item: syntax.Item) -> Any:
    if isinstance(item, syntax.Slice | syntax.Dots):
        raise Error("a shape lists its sizes, as in `f32[2, 3]`", item.span)
    return evaluate(scope, item)
