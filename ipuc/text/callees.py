"""What the name in a call or a block stands for, and the checks that need no types."""

import graphlib
import itertools

from ipuc.dtypes import DType
from ipuc.errors import Error, nearest
from ipuc.ops import OPS
from ipuc.ops.marks import MARKS
from ipuc.ops.optimizers import OPTIMIZERS
from ipuc.text import limits, syntax
from ipuc.text.functions import FOLDED, QUERIES
from ipuc.text.scope import unknown_name
from ipuc.text.sources import Declarations
from ipuc.text.spelling import CONSTANTS
from ipuc.text.syntax_errors import LOGIC_HINT

_BLOCKS = ("repeat", "pipeline", "while", "train", "name_scope", *MARKS)
REPLICA_COUNT = "replica_count"
_BUILT_IN = (OPS, QUERIES, FOLDED, OPTIMIZERS, (REPLICA_COUNT,))
_FROM_ELSEWHERE = {
    "cat": "concat([a, b], axis)",
    "concatenate": "concat([a, b], axis)",
    "clamp": "clip(x, low, high)",
    "dot": "a @ b",
    "embedding": "table[ids]",
    "embedding_bag": "sum(table[ids], axis=1)",
    "eye": "onehot(arange(n), n)",
    "index_add": "put(x, ids, updates, add=true)",
    "masked_fill": "where(mask, value, x)",
    "permute": "transpose(x, axes)",
    "segment_sum": "scatter_reduce(x, ids, axis_size=n)",
    "silu": "swish(x)",
    "tril": "where(arange(n)[:, none] >= arange(n), x, 0)",
    "triu": "where(arange(n)[:, none] <= arange(n), x, 0)",
    "unsqueeze": "expand_dims(x, axis)",
}
"""How other libraries' ops are written here. The name that looks nearest may mean another thing."""


def _is_built_in(name: str) -> bool:
    return any(name in names for names in _BUILT_IN)


def find_graph(declarations: Declarations, call: syntax.Call) -> syntax.Callee | None:
    """A graph hides an op of its name. An entry does so only in a call without arguments."""
    if call.callee in declarations.functions:
        return declarations.functions[call.callee]
    graph = declarations.graphs.get(call.callee)
    if graph and graph.is_entry and call.arguments and _is_built_in(call.callee):
        return None
    return graph


def unknown_callee(declarations: Declarations, call: syntax.Call) -> Error | None:
    name = call.callee
    if name in declarations.graphs or name in declarations.functions or _is_built_in(name):
        return None
    owner, _, method = name.rpartition(".")
    if name == "not":
        hint: str | None = LOGIC_HINT
    elif name in _BLOCKS:
        hint = f"`{name}` starts a block: `{name}(...) {{ ... }}`"
    elif name in ("normal", "uniform", "file"):
        hint = f"`{name}` gives the initial value of a `var` or a `const`, and stands alone there"
    elif isinstance(CONSTANTS.get(name), DType):
        hint = f"convert with `cast(x, {name})`"
    elif method in _FROM_ELSEWHERE:
        hint = f"write `{_FROM_ELSEWHERE[method]}`"
    elif owner and _is_built_in(method):
        hint = f"there are no methods or modules: write `{method}(...)`"
    else:
        hint = nearest(
            name, itertools.chain(declarations.graphs, declarations.functions, *_BUILT_IN)
        )
    return Error(f"unknown op or graph `{name}`", call.span, hint=hint)


def unknown_block(block: syntax.Block) -> Error | None:
    if block.kind in _BLOCKS:
        return None
    hint = nearest(block.kind, _BLOCKS)
    if block.kind == "elif":
        hint = "write `else if`"
    return Error(f"unknown block `{block.kind}`", block.span, hint=hint)


def check_calls(declarations: Declarations) -> None:
    """Refuse recursion, and chains of calls that are too long."""
    calls = {name: _calls_in(declarations, graph) for name, graph in declarations.graphs.items()}
    try:
        order = list(graphlib.TopologicalSorter(calls).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        hint = "write a loop with `repeat` or `while`"
        if len(cycle) == 2 and _is_built_in(cycle[0]):
            hint = f"this graph hides the op `{cycle[0]}`, so give it another name"
        message = f"recursion is not allowed: {' -> '.join(cycle)}"
        raise Error(message, calls[cycle[-2]][cycle[-1]].span, hint=hint) from None
    depths: dict[str, int] = {}
    for name in order:
        depths[name] = max((depths[callee] + 1 for callee in calls[name]), default=0)
        if depths[name] > limits.NESTING:
            span = declarations.graphs[name].name.span
            raise Error(f"calls are nested more than {limits.NESTING} deep", span)


def _calls_in(declarations: Declarations, graph: syntax.Graph) -> dict[str, syntax.Call]:
    calls = (node for node in syntax.walk(graph) if type(node) is syntax.Call)
    return {
        call.callee: call for call in calls if type(find_graph(declarations, call)) is syntax.Graph
    }


def check_names(declarations: Declarations, graph: syntax.Graph) -> None:
    """All that can be checked of a graph whose parameters' types are not known."""
    introduced = {
        node.name.text: None for node in syntax.walk(graph) if type(node) is syntax.Binding
    }
    known = (introduced, declarations.values, declarations.streams, CONSTANTS)
    for node in syntax.walk(graph.body):
        error = None
        match node:
            case syntax.Name(text) if not any(text in names for names in known):
                error = unknown_name(node, introduced, declarations)
            case syntax.Call():
                error = unknown_callee(declarations, node)
            case syntax.Block():
                error = unknown_block(node)
        if error:
            raise error
