"""The tables that the benchmarks print. A ratio above 1 means that ipuc is faster."""

from statistics import geometric_mean, median

from benchmarks.race import Times
from benchmarks.wide.measures import Line
from benchmarks.workloads import Workload

_ROW = "{:<22} {:<8} {:>9} {:>5}  {:<13} {:>9} {:>6}  {:<11} {}"
_OP_ROW = "{:<50} {:>9} {:>9} {:>7}"
_WORST = 15
_OP_TARGET = 1
_NEAR_PEAK = 0.88

WORKLOAD_HEADER = _ROW.format(
    "workload", "per", "ipuc", "peak", "rival", "", "ratio", "by round", "target"
)
OP_HEADER = _OP_ROW.format("op (backward rows include the forward pass)", "ipuc", "torch", "ratio")


def fastest_rival(times: Times) -> str:
    return min([*times][1:], key=lambda name: median(times[name]))


def workload_line(workload: Workload, times: Times, peak_seconds: float) -> str:
    """`peak_seconds` is what its products would take at the machine's peak."""
    ours, rival = next(iter(times.values())), fastest_rival(times)
    ratios = [b / a for a, b in zip(ours, times[rival], strict=True)]
    ratio, target, share = _ratio(times, rival), workload.target, peak_seconds / median(ours)
    is_met = ratio >= (target or 0) or share >= _NEAR_PEAK
    return _ROW.format(
        workload.name,
        workload.unit,
        _duration(ours),
        f"{share:.0%}" if share else "",
        rival,
        _duration(times[rival]),
        f"{ratio:.2f}x",
        f"{min(ratios):.2f}-{max(ratios):.2f}",
        f"{target:g}x {'met' if is_met else 'MISSED'}" if target else "",
    ).rstrip()


def mean_line(rows: list[Times]) -> str:
    mean = geometric_mean(_ratio(times, fastest_rival(times)) for times in rows)
    return f"geometric mean of the {len(rows)} headline rows: {mean:.2f}x"


def wide_line(line: Line) -> str:
    ours = f"{line.what:<30} {_figure(line.ours):>8} {line.unit:<4}"
    if not line.rival:
        return ours.rstrip()
    ratio = line.theirs / line.ours
    verdict = f"{line.target:g}x {'met' if ratio >= line.target else 'MISSED'}"
    return f"{ours} {line.rival:<14} {_figure(line.theirs):>8} {ratio:>6.2f}x  {verdict}"


def op_line(name: str, times: Times) -> str:
    return _OP_ROW.format(name, *map(_duration, times.values()), f"{_ratio(times):.2f}x")


def op_summary(rows: dict[str, Times]) -> str:
    """Each family, and then the slowest rows, both with the worst first."""
    ranked = sorted(rows, key=lambda name: _ratio(rows[name]))
    families: dict[str, list[float]] = {}
    for name in ranked:
        families.setdefault(name.split("-")[1], []).append(_ratio(rows[name]))
    everything = [_ratio(rows[name]) for name in ranked]
    lines = [f"{'family':<14} rows   worst  geometric mean"]
    for family, ratios in (families | {"all": everything}).items():
        lines.append(
            f"{family:<14} {len(ratios):>4} {ratios[0]:>6.2f}x {geometric_mean(ratios):>6.2f}x"
        )
    slow = sum(ratio < _OP_TARGET for ratio in everything)
    lines += ["", f"{slow} of {len(rows)} rows are under {_OP_TARGET}x. The slowest:"]
    return "\n".join(lines + [op_line(name, rows[name]) for name in ranked[: max(slow, _WORST)]])


def _ratio(times: Times, rival: str = "torch") -> float:
    return median(times[rival]) / median(next(iter(times.values())))


def _figure(number: float) -> str:
    return f"{number:.3g}" if number < 999 else f"{number:,.0f}"


def _duration(rounds: list[float]) -> str:
    seconds = median(rounds)
    return f"{seconds * 1e6:.3g} µs" if seconds < 999e-6 else f"{seconds * 1e3:.3g} ms"
