"""The 8-bit floats: every code and every rounding against ml_dtypes, and their use as storage."""

import numpy as np
import pytest

import ipuc
from ipuc.arrays import convert, read_array, write_array, write_arrays
from ipuc.dtypes import FLOAT8, DType
from ipuc.errors import Error
from ipuc.text.loader import parse
from tests.ops.cases import Batch
from tests.running import MACHINES, WAYS, program, run

CODES = np.arange(256, dtype=np.uint8)
each_format = pytest.mark.parametrize("dtype", FLOAT8, ids=str)


def same_bits(found, expected):
    unsigned = f"u{found.itemsize}"
    both_nan = (found != found) & (expected != expected)
    return (found.view(unsigned) == expected.view(unsigned)) | both_nan


def near_ties(dtype, source):
    """Every value, every tie between two, the edge of overflow, and the neighbours of all those."""
    values = CODES[:128].view(dtype.numpy).astype(source)
    steps = np.diff(values)
    centres = np.concatenate([values, values + np.append(steps, steps[-1]) / 2])
    sizes = [np.nextafter(centres, 0), centres, np.nextafter(centres, np.inf)]
    sizes = np.concatenate([*sizes, np.array([np.finfo(source).max, np.inf, np.nan], source)])
    return np.concatenate([sizes, -sizes])


@each_format
@pytest.mark.filterwarnings("ignore:(overflow|invalid value) encountered:RuntimeWarning")
def test_every_code_and_every_rounding(dtype):
    batch, values = Batch(), CODES.view(dtype.numpy)
    batch.add(f"cast({batch.feed(values)}, f32)", [values.astype(np.float32)], "to f32")
    batch.add(f"bitcast(flip({batch.feed(values)}), u8)", [CODES[::-1]], "a view")
    for source in (np.float16, np.float32):
        x = near_ties(dtype, source)
        batch.add(f"cast({batch.feed(x)}, {dtype})", [x.astype(dtype.numpy)], source)
    batch.check(compare=same_bits)


def test_popxl_s_encodings():
    batch = Batch()
    for value, arguments, code in [
        (np.float32(0.75), "0, f8_143", 0x3C),
        (np.float32(0.75), "-2, f8_143", 0x2C),
        (np.float32(0.75), "1, f8_143", 0x44),
        (np.float32(250), "0, f8_143", 0x7F),
        (np.float32(250), "0, f8_143, nan_on_overflow=true", 0x80),
        (np.float32(0.25), "0, f8_152", 0x38),
        (np.float32(70000), "0, f8_152", 0x7F),
        (np.float32(-3e38), "31, f8_152", 0xFF),
        (np.float16("inf"), "0, f8_152", 0x80),
        (np.float16("inf"), "0, f8_152, nan_on_overflow=true", 0x80),
    ]:
        call = f"pow2scale_cast_to_fp8({batch.feed(np.asarray(value))}, {arguments})"
        batch.add(f"bitcast({call}, u8)", [np.array(code, np.uint8)], (value, arguments))
    back = "pow2scale_cast_from_fp8(pow2scale_cast_to_fp8(0.75, -2, f8_143), 2)"
    batch.add(back, [np.array(0.75, np.float16)], back)
    batch.check(compare=same_bits)


@pytest.mark.parametrize("way", MACHINES)
def test_a_scale_is_checked_when_it_arrives(way):
    body = "y = pow2scale_cast_from_fp8(ones(f8_143[]), s, f32)"
    text = program(body, {"s": np.array(0, np.int32)}, {"y": np.array(0, np.float32)})
    scales = np.arange(-32, 32)
    np.testing.assert_array_equal(run(text, {"s": scales}, way)["y"], 2.0**scales)
    for scale in (-33, 32):
        with pytest.raises(Error, match=f"must be from -32 to 31, not {scale}") as caught:
            run(text, {"s": scale}, way)
        assert text.splitlines()[caught.value.span.line - 1] == body


@each_format
@pytest.mark.parametrize("way", WAYS)
def test_variables_constants_and_files(dtype, way, tmp_path):
    stored = CODES.view(dtype.numpy)
    write_arrays(tmp_path / "w.safetensors", {"w": stored})
    text = f"""d2h_stream y: {dtype}[259]
        var w: {dtype}[256] = file("{tmp_path / "w.safetensors"}", "w")
        const c: {dtype}[3] = [0.3, -224, nan]
        graph main {{
          host_store(y, concat([w, c]))
          w <- flip(w)
        }}"""
    tail = np.array([0.3, -224, np.nan]).astype(dtype.numpy)
    assert run(text, {}, way)["y"].tobytes() == stored.tobytes() + tail.tobytes()
    write_array(tmp_path / "w.npy", stored)
    assert convert(read_array(tmp_path / "w.npy"), dtype, "w").tobytes() == stored.tobytes()


def test_a_bundle_keeps_them(tmp_path):
    (tmp_path / "a.ipuir").write_text("var w: f8_152[2] = [1, -3]\ngraph main { w <- flip(w) }")
    ipuc.compile(tmp_path / "a.ipuir").save(tmp_path / "a.ipux")
    with ipuc.Session(tmp_path / "a.ipux") as session:
        session.run({})
        assert session.variables["w"].tolist() == [-3, 1]


@pytest.mark.parametrize("data", [248.0, np.inf, np.int16(300), np.array(256, DType.f8_152.numpy)])
def test_host_data_must_fit(data):
    with pytest.raises(Error, match="does not fit f8_143") as caught:
        convert(data, DType.f8_143, "x")
    assert "±240" in caught.value.hint


@pytest.mark.parametrize(
    ("call", "message", "hint"),
    [
        ("x + x", r"`\+` needs numbers, but was given f8_143\[2, 2\]", "cast(x, f32)"),
        ("x / x", "needs floats", "cast(x, f32)"),
        ("x @ x", "needs numbers", "cast(x, f32)"),
        ("matmul_pow2scaled(x, ones(f16[2]), 0)", "needs f8_143 or f8_152", "cast_to_fp8"),
        ("matmul_pow2scaled(x, x, 32)", "needs a `log2_scale` from -32 to 31, not 32", ""),
        ("pow2scale_cast_from_fp8(x, 0.5)", r"an integer or i32\[\] for `log2_scale`", ""),
        ("pow2scale_cast_from_fp8(x, 0, i32)", r"needs floats, but was given i32\[2, 2\]", ""),
        ("pow2scale_cast_to_fp8(1.0, 0, f16)", "needs f8_143 or f8_152 for `dtype`, not f16", ""),
    ],
)
def test_refusals(call, message, hint):
    with pytest.raises(Error, match=message) as caught:
        parse(f"graph main {{\nx = ones(f8_143[2, 2])\ny = {call}\n}}")
    assert caught.value.span.line == 3 and hint in (caught.value.hint or "")
