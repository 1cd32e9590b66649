"""Running manifests: feeding, collecting, expecting and saving."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from ipuc.arrays import read_array, read_arrays, write_array, write_arrays
from ipuc.errors import Error
from ipuc.runtime.manifest.jobs import plan_jobs
from ipuc.runtime.manifest.reading import read_manifest
from tests.runtime.fakes import FakeMachine, accumulator, echo, port, until_zero


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(machine, text):
    """The outcome of the last document."""
    path = Path("m.yaml")
    path.write_text(text)
    *_, last = [job.run() for job in plan_jobs(machine, read_manifest(path), [path])]
    return last


def outputs(machine, text):
    return {name: array.tolist() for name, array in run(machine, text).outputs.items()}


def refusal(machine, text):
    with pytest.raises(Error) as caught:
        run(machine, text)
    assert machine.runs == 0
    return str(caught.value)


def test_a_file_that_is_right_is_read_in_place():
    np.save("x.npy", np.ones((6, 3), np.float32))
    machine = echo(x=port("f32", 2, 3))
    assert run(machine, "inputs: {x: x.npy}").outputs["x_out"].shape == (3, 2, 3)
    assert [window.flags.writeable for window in machine.windows] == [False]


@pytest.mark.parametrize("order", ["", "shuffle: 1"])
def test_a_large_file_is_converted_in_flat_memory(order):
    rows, width = 49, 1 << 18
    array = np.lib.format.open_memmap("x.npy", "w+", ">i2", (rows, width), fortran_order=True)
    array[:, 0] = np.arange(rows)
    seen = []
    machine = FakeMachine(None, {"x": port("f64", 2, width)}, {})
    machine.execute = lambda entry, runs, sources, *_: seen.extend(
        first for window in sources["x"] for first in window[:, :, 0].ravel().tolist()
    )
    tracemalloc.start()
    run(machine, f"inputs: {{x: x.npy}}\nremainder: pad\n{order}")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sorted(seen[:-1]) == list(range(rows))
    assert peak < rows * width * 8 / 3


def test_arrays_come_from_every_kind_of_file():
    write_arrays(Path("all.npz"), {"a": np.array([1, 2]), "other": np.array([3, 4])})
    write_array(Path("695e0514"), np.array([5, 6]))
    Path("t.CSV").write_text("p,q\n7,0\n8,0\n")
    machine = echo(**dict.fromkeys("abcd", port("u8", 2)))
    text = "inputs: {a: all.npz, b: {file: all.npz, key: other}, c: 695e0514,"
    result = outputs(machine, text + " d: {file: t.CSV, columns: p}}")
    assert list(result.values()) == [[1, 2], [3, 4], [5, 6], [7, 8]]


def test_a_tables_line_is_a_row_or_a_transfer():
    Path("t.csv").write_text("1,2,3,4\n5,6,7,8\n")
    result = outputs(echo(x=port("f32", 1, 2, 2), y=port("f32", 4)), "inputs: {x: t.csv, y: t.csv}")
    assert np.shape(result["x_out"]) == (2, 1, 2, 2)
    assert np.shape(result["y_out"]) == (2, 4)


def test_cycle_goes_on_across_epochs():
    text = "inputs: {x: [1, 2, 3], lr: {value: [7, 8], cycle: true}}\nepochs: 2"
    result = outputs(echo(x=port(), lr=port()), text)
    assert result == {"x_out": [1, 2, 3] * 2, "lr_out": [7, 8] * 3}


@pytest.mark.parametrize("order", ["", "shuffle: 0"])
def test_short_epochs_share_a_window(order):
    machine = echo(x=port())
    result = outputs(machine, f"inputs: {{x: [1, 2, 3]}}\nepochs: 3000\n{order}")
    assert np.sort(np.reshape(result["x_out"], (3000, 3))).tolist() == [[1, 2, 3]] * 3000
    assert len(machine.windows) <= 2


def test_shuffled_rows_stay_paired():
    np.save("x.npy", np.arange(22).reshape(11, 2))
    np.save("y.npy", np.arange(11))
    machine = echo(x=port("f32", 4, 2), y=port("i32", 2, transfers=2), z=port())
    text = "inputs: {x: x.npy, y: y.npy, z: {value: [1, 2], shuffle: false}}\n"
    text += "epochs: 2\nremainder: drop\nshuffle: "
    result = outputs(machine, text + "0")
    first, second = labels = np.reshape(result["y_out"], (2, 8))
    assert np.ravel(result["x_out"])[::2].tolist() == (2 * labels).ravel().tolist()
    assert len(set(first)) == 8
    assert first.tolist() != second.tolist()
    assert result["z_out"] == [1, 2, 1, 2]
    assert outputs(machine, text + "0") == result != outputs(machine, text + "1")


def test_padding_is_taken_out_of_each_epoch():
    text = "inputs: {x: [1, 2, 3, 4, 5]}\nremainder: pad\n"
    machine = echo(x=port("i32", 2, transfers=2))
    assert outputs(machine, text)["x_out"] == [[1, 2], [3, 4], [5, 5], [5, 5]]
    text += "epochs: 2\noutputs: {x_out: {rows: true}}"
    assert outputs(machine, text)["x_out"] == [1, 2, 3, 4, 5] * 2


def test_padding_is_refused_where_it_would_spoil_a_result():
    text = "inputs: {x: [1, 2, 3]}\nremainder: pad\n"
    trainer = echo(x=port("f32", 2, mixes_rows="the variable `w`"))
    assert "would spoil the variable `w`" in refusal(trainer, text)
    assert outputs(trainer, text.replace("3", "3, 4"))["x_out"] == [[1, 2], [3, 4]]
    machine = echo(x=port("f32", 2))
    assert "the mean of" in refusal(machine, text + "outputs: {x_out: {keep: mean}}")
    machine = FakeMachine(None, {"x": port("f32", 2)}, {"loss": port()})
    assert "cannot be taken out" in refusal(machine, text + "outputs: {loss: {rows: true}}")


def test_random_inputs():
    machine = echo(a=port(), b=port(), c=port("f16", 9), d=port("u8"), e=port("u32", 2))
    text = """
        runs: 2000
        inputs:
          a: {random: normal}
          b: {random: normal, mean: 0}
          c: {random: uniform, seed: 3}
          d: {random: uniform, low: 254, high: 256}
          e: {seeds: 1984}
    """
    a, b, c, d, e = outputs(machine, text).values()
    assert a != b
    assert np.std(a) == pytest.approx(1, abs=0.1)
    assert 0 <= np.min(c) < np.max(c) < 1
    assert set(d) == {254, 255}
    assert len(set(map(tuple, e))) == 2000
    assert outputs(machine, text.replace("2000", "3"))["e_out"] == e[:3]


@pytest.mark.parametrize(
    ("keep", "firsts"),
    [("final", 9), ("sum", 45), ("mean", 4.5), ("{every: 3}", [2, 5, 8]), ("{every: 11}", [])],
)
def test_keep_across_windows(keep, firsts):
    np.save("x.npy", np.repeat(np.arange(10), 1 << 14).reshape(10, -1))
    text = f"inputs: {{x: x.npy}}\noutputs: {{x_out: {{keep: {keep}}}}}"
    assert run(echo(x=port("f32", 1 << 14)), text).outputs["x_out"][..., 0].tolist() == firsts


@pytest.mark.parametrize(
    ("dtype", "value"), [("f16", 60000), ("bf16", 1), ("u8", 255), ("bool", 1)]
)
def test_sums_are_wide(dtype, value):
    text = f"inputs: {{x: {value}}}\nepochs: 1000\noutputs: {{x_out: {{keep: sum}}}}"
    assert outputs(echo(x=port(dtype)), text)["x_out"] == 1000 * value
    assert outputs(echo(x=port(dtype)), text.replace("sum", "mean"))["x_out"] == value


def test_transfers_that_depend_on_data():
    text = "inputs: {x: [1, 2, 0, 3, 0]}\n"
    assert outputs(until_zero(), text)["y"] == [1, 2, 3]
    assert outputs(until_zero(), text + "runs: 1")["y"] == [1, 2]
    assert outputs(until_zero(), "inputs: {x: 0}\noutputs: {y: {keep: final}}")["y"] == []
    assert "depends on data" in refusal(until_zero(), text + "epochs: 2")


@pytest.mark.parametrize(
    ("dtype", "value", "expect", "mismatch"),
    [
        ("f32", "[.nan, .inf]", "[[[.nan, .inf]]]", None),
        ("f16", "[0.1, 1]", "[0.1, 1], rtol: 0, atol: 0", None),
        ("f32", "[1, 2]", "[1.1, 2.5]", "is 2.0 at [1], but 2.5 is expected"),
        ("f32", "[1, .nan]", "[1, 2], atol: 9", "is nan at [1]"),
        ("f32", "[1, 2]", "[1, .inf]", "but inf is expected"),
        ("f32", "[1, .inf]", "[1, 1e300]", "is inf at [1]"),
        ("f32", "[1, 1]", "1", "has the shape [2], but [] is expected"),
        ("i64", f"[0, {2**60}]", f"[0, {2**60 + 1}], rtol: 0", f"is {2**60} at [1]"),
    ],
)
def test_expect(dtype, value, expect, mismatch):
    text = f"inputs: {{x: {value}}}\noutputs: {{x_out: {{expect: {expect}}}}}"
    mismatches = run(echo(x=port(dtype, 2)), text).mismatches
    assert mismatch in str(mismatches["x_out"]) if mismatch else not mismatches


def test_outputs_can_share_an_archive():
    text = "inputs: {a: 1, b: 2}\noutputs: {a_out: o.npz, b_out: {file: o.npz, key: b}}"
    run(echo(a=port(), b=port()), text)
    assert read_arrays(Path("o.npz")) == {"a_out": 1, "b": 2}
    assert "would overwrite" in refusal(echo(a=port(), b=port()), text.replace("b}", "a_out}"))


def test_a_later_document_may_not_drop_a_key_of_an_archive():
    text = "inputs: {a: 1}\noutputs: {a_out: {file: o.npz, key: one}}\n"
    message = refusal(echo(a=port()), f"{text}---\n{text.replace('one', 'two')}")
    assert "(key `two`) would overwrite the output `a_out` (key `one`) in o.npz" in message
    run(echo(a=port()), f"{text}---\n{text.replace('1', '2')}")
    assert read_arrays(Path("o.npz")) == {"one": 2}


def test_documents_share_variables_and_files():
    text = "inputs: {x: [1, 2]}\noutputs: {y: y.npy}\n---\ninputs: {x: y.npy}\n"
    run(accumulator(), text + "variables: {save: w.safetensors}")
    text = "inputs: {x: [1, 1]}\nvariables: {load: w.safetensors, save: w.safetensors}"
    assert outputs(accumulator(), text)["y"] == [3, 5]
    assert read_array(Path("w.safetensors"), "w").tolist() == [3, 5]


def test_a_partial_load_must_be_asked_for():
    np.savez("w.npz", w=[5, 6], steps=1)
    text = "inputs: {x: [0, 0]}\nvariables: {load: w.npz}"
    assert "file lacks `step`\n  the program lacks `steps`" in refusal(accumulator(), text)
    assert outputs(accumulator(), text.replace("npz", "npz, partial: true"))["y"] == [5, 6]


def test_nan_does_not_replace_good_weights():
    text = "inputs: {x: [1, 2]}\nvariables: {save: w.safetensors}\noutputs: {y: y.npy}"
    run(accumulator(), text)
    text = text.replace("2", ".nan")
    with pytest.raises(Error, match="left as it was"):
        run(accumulator(), text)
    assert read_array(Path("w.safetensors"), "w").tolist() == [1, 2]
    assert np.isnan(np.load("y.npy")[1])
    assert "NaN in `w`" in run(accumulator(), text.replace("w.", "new.")).warning


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("entry: other", "has no entry `other`"),
        ("inputs: {}", "needs inputs"),
        ("inputs: {x: gone.npy}", "m.yaml:3:13: error: cannot read gone.npy"),
        ("inputs: {x: [1, 1e300]}", "m.yaml:3:13: error: the input `x` has 1e+300 at [1]"),
        ("inputs: {x: [1, 2, 3]}", "1 left over"),
        ("inputs: {x: {seeds: 0}}", "`seeds` gives u32[2]"),
        ("inputs: {x: {file: x.npy, columns: a}}", "has no columns"),
        ("inputs: {x: {random: normal}}\nruns: 1e18", "cannot be had"),
        ("inputs: {x: x.npy}\noutputs: {z: {}}", "has no output `z`"),
        ("inputs: {x: x.npy}\noutputs: {y: gone/y.npy}", "there is no folder gone"),
        ("inputs: {x: x.npy}\noutputs: {y: y.txt}", "cannot be written as a .txt"),
        ("inputs: {x: [1, 2]}\noutputs: {y: ./x.npy}", "which is read for the input `x`"),
        ("inputs: {x: x.npy}\noutputs: {y: {file: e.npy, expect: e.npy}}", "would overwrite"),
        ("inputs: {x: x.npy}\noutputs: {y: w.npz}\nvariables: {save: w.npz}", "would overwrite"),
        ("inputs: {x: x.npy}\nvariables: {save: w.npy}", "cannot hold named arrays"),
    ],
)
def test_a_fault_in_a_later_document_runs_nothing(second, message):
    np.save("x.npy", [1, 2])
    assert message in refusal(accumulator(), f"inputs: {{x: x.npy}}\n---\n{second}")


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("y: [1, 2, 3, 4]}\nremainder: drop", "disagree"),
        ("y: [[1, 2], [3, 4]]}\nremainder: drop\nshuffle: 0", "`x` has 5, `y` has 2"),
    ],
)
def test_rows_that_cannot_be_paired(rest, message):
    machine = echo(x=port("f32", 2), y=port("f32", 2))
    assert message in refusal(machine, "inputs: {x: [1, 2, 3, 4, 5], " + rest)
