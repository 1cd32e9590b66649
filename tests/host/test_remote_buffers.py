import numpy as np
import pytest

import ipuc
from tests.running import MACHINES, WAYS, printed, program, run, start

every_way = pytest.mark.parametrize("way", WAYS)
both_machines = pytest.mark.parametrize("way", MACHINES)


def check(way, declarations, body, inputs, expected, threads=1):
    found = run(program(body, inputs, expected, declarations), inputs, way, threads)
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, name, strict=True)


def floats(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).integers(-9, 9, shape).astype(dtype)


@every_way
def test_a_load_makes_a_new_value_or_overwrites_a_variable(way):
    a, b, c = floats(1, 3, 5), floats(7, 11, dtype="f2"), floats(7, 11, dtype="f2", seed=1)
    declarations = """
        remote_buffer single: f32[1, 3, 5]
        remote_buffer pair: f16[7, 11] entries 2
        var kept: f32[1, 3, 5] = 0
        var target: f16[7, 11] = 0
    """
    body = """
        zero: i32[] = 0
        in_sequence {
          remote_store(single, zero, a)
          new = remote_load(single, zero)
        }
        remote_store(pair, zero, b)
        remote_store(pair, 1, c)
        first = remote_load(pair, zero)
        target <- remote_load(pair, 1)
        untouched, overwritten = kept, target
    """
    expected = {"new": a, "untouched": np.zeros_like(a), "first": b, "overwritten": c}
    check(way, declarations, body, {"a": a, "b": b, "c": c}, expected)


@every_way
def test_loads_and_stores_keep_their_order_in_any_graph(way):
    declarations = """
        remote_buffer slots: f32[3] entries 4 = 1
        graph swap(buffer, i, j) {
          a, b = remote_load(buffer, i), remote_load(buffer, j)
          remote_store(buffer, i, b)
          remote_store(buffer, j, a)
        }
    """
    body = """
        early = remote_load(slots, 0)
        remote_store(slots, 0, x)
        repeat(3) as i {
          if (i != k) { swap(slots, i, i + 1) }
        }
        remote_store(slots, -1, 5, add=true)
        mixed = early * 100 + remote_load(slots, 0)
        all = remote_load(slots, arange(4))
    """
    x, one = floats(3), np.ones(3, "f4")
    expected = {"mixed": one * 101, "all": np.stack([one, one, x, one * 6])}
    check(way, declarations, body, {"x": x, "k": np.array(2, "i4")}, expected)


@both_machines
@pytest.mark.parametrize("dtype", ["f32", "f16", "i8"])
def test_tensors_of_offsets(way, dtype):
    numpy = np.dtype(f"{dtype[0]}{int(dtype[1:]) // 8}")
    ids, rows = np.random.default_rng(1).integers(-50, 50, (6, 20)), floats(6, 20, 300, dtype=numpy)
    body = """
        remote_store(table, ids, rows)
        stored = remote_load(table, ids)
        remote_store(table, ids, rows, add=true)
        added = remote_load(table, ids) + stored
    """
    table = np.zeros((50, 300), numpy)
    table[ids] = rows
    stored = table[ids]
    np.add.at(table, ids, rows)
    expected = {"stored": stored, "added": table[ids] + stored}
    declaration = f"remote_buffer table: {dtype}[300] entries 50"
    check(way, declaration, body, {"ids": ids, "rows": rows}, expected, threads=3)


TABLE = """
remote_buffer table: f32[4] entries {}
h2d_stream ids: i64[2]
d2h_stream rows: f32[2, 4]
var steps: i32[] = 0
graph main {{
  ids = host_load(ids)
  repeat(2) {{ remote_store(table, ids, 0.5, add=true) }}
  host_store(rows, remote_load(table, ids))
  steps <- steps + 1
}}
entry graph look {{ host_store(rows, remote_load(table, host_load(ids))) }}
"""


@both_machines
@pytest.mark.parametrize("bad", [5, -6, 2**40])
def test_an_offset_out_of_range_stores_nothing(way, bad):
    with start(TABLE.format(5), way) as session:
        session.run({"ids": [0, 4]})
        message = rf"test.ipuir:8:\d+: error: offset {bad} is out of range for `table`, which has 5"
        with pytest.raises(ipuc.Error, match=message):
            session.run({"ids": [0, bad]})
        assert session.variables["steps"] == 1
        assert session.run({"ids": [0, 1]}, "look")["rows"][:, 0].tolist() == [1, 0]


def attached(text, way, path):
    return start(text, way, buffer_files={"table": path})


@both_machines
@pytest.mark.needs_cpu
def test_a_table_larger_than_memory_lives_in_a_sparse_file(way, tmp_path):
    entries, path = 2**36, tmp_path / "table.npy"
    np.lib.format.open_memmap(path, "w+", np.float32, (entries, 4))[-1] = 7
    with attached(TABLE.format(entries), way, path) as session:
        assert session.run({"ids": [entries - 1, 2**33]})["rows"][:, 0].tolist() == [8, 1]
    assert np.load(path, "r")[[0, 2**33, -1], 3].tolist() == [0, 1, 8]
    assert path.stat().st_blocks * 512 < 1 << 24
    path.unlink()


