"""What the two commands share: how they end on a fault, and the options of compilation."""

import functools
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn, ParamSpec, TypeVar

import click

from ipuc.errors import Error

_Parameters = ParamSpec("_Parameters")
_Command = TypeVar("_Command", bound=Callable[..., object])

USER_FAULT = 1
BUG = 70
INTERRUPTED = 130
BROKEN_PIPE = 141


def reporting_faults(command: Callable[_Parameters, None]) -> Callable[_Parameters, None]:
    """Turn whatever a command raises into a message and an exit status.

    It goes directly above the function, below click's decorators.
    """

    @functools.wraps(command)
    def guarded(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> None:
        _replace_closed_streams()
        try:
            command(*args, **kwargs)
            sys.stdout.flush()  # A closed pipe must show here, and not as Python exits.
        except (click.ClickException, click.exceptions.Exit):
            raise
        except Error as error:
            _fail(USER_FAULT, str(error))
        except MemoryError as error:
            _fail(USER_FAULT, f"error: out of memory. {error}".rstrip(". "))
        except (KeyboardInterrupt, click.Abort):
            _fail(INTERRUPTED, "interrupted")
        except BrokenPipeError:
            _discard_output()
            sys.exit(BROKEN_PIPE)
        except OSError as error:
            _discard_output()  # It may be what failed, as on a full disk.
            _fail(USER_FAULT, f"error: {error}")
        except Exception as error:
            _fail(BUG, _describe_bug(error))

    return guarded


def compile_options(command: _Command) -> _Command:
    """Give a command the arguments `params`, `replicas` and `target`."""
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
    target = click.option("--target", metavar="CPU", help="Compile for this CPU, not the host's.")
    return define(replicas(target(command)))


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
    if not texts:
        return {}
    from ipuc.text.loader import param_value

    return {name: param_value(text) for name, text in assignments(context, option, texts).items()}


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


def _fail(status: int, message: str) -> NoReturn:
    if os.environ.get("IPUC_TRACEBACK") == "1":
        traceback.print_exc()
    click.echo(message, err=True)
    sys.exit(status)
