"""ipuc, with a replica on each of two ranks."""

from functools import partial

from benchmarks.contenders import Array, Call, Case
from benchmarks.ranks import in_ranks
from ipuc.runtime.feeding.sinks import KeepAll, allocate
from ipuc.session import open_machine

prepare = partial(in_ranks, __name__)


def prepare_rank(case: Case, rank: int, folder: str) -> Call:
    from ipuc.runtime.mpi import MpiRanks

    machine = open_machine(case.bundle, threads=1, ranks=MpiRanks())
    entry = machine.signature.entries["main"]
    own = {name: entry.inputs[name].own(array).copy() for name, array in case.inputs.items()}

    def call() -> list[Array]:
        losses = allocate(entry.outputs["loss"].together, steps := len(own["x"]))
        sources = {name: iter([array]) for name, array in own.items()}
        machine.execute(entry, steps, sources, {"loss": KeepAll(losses)})
        return [losses[:, 0]]

    return call
