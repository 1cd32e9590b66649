"""Bundles that have travelled: to another folder, CPU or release, or through a bad copy."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from ipuc import Error, Session
from ipuc.bundle import abi
from ipuc.bundle.archive import FORMAT, read_bundle
from tests.commands.support import ADD_MUL, LOOKUP, SAMPLES, write

WEIGHTS = np.array([4, 5, 6], np.float32)


@pytest.fixture
def build(ipuc):
    """Compiles a program with an include and a file of weights, and removes all three."""

    def build(*options):
        write("model/weights.ipuir", 'var table: f32[3] = file("w.npy")\n')
        np.save("model/w.npy", WEIGHTS)
        text = LOOKUP.replace("var table: f32[3] = [10, 20, 30]", 'include "weights.ipuir"')
        ipuc("compile", write("model/p.ipuir", text), "-o", "p.ipux", *options)
        shutil.rmtree("model")
        write("m.yaml", "inputs: {i: [2, 0]}\noutputs: {y: {expect: [6, 4]}}")
        return Path("p.ipux")

    return build


def repack(path, edit=lambda manifest: None, code=None):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members["manifest.json"])
    edit(manifest)
    members["manifest.json"] = json.dumps(manifest)
    members["code/0.o"] = code or members["code/0.o"]
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in reversed(members):
            archive.writestr(name, members[name])


def test_running_a_bundle_imports_no_compiler(ipuc):
    ipuc("compile", ADD_MUL, "-o", "p.ipux")
    code = "import sys, ipuc.cli.ipurun as c; c.main(standalone_mode=False); print(*sys.modules)"
    command = [sys.executable, "-c", code, "p.ipux", SAMPLES / "add_mul.yaml"]
    printed = subprocess.check_output(command, text=True)
    assert "as expected" in printed
    modules = printed.splitlines()[-1].split()
    assert not {"lark", "ml_dtypes", "rich", "safetensors"} & set(modules)
    packages = {name.split(".")[1] for name in modules if name.startswith("ipuc.")}
    shared = {"dtypes", "errors", "files", "groups", "options", "plugins", "resources", "version"}
    assert packages - shared == {"arrays", "bundle", "cli", "runtime", "session"}


@pytest.mark.parametrize("options", [[], ["--reference"]])
@pytest.mark.parametrize("target", ["native", "aarch64", "x86-64"])
def test_a_fault_names_the_line_of_the_source(build, ipurun, target, options):
    bundle = build("--target", target)
    result = ipurun(bundle, write("bad.yaml", "inputs: {i: [0, 7]}"), *options, status=1)
    first, line, carets = result.stderr.splitlines()[:3]
    assert first.startswith("model/p.ipuir:6:")
    assert " 7 " in first
    assert line.strip() == "host_store(y, table[host_load(i)])"
    assert "^" in carets


def test_a_bundle_holds_only_the_paths_that_were_typed(build):
    held = build().read_bytes()
    assert b"model/p.ipuir" in held
    assert Path.cwd().name.encode() not in held
    assert os.fsencode(SAMPLES.parent / "ipuc") not in held


@pytest.mark.parametrize(
    "change",
    [
        {"features": ["a feature of the future"]},
        {"triple": "riscv64-unknown-linux-gnu"},
        {"abi": abi.VERSION + 1, "faults": "another form", "new_field": 1},
    ],
)
def test_code_that_does_not_suit_is_compiled_again(build, ipurun, change):
    repack(bundle := build(), lambda manifest: manifest["code"].update(change), code=b"unusable")
    before = bundle.read_bytes()
    assert "as expected" in ipurun(bundle, "m.yaml").stdout
    assert bundle.read_bytes() == before


def test_a_bundle_that_was_zipped_again_and_renamed_runs(build, ipurun):
    repack(bundle := build())
    assert "as expected" in ipurun(bundle.rename("p.zip"), "m.yaml").stdout


def test_a_newer_bundle_is_refused(build, ipuc, ipurun):
    repack(bundle := build(), lambda manifest: manifest.update(format=FORMAT + 1))
    for result in ipurun(bundle, "m.yaml", status=1), ipuc("inspect", bundle, status=1):
        assert "from a newer ipuc\nhint: upgrade" in result.stderr


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.999])
def test_a_truncated_bundle_is_refused(build, ipurun, share):
    whole = (bundle := build()).read_bytes()
    bundle.write_bytes(whole[: int(share * len(whole))])
    assert "p.ipux is damaged" in ipurun(bundle, "m.yaml", status=1).stderr


def test_a_zip_of_something_else_is_refused(ipurun):
    np.savez("arrays.npz", w=WEIGHTS)
    assert "is no bundle" in ipurun("arrays.npz", status=1).stderr


def test_a_changed_byte_is_refused_or_changes_nothing(build):
    def contents(path):
        bundle = read_bundle(path)
        return bundle._replace(tensors=[(*t[:2], t.values.tolist()) for t in bundle.tensors])

    bundle = build()
    whole, intact = bundle.read_bytes(), contents(bundle)
    weights, refused = whole.index(WEIGHTS.tobytes()), set()
    # The headers and the directory at the end have no checksum, so each of their bytes is tried.
    for place in [*range(0, weights, 97), *range(weights - 100, len(whole))]:
        bundle.write_bytes(whole[:place] + bytes([whole[place] ^ 0x81]) + whole[place + 1 :])
        try:
            assert contents(bundle) == intact, place
        except Error:
            refused.add(place)
    assert refused >= set(range(weights, weights + WEIGHTS.nbytes))


@pytest.mark.parametrize("reference", [False, True])
def test_a_bundle_of_format_1_keeps_opening(reference):
    with Session(Path(__file__).parent / "bundles/format-1.ipux", reference=reference) as session:
        assert session.run({"x": [[1, 1, 1], [2, 2, 2]]})["y"].tolist() == [[2, 3, 4], [4, 5, 6]]
        assert session.variables["total"].tolist() == [4, 5, 6]
