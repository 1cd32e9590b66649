"""Time ipuc beside its rivals, and print the medians. A ratio above 1 means that ipuc is faster."""

import argparse
import sys
from fnmatch import fnmatch
from statistics import median

from benchmarks.race import race
from benchmarks.workloads import WORKLOADS, Workload

_ROW = "{:<22} {:<8} {:>9}  {:<6} {:>9} {:>6}  {:<11} {}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", help="names, or patterns like 'matmul-*' (default: all)")
    parser.add_argument("--rivals", default=sys.executable, help="the rivals' Python interpreter")
    parser.add_argument("--rounds", type=int, default=7, help="turns for each contender")
    parser.add_argument("--seconds", type=float, default=0.3, help="the length of a turn")
    options = parser.parse_args()
    names = [each.name for each in WORKLOADS]
    for row in options.rows:
        if not any(fnmatch(name, row) for name in names):
            parser.error(f"no row is named {row}; there are {', '.join(names)}")

    print(_ROW.format("workload", "per", "ipuc", "rival", "", "ratio", "by round", "target"))
    for workload in WORKLOADS:
        if any(fnmatch(workload.name, row) for row in options.rows or ["*"]):
            times = race(workload, options.rivals, options.rounds, options.seconds)
            print(_row(workload, times), flush=True)


def _row(workload: Workload, times: dict[str, list[float]]) -> str:
    rival = min(workload.rivals, key=lambda name: median(times[name]))
    ours, theirs = median(times["ipuc"]), median(times[rival])
    ratios = [b / a for a, b in zip(times["ipuc"], times[rival], strict=True)]
    ratio, target = theirs / ours, workload.target
    return _ROW.format(
        workload.name,
        workload.unit,
        _duration(ours),
        rival,
        _duration(theirs),
        f"{ratio:.2f}x",
        f"{min(ratios):.2f}-{max(ratios):.2f}",
        f"{target:g}x {'met' if ratio >= target else 'MISSED'}" if target else "",
    ).rstrip()


def _duration(seconds: float) -> str:
    return f"{seconds * 1e6:.3g} µs" if seconds < 999e-6 else f"{seconds * 1e3:.3g} ms"


if __name__ == "__main__":
    main()
