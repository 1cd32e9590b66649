"""`ipuc viz`, and the pictures at checkpoints."""

import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import ipuc as api
from ipuc.compiler.frontend import read_module, run_passes
from ipuc.options import Options
from ipuc.text.loader import parse
from ipuc.viz.drawing import draw
from ipuc.viz.picture import Cluster
from tests.commands.support import SAMPLES, write

CHECKPOINTS = SAMPLES / "checkpoints.ipuir"

NESTED = """\
h2d_stream x: f32[2]
d2h_stream y: f32[2]
var w: f32[2] = 1
const c: f32[2] = [1, 2]

graph layer(x) {
  h = tanh(x * w)
  dot_checkpoint("inside")
  return exp(h)
}

graph main {
  x = host_load(x)
  train(sgd(lr=0.5)) {
    identity_loss(layer(x))
    dot_checkpoint("trained")
  }
  repeat(3) {
    name_scope("block") { z = layer(x) + c }
    if (z[0] > 0) { x <- sin(z) }
    dot_checkpoint("trip")
  }
  host_store(y, x)
}
"""


def labels(text):
    return re.findall(r'^\s*n\d+ \[label=("(?:[^"\\]|\\.)*"|\w+)', text, re.MULTILINE)


@pytest.mark.parametrize(
    ("wanted", "names"),
    [
        ("", ""),
        ("FINAL", "FINAL"),
        ("FOO:BAR", "Bar Foo"),
        ("Foo", "Foo"),
        ("ALL", "Bar FINAL Foo"),
    ],
)
def test_the_files_that_are_written(ipuc, wanted, names):
    ipuc("compile", CHECKPOINTS, "-o", "p.ipux", "--dot-checks", wanted, "--dot-dir", "a/b")
    assert sorted(path.stem for path in Path("a/b").glob("*.dot")) == names.split()


def test_each_shows_the_graph_so_far_even_when_the_program_is_cached(ipurun):
    for options in ([], ["--dot-checks", "ALL"]):
        ipurun(CHECKPOINTS, CHECKPOINTS.with_suffix(".yaml"), *options)
    shown = [set(labels(Path(f"{name}.dot").read_text())) for name in ("Foo", "Bar", "FINAL")]
    ops = [each & {"add", "mul", "gelu"} for each in shown]
    assert ops == [{"add"}, {"add", "mul"}, {"add", "mul", "gelu"}]


def test_a_checkpoint_in_a_subgraph_ends_the_picture_there(ipuc):
    ipuc("compile", write("p.ipuir", NESTED), "--dot-checks", "inside,trip")
    inside, trip = (set(labels(Path(f"{name}.dot").read_text())) for name in ("inside", "trip"))
    assert inside & {"tanh", "exp", "sin"} == {"tanh"}
    assert trip & {"sin", "host_store"} == {"sin"}


def test_checkpoints_do_not_change_the_code():
    without = re.sub(r"dot_checkpoint.*", "", NESTED)
    first, second = (api.compile(write("p.ipuir", text)).code for text in (NESTED, without))
    assert first == second


def test_clusters_nest_and_edges_carry_types():
    def titles(members, outer=()):
        for each in members:
            if isinstance(each, Cluster):
                yield (*outer, each.title)
                yield from titles(each.members, (*outer, each.title))

    picture = draw(parse(NESTED))
    paths, loop = list(titles(picture.members)), ("graph main", "repeat count=3")
    assert {(*loop, "block"), (*loop, "if", "then")} <= set(paths)
    assert paths.count(("graph layer",)) == 1
    assert [each.kind for each in picture.members] == ["input", "output", "entry", "subgraph"]
    assert {"variable", "constant"} <= {box.kind for box in picture.whole.boxes()}
    edges = {(e.source.lines[0], e.target.lines[0], e.label) for e in picture.edges}
    assert {("var w", "mul", "f32[2]"), ("tanh", "exp", "h: f32[2]")} <= edges


@pytest.mark.parametrize("program", sorted(SAMPLES.glob("*.ipuir")), ids=lambda path: path.stem)
def test_each_sample_is_drawn_before_and_after_passes(ipuc, program):
    plugin = ["--plugin", path] if (path := program.with_suffix(".py")).exists() else []
    for passes in ([], ["--pass", "autodiff"], ["--pass", "simplify"]):
        text = ipuc("viz", program, *passes, *plugin).stdout
        declared = set(re.findall(r"^\s*(n\d+) \[", text, re.MULTILINE))
        edges = re.findall(r"(n\d+) -> (n\d+)", text)
        assert edges and {end for edge in edges for end in edge} <= declared


def test_a_bundle_is_drawn_as_its_program(ipuc):
    ipuc("compile", CHECKPOINTS, "-o", "p.ipux")
    ipuc("viz", "p.ipux", "-o", "p.dot")
    assert labels(Path("p.dot").read_text()) == labels(ipuc("viz", CHECKPOINTS).stdout)


