"""Programs with what is expected of them in a file beside them."""

from pathlib import Path

import pytest

from ipuc.errors import Error
from ipuc.ir.verify import verify
from ipuc.text.formatter import format_text
from ipuc.text.loader import load, parse
from ipuc.text.printer import print_module

HERE = Path(__file__).parent


def programs_in(folder):
    paths = sorted((HERE / folder).glob("*.ipuir"))
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


@programs_in("errors")
def test_error(path, matches_file):
    with pytest.raises(Error) as caught:
        parse(path.read_text(encoding="utf-8"), path.name)
    matches_file(f"{caught.value}\n", path.with_suffix(".expected"))


@programs_in("printed")
def test_printed(path, matches_file):
    module = load(path)
    verify(module)
    text = print_module(module)
    matches_file(text, path.with_suffix(".expected"))
    assert print_module(parse(text)) == text
    assert format_text(text) == text


@programs_in("formatted")
def test_formatted(path, matches_file):
    original = path.read_text(encoding="utf-8")
    text = format_text(original)
    matches_file(text, path.with_suffix(".expected"))
    assert format_text(text) == text
    assert print_module(parse(text)) == print_module(parse(original))


@programs_in("formatted")
def test_a_windows_file_is_the_same_program(path, tmp_path):
    text = path.read_text(encoding="utf-8")
    saved = "\ufeff" + text.rstrip().replace("\n", "\r\n").replace("\n  ", "\n\t")
    (tmp_path / "é x.ipuir").write_bytes(saved.encode())
    assert print_module(load(tmp_path / "é x.ipuir")) == print_module(parse(text))
    assert format_text(saved) == format_text(text)


@pytest.mark.parametrize("text", ["", "# only a comment\n", "remote_buffer b: f16[7] entries 2\n"])
def test_formatting_needs_only_syntax(text):
    assert format_text(text) == text
