"""Opening and running programs. The compiler is imported only when it has work to do."""

import contextlib
import gc
import numbers
import operator
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from ipuc.bundle.archive import is_bundle, read_compiled
from ipuc.bundle.contents import Bundle
from ipuc.bundle.ranks import ALONE, Ranks
from ipuc.bundle.signature import Machine
from ipuc.dtypes import Array
from ipuc.errors import Error
from ipuc.options import Options
from ipuc.resources import default_threads
from ipuc.runtime.callbacks import CallbackRunner, Callbacks
from ipuc.runtime.direct import Runner, as_count
from ipuc.runtime.feeding.streams import find_entry
from ipuc.runtime.forks import renew_after_fork
from ipuc.runtime.native import NativeMachine
from ipuc.runtime.overlap import is_lane_of
from ipuc.runtime.team import MOST_THREADS
from ipuc.runtime.variables import Variables

if TYPE_CHECKING:
    from ipuc.ir.graph import Module

PathLike = str | os.PathLike[str]

_DEFAULTS = Options()
_SELDOM = (100_000, 20, 100)


def compile(
    path: PathLike,
    params: Mapping[str, object] | None = None,
    replicas: int | None = None,
    *,
    target: str | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    ipus: int | None = None,
) -> Bundle:
    """Compile an `.ipuir` or `.onnx` file for a CPU, by default this one, or for `cuda`.

    `params` override a program's params, and `shapes` give the sizes that a model leaves open.
    `replicas` overrides the program's number of those, and `ipus` cuts it into so many stages.
    """
    if params is not None and not (
        isinstance(params, Mapping) and all(isinstance(name, str) for name in params)
    ):
        raise Error(f"`params` must map names to values, but is {params!r}")
    if not isinstance(target, str | None):
        raise Error(f"`target` must be the name of a CPU, or 'cuda', not {target!r}")
    replicas, ipus = _as_number("replicas", replicas), _as_number("ipus", ipus)
    options = Options(params, replicas, shapes=_as_shapes(shapes or {}), ipus=ipus)
    with _seldom_collecting():
        file = _as_path(path)
        return _build(_read(file, options), target or target_for(file, options))


@contextlib.contextmanager
def _seldom_collecting() -> Iterator[None]:
    """A program is millions of small objects, and searching them for garbage takes much longer."""
    usual = gc.get_threshold()
    gc.set_threshold(*_SELDOM)
    try:
        yield
    finally:
        if usual != _SELDOM:  # Or another thread is compiling, and will put them back.
            gc.set_threshold(*usual)


def _as_number(name: str, given: Any) -> int | None:
    try:
        return None if given is None else operator.index(given)
    except TypeError:
        raise Error(f"`{name}` must be a whole number, not {given!r}") from None


def _as_shapes(shapes: Any) -> dict[str, tuple[int, ...]]:
    with contextlib.suppress(AttributeError, TypeError):
        found = {name: tuple(map(operator.index, shape)) for name, shape in shapes.items()}
        if all(extent >= 0 for shape in found.values() for extent in shape):
            return found
    raise Error(f"`shapes` must map the names of inputs to their sizes, but is {shapes!r}")


