"""Damages good files at random. Their readers must take each, or refuse it with an `Error`."""

import contextlib
import json
import random
import re
import zipfile
from pathlib import Path

import numpy as np

import ipuc
from ipuc.bundle.archive import read_bundle
from ipuc.compiler.frontend import run_passes
from ipuc.runtime.manifest.jobs import plan_jobs
from ipuc.runtime.manifest.reading import read_manifest
from ipuc.session import open_machine
from ipuc.text.formatter import format_text
from ipuc.text.loader import parse
from tests.commands.support import ROOT, SAMPLES

_WORD = re.compile(r"\w+|\s+|.")
_ODD = ["0", "-1", "1e999", "9" * 30, "[]", "{}", "none", "true", '""', "\0", "é", "~", "*a", "&a"]
_PROGRAM = """
h2d_stream x: f32[2, 3]
h2d_stream i: i32[]
d2h_stream y: f32[2, 3]
remote_buffer b: f32[3] entries 2
var w: f32[3] = [1, 2, 3]
graph main { remote_store(b, 0, w)\nhost_store(y, host_load(x) * w[host_load(i)]) }
"""
_MANIFEST = """
entry: main
inputs: {x: {file: x.csv, columns: a..c, header: true}, i: {random: uniform, low: 0, high: 3}}
epochs: 2
shuffle: 1
remainder: drop
outputs:
  y: {keep: {every: 2}, rows: true, file: y.npz, key: y, expect: [[1, 2.5]], rtol: 1e-3}
variables: {load: w.npz, save: v.safetensors, partial: true}
checkpoint: {file: c.safetensors, every: 5}
---
inputs: {x: x.npy, i: {value: [0, 1], cycle: true}}
runs: 1
"""


def _words(draw, text, donor):
    """With a few words dropped, doubled, or replaced by odd ones or by the donor's."""
    words, others = _WORD.findall(text), _WORD.findall(donor)
    for _ in range(draw.choice([1, 1, 2, 4])):
        at = draw.choice([n for n, word in enumerate(words) if word.strip(" ")])
        alike = [each for each in others if each.isalnum() == words[at].isalnum() and each.strip()]
        words[at] = draw.choice(["", words[at] * 2, draw.choice(_ODD), *draw.choices(alike, k=3)])
    return "".join(words)


def _bytes(draw, whole):
    at = draw.randrange(len(whole))
    inserted = draw.choice([b"", b"\xff" * 4, b"\0" * 8, b"9", draw.randbytes(1)])
    return whole[:at] + inserted + draw.choice([b"", *[whole[at + (len(inserted) or 1) :]] * 7])


def _field(draw, tree):
    """Changes one place in some JSON."""
    key = draw.choice(list(tree) if isinstance(tree, dict) else range(len(tree)))
    if isinstance(tree[key], dict | list) and tree[key] and draw.random() < 0.8:
        _field(draw, tree[key])
    elif draw.random() < 0.2:
        del tree[key]
    else:
        tree[key] = draw.choice([None, -1, 2**70, 0.5, "", "f32", [], [[]], {}, {"a": 1}])


class Readers:
    """Works in the current folder, which should be empty."""

    KINDS = ("program", "manifest", "data", "bundle")

    def __init__(self):
        files = [*SAMPLES.glob("*.ipuir"), *ROOT.glob("tests/text/printed/*.ipuir")]
        self._programs = [re.sub("#.*", "", path.read_text("utf-8")) for path in sorted(files)]
        Path("p.ipuir").write_text(_PROGRAM)
        Path("m.yaml").write_text(_MANIFEST)
        Path("x.csv").write_text("a,b,c\n" + '1,2.5,"3"\n' * 4)
        np.save("x.npy", np.ones((2, 3)))
        np.savez("w.npz", w=np.ones(3))
        ipuc.compile("p.ipuir").save("p.ipux")
        self._machine = open_machine(Path("p.ipux"))
        next(plan_jobs(self._machine, read_manifest(Path("m.yaml")))).run()

    def read(self, kind, seed):
        """Whether the file was taken."""
        with contextlib.suppress(ipuc.Error):
            getattr(self, f"_{kind}")(random.Random(seed))
            return True
        return False

    def _program(self, draw):
        text = _words(draw, *draw.choices(self._programs, k=2))
        format_text(text, "p.ipuir")
        run_passes(parse(text), ["pipeline", "replicate"])

    def _manifest(self, draw):
        Path("bad.yaml").write_text(_words(draw, _MANIFEST, _MANIFEST))
        list(plan_jobs(self._machine, read_manifest(Path("bad.yaml")), resume=True))

    def _data(self, draw):
        path = Path(draw.choice(["x.csv", "x.npy", "w.npz", "c.safetensors"]))
        kept = {each: each.read_bytes() for each in (path, Path("c.safetensors"))}
        try:
            path.unlink()  # It may be mapped.
            path.write_bytes(_bytes(draw, kept[path]))
            resume = path.stem == "c"
            for job in plan_jobs(self._machine, read_manifest(Path("m.yaml")), resume=resume):
                job.run()
        finally:
            for each, content in kept.items():
                each.unlink(missing_ok=True)
                each.write_bytes(content)

    def _bundle(self, draw):
        (path := Path("bad.ipux")).unlink(missing_ok=True)
        if draw.random() < 0.5:
            path.write_bytes(_bytes(draw, Path("p.ipux").read_bytes()))
        else:
            with zipfile.ZipFile("p.ipux") as good, zipfile.ZipFile(path, "w") as bad:
                _field(draw, manifest := json.loads(good.read("manifest.json")))
                bad.writestr("manifest.json", json.dumps(manifest))
                for name in set(good.namelist()) - {"manifest.json"}:
                    bad.writestr(name, good.read(name))
        read_bundle(path)
