"""Opening and running programs. The compiler is imported only when it has work to do."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ipuc.bundle.archive import is_bundle, read_bundle, refuse_options
from ipuc.bundle.contents import Bundle
from ipuc.bundle.signature import Machine
from ipuc.dtypes import Array
from ipuc.errors import Error
from ipuc.runtime.direct import Runner
from ipuc.runtime.native import NativeMachine
from ipuc.runtime.team import MOST_THREADS, default_threads
from ipuc.runtime.variables import Variables

if TYPE_CHECKING:
    from ipuc.ir.graph import Module

PathLike = str | os.PathLike[str]


def compile(
    path: PathLike,
    params: Mapping[str, object] | None = None,
    replicas: int | None = None,
    *,
    target: str | None = None,
) -> Bundle:
    """Compile an `.ipuir` file for a CPU, by default this one. `params` override its params."""
    return _build(_read(Path(path), params, replicas), target)


class Session:
    """A program that is ready to run, with its own variables and threads.

    `program` is a `Bundle`, or the path of a bundle or of an `.ipuir` file. With `reference`, it
    runs through the NumPy evaluator.
    """

    def __init__(
        self, program: Bundle | PathLike, threads: int | None = None, *, reference: bool = False
    ) -> None:
        source = program if isinstance(program, Bundle) else Path(program)
        self._machine = open_machine(source, threads=threads, reference=reference)
        self._runner: Runner | None = Runner(self._machine)
        self.variables = Variables(self._machine)
        """A mapping. Reading gives a read-only snapshot, also once the session is closed."""

    def run(
        self, inputs: Mapping[str, Any] | None = None, entry: str = "main", runs: int | None = None
    ) -> dict[str, Array]:
        """Run an entry as often as the inputs feed it, or `runs` times, and return its outputs."""
        if self._runner is None:
            raise Error("this session is closed")
        return self._runner.run(inputs, entry, runs)

    def close(self) -> None:
        """End the worker threads. That also happens when the session is collected."""
        self._runner = None
        self._machine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def open_machine(
    program: Bundle | Path,
    *,
    threads: int | None = None,
    reference: bool = False,
    params: Mapping[str, object] | None = None,
    replicas: int | None = None,
    target: str | None = None,
) -> Machine:
    if threads is not None and not (isinstance(threads, int) and 1 <= threads <= MOST_THREADS):
        raise Error(f"the number of threads must be from 1 to {MOST_THREADS}, not {threads!r}")
    if reference:
        from ipuc.compiler.backend import build_reference

        return build_reference(_read(program, params, replicas))
    if isinstance(program, Path):
        program = open_bundle(program, params, replicas, target)
    if not program.code.runs_here:
        program = _build(_read(program), None)
    return NativeMachine(program, threads or default_threads())


def open_bundle(
    path: Path, params: Mapping[str, object] | None, replicas: int | None, target: str | None
) -> Bundle:
    """The bundle in a file, or the one that the program in it compiles to."""
    if not is_bundle(path):
        return compile(path, params, replicas, target=target)
    refuse_options(path, params, replicas, target)
    return read_bundle(path)


def _read(
    program: Bundle | Path, params: Mapping[str, object] | None = None, replicas: int | None = None
) -> "Module":
    from ipuc.compiler import frontend

    if isinstance(program, Bundle):
        return frontend.embedded_module(program)
    return frontend.require_entries(frontend.read_module(program, params, replicas), program)


def _build(module: "Module", target: str | None) -> Bundle:
    from ipuc.codegen.targets import find_target
    from ipuc.compiler.backend import build_bundle

    return build_bundle(module, find_target(target))
