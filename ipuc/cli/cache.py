"""The `ipuc cache` commands."""

import time

import click

from ipuc.cli.common import reporting_faults
from ipuc.errors import counted


@click.group()
def cache() -> None:
    """Show or empty the cache of the programs that `ipurun` has compiled."""


@cache.command(name="list")
@reporting_faults
def list_() -> None:
    """List the compiled programs, the most recently used first."""
    from ipuc.cache.entries import entries
    from ipuc.cache.folder import cache_folder, limit_bytes
    from ipuc.cli.display import printable, table

    folder = cache_folder()
    found = entries(folder)
    size = f"{sum(kept.size for kept, _ in found):,} of {limit_bytes():,} bytes"
    click.echo(f"{folder}: {counted(len(found), 'bundle')}, {size}")
    rows = [["last used", "bytes", "program", "options"]]
    for kept, record in found:
        used = time.strftime("%Y-%m-%d %H:%M", time.localtime(kept.last_used))
        request = (record.program, record.options) if record else ("unknown", "")
        rows.append([used, f"{kept.size:,}", *map(printable, request)])
    if found:
        click.echo(table(rows))


@cache.command()
@reporting_faults
def clear() -> None:
    """Remove them all."""
    from ipuc.cache.folder import cache_folder, trim

    folder = cache_folder()
    bundles = [each for each in trim(folder, room=-1) if each.path.suffix == ".ipux"]
    size = sum(each.size for each in bundles)
    click.echo(f"{folder}: removed {counted(len(bundles), 'bundle')}, {size:,} bytes")
