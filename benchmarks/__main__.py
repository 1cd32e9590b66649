"""Time ipuc beside its rivals, and print the medians. A ratio above 1 means that ipuc is faster."""

import argparse
import tempfile
from fnmatch import fnmatch
from pathlib import Path

from benchmarks import report
from benchmarks.ops.race import race_ops
from benchmarks.ops.rows import Row
from benchmarks.ops.tables import ROWS
from benchmarks.peak import peak_flops
from benchmarks.race import Rules, race
from benchmarks.wide.rows import ROWS as WIDE
from benchmarks.workloads import GPU_WORKLOADS, HEADLINE, WORKLOADS, Workload

_LEAST_PEAK = (
    "wait for the machine to reach this FMA peak, and repeat a turn after which it doesn't"
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", help="names, or patterns like 'op-*-large-*' (default: the workloads)")
    add("--list", action="store_true", help="print the name of every row")
    add("--rounds", type=int, help="turns for each contender (default: 7, or 3 for an op)")
    add("--seconds", type=float, help="the length of a turn (default: 0.3, or 0.015 for an op)")
    add("--dtype", choices=["f16", "bf16", "f32", "f64"], default="f32", help="of the ops' floats")
    add("--one-core", action="store_true", help="one thread and CPU time, for a busy machine")
    add("--least-peak", type=float, default=0, metavar="GFLOP/S", help=_LEAST_PEAK)
    options = parser.parse_args()
    names = [each.name for each in (*WORKLOADS, *GPU_WORKLOADS)]
    names += [each.name for each in ROWS] + [*WIDE]
    if options.list:
        print(*names, sep="\n")
        return
    for row in options.rows:
        if not any(fnmatch(name, row) for name in names):
            parser.error(f"no row is named {row}; --list shows them")
    patterns = options.rows or [each.name for each in WORKLOADS]
    chosen = {name for name in names if any(fnmatch(name, row) for row in patterns)}

    def rules(rounds: int, seconds: float) -> Rules:
        rounds, seconds = options.rounds or rounds, options.seconds or seconds
        return Rules(options.one_core, rounds, seconds, options.least_peak * 1e9)

    if workloads := [each for each in (*WORKLOADS, *GPU_WORKLOADS) if each.name in chosen]:
        _time_workloads(workloads, rules(7, 0.3))
    for name in (name for name in WIDE if name in chosen):
        with tempfile.TemporaryDirectory() as folder:
            for line in WIDE[name](Path(folder)):
                print(report.wide_line(line), flush=True)
    if rows := [each._replace(dtype=options.dtype) for each in ROWS if each.name in chosen]:
        _time_ops(rows, rules(3, 0.015))


def _time_workloads(workloads: list[Workload], rules: Rules) -> None:
    threads, timed = rules.threads, {}
    peak = peak_flops(threads)
    print(report.WORKLOAD_HEADER)
    for workload in workloads:
        timed[workload.name], flops = race(workload, rules)
        peak = max(peak, peak_flops(threads))  # A peak taken in a slow spell would flatter a row.
        at_peak = 0 if workload.processor else flops / peak
        print(report.workload_line(workload, timed[workload.name], at_peak), flush=True)
    print(f"peak: {peak / 1e9:.0f} GFLOP/s")
    if all(each.name in timed for each in HEADLINE):
        print(report.mean_line([timed[each.name] for each in HEADLINE]))


def _time_ops(rows: list[Row], rules: Rules) -> None:
    print(report.OP_HEADER)
    timed, faults = {}, []
    for name, result in race_ops(rows, rules):
        if isinstance(result, str):
            faults.append(f"{name}: {result}")
        else:
            timed[name] = result
            print(report.op_line(name, result), flush=True)
    if len(timed) > 1:
        print(f"\n{report.op_summary(timed)}")
    if faults:
        raise SystemExit("\n".join(faults))


if __name__ == "__main__":
    main()
