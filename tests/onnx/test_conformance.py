"""A fixed sample of the onnx package's node tests. `make test-onnx` runs them all."""

import zlib

from tests.onnx.conformance import cases, outcome


def test_none_is_wrong_and_most_pass():
    outcomes = {name: outcome(name) for name in cases() if zlib.crc32(name.encode()) % 12 == 0}
    assert {name: why for name, (kind, why) in outcomes.items() if kind == "wrong"} == {}
    assert sum(kind == "passed" for kind, _ in outcomes.values()) > 0.8 * len(outcomes)
