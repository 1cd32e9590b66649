"""Streams and variables."""

from ipuc.dtypes import TensorType
from ipuc.errors import Error
from ipuc.ir.declarations import RemoteBuffer, Stream, Variable
from ipuc.ops.definition import structural
from ipuc.ops.parameters import Apart
from ipuc.ops.tensor import Tensor


@structural(effectful=True)
def host_load(stream: Stream) -> TensorType:
    """The next transfer of an `h2d_stream`."""
    if stream.kind != "h2d_stream":
        raise Error(f"needs an h2d_stream, but `{stream.name}` is a {stream.kind}")
    return stream.type


@structural(effectful=True)
def host_store(stream: Stream, x: Tensor) -> tuple[()]:
    """Send `x` as the next transfer of a `d2h_stream`."""
    if stream.kind != "d2h_stream":
        raise Error(f"needs a d2h_stream, but `{stream.name}` is an {stream.kind}")
    if x.type != stream.type:
        raise Error(f"needs {stream.type} for the stream `{stream.name}`, but was given {x}")
    return ()


@structural(effectful=True, callable=False)
def read(variable: Variable | RemoteBuffer) -> TensorType:
    """The value that a variable has now. Text spells this as the variable's name."""
    return variable.type


@structural(callable=False)
def read_const(variable: Variable) -> TensorType:
    """The value of a `const`. Text spells this as its name."""
    return variable.type


@structural(effectful=True, callable=False)
def write(variable: Variable, x: Apart) -> tuple[()]:
    """Set a variable. Text spells this as `variable <- x`."""
    if variable.kind == "const" or x.type != variable.type:
        raise Error(f"cannot put {x} in the {variable.kind} `{variable.name}`: {variable.type}")
    return ()
