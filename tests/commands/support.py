"""What the tests of the commands share."""

import json
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "samples"
ADD_MUL = SAMPLES / "add_mul.ipuir"

IPURUN = [sys.executable, "-c", "from ipuc.cli.ipurun import main; main()"]

LOOKUP = """\
h2d_stream i: i32[]
d2h_stream y: f32[]
var table: f32[3] = [10, 20, 30]

graph main {
  host_store(y, table[host_load(i)])
}
"""


def write(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def outputs(result):
    return json.loads(result.stdout)["outputs"]
