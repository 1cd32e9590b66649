"""What `ipurun` prints: a table for each document, or one JSON object at the end."""

import math
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING

import click
import numpy as np

from ipuc.cli.colours import message_for
from ipuc.cli.display import duration, nested_lists, printable, summary, table
from ipuc.dtypes import Array, TensorType
from ipuc.errors import counted, harmless
from ipuc.runtime.manifest.document import Output
from ipuc.runtime.manifest.jobs import Job, Outcome

if TYPE_CHECKING:
    from ipuc.cli.bench import Timing


class Report:
    def __init__(self, as_json: bool, is_silent: bool) -> None:
        self._as_json, self.is_silent = as_json or is_silent, is_silent
        self._outputs: dict[str, Array] = {}
        self._timings: dict[str, Timing] = {}
        self.has_mismatches = False

    def add_outcome(self, job: Job, outcome: Outcome, seconds: float) -> None:
        if self._as_json:
            self._outputs |= outcome.outputs
        else:
            runs = counted(outcome.runs - (job.place.runs if job.place else 0), "run")
            runs += f", after the checkpoint's {job.place.runs}," if job.place else ""
            click.echo(f"{printable(job.entry.name)}: {runs} in {duration(seconds)}")
            if outcome.outputs:
                click.echo(_output_table(outcome, job.document.outputs))
        if outcome.warning:
            click.echo(harmless(f"warning: {outcome.warning}"), err=True)
        for mismatch in outcome.mismatches.values():
            click.echo(message_for(sys.stderr, str(mismatch)), err=True)
            self.has_mismatches = True

    def add_timing(self, entry: str, timing: Timing, outputs: Mapping[str, Array]) -> None:
        if self._as_json:
            self._outputs |= outputs
            self._timings[entry] = timing
            return
        click.echo(
            f"{printable(entry)}: median {duration(timing.median)} a run, "
            f"spread {duration(timing.min)} to {duration(timing.max)} "
            f"({timing.samples} samples of {counted(timing.runs_per_sample, 'run')})"
        )

    def finish(self) -> None:
        if self.is_silent or not self._as_json:
            return
        import json

        whole = {"outputs": {name: _json_value(array) for name, array in self._outputs.items()}}
        if self._timings:
            whole["bench"] = {entry: timing._asdict() for entry, timing in self._timings.items()}
        click.echo(json.dumps(whole, allow_nan=False))


def _output_table(outcome: Outcome, requests: Mapping[str, Output]) -> str:
    rows = [["output", "type", "values", ""]]
    for name, array in outcome.outputs.items():
        request = requests.get(name, Output())
        notes = [f"in {printable(str(file.path))}" for file in request.files]
        if request.expect is not None:
            notes.insert(0, "NOT as expected" if name in outcome.mismatches else "as expected")
        rows.append([printable(name), str(TensorType.of(array)), summary(array), ", ".join(notes)])
    return table(rows)


def _json_value(array: Array) -> object:
    lists = nested_lists(array)
    return lists if np.isfinite(array).all() else _name_specials(lists)


def _name_specials(value: object) -> object:
    """JSON has no NaN or infinity. Python's `float` and JavaScript's `Number` read these names."""
    if isinstance(value, list):
        return [_name_specials(item) for item in value]
    if not isinstance(value, float) or math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
