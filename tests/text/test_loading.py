"""Includes, params and the files of initial values."""

from pathlib import Path

import numpy as np
import pytest

from ipuc.compiler.frontend import run_passes
from ipuc.dtypes import DType, TensorType
from ipuc.errors import Error, Span
from ipuc.ir.declarations import Given
from ipuc.text.loader import load, parse
from ipuc.text.printer import print_module, print_with_origins


def save(folder, **texts):
    for name, text in texts.items():
        (folder / f"{name}.ipuir").write_text(text, encoding="utf-8")
    return folder / "main.ipuir"


def test_an_include_brings_all_but_its_entries_and_their_streams(tmp_path, outputs_of):
    (tmp_path / "parts").mkdir()
    np.save(tmp_path / "parts" / "w.npy", [1.0, 2.0])
    library = """
        include "../base.ipuir"
        h2d_stream x: f32[2]
        d2h_stream y: f32[2]
        d2h_stream seen: f32[2]
        var w: f32[n] = file("w.npy")
        graph forward(x) {
          host_store(seen, x)
          return x * w
        }
        graph main { host_store(y, forward(host_load(x))) }
    """
    save(tmp_path / "parts", model=library)
    main = """
        include "base.ipuir"
        include "parts/model.ipuir"
        d2h_stream y: f32[]
        graph main { host_store(y, sum(forward(ones(f32[n]) * 3))) }
    """
    module = load(save(tmp_path, main=main, base="param n = 2"))
    assert [stream.name for stream in module.streams] == ["seen", "y"]
    assert outputs_of(module) == {"seen": [[3, 3]], "y": [9]}


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ('include "main.ipuir"', "main.ipuir -> other.ipuir -> main.ipuir"),
        ('include "absent.ipuir"', "cannot read"),
        ('include "."', "not a file"),
        ("param", "expected a name"),
    ],
)
def test_a_fault_in_an_included_file_names_both(tmp_path, other, cause):
    with pytest.raises(Error, match=cause) as caught:
        load(save(tmp_path, main='include "other.ipuir"', other=other))
    assert Path(caught.value.span.file).name == "other.ipuir"
    assert [Path(span.file).name for _, span in caught.value.notes] == ["main.ipuir"]


SIZED = "param rows = 2\nparam cols = 2 * rows\nparam kind = f32\nvar w: kind[rows, cols] = 0"


def test_params_are_overridden():
    (w,) = parse(SIZED, params={"rows": np.int64(3), "kind": "f16"}).variables
    assert w.type == TensorType(DType.f16, (3, 6))


@pytest.mark.parametrize(
    ("params", "cause"),
    [({"row": 1}, "did you mean `rows`"), ({"rows": "many"}, "like 2"), ({"rows": {}}, "not dict")],
)
def test_a_wrong_param_is_refused(params, cause):
    with pytest.raises(Error, match=cause):
        parse(SIZED, params=params)


def test_a_file_of_another_shape_is_refused_at_load(tmp_path):
    np.save(tmp_path / "w.npy", np.zeros(3, np.float32))
    with pytest.raises(Error, match=r"f32\[2\], but its initial value is f32\[3\]"):
        load(save(tmp_path, main='var w: f32[2] = file("w.npy")'))


def test_printed_paths_are_absolute_unless_a_folder_is_given(tmp_path, monkeypatch):
    np.savez(tmp_path / "w.npz", a=np.zeros(2))
    monkeypatch.chdir(tmp_path)
    module = load(save(Path(), main='var w: f32[2] = file("w.npz", "a")'))
    assert f'file("{Path.cwd() / "w.npz"}", "a")' in print_module(module)
    assert 'file("w.npz", "a")' in print_with_origins(module, Path())[0]


def test_stored_values_need_no_file():
    values = {("weights", "w"): Given(np.float32([1, 2]))}
    module = parse('var w: f32[2] = file("weights", "w")', stored=lambda *key: values[key])
    assert module.variables[0].initial_value().tolist() == [1, 2]


def test_origins_lead_back_to_the_first_text():
    line = "graph main { y = tanh(ones(f32[2])) }"
    text, origins = print_with_origins(parse(f"\n\n{line}", "first.ipuir"))
    (_, node) = parse(text, "kept.ipuir", origins=origins).entries[0].body.nodes
    assert node.span == Span("first.ipuir", 3, 18, 4, line)


def test_a_module_knows_the_files_that_it_was_read_from(tmp_path):
    main, part, array = (tmp_path / name for name in ("main.ipuir", "part.ipuir", "w.npy"))
    main.write_text('include "part.ipuir"\nvar v: f32[] = file("w.npy")\ngraph main { }')
    part.write_text('var w: f32[] = file("w.npy")')
    np.save(array, np.float32(1))
    assert run_passes(load(main), ["simplify"]).files == (main, part, array)
