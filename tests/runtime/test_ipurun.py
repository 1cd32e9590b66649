"""The `ipurun` command, on machines written in Python."""

import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from ipuc.cli import bench, ipurun, progress, running
from ipuc.errors import Error
from tests.runtime.fakes import FakeMachine, accumulator, echo, port


@pytest.fixture
def call(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("IPUC_TRACEBACK", raising=False)

    def call(machine, *arguments, manifest=None):
        monkeypatch.setattr(running, "open_machine", lambda *_, **__: machine)
        if manifest is not None:
            Path("m.yaml").write_text(manifest)
            arguments = ("m.yaml", *arguments)
        return CliRunner().invoke(ipurun.main, ["p.ipux", *arguments], catch_exceptions=False)

    return call


def test_the_table_shows_names_as_text(call):
    machine = echo(**{"[bold]x": port("bf16", 2), "y": port("i32", 20)})
    manifest = f"inputs: {{'[bold]x': [1.5, 2], y: {list(range(20))}}}"
    result = call(machine, manifest=manifest)
    assert result.exit_code == 0
    assert result.stderr == ""
    assert result.stdout.splitlines()[1:] == [
        "  output       type     values",
        "  [bold]x_out  bf16[2]  [1.5, 2]",
        "  y_out        i32[20]  [0, 1, ..., 19]  min 0, mean 9.5, max 19",
    ]


def test_json_is_valid_and_alone_even_when_an_expectation_fails(call):
    manifest = "inputs: {x: [.nan, -.inf, 1]}\noutputs: {x_out: {expect: [0, 0, 1]}}"
    result = call(echo(x=port()), "--json", manifest=manifest)
    assert result.exit_code == 1
    assert json.loads(result.stdout) == {"outputs": {"x_out": ["NaN", "-Infinity", 1.0]}}
    assert "m.yaml:2:27: error" in result.stderr


def test_files_from_and_to_the_command_line(call):
    Path("b.csv").write_text("p,q\n1,2\n3,4\n5,6\n")
    arguments = ["-i", "../x=b.csv", "-o", "a/b", "--runs", "2"]
    manifest = "inputs: {../x: {file: a.csv, columns: q}}"
    assert call(echo(**{"../x": port()}), *arguments, manifest=manifest).exit_code == 0
    assert np.load("a/b/..%2Fx_out.npy").tolist() == [2, 4]


def test_the_output_folder_cannot_overwrite_an_input(call):
    np.save("y.npy", [1, 2])
    result = call(accumulator(), "-i", "x=y.npy", "-o", ".")
    assert result.exit_code == 1
    assert "would overwrite y.npy" in result.stderr


def test_the_manifest_that_is_offered_works(call):
    inputs = {"no": port("i32", 2), "a: [b]": port("f32", transfers=3)}
    offer = call(echo(**inputs))
    assert offer.exit_code == 1
    assert "  no: i32[2]\n  a: [b]: f32[]" in offer.stderr
    assert call(echo(**inputs), "--json").stdout == ""
    np.save("no.npy", [1, 2])
    np.save("a: [b].npy", [1, 2, 3])
    assert call(echo(**inputs), manifest=offer.stdout).exit_code == 0
    assert np.load("no_out.npy").tolist() == [[1, 2]]


def test_bench_makes_up_valid_inputs_and_writes_nothing(call, monkeypatch):
    monkeypatch.setattr(bench, "SAMPLE_SECONDS", 0.001)
    monkeypatch.setattr(bench, "TOTAL_SECONDS", 0)
    inputs = {"given": port(), "x": port("f16"), "index": port("u8", 2), "flag": port("bool")}
    manifest = "inputs: {given: 7}\noutputs: {x_out: x.npy}"
    printed = json.loads(call(echo(**inputs), "--bench", "--json", manifest=manifest).stdout)
    assert printed["outputs"]["given_out"] == 7
    assert printed["outputs"]["x_out"] > 0
    assert printed["outputs"]["index_out"] == [1, 1]
    timing = printed["bench"]["main"]
    assert timing["min"] <= timing["median"] <= timing["max"]
    assert not Path("x.npy").exists()
    assert "(5 samples of 3 runs)" in call(echo(**inputs), "--bench", "--runs", "3").stdout


@pytest.mark.parametrize(
    "arguments",
    [["-i", "x"], ["-D", "n=1", "-D", "n=2"], ["--threads", "0"], ["--entry", "main"]],
)
def test_a_wrong_call_is_status_2(call, arguments):
    assert call(accumulator(), *arguments, manifest="runs: 0\n---\nruns: 0").exit_code == 2


@pytest.mark.parametrize(
    ("exception", "status", "message"),
    [
        (Error("bad index"), 1, "error: bad index"),
        (MemoryError(), 1, "error: out of memory"),
        (KeyboardInterrupt(), 130, "interrupted"),
        (BrokenPipeError(), 141, ""),
        (ZeroDivisionError("oops"), 70, "a bug in ipuc: ZeroDivisionError: oops"),
    ],
)
def test_faults_end_without_a_traceback(call, exception, status, message):
    def body(load, store, variables):
        raise exception

    machine = FakeMachine(body, {}, {})
    result = call(machine)
    assert result.exit_code == status
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert machine.body is None, "the machine was not closed"


def test_a_terminal_gets_a_progress_bar(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(progress, "PATIENCE", 0)
    monkeypatch.setenv("TERM", "xterm")
    with progress.progress_bar("[main]", 1000) as update:
        update(250)
    assert "[main]" in terminal.getvalue()
    assert "250/1,000 runs" in terminal.getvalue()


def test_the_command_starts_without_slow_imports():
    code = "import sys, ipuc.cli.running, ipuc.runtime.manifest.reading; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"rich", "safetensors", "ml_dtypes", "csv", "numpy.random", "lark"} & set(modules)
