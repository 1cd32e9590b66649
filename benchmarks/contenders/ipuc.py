"""ipuc, through `Session.run`."""

import ipuc
from benchmarks.contenders import Call, Case, OpCase


def prepare(case: Case | OpCase) -> Call:
    session, inputs = ipuc.Session(case.bundle), case.inputs
    return lambda: session.run(inputs).values()
