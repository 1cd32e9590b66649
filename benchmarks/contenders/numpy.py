"""NumPy, with the BLAS that its wheel brings."""

from benchmarks.contenders import Call, Case


def prepare(case: Case) -> Call:
    a, b = case.inputs["a"], case.inputs["b"]
    return lambda: [a @ b]
