"""The compile cache gives what compiling would, and never gets in the way."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ipuc import session
from ipuc.cache import fingerprints
from tests.commands.support import IPURUN, ROOT, outputs, write

PROGRAM = """\
include "part.ipuir"
param scale = 1
d2h_stream y: f32[]
var w: f32[] = file("w.npy")

graph main {
  host_store(y, (w + offset) * scale + 0)
}
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("IPUC_CACHE_DIR", str(tmp_path / "cache"))
    write("p.ipuir", PROGRAM)
    write("part.ipuir", "const offset: f32[] = 10")
    np.save("w.npy", np.float32(1))
    return tmp_path / "cache"


@pytest.fixture
def run(ipurun, monkeypatch):
    """Gives the program's result, and whether it was compiled."""
    builds, build = [], session._build
    monkeypatch.setattr(session, "_build", lambda *given: builds.append(1) or build(*given))

    def run(*options):
        builds.clear()
        return outputs(ipurun("p.ipuir", "--json", *options))["y"], bool(builds)

    return run


def test_each_thing_that_changes_the_result_is_seen(run):
    assert [run(), run()] == [(11, True), (11, False)]
    assert run("-D", "scale=2") == (22, True)
    assert run("--target", "native") == (11, True)
    assert run("--no-cache") == (11, True)
    write("part.ipuir", "const offset: f32[] = 20")
    assert run() == (21, True)
    times = Path("w.npy").stat()
    np.save("w.npy", np.float32(2))
    os.utime("w.npy", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert run() == (22, True)
    write("p.ipuir", PROGRAM.replace("+ 0", "+ 5"))
    assert run() == (27, True)
    write("p.ipuir", PROGRAM)
    assert run() == (22, False)


def test_a_change_to_a_large_file_is_seen(run, monkeypatch):
    monkeypatch.setattr(fingerprints, "_MOST_HASHED_BYTES", 0)
    assert [run(), run()] == [(11, True), (11, False)]
    np.save("w.npy", np.float32(2))
    assert run() == (12, True)


def test_a_file_that_changes_during_compilation_leaves_no_entry(run, monkeypatch):
    def build_and_edit(*given, build=session._build):
        write("part.ipuir", "const offset: f32[] = 20")
        return build(*given)

    with monkeypatch.context() as patch:
        patch.setattr(session, "_build", build_and_edit)
        assert run() == (11, True)
    assert run() == (21, True)


def test_a_program_with_a_plugins_ops_is_compiled_each_time(run, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write("p.ipuir", PROGRAM.replace("(w + offset)", "my.times(w)"))
    plugin = """\
from cached_factor import FACTOR
from ipuc.extend import Domain, Tensor
@Domain("my").composite
def times(x: Tensor): return x * FACTOR + {}
"""

    def run_with(factor, term):
        write("cached_factor.py", f"FACTOR = {factor}")
        write("plugin.py", plugin.format(term))
        sys.modules.pop("cached_factor", None)
        return run("--plugin", "plugin.py")

    found = [run_with(2, 0), run_with(2, 0), run_with(3, 0), run_with(3, 4)]
    assert found == [(2, True), (2, True), (3, True), (7, True)]


@pytest.mark.parametrize("edited", ["ipuc/ops/maths.py", "grammar/ipuir.lark"])
def test_an_edit_to_a_checkout_is_another_compiler(edited, monkeypatch):
    for folder in ("ipuc/ops", "grammar"):
        shutil.copytree(ROOT / folder, folder, ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(fingerprints, "__file__", str(Path.cwd() / "ipuc/cache/fingerprints.py"))
    before = fingerprints.of_toolchain.__wrapped__()
    write(edited, Path(edited).read_text() + "\n")
    assert fingerprints.of_toolchain.__wrapped__() != before


def test_runs_that_race_agree_and_a_hit_imports_no_compiler(cache):
    arguments = ["p.ipuir", "-D", "scale=2", "--json"]
    racers = [subprocess.Popen([*IPURUN, *arguments], stdout=subprocess.PIPE) for _ in range(2)]
    assert [each.communicate()[0] for each in racers] == [b'{"outputs": {"y": 22.0}}\n'] * 2
    assert sorted(path.suffix for path in cache.iterdir()) == [".ipux", ".json"]
    code = "import sys, ipuc.cli.ipurun as c; c.main(standalone_mode=False); print(*sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", code, *arguments], text=True)
    assert "22.0" in printed
    assert not {"lark", "ipuc.ir", "ipuc.loops", "ipuc.compiler"} & set(printed.split())


def test_a_hit_still_protects_the_programs_files(run, ipurun):
    run()
    manifest = write("m.yaml", "outputs: {y: w.npy}")
    assert "the program's own file" in ipurun("p.ipuir", manifest, status=1).stderr


@pytest.mark.parametrize("suffix", ["json", "ipux"])
@pytest.mark.parametrize("damage", [lambda data: data[:-40], lambda _: b"[1]"])
def test_a_damaged_entry_is_made_again(run, cache, suffix, damage):
    run()
    (path,) = cache.glob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    assert [run(), run()] == [(11, True), (11, False)]


def test_a_cache_that_cannot_be_made_is_left_alone(run, cache):
    cache.write_text("a file")
    assert run() == (11, True)
    assert cache.read_text() == "a file"


def test_no_code_is_taken_from_a_folder_that_others_can_write(run, cache):
    run()
    cache.chmod(0o777)
    assert run() == (11, True)


def test_the_least_recently_used_go_first(run, ipurun, monkeypatch):
    monkeypatch.setenv("IPUC_CACHE_MB", "1")
    write("part.ipuir", "const offset: f32[] = 10\nvar ballast: f32[100000] = normal()")
    compiled = [run("-D", f"scale={scale}")[1] for scale in (1, 2, 1, 3, 1, 2)]
    assert compiled == [True, True, False, True, False, True]
    monkeypatch.setenv("IPUC_CACHE_MB", "lots")
    assert "IPUC_CACHE_MB must be a whole number" in ipurun("p.ipuir", status=1).stderr


def test_list_and_clear(run, ipuc, cache):
    assert "0 bundles" in ipuc("cache", "list").stdout
    run("-D", "scale=2")
    notes = write(cache / "notes.json", "mine")
    assert f"{Path('p.ipuir').absolute()}  scale=2" in ipuc("cache", "list").stdout
    assert "removed 1 bundle," in ipuc("cache", "clear").stdout
    assert list(cache.iterdir()) == [notes]
