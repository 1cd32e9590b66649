"""The `ipuc` command. Each subcommand imports what it needs, and no more."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from ipuc.cli.cache import cache
from ipuc.cli.colours import program_for
from ipuc.cli.common import USER_FAULT, compile_options, dot_options, reporting_faults, shape_option
from ipuc.cli.outputs import (
    emit_text,
    refuse_overwriting,
    show_remarks,
    write_dot_checks,
    write_text,
)
from ipuc.devices import DEVICES
from ipuc.errors import Error, harmless, nearest
from ipuc.files import STANDARD, read_text
from ipuc.options import Options
from ipuc.version import __version__

_PATH = click.Path(path_type=Path)
_file = click.argument("file", type=_PATH)
_device = click.option(
    "--device",
    type=click.Choice(list(DEVICES), case_sensitive=False),
    help="Estimate memory and time on this IPU.",
)
_passes = click.option(
    "--pass",
    "passes",
    metavar="NAMES",
    multiple=True,
    help="autodiff, pipeline, replicate or simplify.",
)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="ipuc")
def main() -> None:
    """Check, transform and compile tensor programs. `ipurun` runs them."""


@main.command()
@_file
@reporting_faults
@compile_options
def check(file: Path, options: Options) -> None:
    """Parse and verify a program, its gradients included."""
    from ipuc.codegen.targets import find_target
    from ipuc.compiler.frontend import read_module, run_passes

    if options.target:
        find_target(options.target)
    show_remarks(run_passes(read_module(file, options), ["pipeline", "replicate"]).remarks)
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
    if STANDARD in texts and not only_check:
        click.echo(formatted[STANDARD], nl=False)
        changed = [file for file in changed if file != STANDARD]
    for file in changed:
        if not only_check:
            write_text(file, formatted[file])
        click.echo(f"{file}: {'is not in the standard layout' if only_check else 'rewritten'}")
    if changed and only_check:
        raise click.exceptions.Exit(USER_FAULT)


@main.command()
@_file
@_passes
@click.option(
    "--emit",
    type=click.Choice(["ir", "schedule", "loops", "llvm", "asm"]),
    default="ir",
    help="Print a later stage of compilation instead of the IR.",
)
@click.option("-o", "output", type=_PATH, help="Write to this file.")
@reporting_faults
@compile_options
def opt(
    file: Path, passes: tuple[str, ...], emit: str, output: Path | None, options: Options
) -> None:
    """Print a program after some passes. What it prints parses and runs again."""
    from ipuc.compiler.frontend import read_module, run_passes
    from ipuc.text.printer import print_module

    names = _pass_names(passes)
    source = read_module(file, options)
    module = run_passes(source, names)
    show_remarks(module.remarks)
    if emit == "ir":
        text = print_module(module, output.parent if output else None)
        text = text if output else program_for(sys.stdout, text)
    else:
        from ipuc.codegen.targets import find_target
        from ipuc.compiler.listings import listing

        text = listing(module, emit, find_target(options.target))
    emit_text(text, output, source.files)


@main.command()
@_file
@_passes
@click.option("-o", "output", metavar="OUT", type=_PATH, help="A .dot, .svg, .png or .html file.")
@click.option("--graph", metavar="NAME", help="Draw only this graph.")
@click.option("--scope", metavar="NAME", help="Draw only this scope, such as encoder.layer.0.")
@click.option("--depth", metavar="N", type=click.IntRange(min=0), help="Fold what is deeper.")
@click.option("--profile", metavar="TRACE", type=_PATH, help="For .html: `ipurun --trace`'s times.")
@reporting_faults
@compile_options
def viz(file: Path, passes: tuple[str, ...], **choices: Any) -> None:
    """Draw a program after some passes, or write a report on it. By default, print dot."""
    from ipuc.cli.pictures import write_picture

    write_picture(file, _pass_names(passes), **choices)


@main.command(name="compile")
@_file
@click.option("-o", "output", type=_PATH, help="The bundle. By default, FILE as .ipux.")
@dot_options
@_device
@reporting_faults
@compile_options
def compile_(
    file: Path,
    output: Path | None,
    dot_checks: str | None,
    dot_dir: Path | None,
    device: str | None,
    options: Options,
) -> None:
    """Compile a program to a bundle of native code."""
    from ipuc.session import compile

    write_dot_checks(file, options, dot_checks, dot_dir)
    bundle = compile(file, **options._asdict())
    if device:
        from ipuc.cli.inspection import device_text, on_device

        click.echo(device_text(facts := on_device(bundle, device)), err=True)
        if not facts["fits"]:
            raise Error(f"{file} would not fit {device}, so no bundle is written")
    output = output or (file if file == STANDARD else file.with_suffix(".ipux"))
    if output == STANDARD and sys.stdout.isatty():
        raise click.UsageError("a bundle is not for a terminal; give `-o FILE`, or a pipe")
    refuse_overwriting(bundle.files, output)
    bundle.save(output)
    show_remarks(bundle.remarks)
    entries = ", ".join(bundle.signature.entries)
    click.echo(harmless(f"{output}: {entries}, for {bundle.code.cpu}"), err=True)


@main.command(name="import")
@click.argument("model", type=_PATH)
@click.option("-o", "output", metavar="OUT.ipuir", type=_PATH, help="By default, MODEL as .ipuir.")
@shape_option
@click.option(
    "--output", "tensors", metavar="TENSOR", multiple=True, help="Give this tensor instead."
)
@click.option(
    "--prefix", metavar="NAME", default="", help="Put NAME. before `forward` and the weights."
)
@reporting_faults
def import_(
    model: Path,
    output: Path | None,
    shapes: dict[str, tuple[int, ...]],
    tensors: tuple[str, ...],
    prefix: str,
) -> None:
    """Write an ONNX model as a program, with its weights in a .safetensors file beside it."""
    from ipuc.cli.importing import write_program
    from ipuc.onnx.importer import import_file

    module = import_file(model, shapes, tensors, prefix)
    click.echo(write_program(module, output or model.with_suffix(".ipuir")), err=True)


@main.command()
@_file
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@_device
@reporting_faults
@compile_options
def inspect(file: Path, as_json: bool, device: str | None, options: Options) -> None:
    """Show a bundle's or a program's streams, variables, memory and target. Nothing is run."""
    from ipuc.cli.inspection import as_text, describe
    from ipuc.session import open_bundle

    facts = describe(open_bundle(file, options), device)
    click.echo(json.dumps(facts, indent=2) if as_json else as_text(facts))


main.add_command(cache)


def _pass_names(passes: tuple[str, ...]) -> list[str]:
    from ipuc.compiler.frontend import PASSES

    names = [name.strip() for listed in passes for name in listed.split(",")]
    for name in names:
        if name not in PASSES:
            hint = nearest(name, PASSES) or f"the passes are {', '.join(PASSES)}"
            raise click.BadParameter(f"there is no pass `{name}`; {hint}", param_hint="--pass")
    return names
