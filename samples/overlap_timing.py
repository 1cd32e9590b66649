"""Times slow_streams.ipuir with and without `overlap`, under callbacks that wait as for a disk."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import ipuc

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--wait", type=float, default=0.01, help="the seconds of each callback")
parser.add_argument("--runs", type=int, default=50)
wait, runs = vars(parser.parse_args()).values()

overlapped = Path(__file__).with_name("slow_streams.ipuir")
x, y = np.ones((2, 256, 256), np.float32)


def step_time(program, seconds):
    def slowly(array):
        time.sleep(seconds)
        return array

    callbacks = ipuc.Callbacks(on_input=lambda *_: slowly(x), on_output=lambda _: slowly(y))
    with ipuc.Session(program, threads=1) as session:
        start = time.perf_counter()
        session.run(callbacks, runs=runs)
        return f"{1e3 * (time.perf_counter() - start) / runs:.1f} ms a step"


with tempfile.TemporaryDirectory() as folder:
    serial = Path(folder, "serial.ipuir")
    serial.write_text(overlapped.read_text().replace("] overlap", "]"))
    print(f"compute alone: {step_time(serial, 0)}")
    print(f"with two callbacks of {1e3 * wait:g} ms: {step_time(serial, wait)}")
    print(f"the same, overlapped: {step_time(overlapped, wait)}")