class Session:
    """A program that is ready to run, with its own variables and threads.

    `program` is a `Bundle`, or the path of a bundle, a program or a model. With `reference`, it
    runs through the NumPy evaluator. `functions` gives the Python code of its host functions, and
    `buffer_files` the files that keep remote buffers. Threads that share a session take turns.
    """

    def __init__(
        self,
        program: Bundle | PathLike,
        threads: int | None = None,
        *,
        reference: bool = False,
        functions: Mapping[str, Callable[..., Any]] | None = None,
        buffer_files: Mapping[str, PathLike] | None = None,
    ) -> None:
        for name, given in (("functions", functions), ("buffer_files", buffer_files)):
            if not isinstance(given, Mapping | None):
                raise Error(f"`{name}` must be a mapping from names, but is {given!r}")
        source = program if isinstance(program, Bundle) else _as_path(program)
        self._machine = open_machine(source, threads=threads, reference=reference)
        try:
            self._machine.bind_functions(functions or {})
            for name, path in (buffer_files or {}).items():
                self._machine.attach_file(name, _as_path(path))
        except BaseException:
            self._machine.close()
            raise
        self._runner, self._callback_runner = Runner(self._machine), CallbackRunner(self._machine)
        self._is_closed = False
        self._make_lock()
        renew_after_fork(self, Session._make_lock)

    def _make_lock(self) -> None:
        # Reentrant, so that a signal handler that uses the session does not wait for ever.
        self._lock, self._is_running = threading.RLock(), False
        session, turn = weakref.ref(self), _Turn(self._machine, self._lock)
        self._variables = Variables(
            self._machine, turn, lambda: getattr(session(), "_is_running", False)
        )

    @property
    def variables(self) -> Variables:
        """A mapping. Reading gives a read-only snapshot, also once the session is closed."""
        return self._variables

    def run(
        self,
        inputs: Mapping[str, Any] | Callbacks | None = None,
        entry: str = "main",
        runs: int | None = None,
    ) -> dict[str, Array]:
        """Run an entry as often as the inputs feed it, or `runs` times, and return its outputs.

        `Callbacks` take the outputs themselves, and by default make one run.
        """
        if self._is_running:
            _refuse_lanes(self._machine)
        with self._lock:
            if self._is_closed or self._is_running:
                raise Error(f"this session is {'closed' if self._is_closed else 'running'}")
            try:
                self._is_running = True
                if type(inputs) is dict and (runs is None or type(runs) is int):
                    again = self._runner.latest.get(entry if runs is None else (entry, runs))
                    if again and (outputs := again(inputs)) is not None:
                        return outputs
                if not isinstance(inputs, Callbacks):
                    return self._runner.run(inputs, entry, runs)
                count = 1 if runs is None else as_count(runs)
                self._callback_runner.run(inputs, find_entry(self._machine.signature, entry), count)
                return {}
            finally:
                self._is_running = False

    def close(self) -> None:
        """End the worker threads. That also happens when the session is collected."""
        with _Turn(self._machine, self._lock):
            if self._is_running:
                raise Error("this session is running")
            self._is_closed = True
            self._machine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Turn(NamedTuple):
    """A session's lock, for all who can wait for it."""

    machine: Machine
    lock: threading.RLock

    def __enter__(self) -> None:
        _refuse_lanes(self.machine)
        self.lock.acquire()

    def __exit__(self, *_: object) -> None:
        self.lock.release()


def _refuse_lanes(machine: Machine) -> None:
    """It would wait for the run to end, while the run waits for it."""
    if is_lane_of(machine):
        message = "the callback of an `overlap` stream runs beside the session, and cannot use it"
        raise Error(message, hint="send the value through a stream")


def open_machine(
    program: Bundle | Path,
    options: Options = _DEFAULTS,
    *,
    threads: int | None = None,
    reference: bool = False,
    ranks: Ranks = ALONE,
) -> Machine:
    """What runs a program. Code that does not suit this CPU or this release is compiled again."""
    is_whole = isinstance(threads, numbers.Integral | int)
    if threads is not None and not (is_whole and 1 <= threads <= MOST_THREADS):
        raise Error(f"the number of threads must be from 1 to {MOST_THREADS}, not {threads!r}")
    if reference:
        from ipuc.compiler.backend import build_reference

        return build_reference(_read(program, options))
    bundle = program if isinstance(program, Bundle) else open_bundle(program, options)
    if not bundle.code.runs_here:
        bundle = _rebuild(bundle)
    if bundle.code.is_for_gpu:
        from ipuc.runtime.cuda.machine import CudaMachine

        return CudaMachine(bundle, ranks)
    if ranks.count > 1:  # Replicas with different code would round differently, and drift apart.
        hint = "give each the same file, compiled with a `--target` that suits them all"
        ranks.require_same("bundles", bundle.digest(), hint)
    return NativeMachine(
        bundle, int(threads or max(1, default_threads() // ranks.neighbours)), ranks
    )


def open_bundle(path: Path, options: Options) -> Bundle:
    """The bundle in a file, or the one that the program in it compiles to."""
    if not is_bundle(path):
        return compile(path, **options._asdict())
    return read_compiled(path, options)


def profiled_bundle(path: Path, options: Options) -> Bundle:
    """The program in a file, compiled anew so that it logs the time of each kernel."""
    return _build(_read(path, options), target_for(path, options), profiled=True)


def target_for(path: Path, options: Options) -> str | None:
    """Where to run a program that is compiled anew: on a GPU if it asks for one, or else here."""
    if is_bundle(path):
        return read_compiled(path, options).code.gpu_target
    return options.target


def _rebuild(bundle: Bundle) -> Bundle:
    try:
        return _build(_read(bundle), bundle.code.gpu_target)
    except Error as error:
        error.message += " (the bundle's code does not suit this CPU or release, so it is rebuilt)"
        raise


def _as_path(path: PathLike) -> Path:
    try:
        return Path(path)
    except TypeError:
        raise Error(f"expected a path, found {type(path).__name__}") from None


def _read(program: Bundle | Path, options: Options = _DEFAULTS) -> Module:
    from ipuc.compiler import frontend

    if isinstance(program, Bundle):
        return frontend.embedded_module(program)
    return frontend.require_entries(frontend.read_module(program, options), program)


def _build(module: Module, target: str | None, profiled: bool = False) -> Bundle:
    from ipuc.codegen.targets import find_target
    from ipuc.compiler.backend import build_bundle

    return build_bundle(module, find_target(target), profiled)
