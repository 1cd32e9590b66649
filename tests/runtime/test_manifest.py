"""Reading manifests."""

from pathlib import Path

import pytest

from ipuc.errors import Error
from ipuc.runtime.manifest.document import Document
from ipuc.runtime.manifest.reading import read_manifest


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "m.yaml").write_text(text)
        return read_manifest(tmp_path / "m.yaml")

    return read


def test_yaml_guesses_nothing(read, tmp_path):
    (document,) = read("inputs: {y: 1e-3, n: 695e0514, on: {file: 010}, no: [010, .inf, true]}")
    data = {name: given.data for name, given in document.inputs.items()}
    assert data["y"].array.tolist() == 0.001
    assert data["n"].path == tmp_path / "695e0514"
    assert data["on"].path == tmp_path / "010"
    assert data["no"].array.tolist() == [10, float("inf"), 1]


def test_documents_and_aliases(read):
    documents = read("---\noutputs:\n  a: &a {keep: sum}\n  b: {<<: *a}\n---\nruns: 1e3\n---\n")
    assert [document.runs for document in documents] == [None, 1000]
    assert documents[0].outputs["b"].keep == "sum"
    assert read("# nothing\n") == [Document()]


def test_the_samples_are_read():
    documents = read_manifest(Path(__file__).parents[2] / "samples" / "digits.yaml")
    assert [document.entry for document in documents] == ["main", "evaluate"]
    assert documents[0].inputs["pixels"].data.columns == ("p0..p63",)


def test_an_error_has_the_line_a_caret_and_a_cure(read):
    with pytest.raises(Error) as caught:
        read("outputs:\n  é: {kepe: final}\n")
    assert str(caught.value).partition("m.yaml:")[2].splitlines() == [
        "2:7: error: unknown key `kepe` in an output",
        "    é: {kepe: final}",
        "        ^^^^",
        "hint: did you mean `keep`?",
    ]


@pytest.mark.parametrize(
    ("text", "place", "message"),
    [
        ("runs: 1\nruns: 2", "2:1", "given twice"),
        ("runs: 1.5", "1:7", "a whole number from 0 up, found `1.5`"),
        ("runs: 1e30", "1:7", "no greater than"),
        ("runs:1", "1:1", "a colon needs a space"),
        ("epochs:", "1:8", "found nothing"),
        ("- 1", "1:1", "found a list"),
        ("inputs:\n\tx: 1\n  y: 2", "2:1", "only with tabs"),
        ("inputs: {x: [1, 2}", "1:18", "not valid YAML"),
        ("inputs: {x: [1, two]}", "1:17", "expected a number"),
        ("inputs: {x: [[1], [1, 2]]}", "1:13", "ragged"),
        ("inputs: {x: {cycle: true}}", "1:10", "needs one of"),
        ("inputs: {x: {file: a.npy, value: 1}}", "1:27", "does not go with `file`"),
        ("inputs: {x: {random: normal, high: 1}}", "1:30", "does not go with `random: normal`"),
        ("inputs: {x: !!python/object/apply:os.getcwd []}", "1:13", "cannot use the tag"),
        ("inputs: &a {x: *a}", "1:16", "alias"),
        ("outputs: {y: final}", "1:14", "{keep: final}"),
        ("outputs: {y: {keep: fnal}}", "1:21", "did you mean `final`"),
        ("outputs: {y: {keep: {every: 0}}}", "1:29", "from 1 up"),
        ("outputs: {y: {keep: sum, rows: true}}", "1:32", "leaves only one"),
        ("outputs: {y: {rtol: 1}}", "1:21", "without `expect`"),
        ("checkpoint: {every: 5}", "1:13", "needs a `file`"),
        pytest.param("[" * 100 + "]" * 100, "1:66", "nested more than", id="deep"),
    ],
)
def test_faults_are_located(read, text, place, message):
    with pytest.raises(Error) as caught:
        read(text)
    assert f"m.yaml:{place}: error" in str(caught.value)
    assert message in str(caught.value)


def test_aliases_cannot_explode(read):
    lines = [f"- &a{level + 1} [{f'*a{level}, ' * 10}]" for level in range(20)]
    with pytest.raises(Error, match="aliases"):
        read("\n".join(["- &a0 1", *lines]))


def test_tabs_may_indent(tmp_path):
    (path := tmp_path / "m.yaml").write_text(
        "inputs:\n\tx:\n\t\tvalue:\t[1, 2]\n\t\tcycle: true\nruns: 3"
    )
    (document,) = read_manifest(path)
    assert (document.inputs["x"].data.array.tolist(), document.inputs["x"].cycle) == ([1, 2], True)
    assert document.runs == 3
