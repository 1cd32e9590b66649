"""ipuc itself, on one thread."""

import ipuc
from benchmarks.contenders import Call, Case


def prepare(case: Case) -> Call:
    session = ipuc.Session(case.bundle, threads=1)
    return lambda: session.run(case.inputs).values()
