"""The work of `ipurun`."""

import contextlib
import json
import os
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click

from ipuc.bundle.archive import is_bundle
from ipuc.bundle.contents import Bundle
from ipuc.bundle.ranks import Ranks
from ipuc.bundle.signature import Machine
from ipuc.cli.common import USER_FAULT
from ipuc.cli.outputs import refuse_overwriting, show_remarks, write_dot_checks, write_text
from ipuc.cli.progress import progress_bar
from ipuc.cli.report import Report
from ipuc.errors import Error
from ipuc.files import STANDARD, make_folder
from ipuc.options import Options
from ipuc.plugins import Plugin, functions_in, have_defined_ops
from ipuc.runtime.compiled import CompiledMachine
from ipuc.runtime.feeding.streams import require_inputs
from ipuc.runtime.manifest.document import Document
from ipuc.runtime.manifest.jobs import Job, plan_jobs
from ipuc.runtime.manifest.ledger import check_writable, reads
from ipuc.runtime.manifest.overrides import override
from ipuc.runtime.manifest.places import checkpoints_reserved
from ipuc.session import open_bundle, open_machine, profiled_bundle


def run(
    program: Path,
    manifest: Path | None,
    inputs: dict[str, str],
    folder: Path | None,
    buffer_files: dict[str, str],
    entry: str | None,
    runs: int | None,
    as_json: bool,
    bench: bool,
    profile: bool,
    trace: Path | None,
    threads: int | None,
    reference: bool,
    check: bool,
    trap_nan: bool,
    no_cache: bool,
    resume: bool,
    dot_checks: str | None,
    dot_dir: Path | None,
    options: Options,
    plugins: Sequence[Plugin],
    ranks: Ranks,
) -> None:
    if bench and (folder is not None or resume or runs == 0):
        raise click.UsageError("--bench writes and resumes nothing, and needs at least one run")
    if folder == STANDARD:
        raise click.UsageError("-o names a folder; `--json` prints the outputs")
    if reference and (profile or trace):
        raise click.UsageError("--reference runs no kernels, so it has no profile")
    if (reference or check or trap_nan) and ranks.count > 1:
        raise click.UsageError("--reference, --check and --trap-nan need one process, not mpiexec")
    if (check and reference) or ((check or trap_nan) and (bench or profile or trace)):
        raise click.UsageError("--check needs native code, and neither it nor --trap-nan is timed")
    is_first = ranks.rank == 0  # It alone prints and writes.
    if manifest is not None and (manifest.suffix.lower() == ".ipuir" or is_bundle(manifest)):
        raise click.UsageError(f"{manifest} is a program, not a manifest; the program comes first")
    documents = _read_documents(manifest, entry, runs)
    files = {name: Path(os.path.expanduser(file)) for name, file in inputs.items()}
    report = Report(as_json, is_silent=not is_first)
    if is_first:
        write_dot_checks(program, options, dot_checks, dot_dir)
    if check or trap_nan:
        from ipuc.debugging.machines import debugging_machine

        machine = debugging_machine(program, options, threads, reference, check, trap_nan)
    else:
        source = (
            program if reference else _compiled(program, options, profile or bool(trace), no_cache)
        )
        show_remarks(source.remarks if isinstance(source, Bundle) and is_first else ())
        machine = open_machine(source, options, threads=threads, reference=reference, ranks=ranks)
    # What a plugin prints must not get into the JSON.
    with (
        contextlib.closing(machine),
        contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout),
    ):
        machine.bind_functions(functions_in(plugins, machine.signature.functions))
        documents = override(machine.signature, documents, files, folder)
        protected = [plugin.path for plugin in plugins] + ([manifest] if manifest else [])
        read = [use.file.path for document in documents for use in reads(document)]
        for name, file in buffer_files.items():
            if (
                bench
                and name in machine.signature.buffers
                and machine.signature.buffers[name].is_written
            ):
                raise click.UsageError(f"--bench would store its made-up data in {file}")
            refuse_overwriting([*machine.files, *protected, *read], Path(file), "--buffer-file")
            machine.attach_file(name, Path(os.path.expanduser(file)))
        if trace:
            refuse_overwriting([*machine.files, *protected, *read], trace, "--trace")
            check_writable(trace)
            protected.append(trace)
        if bench:
            from ipuc.cli.bench import benchmark

            for document in documents:
                report.add_timing(*benchmark(machine, document, runs))
        else:
            if manifest is None:
                _offer_manifest(machine, documents[0], as_json)
            if folder is not None and is_first:
                make_folder(folder)
            with checkpoints_reserved(documents if is_first else ()):
                _run(plan_jobs(machine, documents, protected, resume), report)
    report.finish()
    if isinstance(machine, CompiledMachine) and machine.profile and is_first:
        from ipuc.cli.profile import profile_table

        click.echo(profile_table(machine.profile), err=as_json)
        if trace:
            write_text(trace, json.dumps(machine.profile.trace()))
    if report.has_mismatches:
        raise click.exceptions.Exit(USER_FAULT)


def _compiled(program: Path, options: Options, profiled: bool, no_cache: bool) -> Bundle | Path:
    if profiled:
        return profiled_bundle(program, options)
    if is_bundle(program):
        return program
    # No key could hold all that Python code reads.
    if no_cache or have_defined_ops() or program == STANDARD:
        return open_bundle(program, options)
    from ipuc.cache.entries import cached

    return cached(program, options, lambda: open_bundle(program, options))


def _read_documents(manifest: Path | None, entry: str | None, runs: int | None) -> list[Document]:
    documents = [Document()]
    if manifest is not None:
        from ipuc.runtime.manifest.reading import read_manifest

        documents = read_manifest(manifest)
    changes: dict[str, Any] = {"entry": entry, "runs": runs}
    changes = {key: value for key, value in changes.items() if value is not None}
    if not changes:
        return documents
    if len(documents) > 1:
        raise click.UsageError(f"--entry and --runs need one document; {manifest} has several")
    spans = {key: span for key, span in documents[0].spans.items() if key not in changes}
    return [documents[0]._replace(spans=spans, **changes)]


def _offer_manifest(machine: Machine, document: Document, as_json: bool) -> None:
    """If inputs are missing, print a manifest where a redirection can catch it, and fail."""
    entry = machine.signature.entries[document.entry]
    try:
        require_inputs(entry, document.inputs, document.runs)
    except Error as error:
        from ipuc.cli.starter import starter_manifest

        if machine.ranks.rank == 0:
            click.echo(starter_manifest(entry, document), err=as_json)
        error.hint = "start from the manifest above, or use `-i STREAM=FILE` or `--bench`"
        raise


def _run(jobs: Iterable[Job], report: Report) -> None:
    for job in jobs:
        start = time.perf_counter()
        with progress_bar(job.entry.name, job.feed.runs) as progress:
            outcome = job.run(None if report.is_silent else progress)
        report.add_outcome(job, outcome, time.perf_counter() - start)
