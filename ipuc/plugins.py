"""Loading the Python files that a user names with `--plugin`. Nothing else leads here."""

import sys
import traceback
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from ipuc.errors import Error, Span
from ipuc.files import read_text


class Plugin(NamedTuple):
    path: Path
    module: ModuleType


def load_plugin(path: Path) -> Plugin:
    """Run a file as a module. As a script can, it may import the modules beside it."""
    source = read_text(path)
    module = ModuleType(f"ipuc_plugin_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # Dataclasses look for their module there.
    sys.path.append(str(path.absolute().parent))
    try:
        # Python's cache of bytecode could miss an edit, so the source is compiled each time.
        exec(compile(source, str(path), "exec"), module.__dict__)
    except SyntaxError as error:
        line = (error.text or "").rstrip("\n")
        span = Span(error.filename or str(path), error.lineno or 1, error.offset or 1, 1, line)
        raise Error(f"the plugin is not valid Python: {error.msg}", span) from error
    return Plugin(path, module)


def have_defined_ops() -> bool:
    """Only plugins' ops have dots in their names. Asking must not import the compiler."""
    return any("." in name for name in getattr(sys.modules.get("ipuc.ops"), "OPS", ()))


def functions_in(
    plugins: Iterable[Plugin], names: Collection[str]
) -> dict[str, Callable[..., Any]]:
    """The functions that have these names, at the top level of one of the plugins."""
    functions: dict[str, Callable[..., Any]] = {}
    for plugin in plugins:
        for name in vars(plugin.module).keys() & names:
            function = vars(plugin.module)[name]
            if not callable(function):
                raise Error(f"`{name}` in {plugin.path} is no function, but {function!r}")
            if functions.setdefault(name, function) is not function:
                raise Error(f"`{name}` in {plugin.path} is also defined by an earlier plugin")
    return {name: _guarded(name, function) for name, function in functions.items()}


def blame_plugin(error: BaseException, paths: Iterable[Path]) -> Error | None:
    """An exception that passed through a plugin, as an error at the last line that it ran there."""
    names = set(map(str, paths))
    frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename in names]
    if not frames:
        return None
    span = _span_of(frames[-1])
    if isinstance(error, Error):
        return error.at(span)
    return Error(f"the plugin raised {type(error).__name__}: {error}", span)


def _guarded(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """A host function whose exceptions are the user's faults, wherever its code came from."""

    def guarded(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Error:
            raise
        except Exception as cause:
            error = Error(f"the host function `{name}` raised {type(cause).__name__}: {cause}")
            for frame in traceback.extract_tb(cause.__traceback__)[1:2]:
                error.note("it was at this line", _span_of(frame))
            raise error from cause

    return guarded


def _span_of(frame: traceback.FrameSummary) -> Span:
    return Span(frame.filename, frame.lineno or 1, 1, len(frame.line or ""), frame.line or "")
