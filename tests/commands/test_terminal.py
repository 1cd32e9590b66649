"""`ipurun` on a terminal: the progress bar, and Ctrl-C."""

import os
import pty
import re
import select
import signal
import subprocess
from pathlib import Path

import pytest

from tests.commands.support import IPURUN, SAMPLES, write

HUNG = 120
"""Seconds after which a command that says nothing is taken to hang."""

ENDLESS = """
d2h_stream y: f32[]

graph main {
  x = zeros(f32[256, 256])
  while (sum(x) < 1) { x <- x @ x }
  host_store(y, sum(x))
}
"""

TRAINING = """
inputs:
  pixels: {random: normal}
  labels: {random: uniform, high: 10}
runs: 1000000000
outputs: {loss: {keep: final}}
variables: {save: out.safetensors}
"""


def read(terminal):
    assert select.select([terminal], [], [], HUNG)[0], "the command hangs"
    try:
        return os.read(terminal, 4096)
    except OSError:  # How Linux says that the other side has closed.
        return b""


def interrupt(*arguments):
    """Run until the bar shows, then interrupt. Gives the status and all that was shown."""
    terminal, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100", "NO_COLOR": "1"}
    process = subprocess.Popen(
        [*IPURUN, *arguments],
        stderr=theirs,
        env=environment,
    )
    os.close(theirs)
    try:
        shown = b""
        while b"left" not in shown:
            more = read(terminal)
            assert more, shown
            shown += more
        process.send_signal(signal.SIGINT)
        while more := read(terminal):
            shown += more
        return process.wait(HUNG), shown.decode()
    finally:
        process.kill()
        process.wait()
        os.close(terminal)


@pytest.mark.parametrize("threads", ["1", "3"])
def test_ctrl_c_ends_an_endless_loop(threads):
    status, shown = interrupt(write("p.ipuir", ENDLESS), "--threads", threads)
    assert status == 130
    assert shown.rstrip().endswith("interrupted")
    assert "Traceback" not in shown


def test_training_shows_its_progress_and_ends_on_ctrl_c():
    status, shown = interrupt(SAMPLES / "digits.ipuir", write("m.yaml", TRAINING))
    assert status == 130
    assert re.search(r"main .*[\d,]+/1,000,000,000 runs, [\d,.]+/s, .* left", shown)
    assert shown.rindex("\x1b[?25h") > shown.rindex("\x1b[?25l"), "the cursor stays hidden"
    assert not Path("out.safetensors").exists()
