"""Runs the onnx package's node tests natively: `python -m tests.onnx.conformance [PATTERN]`."""

import sys
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatch
from functools import cache

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import ipuc
from ipuc.onnx import backend


@cache
def cases():
    with warnings.catch_warnings(action="ignore"):
        return {case.name: case for case in load_model_tests(kind="node")}


def outcome(name):
    """ "passed", "refused" or "wrong", and why. A crash is wrong. The comparison is onnx's own."""
    case = cases()[name]
    try:
        for inputs, outputs in case.data_sets:
            found = backend.prepare(case.model).run(inputs)
            expected = [
                onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)
                for x in outputs
            ]
            Runner.assert_similar_outputs(expected, found, rtol=case.rtol, atol=case.atol)
    except ipuc.Error as error:
        return "refused", " ".join(error.message.split())
    except Exception as error:
        return "wrong", f"{type(error).__name__}: {' '.join(str(error).split())}"
    return "passed", ""


def main(pattern="*"):
    names = [name for name in cases() if fnmatch(name, pattern)]
    counts = Counter()
    with ProcessPoolExecutor() as pool:
        for name, (kind, why) in zip(names, pool.map(outcome, names, chunksize=8), strict=True):
            counts[kind] += 1
            if why:
                print(f"{kind} {name}: {why[:300]}")
    shown = ", ".join(f"{counts[kind]} {kind}" for kind in ("passed", "refused", "wrong"))
    print(f"onnx {onnx.__version__}: {shown}; {counts['passed'] / len(names):.1%} of {len(names)}")
    return bool(counts["wrong"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
