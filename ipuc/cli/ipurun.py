"""The `ipurun` command. Its work is imported last, inside the guard against faults and Ctrl-C."""

import contextlib
import gc
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from ipuc.bundle.abi import MOST_RUNS
from ipuc.bundle.ranks import ALONE
from ipuc.cli.common import RANKS, assignments, compile_options, dot_options, reporting_faults
from ipuc.cli.launch import as_a_rank
from ipuc.version import __version__

_PATH = click.Path(path_type=Path, readable=False)


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("program", type=_PATH)
@click.argument("manifest", type=_PATH, required=False)
@click.option(
    "-i",
    "--input",
    "inputs",
    metavar="STREAM=FILE",
    multiple=True,
    callback=assignments,
    help="Feed a stream from a file.",
)
@click.option("-o", "--output", "folder", metavar="DIR", type=_PATH, help="Write DIR/STREAM.npy.")
@click.option(
    "--buffer-file",
    "buffer_files",
    metavar="BUFFER=FILE",
    multiple=True,
    callback=assignments,
    help="Keep a remote buffer in a .npy file, which is changed in place.",
)
@click.option("--entry", metavar="NAME", help="Run this entry.  [default: main]")
@click.option("--runs", metavar="N", type=click.IntRange(0, MOST_RUNS), help="Make N runs.")
@click.option(
    "--resume", is_flag=True, help="Go on from the manifest's checkpoint, if there is one."
)
@click.option("--threads", metavar="N", type=click.IntRange(min=1), help="Use N worker threads.")
@click.option("--reference", is_flag=True, help="Use the NumPy evaluator, not native code.")
@click.option("--json", "as_json", is_flag=True, help="Print the outputs as one JSON object.")
@click.option("--bench", is_flag=True, help="Time a run, making up inputs that are not given.")
@click.option("--profile", is_flag=True, help="Print the time and the speed of each kernel.")
@click.option(
    "--trace", metavar="FILE", type=_PATH, help="Profile, and write a trace for Perfetto."
)
@click.option("--check", is_flag=True, help="Hold each run against the evaluator.")
@click.option("--trap-nan", is_flag=True, help="Stop at the op that makes a NaN or an infinity.")
@click.option("--no-cache", is_flag=True, help="Neither read nor write the compile cache.")
@dot_options
@click.version_option(__version__, prog_name="ipurun", message="%(prog)s %(version)s")
@reporting_faults
@as_a_rank
@compile_options
def main(**arguments: Any) -> None:
    """Run PROGRAM, a bundle or an .ipuir file, on the data that MANIFEST describes.

    Without a manifest, a program that needs inputs lists them, with a manifest to start from.
    """
    if not (arguments["reference"] or arguments["check"]) and "numpy" not in sys.modules:
        # Its threads would spin as NumPy loads, on the cores that the workers are about to need.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with _uncollected():
        from ipuc.cli.running import run

    context = click.get_current_context()
    run(plugins=context.obj, ranks=context.meta[RANKS] or ALONE, **arguments)


@contextlib.contextmanager
def _uncollected() -> Iterator[None]:
    """Modules are never garbage, and searching them for it takes a tenth of a short run."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
