"""`make fuzz`: checks random programs, and writes each failure, shrunk, to build/fuzz."""

import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import click

from tests.fuzz.checks import check, warm_up
from tests.fuzz.programs import random_program
from tests.fuzz.shrinking import shrink

FOLDER = Path("build/fuzz")


def try_seed(seed, shrinks):
    program = random_program(seed)
    if (failure := check(program)) is None:
        return "clean"
    if shrinks and failure.stage != "parse" and failure.kind != "hang":
        program = shrink(program, failure)
        failure = check(program) or failure
    FOLDER.mkdir(parents=True, exist_ok=True)
    notes = "".join(f"# {line}\n" for line in ": ".join(failure).splitlines())
    (path := FOLDER / f"{seed}.ipuir").write_text(program.text + notes)
    print(f"{path}: {' '.join(': '.join(failure).split())[:150]}", flush=True)
    return failure.stage


@click.command()
@click.option("--first", default=0, help="The first seed.")
@click.option("--count", default=20_000, help="How many programs.")
@click.option("--jobs", default=len(os.sched_getaffinity(0)), help="How many at once.")
@click.option("--shrink/--no-shrink", "shrinks", default=True)
def main(first, count, jobs, shrinks):
    warm_up()
    seeds, tally = range(first, first + count), Counter()
    with ProcessPoolExecutor(jobs, get_context("fork")) as pool:  # Each starts warm.
        for outcome in pool.map(try_seed, seeds, [shrinks] * count):
            tally[outcome] += 1
            if tally.total() % 1000 == 0 or tally.total() == count:
                print(f"{tally.total():,} programs: {dict(tally)}", flush=True)
    sys.exit(tally["clean"] != count)


main()
