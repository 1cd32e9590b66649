"""Runs the rows of ops, with one process for ipuc and one for PyTorch throughout."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import ipuc
from benchmarks.contenders import Array, OpCase
from benchmarks.ops.rows import Row
from benchmarks.process import Unable
from benchmarks.race import Rules, Times, disagreement, enter, take_turns


def race_ops(rows: Sequence[Row], rules: Rules) -> Iterator[tuple[str, Times | str]]:
    """Each row's name with its times, or with the reason why it was not timed."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        ours, theirs = contenders = enter(stack, ["torch"], rules)
        for row in rows:
            try:
                case = case_of(row, folder)
                fault = op_disagreement(row, ours.start(case), theirs.start(case))
            except (ipuc.Error, Unable) as error:
                yield row.name, str(error)
                continue
            yield row.name, f"ipuc and torch {fault}" if fault else take_turns(contenders, rules)


def case_of(row: Row, folder: Path) -> OpCase:
    text, inputs = row.build()
    (source := folder / f"{row.name}.ipuir").write_text(text)
    ipuc.compile(source).save(bundle := source.with_suffix(".ipux"))
    return OpCase(bundle, row.torch, inputs, row.wrt)


def _moments(x: Array) -> Array:
    return np.array([x.mean(), x.std()])


def op_disagreement(row: Row, ours: list[Array], theirs: list[Array]) -> str | None:
    if not row.op.random:
        return disagreement(ours, theirs, row.tolerance)
    mine, other = ([_moments(x.astype(float)) for x in each] for each in (ours, theirs))
    return disagreement(mine, other, 6 / ours[0].size ** 0.5)
