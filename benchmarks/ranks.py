"""A contender that is several processes of one thread each, which `mpiexec` starts on loopback."""

import atexit
import contextlib
import importlib
import os
import subprocess
import sys
import tempfile
from multiprocessing.connection import Client, Listener
from pathlib import Path

import numpy as np

from benchmarks.contenders import Call, Case
from benchmarks.process import ONE_THREAD

RANKS = 2
# MPI would use shared memory within a machine, which gloo cannot.
_OVER_TCP = {
    "MPIR_CVAR_NOLOCAL": "1",
    "MPIR_CVAR_CH4_NETMOD": "ofi",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
}


def in_ranks(module: str, case: Case) -> Call:
    """Each rank calls the module's `prepare_rank(case, rank, folder)`. Outputs gain their axis."""
    stack = contextlib.ExitStack()
    atexit.register(stack.close)
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    mpiexec = [
        str(Path(sys.executable).with_name("mpiexec")),
        "-hosts",
        "127.0.0.1",
        "-iface",
        "lo",
    ]
    command = [*mpiexec, "-n", str(RANKS), sys.executable, "-m", __name__, module, folder]
    settings = os.environ | ONE_THREAD | _OVER_TCP
    with Listener(f"{folder}/socket") as listener:
        stack.enter_context(subprocess.Popen(command, stdin=subprocess.DEVNULL, env=settings))
        joined = [stack.enter_context(listener.accept()) for _ in range(RANKS)]
    ranks = sorted(joined, key=lambda each: each.recv())
    for rank in ranks:
        rank.send(case)

    def call() -> list[np.ndarray]:
        for rank in ranks:
            rank.send(None)
        return [np.stack(each, 1) for each in zip(*(rank.recv() for rank in ranks), strict=True)]

    return call


def _serve(module: str, folder: str) -> None:
    with Client(f"{folder}/socket") as parent, contextlib.suppress(EOFError):
        parent.send(rank := int(os.environ["PMI_RANK"]))
        call = importlib.import_module(module).prepare_rank(parent.recv(), rank, folder)
        while True:
            parent.recv()
            parent.send(list(call()))


if __name__ == "__main__":
    _serve(*sys.argv[1:])
