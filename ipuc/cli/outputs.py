"""The files that the commands make of a program."""

import sys
from collections.abc import Iterable
from pathlib import Path

import click

from ipuc.cli.colours import message_for
from ipuc.errors import Remark
from ipuc.files import STANDARD, file_in, make_folder, replacing
from ipuc.options import Options


def emit_text(text: str, output: Path | None, program_files: Iterable[Path]) -> None:
    """Print some text, or write it to the file that `-o` names."""
    if output is None or output == STANDARD:
        click.echo(text, nl=False)
    else:
        refuse_overwriting(program_files, output)
        write_text(output, text)


def show_remarks(remarks: Iterable[Remark]) -> None:
    for remark in remarks:
        click.echo(message_for(sys.stderr, str(remark)), err=True)


def write_dot_checks(
    program: Path, options: Options, wanted: str | None, folder: Path | None
) -> None:
    """A folder without names asks for all of them."""
    if wanted is None and folder is None:
        return
    from ipuc.compiler.frontend import read_module
    from ipuc.ops.checkpoints import ALL
    from ipuc.viz.checkpoints import checkpoint_pictures
    from ipuc.viz.dot import as_dot

    module, folder = read_module(program, options), folder or Path()
    pictures = checkpoint_pictures(module, ALL if wanted is None else wanted)
    make_folder(folder)
    for name, picture in pictures.items():
        path = file_in(folder, name, ".dot")
        refuse_overwriting(module.files, path, "--dot-checks")
        write_text(path, as_dot(picture))


def refuse_overwriting(program_files: Iterable[Path], output: Path, option: str = "-o") -> None:
    from ipuc.runtime.manifest.document import File
    from ipuc.runtime.manifest.ledger import Ledger, Use

    if output == STANDARD:
        return
    plugins = [plugin.path for plugin in click.get_current_context().obj or ()]
    Ledger(program_files, plugins).check_spares_originals(Use(File(output), option))


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())
