"""Runs statements in order, and turns blocks into nodes that carry the locals they overwrite."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from ipuc.errors import Error, Span
from ipuc.ir.graph import Attributes, Mark, Region, Value, innermost
from ipuc.ops import control
from ipuc.ops.arithmetic import identity
from ipuc.ops.marks import MARKS, MULTI_CONV
from ipuc.ops.tensor import Tensor
from ipuc.ops.training import train
from ipuc.text import syntax
from ipuc.text.assignments import define, overwrite
from ipuc.text.callees import unknown_block
from ipuc.text.expressions import bind_arguments, evaluate
from ipuc.text.scope import Scope
from ipuc.text.training import read_train
from ipuc.text.values import NOTHING, is_number, mismatch, to_tensor


def _counted(count: int) -> None: ...


def _pipelined(count: int, schedule: control.Schedule = "grouped") -> None: ...


_LOOPS: dict[str, Callable[..., None]] = {"repeat": _counted, "pipeline": _pipelined}


class Returned(NamedTuple):
    value: Any
    span: Span


def run(scope: Scope, body: syntax.Body) -> Returned | None:
    """Run statements until one of them returns."""
    for statement in body.statements:
        with scope.builder.at(statement.span):
            try:
                if returned := _statement(scope, statement):
                    return returned
            except RecursionError:
                raise Error("this is nested too deeply", hint="split it up") from None
    return None


def _statement(scope: Scope, statement: syntax.Statement) -> Returned | None:
    match statement:
        case syntax.Definition():
            define(scope, statement)
        case syntax.Overwrite():
            overwrite(scope, statement)
        case syntax.Call():
            evaluate(scope, statement)
        case syntax.Branch():
            return _branch(scope, statement)
        case syntax.Block():
            return _block(scope, statement)
        case syntax.Return(value, span):
            return Returned(NOTHING if value is None else evaluate(scope, value), span)
    return None


def _block(scope: Scope, block: syntax.Block) -> Returned | None:
    if error := unknown_block(block):
        raise error
    if block.counter and block.kind not in _LOOPS:
        raise Error(f"`{block.kind}` has no counter for `as` to name", block.counter.name.span)
    match block.kind:
        case "repeat" | "pipeline":
            _repeat(scope, block)
        case "while":
            _while(scope, block)
        case "train":
            _train(scope, block)
        case "name_scope":
            return _name_scope(scope, block)
        case _:
            return _marked(scope, block)
    return None


def _marked(scope: Scope, block: syntax.Block) -> Returned | None:
    mark = Mark(block.kind, _arguments(scope, block, MARKS[block.kind]))
    MARKS[block.kind](**mark.attributes)
    if block.kind == MULTI_CONV and innermost(scope.builder.marks, MULTI_CONV):
        raise Error("one `multi_conv` cannot be inside another")
    if block.kind == MULTI_CONV and not block.body.statements:
        raise Error("this `multi_conv` is empty")
    with scope.builder.marked(mark):
        return run(scope, block.body)


def _arguments(scope: Scope, block: syntax.Block, signature: Callable[..., None]) -> dict[str, Any]:
    return bind_arguments(scope, block.kind, block.arguments, signature)


def _name_scope(scope: Scope, block: syntax.Block) -> Returned | None:
    def signature(name: str) -> None: ...

    outer = scope.prefix
    scope.prefix += _arguments(scope, block, signature)["name"] + "."
    returned = run(scope, block.body)
    scope.prefix = outer
    return returned


class _Carried:
    """The locals that a block overwrites, which go through it as values."""

    def __init__(self, scope: Scope, overwritten: Iterable[str]) -> None:
        self._scope = scope
        self._names = [name for name in dict.fromkeys(overwritten) if name in scope.locals]
        self._firsts: list[Value] = [scope.locals[name].value for name in self._names]

    def region(
        self,
        body: syntax.Body,
        counter: syntax.Binding | None = None,
        leading: Sequence[Value] = (),
        after: Callable[[], list[Value]] = list,
    ) -> Region:
        """`leading` parameters come before the locals, as do the results that `after` gives."""
        scope = self._scope
        parameters = [Value(first.type) for first in self._firsts]
        self._bind(parameters)

        def fill() -> list[Value]:
            with scope.block(body):
                if counter:
                    scope.introduce(counter.name, Tensor(scope.builder, leading[0]))
                if returned := run(scope, body):
                    hint = "overwrite a local with `<-` here, and return it after the block"
                    message = "`return` cannot leave a block that the device decides on"
                    raise Error(message, returned.span, hint=hint)
            return [*after(), *(scope.locals[name].value for name in self._names)]

        return _without_last_copies(scope.builder.region([*leading, *parameters], fill))

    def finish(
        self, op: control.Block, leading: Sequence[Value], attributes: Attributes, *regions: Region
    ) -> None:
        outputs = self._scope.builder.add(op, [*leading, *self._firsts], attributes, regions)
        self._bind(outputs[len(outputs) - len(self._names) :])

    def _bind(self, values: Sequence[Value]) -> None:
        for name, value in zip(self._names, values, strict=True):
            self._scope.bind(name, Tensor(self._scope.builder, value))


def _without_last_copies(region: Region) -> Region:
    """What a block hands out is a new value anyway, so a copy that only leaves it is in vain."""
    used = {value for node in region.nodes for value in node.uses()}
    idle = [node for node in region.nodes if node.op is identity and node.outputs[0] not in used]
    if not idle:
        return region
    originals = {node.outputs[0]: node.inputs[0] for node in idle}
    nodes = tuple(node for node in region.nodes if originals.keys().isdisjoint(node.outputs))
    results = tuple(originals.get(value, value) for value in region.results)
    return _without_last_copies(Region(region.parameters, nodes, results))


def _repeat(scope: Scope, block: syntax.Block) -> None:
    attributes = _arguments(scope, block, _LOOPS[block.kind])
    carried = _Carried(scope, block.body.overwritten)
    region = carried.region(block.body, block.counter, [Value(control.COUNTER)])
    carried.finish(control.repeat, [], attributes, region)


def _condition(scope: Scope, kind: control.Block, value: Any) -> Value:
    if is_number(value):
        raise mismatch(f"the condition of `{kind}`", "a bool", value, "compare it")
    condition = to_tensor(scope.builder, value, f"the condition of `{kind}`").value
    kind.check([condition], {})
    return condition


def _branch(scope: Scope, branch: syntax.Branch) -> Returned | None:
    expression, then, otherwise, _ = branch
    decided = evaluate(scope, expression)
    if isinstance(decided, bool):
        body = then if decided else otherwise
        with scope.block(body):
            return run(scope, body)
    condition = _condition(scope, control.if_, decided)
    carried = _Carried(scope, [*then.overwritten, *otherwise.overwritten])
    carried.finish(control.if_, [condition], {}, carried.region(then), carried.region(otherwise))
    return None


def _while(scope: Scope, block: syntax.Block) -> None:
    def signature(condition: Any) -> None: ...

    def condition() -> list[Value]:
        return [_condition(scope, control.while_, _arguments(scope, block, signature)["condition"])]

    (first,) = condition()
    overwritten = syntax.overwritten_in(block)
    match block.arguments[0].value:
        case syntax.Name(name) if name in scope.locals and name in overwritten:
            carried = _Carried(scope, [name, *overwritten])
            carried.finish(control.while_, [], {}, carried.region(block.body))
        case _:
            first.name = first.name or "again"
            carried = _Carried(scope, overwritten)
            region = carried.region(block.body, leading=[first.fresh()], after=condition)
            carried.finish(control.while_, [first], {}, region)


def _train(scope: Scope, block: syntax.Block) -> None:
    hyperparameters, attributes = read_train(scope, block)
    carried = _Carried(scope, block.body.overwritten)
    carried.finish(train, hyperparameters, attributes, carried.region(block.body))
