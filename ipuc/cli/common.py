"""What the two commands share: how they end on a fault, and the options of compilation."""

import contextlib
import functools
import os
import re
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import click

from ipuc.cli.colours import message_for
from ipuc.errors import Error
from ipuc.options import Expression, Options
from ipuc.plugins import blame_plugin, load_plugin

USER_FAULT = 1
BUG = 70
INTERRUPTED = 130
BROKEN_PIPE = 141
TERMINATED = 143

RANKS = "ipuc.ranks"
"""The key under which the context's `meta` has the ranks of a launch on MPI."""


class _Terminated(KeyboardInterrupt):
    """SIGTERM, which ends a command as Ctrl-C does."""


def _terminate(*_: object) -> NoReturn:
    raise _Terminated


def reporting_faults[**Parameters](
    command: Callable[Parameters, None],
) -> Callable[Parameters, None]:
    """Turn whatever a command raises into a message and an exit status.

    It goes below click's decorators, and above `compile_options`.
    """

    @functools.wraps(command)
    def guarded(*args: Parameters.args, **kwargs: Parameters.kwargs) -> None:
        _replace_closed_streams()
        earlier = signal.signal(signal.SIGTERM, _terminate)
        try:
            command(*args, **kwargs)
            sys.stdout.flush()  # A closed pipe must show here, and not as Python exits.
        except click.ClickException, click.exceptions.Exit:
            raise
        except Error as error:
            fail(USER_FAULT, str(error))
        except MemoryError as error:
            fail(USER_FAULT, f"error: out of memory. {error}".rstrip(". "))
        except (KeyboardInterrupt, click.Abort) as stop:
            status = TERMINATED if isinstance(stop, _Terminated) else INTERRUPTED
            fail(status, "; ".join(["interrupted", *getattr(stop, "__notes__", ())]))
        except BrokenPipeError:
            _discard_output()
            sys.exit(BROKEN_PIPE)
        except OSError as error:
            _discard_output()  # It may be what failed, as on a full disk.
            fail(USER_FAULT, f"error: {error}")
        except Exception as error:
            fail(BUG, _describe_bug(error))
        finally:
            signal.signal(signal.SIGTERM, earlier)

    return guarded


def compile_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the argument `options`, and load its plugins into the context's `obj`."""

    @functools.wraps(command)
    def with_options(*args: Any, plugins: tuple[Path, ...], **kwargs: Any) -> None:
        options = Options(*map(kwargs.pop, Options._fields))
        try:
            with contextlib.redirect_stdout(sys.stderr):  # Standard output is the command's.
                click.get_current_context().obj = [*map(load_plugin, dict.fromkeys(plugins))]
            command(*args, options=options, **kwargs)
        except Exception as error:
            if blamed := blame_plugin(error, plugins):
                raise blamed  # noqa: B904 (it may be the same one)
            raise

    define = click.option(
        "-D",
        "params",
        metavar="NAME=VALUE",
        multiple=True,
        callback=_param_values,
        help="Override a param of the program.",
    )
    replicas = click.option(
        "--replicas",
        metavar="N",
        type=click.IntRange(min=1),
        help="Override the program's number of replicas.",
    )
    ipus = click.option(
        "--ipus",
        metavar="N",
        type=click.IntRange(min=1),
        help="Cut the program into N pipeline stages; 1 removes its placement.",
    )
    target = click.option(
        "--target", metavar="NAME", help="Compile for this CPU, or for a GPU: cuda, or cuda+tf32."
    )
    plugin = click.option(
        "--plugin",
        "plugins",
        metavar="FILE.py",
        multiple=True,
        type=click.Path(path_type=Path),
        help="Run this Python file, for its custom ops and host functions.",
    )
    return define(shape_option(replicas(ipus(target(plugin(with_options))))))


def shape_option[Command: Callable[..., object]](command: Command) -> Command:
    """Give a command the argument `shapes`."""
    return click.option(
        "--shape",
        "shapes",
        metavar="INPUT=1x128",
        multiple=True,
        callback=_shapes,
        help="Give the sizes of an ONNX model's input.",
    )(command)


def _shapes(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for name, text in assignments(context, option, texts).items():
        sizes = re.split(r"\s*[xX,]\s*", text.strip("[]() ,"))
        if not all(re.fullmatch("[0-9]{1,18}", size) for size in sizes):
            raise click.BadParameter(f"expected sizes such as 1x128 for `{name}`, found `{text}`")
        shapes[name] = tuple(map(int, sizes))
    return shapes


def dot_options[Command: Callable[..., object]](command: Command) -> Command:
    """Give a command the arguments `dot_checks` and `dot_dir`."""
    checks = click.option(
        "--dot-checks", metavar="NAMES", help="Draw the graph at these checkpoints, FINAL or ALL."
    )
    folder = click.option(
        "--dot-dir", metavar="DIR", type=click.Path(path_type=Path), help="Write DIR/NAME.dot."
    )
    return checks(folder(command))


def assignments(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, str]:
    """The click callback of an option that is repeated in the form `NAME=VALUE`."""
    values: dict[str, str] = {}
    for text in texts:
        name, _, value = text.partition("=")
        if not name or not value:
            raise click.BadParameter(f"expected {option.metavar}, found `{text}`")
        if name in values:
            raise click.BadParameter(f"`{name}` is given twice")
        values[name] = value
    return values


def _param_values(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, object]:
    return {name: Expression(text) for name, text in assignments(context, option, texts).items()}


def _describe_bug(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return (
        f"error: this is a bug in ipuc: {type(error).__name__}: {error} "
        f"({Path(frame.filename).name}:{frame.lineno})\n"
        "hint: please report it, with what the command prints under IPUC_TRACEBACK=1"
    )


def _replace_closed_streams() -> None:
    """Python has None for a stream that the caller closed, as `>&-` does."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open("w"))  # noqa: SIM115


def _discard_output() -> None:
    """Keep Python from trying again, as it exits, to write what standard output refused."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def fail(status: int, message: str) -> NoReturn:
    if ranks := click.get_current_context().meta.get(RANKS):
        ranks.give_way()
        message += f"\nnote: this was on rank {ranks.rank}" * bool(ranks.rank)
    if os.environ.get("IPUC_TRACEBACK") == "1":
        traceback.print_exc()
    click.echo(message_for(sys.stderr, message), err=True)
    if ranks:
        ranks.abort(status)
    sys.exit(status)