def test_the_table_is_in_neither_the_arena_nor_the_bundle(tmp_path):
    (tmp_path / "p.ipuir").write_text(TABLE.format(2**30))
    bundle = ipuc.compile(tmp_path / "p.ipuir")
    bundle.save(tmp_path / "p.ipux")
    assert sum(bundle.code.arenas) < 1024
    assert (tmp_path / "p.ipux").stat().st_size < 1 << 16


@both_machines
@pytest.mark.needs_cpu
def test_a_new_file_gets_the_initial_value_and_an_old_one_keeps_its_own(way, tmp_path):
    for total in (3, 4):
        with attached(TABLE.format("3 = 2"), way, tmp_path / "t.npy") as session:
            session.run({"ids": [0, 2]})
        assert np.load(tmp_path / "t.npy")[:, 0].tolist() == [total, 2, total]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda p: np.save(p, np.ones((3, 4))), r"needs a file of float32\[3, 4\], .* float64"),
        (lambda p: np.save(p, np.ones((4, 3), "f4").T), "in Fortran order"),
        (lambda p: p.write_text("my notes"), "is damaged"),
        (lambda p: p.touch(), "is damaged"),
    ],
)
def test_a_file_that_does_not_match_is_left_alone(make, message, tmp_path):
    make(path := tmp_path / "t.npy")
    before = path.read_bytes()
    with pytest.raises(ipuc.Error, match=message):
        attached(TABLE.format(3), "reference", path)
    assert path.read_bytes() == before


@pytest.mark.needs_cpu
def test_only_readers_share_a_file(tmp_path):
    path, writer = tmp_path / "t.npy", TABLE.format(3)
    with attached(writer, "reference", path), pytest.raises(ipuc.Error, match="is in use"):
        attached(writer, "reference", path)
    reader = writer.replace("repeat(2)", "#")
    with attached(reader, "reference", path), attached(reader, "native", path) as session:
        assert not session.run({"ids": [0, 1]})["rows"].any()


LAYERS = """
remote_buffer layers: f32[2] entries 4 = 1
var a: f32[2] = [2, 3] in layers[0]
var b: f32[2] = [4, 5] in layers[2]
h2d_stream ids: i32[3]
d2h_stream rows: f32[3, 2]
graph main {
  train(sgd(lr=0.5)) {
    y = ones(f32[2])
    repeat(4) as i { y <- y * remote_load(layers, i) }
    identity_loss(y, reduction="sum")
  }
}
entry graph bump {
  ids = host_load(ids)
  remote_store(layers, ids, 10, add=true)
  host_store(rows, remote_load(layers, ids))
}
"""


@every_way
def test_variables_that_live_in_a_buffer_are_its_entries_and_are_trained(way):
    with start(LAYERS, way) as session:
        session.run(runs=1)
        assert list(session.variables) == ["a", "b"]
        assert session.variables["a"].tolist() == [0, 0.5]
        assert session.variables["b"].tolist() == [3, 3.5]
        session.variables["a"] = [6, 7]
        rows = session.run({"ids": [0, -2, 3]}, "bump")["rows"]
        assert rows.tolist() == [[16, 17], [13, 13.5], [11, 11]]
        assert session._machine.buffers["layers"].tolist() == [[16, 17], [1, 1], *rows.tolist()[1:]]


@pytest.mark.parametrize("text", [LAYERS, TABLE.format("3 = normal(std=0.5)")])
def test_printing_is_stable(text):
    assert printed(printed(text)) == printed(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("remote_buffer c: f32[] entries 0", "at least 1 entry, not 0"),
        ("var v: f32[3] = 0 in b[0]", r"entries of `b` are f32\[2\]"),
        ("var v: f32[2] = 0 in b[3]", "offset 3 is out of range"),
        ("var v: f32[2] = 0 in b[2]\nvar w: f32[2] = 0 in b[-1]", "`v` lives at offset 2"),
        ("const v: f32[2] = 0 in b[0]", "the const `v` cannot live"),
        ("var u: f32[2] = 0\nvar v: f32[2] = 0 in u[0]", "must be a remote buffer"),
        ("graph main { b <- 0 }", "cannot be overwritten"),
        ("graph main { y = b[0] }", "remote_load"),
        ("graph main { y = b + 1 }", "not the remote_buffer `b`"),
        ("graph main { y = remote_load(b, 0.5) }", "`remote_load` needs integers"),
        ("graph main { y = remote_load(1, 0) }", "must be a remote buffer"),
        ("graph main { remote_store(b, 0, ones(f16[2])) }", r"`remote_store` needs f32\[2\]"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(ipuc.Error, match=message) as caught:
        printed(f"remote_buffer b: f32[2] entries 3\n{text}")
    assert caught.value.span.line > 1
