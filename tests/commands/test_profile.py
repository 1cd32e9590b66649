"""`ipurun --profile` counts each kernel's calls, and changes no result."""

import json
import re
from pathlib import Path

import pytest

from tests.commands.support import outputs, write

PROGRAM = """\
d2h_stream y: f32[]
var w: f32[128, 128] = normal(std=0.1)

graph main {
  x = w
  repeat(7) { x <- tanh(x @ w) }
  host_store(y, sum(x))
}
"""


@pytest.mark.parametrize("name", ["p.ipuir", "p.ipux"])
def test_the_table_and_the_trace(ipuc, ipurun, name):
    ipuc("compile", write("p.ipuir", PROGRAM))
    result = ipurun(name, "--json", "--runs", 3, "--threads", 2, "--trace", "t.json")
    assert outputs(result) == outputs(ipurun(name, "--json", "--runs", 3))
    assert re.search(
        r" 21 .*% .* p\.ipuir:6 +\[128, 128\] over \[128\] .*batch_matmul", result.stderr
    )
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    products = [event for event in events if "batch_matmul" in event["name"]]
    assert sorted(event["tid"] for event in products) == [0] * 21 + [1] * 21
    assert all(event["dur"] > 0 and event["ts"] >= 0 for event in products)
    assert any(event["name"] == "barrier" for event in events)


def test_refusals(ipurun):
    write("p.ipuir", PROGRAM)
    assert "no profile" in ipurun("p.ipuir", "--profile", "--reference", status=2).stderr
    ipurun("p.ipuir", "--trace", "p.ipuir", status=1)
    assert Path("p.ipuir").read_text() == PROGRAM