def test_names_stay_text_and_files_stay_in_their_folder(ipuc):
    name = r"<b>\\N&lt;\"];\n!"
    write("p.ipuir", f'graph main {{\ndot_checkpoint("../up")\ndot_checkpoint("{name}")\n}}')
    ipuc("compile", "p.ipuir", "--dot-checks", "../up", "--dot-dir", "dots")
    assert list(map(str, Path().rglob("*.dot"))) == ["dots/..%2Fup.dot"]
    assert labels(ipuc("viz", "p.ipuir").stdout)[1] == r'"<b>\\N&amp;lt;\"];\\n!"'


@pytest.mark.parametrize(
    ("names", "wanted", "message"),
    [
        (["Foo"], "Fob", "did you mean `Foo`?"),
        (["a", "A"], "ALL", 'p.ipuir:3:1: error: two checkpoints are named "A"'),
        (["Final"], "ALL", 'p.ipuir:2:1: error: `dot_checkpoint` cannot be named "Final"'),
        (["a,b"], "ALL", "no comma"),
    ],
)
def test_refusals(ipuc, names, wanted, message):
    lines = ["graph main {", *(f'dot_checkpoint("{name}")' for name in names), "}"]
    write("p.ipuir", "\n".join(lines))
    assert message in ipuc("compile", "p.ipuir", "--dot-checks", wanted, status=1).stderr
    assert not list(Path().glob("*.dot"))


def scopes_of(picture):
    return [each.title for each in picture.whole.walk() if isinstance(each, Cluster)]


STACK = "\n".join(
    [
        "h2d_stream x: f32[2]\nd2h_stream y: f32[2]\ngraph main {\nh = host_load(x)",
        *(
            f'name_scope("layer{n}") {{ h <- sin(h)\nname_scope("in") {{ h <- exp(cos(h)) }} }}'
            for n in range(50)
        ),
        "host_store(y, h)\n}",
    ]
)


def test_a_big_program_starts_folded_and_options_narrow_it(ipuc):
    def drawn(*options):
        return labels(ipuc("viz", write("p.ipuir", STACK), *options).stdout)

    assert "sin" not in drawn() and r'"layer49\n3 ops"' in drawn()
    assert drawn("--depth", 1).count("sin") == 50 and "exp" not in drawn("--depth", 1)
    assert drawn("--depth", 2).count("exp") == 50
    assert [drawn("--scope", "layer7").count(op) for op in ("cos", "host_load")] == [1, 0]
    assert "did you mean `layer7`" in ipuc("viz", "p.ipuir", "--scope", "layr7", status=1).stderr
    only = labels(ipuc("viz", write("p.ipuir", NESTED), "--graph", "layer").stdout)
    assert "tanh" in only and "sin" not in only


def test_a_long_graph_without_scopes_is_folded_into_parts(ipuc):
    text = re.sub(r'name_scope\("\w+"\) {|}(?= }|\n)| }(?=\n)', "", STACK)
    assert r'"part 2\n60 ops"' in labels(ipuc("viz", write("p.ipuir", text)).stdout)


def test_an_optimiser_is_one_scope_and_gradients_look_different():
    picture = draw(run_passes(read_module(SAMPLES / "digits.ipuir", Options()), ["autodiff"]))
    assert sum(title.startswith("train, line") for title in scopes_of(picture)) == 1
    assert {box.kind for box in picture.whole.boxes() if box.lines == ["matmul"]} == {
        "op",
        "backward",
    }


def test_names_stay_text_in_svg(ipuc):
    name = r"<script>&lt;\"\\N"
    write("p.ipuir", f'graph main {{\ndot_checkpoint("{name}")\n}}')
    ipuc("viz", "p.ipuir", "-o", "p.SVG")
    texts = [each.text for each in ElementTree.parse("p.SVG").findall(".//{*}text")]
    assert texts == ["graph main", '<script>&lt;"\\N']
    ipuc("viz", "p.ipuir", "-o", "p.png")
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")


def test_without_the_extra_it_gives_the_command(ipuc, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    assert "pip install 'ipuc[viz]'" in ipuc("viz", CHECKPOINTS, "-o", "p.svg", status=1).stderr
    ipuc("viz", CHECKPOINTS, "-o", "p.dot")
    assert list(map(str, Path().iterdir())) == ["p.dot"]


def test_a_profile_must_be_this_programs(ipuc, ipurun):
    ipurun(SAMPLES / "digits.ipuir", "--bench", "--runs", 1, "--trace", "t.json")
    for trace, message in (("t.json", "another program"), (write("u.json", "[]"), "not a trace")):
        refused = ipuc("viz", CHECKPOINTS, "-o", "r.html", "--profile", trace, status=1)
        assert message in refused.stderr
