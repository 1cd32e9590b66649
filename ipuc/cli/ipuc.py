"""The `ipuc` command. Each subcommand imports what it needs, and no more."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import click

from ipuc.cli.common import USER_FAULT, compile_options, reporting_faults
from ipuc.errors import Error, nearest
from ipuc.files import read_text, replacing
from ipuc.version import __version__

_PATH = click.Path(path_type=Path)
_file = click.argument("file", type=_PATH)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="ipuc")
def main() -> None:
    """Check, transform and compile tensor programs. `ipurun` runs them."""


@main.command()
@_file
@compile_options
@reporting_faults
def check(
    file: Path, params: Mapping[str, object], replicas: int | None, target: str | None
) -> None:
    """Parse and verify a program, its gradients included."""
    from ipuc.codegen.targets import find_target
    from ipuc.compiler.frontend import read_module, run_passes

    if target:
        find_target(target)
    run_passes(read_module(file, params, replicas), ["autodiff"])
    click.echo(f"{file}: ok")


@main.command()
@click.argument("files", metavar="FILE...", type=_PATH, nargs=-1, required=True)
@click.option("--check", "only_check", is_flag=True, help="Change nothing; fail if a file would.")
@reporting_faults
def fmt(files: tuple[Path, ...], only_check: bool) -> None:
    """Rewrite programs in the standard layout, with their comments."""
    from ipuc.bundle.archive import is_bundle
    from ipuc.text.formatter import format_text

    for file in filter(is_bundle, files):
        raise Error(f"{file} is a bundle, not text", hint="`ipuc opt` prints the program in it")
    texts = {file: read_text(file) for file in files}
    formatted = {file: format_text(text, str(file)) for file, text in texts.items()}
    changed = [file for file in texts if formatted[file] != texts[file]]
    for file in changed:
        if not only_check:
            _write(file, formatted[file])
        click.echo(f"{file}: {'is not in the standard layout' if only_check else 'rewritten'}")
    if changed and only_check:
        raise click.exceptions.Exit(USER_FAULT)


@main.command()
@_file
@click.option("--pass", "passes", metavar="NAMES", multiple=True, help="autodiff or simplify.")
@click.option(
    "--emit",
    type=click.Choice(["ir", "schedule", "loops", "llvm", "asm"]),
    default="ir",
    help="Print a later stage of compilation instead of the IR.",
)
@click.option("-o", "output", type=_PATH, help="Write to this file.")
@compile_options
@reporting_faults
def opt(
    file: Path,
    passes: tuple[str, ...],
    emit: str,
    output: Path | None,
    params: Mapping[str, object],
    replicas: int | None,
    target: str | None,
) -> None:
    """Print a program after some passes. What it prints parses and runs again."""
    from ipuc.compiler.frontend import PASSES, UNSUPPORTED_PASSES, read_module, run_passes
    from ipuc.text.printer import print_module

    names = [name.strip() for listed in passes for name in listed.split(",")]
    for name in names:
        if name in UNSUPPORTED_PASSES:
            raise click.BadParameter(
                f"`{name}` is not supported in this release", param_hint="--pass"
            )
        if name not in PASSES:
            hint = nearest(name, PASSES) or f"the passes are {', '.join(PASSES)}"
            raise click.BadParameter(f"there is no pass `{name}`; {hint}", param_hint="--pass")
    source = read_module(file, params, replicas)
    module = run_passes(source, names)
    if emit == "ir":
        text = print_module(module, output.parent if output else None)
    else:
        from ipuc.codegen.targets import find_target
        from ipuc.compiler.listings import listing

        text = listing(module, emit, find_target(target))
    if output is None:
        click.echo(text, nl=False)
    else:
        _refuse_overwriting(source.files, output)
        _write(output, text)


@main.command(name="compile")
@_file
@click.option("-o", "output", type=_PATH, help="The bundle. By default, FILE as .ipux.")
@compile_options
@reporting_faults
def compile_(file: Path, output: Path | None, **options: Any) -> None:
    """Compile a program to a bundle of native code."""
    from ipuc.session import compile

    bundle = compile(file, **options)
    output = output or file.with_suffix(".ipux")
    _refuse_overwriting(bundle.files, output)
    bundle.save(output)
    click.echo(f"{output}: {', '.join(bundle.signature.entries)}, for {bundle.code.cpu}", err=True)


@main.command()
@_file
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@compile_options
@reporting_faults
def inspect(file: Path, as_json: bool, **options: Any) -> None:
    """Show a bundle's or a program's streams, variables, memory and target. Nothing is run."""
    from ipuc.cli.inspection import as_text, describe
    from ipuc.session import open_bundle

    facts = describe(open_bundle(file, **options))
    click.echo(json.dumps(facts, indent=2) if as_json else as_text(facts))


def _refuse_overwriting(program_files: Iterable[Path], output: Path) -> None:
    from ipuc.runtime.manifest.document import File
    from ipuc.runtime.manifest.ledger import Ledger, Use

    Ledger(program_files).check_spares_originals(Use(File(output), "-o"))


def _write(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())
