"""Runs program text: natively, in the evaluator, or there after a pass is printed and parsed."""

from pathlib import Path
from tempfile import TemporaryDirectory

from ipuc.compiler.frontend import run_passes
from ipuc.dtypes import TensorType
from ipuc.session import Session
from ipuc.text.loader import parse
from ipuc.text.printer import print_module

MACHINES = ("native", "reference")
WAYS = (*MACHINES, "autodiff", "simplify")


def printed(text, *passes):
    return print_module(run_passes(parse(text), passes))


def start(text, way, threads=1, **options):
    """A session of the program, whose file is named `test.ipuir`."""
    with TemporaryDirectory() as directory:
        path = Path(directory, "test.ipuir")
        path.write_text(
            text if way in MACHINES else printed(text, *way.split(",")), encoding="utf-8"
        )
        return Session(path, threads, reference=way != "native", **options)


def run(text, inputs, way, threads=1):
    with start(text, way, threads) as session:
        return session.run(inputs)


def program(body, inputs, outputs, declarations=""):
    """A program that loads each input, runs `body`, and stores the local named by each output.

    Both are arrays by name, and give the streams their types.
    """
    lines = [f"h2d_stream {name}: {TensorType.of(each)}" for name, each in inputs.items()]
    lines += [f"d2h_stream {name}: {TensorType.of(each)}" for name, each in outputs.items()]
    lines += [declarations, "graph main {", *(f"{name} = host_load({name})" for name in inputs)]
    return "\n".join([*lines, body, *(f"host_store({name}, {name})" for name in outputs), "}"])
