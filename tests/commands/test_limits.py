"""Past each limit comes a clear refusal, under caps on memory and on CPU time."""

import resource
import subprocess

import pytest

from tests.commands.support import IPURUN, write

CALLS = "\n".join(f"graph g{n + 1}(x) {{ return g{n}(g{n}(x)) }}" for n in range(40))
ALIASES = "".join(f"  x{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30))

PROGRAMS = {
    "nesting": ("", "repeat(1) {\n" * 300 + "}\n" * 300, "200"),
    "brackets": ("", "x = " + "(" * 100_000 + "1" + ")" * 100_000, "400"),
    "file": ("#" * 2**26, "", "64 MiB"),
    "arithmetic": ("", "x = 10 ** 10 ** 10", "2 ** 1023"),
    "inlining": (f"graph g0(x) {{ return sin(x) }}\n{CALLS}", "w <- g40(w)", "500,000 ops"),
    "parts": ("", "x = split(zeros(f32[1000000]), 1000000)", "65,536"),
    "elements": ("var v: f32[2000000, 2000000] = 0", "", "elements"),
    "variable": ("var v: f32[40000, 40000] = 0", "v <- v + 1", "`v`: f32[40000, 40000], 6,400,"),
    "drawn": ("var v: f32[40000, 40000] = normal()", "v <- v + 1", "bytes, at p.ipuir:2:5"),
    "replicas": ("replicas 64\nvar v: f32[5000, 5000] = 0", "v <- v + 1", "needs 6,400,"),
    "buffer": ("remote_buffer b: f32[] entries 2000000000", "remote_store(b, 0, w)", "in a file"),
    "stash": (
        "",
        "x = w * 1\nrepeat(2000000000) { x <- sin(x) }\nw <- grad(x, wrt=w)",
        "stash`: f32[2000000000], 8,000,000,000 bytes",
    ),
}


def refusal(*arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    ended = subprocess.run([*IPURUN, *arguments], preexec_fn=cap, capture_output=True, text=True)
    assert ended.returncode == 1, ended.stderr[-500:]
    return ended.stderr


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name):
    declarations, body, message = PROGRAMS[name]
    text = f"var w: f32[] = 1\n{declarations}\ngraph main {{\n{body}\n}}"
    assert message in refusal(write("p.ipuir", text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"inputs:\n  x0: &a0 [1]\n{ALIASES}", "alias"),
        ("inputs: {x: " + "[" * 100_000 + "]" * 100_000 + "}", "nest"),
        ("runs: 1000000000000", "keep: final"),
    ],
    ids=["aliases", "nesting", "outputs"],
)
def test_manifests(text, message):
    program = write("p.ipuir", "d2h_stream y: f32[]\ngraph main { host_store(y, 1.0) }")
    assert message in refusal(program, write("m.yaml", text))
