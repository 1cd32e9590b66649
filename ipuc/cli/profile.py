"""A profile as a table."""

from pathlib import Path

from ipuc.cli.display import duration, printable, table
from ipuc.runtime.profile import Cost, Profile

_MOST_ROWS = 40
_WIDEST = 70


def profile_table(profile: Profile) -> str:
    costs = profile.costs()
    total = sum(cost.seconds for cost in costs)
    rows = [["kernel", "calls", "time", "share", "GFLOP/s", "GB/s", "wait", "source", "work"]]
    rows += [_row(cost, total) for cost in costs[:_MOST_ROWS]]
    lines = [f"profile: {duration(total)} in kernels; time and wait are for one call", table(rows)]
    if rest := costs[_MOST_ROWS:]:
        share = sum(cost.seconds for cost in rest) / total
        lines.append(f"  and {len(rest)} more kernels, with {share:.1%} together")
    return "\n".join(lines)


def _row(cost: Cost, total: float) -> list[str]:
    site, each = cost.site, max(cost.seconds / cost.calls, 1e-9)
    return [
        site.kernel.removeprefix("kernel_"),
        str(cost.calls),
        duration(each),
        f"{cost.seconds / total:.1%}",
        f"{site.flops / each / 1e9:.0f}" if site.flops else "",
        f"{site.bytes / each / 1e9:.0f}",
        duration(cost.waiting / cost.calls) if cost.waiting else "",
        f"{printable(Path(site.span.file).name)}:{site.span.line}" if site.span else "",
        site.work if len(site.work) <= _WIDEST else f"{site.work[: _WIDEST - 3]}...",
    ]
