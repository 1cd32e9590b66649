"""Calls that would destroy a program's files, and others that are slips."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from ipuc import Error, Session, compile
from tests.commands.support import ADD_MUL, IPURUN, SAMPLES, write

DOUBLING = """\
include "lib/twice.ipuir"
var w: f32[2] = file("{weights}")
d2h_stream w: f32[2]
graph main {{
  w <- w * two
  host_store(w, w)
}}
"""


@pytest.fixture(autouse=True)
def program(folder):
    write("lib/twice.ipuir", "const two: f32[] = 2\n")
    np.save("w.npy", np.float32([1, 2]))
    write("p.ipuir", DOUBLING.format(weights="w.npy"))


@pytest.mark.parametrize("options", [[], ["--reference"]])
def test_an_output_spares_the_programs_weights(ipurun, options):
    assert "the program's own file w.npy" in ipurun("p.ipuir", "-o", ".", *options, status=1).stderr
    assert np.load("w.npy").tolist() == [1, 2]


@pytest.mark.parametrize("command", ["opt", "compile"])
@pytest.mark.parametrize("file", ["lib/twice.ipuir", "w.npy"])
def test_a_result_spares_what_the_program_reads(ipuc, command, file):
    before = Path(file).read_bytes()
    assert "would overwrite the program" in ipuc(command, "p.ipuir", "-o", file, status=1).stderr
    assert Path(file).read_bytes() == before


def test_variables_may_be_saved_over_the_programs_weights(ipurun):
    np.savez("w.npz", w=np.float32([1, 2]))
    write("p.ipuir", DOUBLING.format(weights="w.npz"))
    ipurun("p.ipuir", write("m.yaml", "variables: {save: w.npz}"))
    with np.load("w.npz") as saved:
        assert saved["w"].tolist() == [2, 4]


def test_a_bundle_is_not_taken_for_text(ipuc, ipurun):
    ipuc("compile", "p.ipuir")
    assert "the program comes first" in ipurun(write("m.yaml", ""), "p.ipux", status=2).stderr
    assert "is a bundle" in ipuc("fmt", "p.ipux", status=1).stderr
    assert "would overwrite the program" in ipuc("compile", "p.ipux", status=1).stderr


def test_closed_standard_streams():
    subprocess.run(["sh", "-c", '"$@" -o out >&- 2>&-', "sh", *IPURUN, "p.ipuir"], check=True)
    assert np.load("out/w.npy").tolist() == [2, 4]


def test_arguments_of_other_types():
    with Session("p.ipuir", threads=np.int64(2)) as session:
        assert session.run()["w"].tolist() == [2, 4]
    with pytest.raises(Error, match="found NoneType"):
        Session(None)
    with pytest.raises(Error, match="must map names to values"):
        compile(ADD_MUL, params=[1])


def test_a_buffer_file_keeps_the_table_and_spares_other_files(ipurun):
    sample = SAMPLES / "embedding.ipuir", SAMPLES / "embedding.yaml"
    ipurun(*sample, "--buffer-file", "table=t.npy")
    assert np.load("t.npy")[999].tolist() == [1.75] * 4
    assert "made-up" in ipurun(*sample, "--buffer-file", "table=t.npy", "--bench", status=2).stderr
    ipurun(*sample, "--buffer-file", "table=t.npy", "-i", "wanted=t.npy", status=1)
    assert "`table`" in ipurun(*sample, "--buffer-file", "tabel=t.npy", status=1).stderr
    assert np.load("t.npy")[999].tolist() == [1.75] * 4
