"""ipuc, through `Session.run`."""

import ipuc
from benchmarks.contenders import Call, Case


def prepare(case: Case) -> Call:
    session, inputs, output = ipuc.Session(case.bundle), case.inputs, case.output
    return lambda: session.run(inputs)[output]
