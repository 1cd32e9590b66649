"""The commands in a shell: colour, completion, and `-`."""

import io
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from pygments.lexers import get_lexer_for_filename
from pygments.token import Token

from ipuc.cli.colours import message_for, program_for
from ipuc.cli.ipuc import main
from ipuc.errors import Error, Span
from tests.commands.support import ADD_MUL, IPURUN, LOOKUP, SAMPLES, write


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def colours(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm")


@pytest.mark.parametrize("program", sorted(SAMPLES.glob("*.ipuir")), ids=lambda path: path.stem)
def test_pygments_finds_the_lexer_and_it_knows_every_token(program):
    tokens = list(get_lexer_for_filename(program.name).get_tokens(program.read_text()))
    assert "".join(text for _, text in tokens) == program.read_text()
    assert [text for kind, text in tokens if kind is Token.Error] == []
    assert any(kind in Token.Keyword for kind, text in tokens if text == "graph")


def test_only_a_terminal_gets_colour_and_no_color_stops_it(monkeypatch):
    message = str(Error("no", Span("p.ipuir", 1, 1, 5, "graph main {"), hint="yes"))
    for show, text in ((program_for, LOOKUP), (message_for, message)):
        assert "\x1b[" in show(Terminal(), text)
        assert show(io.StringIO(), text) == text
        with monkeypatch.context() as patch:
            patch.setenv("NO_COLOR", "1")
            assert show(Terminal(), text) == text


def test_an_error_sends_the_terminal_no_command(ipuc):
    refused = ipuc("check", write("p.ipuir", "graph main { `\x1b[2J[red]` }"), status=1)
    assert "\x1b" not in refused.stderr and r"\x1b[2J[red]" in refused.stderr


@pytest.mark.parametrize(
    ("words", "wanted"), [("ipuc ins", "inspect"), ("ipuc inspect --device b", "bow")]
)
def test_completion(words, wanted):
    place = str(words.count(" "))
    asked = {"_IPUC_COMPLETE": "bash_complete", "COMP_WORDS": words, "COMP_CWORD": place}
    assert CliRunner().invoke(main, env=asked, prog_name="ipuc").stdout == f"plain,{wanted}\n"


def test_commands_join_in_a_pipe():
    def ipuc(*arguments, given):
        command = [sys.executable, "-c", "from ipuc.cli.ipuc import main; main()", *arguments]
        return subprocess.check_output(command, input=given)

    text = ipuc(
        "opt", "-", "--pass", "simplify", given=ipuc("fmt", "-", given=ADD_MUL.read_bytes())
    )
    assert ipuc("viz", "-", "-o", "-", given=text).startswith(b"digraph")
    assert ipuc("compile", "-", given=text).startswith(b"PK")
    ran = subprocess.check_output([*IPURUN, "-", ADD_MUL.with_suffix(".yaml")], input=text)
    assert b"as expected" in ran
    assert not list(Path().iterdir())
