"""The ways to a module: from a user's file, and from the IR inside a bundle."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ipuc.bundle.archive import is_bundle, read_compiled
from ipuc.bundle.contents import Bundle
from ipuc.errors import Error, Span
from ipuc.groups import checked_replicas
from ipuc.ir.declarations import Given, Initial, Stored
from ipuc.ir.graph import Module
from ipuc.ir.verify import verify
from ipuc.options import Expression, Options
from ipuc.text.loader import load, param_value, parse
from ipuc.text.printer import print_with_origins
from ipuc.transforms.autodiff import autodiff
from ipuc.transforms.pipeline import pipeline
from ipuc.transforms.pipeline.cutting import on_ipus
from ipuc.transforms.replicate import replicate
from ipuc.transforms.simplify import simplify

PASSES: dict[str, Callable[[Module], Module]] = {
    "autodiff": autodiff,
    "pipeline": lambda module: pipeline(autodiff(module)),
    "replicate": lambda module: replicate(autodiff(module)),
    "simplify": lambda module: simplify(autodiff(module)),
}


def read_module(path: Path, options: Options) -> Module:
    """The program in an `.ipuir` or `.onnx` file, or the one that a bundle was compiled from."""
    if is_bundle(path):
        return embedded_module(read_compiled(path, options._replace(target=None)))
    module = _read_source(path, options)
    return module if options.ipus is None else on_ipus(module, options.ipus)


def _read_source(path: Path, options: Options) -> Module:
    replicas = None if options.replicas is None else checked_replicas(options.replicas)
    if path.suffix.lower() == ".onnx":
        from ipuc.onnx.importer import import_file

        if options.params:
            raise Error(f"{path} is an ONNX model, which has no params", hint="use `--shape`")
        return replace(import_file(path, options.shapes), replicas=replicas or 1)
    if options.shapes:
        raise Error(f"{path} is no ONNX model, so it takes no shapes", hint="use `-D NAME=VALUE`")
    values = {
        name: param_value(value.text) if isinstance(value, Expression) else value
        for name, value in (options.params or {}).items()
    }
    module = load(path, values, replicas)
    verify(module)
    return module


def require_entries(module: Module, path: Path) -> Module:
    if not module.entries:
        raise Error(f"{path} has no entry to run", hint="add `graph main { ... }`")
    return module


def run_passes(module: Module, names: Sequence[str]) -> Module:
    for name in names:
        module = PASSES[name](module)
        verify(module)
    return module


def embedded_text(module: Module) -> tuple[str, dict[int, Span]]:
    """A module as a bundle keeps it: each variable's values are the tensor at its position."""
    stored = tuple(
        replace(variable, initial=Stored(Path(f"tensors/{position}")))
        for position, variable in enumerate(module.variables)
    )
    return print_with_origins(replace(module, variables=stored))


def embedded_module(bundle: Bundle) -> Module:
    def stored(name: str, key: str | None) -> Initial:
        return Given(bundle.tensors[int(name.removeprefix("tensors/"))].values)

    module = parse(bundle.program, "program.ipuir", origins=bundle.origins, stored=stored)
    return replace(module, files=tuple(bundle.files))
