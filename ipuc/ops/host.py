"""What the host does in the middle of a run. Each such op runs once, in its place in the order."""

from typing import Any, Literal, NoReturn

from ipuc.bundle.calls import Call
from ipuc.dtypes import TensorType
from ipuc.errors import Error
from ipuc.ir.declarations import HostFunction
from ipuc.ir.graph import Node
from ipuc.ops.definition import HostCall
from ipuc.ops.parameters import Apart
from ipuc.ops.tensor import Tensor

_MOST_DIGITS = 100


@HostCall
def print_tensor(
    x: Tensor,
    title: str = "",
    print_gradient: bool = True,
    summarise_threshold: int = 1000,
    edge_items: int = 3,
    max_line_width: int = 80,
    digits: int = 4,
    float_format: Literal["auto", "fixed", "scientific", "none"] = "auto",
    separator: str = ", ",
    open_bracket: str = "(",
    close_bracket: str = ")",
    print_self: bool = True,
) -> TensorType:
    """Print `x` on standard error, even if nothing uses the result, which is `x`.

    The title is by default the name that `x` is given by. A gradient that passes through the result
    is printed too, as `TITLE_gradient`.

    Above `summarise_threshold` elements, each axis shows only `edge_items` at each end. Rows wrap
    at `max_line_width`. Numbers have `digits` digits, and one width. Each of those three is off
    at 0. `"auto"` is `"fixed"` if that can show both the largest and the smallest number, and else
    `"scientific"`; `"none"` formats each number by itself.
    """
    counts = {
        "summarise_threshold": summarise_threshold,
        "edge_items": edge_items,
        "max_line_width": max_line_width,
    }
    for name, count in counts.items():
        if count < 0:
            raise Error(f"cannot take a negative `{name}`: {count}")
    if not 0 <= digits <= _MOST_DIGITS:
        raise Error(f"needs `digits` from 0 to {_MOST_DIGITS}, not {digits}")
    return x.type


@print_tensor.differentiates
def _(g: Tensor, y: Tensor, x: Tensor, title: str, print_gradient: bool, *rest: Any) -> Tensor:
    if print_gradient:
        *style, _ = rest
        print_tensor(g, f"{title}_gradient" if title else "gradient", False, *style)
    return g


def _call_host(function: HostFunction, arguments: tuple[Apart, ...]) -> tuple[TensorType, ...]:
    """Run a host function. Text spells this as a call of its name."""
    if tuple(each.type for each in arguments) != tuple(function.parameters.values()):
        raise Error(f"was given the wrong arguments for `{function.name}`")
    return function.results


call_host = HostCall(_call_host, name="call_host", callable=False)


@call_host.differentiates
def _(g: Any, y: Any, function: HostFunction, arguments: Any) -> NoReturn:
    hint = "name one after its results, as in `-> f32[4] gradient g`, or `detach` its arguments"
    error = Error(f"the host function `{function.name}` has no gradient", hint=hint)
    raise error.note("it is declared here", function.span)


def call_of(node: Node) -> Call:
    """What the host is told of a `HostCall` node."""
    types = ([value.type for value in values] for values in (node.inputs, node.outputs))
    inputs, outputs = types
    if node.op is call_host:
        return Call(node.attributes["function"].name, {}, inputs, outputs, node.span)
    options = {name: option for name, option in node.attributes.items() if name != "x"}
    return Call(None, options, inputs, outputs, node.span)
