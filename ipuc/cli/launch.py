"""`ipurun` as one of the ranks that `mpiexec` starts."""

import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from ipuc.cli.common import RANKS, USER_FAULT, fail
from ipuc.errors import Error

if TYPE_CHECKING:
    from ipuc.runtime.mpi import MpiRanks

_COUNTS = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE")
_RANK = "PMIX_RANK"


def as_a_rank(command: Callable[..., None]) -> Callable[..., None]:
    """Join the other ranks first, so that a fault in any of them ends them all."""

    @functools.wraps(command)
    def joined(**arguments: Any) -> None:
        ranks = click.get_current_context().meta[RANKS] = _launched_ranks()
        try:
            command(**arguments)
        except click.UsageError as error:
            if ranks:
                fail(error.exit_code, f"error: {error.format_message()}")
            raise
        except (SystemExit, BrokenPipeError) as error:  # A plugin may call `sys.exit`.
            if ranks:
                fail(USER_FAULT, f"error: a rank left early: {error!r}")
            raise

    return joined


def _launched_ranks() -> MpiRanks | None:
    """None unless this process is one of several that must work together."""
    count = next((os.environ[name] for name in _COUNTS if name in os.environ), None)
    if count == "1" or (count is None and _RANK not in os.environ):
        return None
    try:
        from ipuc.runtime.mpi import MpiRanks
    except (ImportError, RuntimeError) as error:
        hint = "install it with `pip install 'ipuc[mpi]'`"
        raise Error(
            f"this is a launch on MPI, which cannot be loaded: {error}", hint=hint
        ) from None
    ranks = MpiRanks()
    if ranks.count == 1 and (count or os.environ[_RANK] != "0"):
        hint = "use the `mpiexec` of the MPI library that mpi4py loads"
        raise Error("several ranks were started, but this one cannot see the others", hint=hint)
    return ranks if ranks.count > 1 else None
