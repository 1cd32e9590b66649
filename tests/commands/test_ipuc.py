"""The subcommands of `ipuc`, and the exit statuses of both commands."""

import filecmp
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ipuc.compiler import frontend
from tests.commands.support import ADD_MUL, LOOKUP, SAMPLES, outputs, write

WRONG = "d2h_stream y: f32[]\ngraph main {\n  host_store(y, tahn(1.0))\n}\n"


def test_check_accepts_a_right_program(ipuc):
    assert ipuc("check", ADD_MUL).stdout == f"{ADD_MUL}: ok\n"


@pytest.mark.parametrize("command", ["check", "opt", "compile", "inspect"])
def test_a_fault_in_the_program_is_status_1_and_leaves_no_file(ipuc, command):
    result = ipuc(command, write("p.ipuir", WRONG), status=1)
    assert result.stderr.startswith("p.ipuir:3:17: error: ")
    assert "^^^^\nhint: did you mean `tanh`?" in result.stderr
    assert (result.stdout, os.listdir()) == ("", ["p.ipuir"])


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["check", "absent.ipuir"], 1, "cannot read absent.ipuir"),
        (["inspect", "absent.ipux"], 1, "cannot read absent.ipux"),
        (["compile", "."], 1, "cannot read ."),
        (["compile", "p.ipuir", "-D", "m=1"], 1, "`m`"),
        (["compile", "p.ipuir", "--target", "haswel"], 1, "did you mean `haswell`"),
        (["compile", "p.ipuir", "-o", "p.ipuir"], 1, "would overwrite the program"),
        (["compile", "p.ipuir", "-o", "absent/p.ipux"], 1, "cannot write absent/p.ipux"),
        (["opt", "p.ipuir", "-o", "p.ipuir"], 1, "would overwrite the program"),
        (["compile"], 2, "Missing argument"),
        (["compiel", "p.ipuir"], 2, "No such command"),
        (["compile", "p.ipuir", "-D", "n"], 2, "expected NAME=VALUE"),
        (["opt", "p.ipuir", "--pass", "autodif"], 2, "did you mean `autodiff`"),
    ],
)
def test_refusals(ipuc, arguments, status, message):
    program = write("p.ipuir", ADD_MUL.read_text())
    assert message in ipuc(*arguments, status=status).stderr
    assert (os.listdir(), program.read_text()) == (["p.ipuir"], ADD_MUL.read_text())


def test_a_failed_expectation_is_status_1(ipurun):
    manifest = write("m.yaml", "inputs: {i: 1}\noutputs: {y: {expect: 21}}")
    assert "NOT as expected" in ipurun(write("p.ipuir", LOOKUP), manifest, status=1).stdout


def test_a_bug_is_status_70(ipuc, ipurun, monkeypatch):
    monkeypatch.setattr(frontend, "verify", lambda module: 1 / 0)
    for result in ipuc("check", ADD_MUL, status=70), ipurun(ADD_MUL, "--no-cache", status=70):
        assert "this is a bug in ipuc: ZeroDivisionError" in result.stderr
        assert "Traceback" not in result.stderr
    monkeypatch.setenv("IPUC_TRACEBACK", "1")
    assert "Traceback" in ipuc("check", ADD_MUL, status=70).stderr


def test_fmt_rewrites_only_when_asked(ipuc):
    untidy = "graph main{\nx=1+2 # three\n}"
    program = write("p.ipuir", untidy)
    ipuc("fmt", "--check", program, status=1)
    ipuc("fmt", program, write("broken.ipuir", "graph {"), status=1)
    assert program.read_text() == untidy
    ipuc("fmt", program)
    assert program.read_text().startswith("graph main {\n  x = 1 + 2 ")
    assert "# three" in program.read_text()
    assert ipuc("fmt", "--check", program, *SAMPLES.glob("*.ipuir")).stdout == ""


@pytest.mark.parametrize(
    ("stage", "mark"),
    [
        ("ir", "graph main {"),
        ("schedule", "main"),
        ("loops", "entry_0"),
        ("llvm", " = fmul <"),
        ("asm", "vmulps"),
    ],
)
def test_opt_prints_each_stage(ipuc, stage, mark):
    assert mark in ipuc("opt", ADD_MUL, "--emit", stage, "-D", "n=64", "--target", "haswell").stdout


def test_what_opt_writes_finds_its_weights(ipuc, ipurun):
    program = write("model/p.ipuir", LOOKUP.replace("[10, 20, 30]", 'file("w.npy")'))
    np.save("model/w.npy", [4, 5, 6])
    manifest = write("m.yaml", "inputs: {i: 1}")
    ipuc("opt", program, "-o", "model/near.ipuir")
    assert 'file("w.npy")' in Path("model/near.ipuir").read_text()
    printed = write("other/far.ipuir", ipuc("opt", program).stdout)
    for each in "model/near.ipuir", printed:
        assert outputs(ipurun(each, manifest, "--json")) == {"y": 5}


def test_compile_takes_params_and_names_the_bundle_after_the_program(ipuc, ipurun):
    ipuc("compile", write("p.ipuir", ADD_MUL.read_text()), "-D", "n=1+1")
    manifest = write("m.yaml", "inputs: {a: [1, 2], b: [3, 4]}")
    assert outputs(ipurun("p.ipux", manifest, "--json")) == {"total": [4, 6], "product": [3, 8]}
    assert "compiled already" in ipurun("p.ipux", manifest, "-D", "n=2", status=1).stderr


def test_equal_programs_give_equal_files(ipuc):
    program = SAMPLES / "digits.ipuir"
    ipuc("compile", program, "-o", "here.ipux")
    # Another process has other hashes and other addresses.
    command = [sys.executable, "-c", "from ipuc.cli.ipuc import main; main()"]
    subprocess.run([*command, "compile", program, "-o", "there.ipux"], check=True)
    assert filecmp.cmp("here.ipux", "there.ipux", shallow=False)


def test_inspect_describes_a_bundle_without_loading_its_code(ipuc, monkeypatch):
    monkeypatch.delattr("llvmlite.binding.create_lljit_compiler")
    ipuc("compile", write("p.ipuir", LOOKUP), "--target", "neoverse-n1")
    facts = json.loads(ipuc("inspect", "p.ipux", "--json").stdout)
    assert facts["entries"] == {
        "main": {
            "inputs": {"i": {"type": "i32[]", "transfers": 1}},
            "outputs": {"y": {"type": "f32[]", "transfers": 1}},
            "flops": 0,
        }
    }
    assert facts["variables"] == {"table": {"type": "f32[3]", "bytes": 12}}
    assert facts["memory"]["variables"] == 12
    assert facts["target"]["cpu"] == "neoverse-n1"
    assert facts["target"]["triple"].startswith("aarch64")
    assert "table  f32[3]  12 bytes" in ipuc("inspect", "p.ipux").stdout
