"""Conversion of host data, and array files."""

import numpy as np
import pytest

from ipuc.arrays import convert, read_array, read_arrays, write_array, write_arrays
from ipuc.dtypes import DType
from ipuc.errors import Error


def test_an_array_that_is_right_is_not_copied():
    array = np.ones((2, 3), np.float32)
    assert convert(array, DType.f32, "x") is array


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        ([0.0, 255.0], DType.u8),
        ([0, 1], DType.bool),
        ([True, False], DType.f16),
        ([2**64 - 1, 1], DType.u64),
        ([2**63 - 1, -1.0], DType.i64),
        ([2**70, 0.5], DType.f32),
        ([np.inf, -np.inf], DType.f16),
        ([1.5, 2], DType.bf16),
        (3, DType.i8),
        ([], DType.i32),
        (np.arange(6, dtype=">i4").reshape(2, 3).T, DType.i32),
    ],
)
def test_values_that_fit_are_kept(data, dtype):
    array = convert(data, dtype, "x")
    assert array.dtype == dtype.numpy
    assert array.flags.c_contiguous
    assert array.tolist() == np.asarray(data, dtype=object).tolist()


@pytest.mark.parametrize(
    ("data", "dtype", "message"),
    [
        ([[1, 2], [0.5, 3]], DType.u8, "x has 0.5 at [1, 0], which does not fit u8"),
        ([1, 300], DType.u8, "300 at [1]"),
        (-1, DType.u64, "x has -1, which"),
        ([2], DType.bool, "2 at [0]"),
        ([np.nan], DType.i32, "nan at [0]"),
        (np.array([2.0**63]), DType.i64, "does not fit i64"),
        (np.array([2**63], np.uint64), DType.i64, "does not fit i64"),
        ([2**64], DType.u64, "18446744073709551616 at [0]"),
        ([10**400], DType.f64, "does not fit f64"),
        ([1e300], DType.f32, "1e+300 at [0]"),
        (np.array([1e300]), DType.bf16, "1e+300 at [0]"),
        ([70000], DType.f16, "70000 at [0]"),
        ([1, "two"], DType.f32, "'two' at [1], which is not a number"),
        ([1, None], DType.f32, "None at [1]"),
        ([1j], DType.f32, "complex128"),
        ([[1, 2], [3]], DType.f32, "item [1] has the shape [1], but item [0] has [2]"),
    ],
)
def test_a_value_that_does_not_fit_is_named(data, dtype, message):
    with pytest.raises(Error) as caught:
        convert(data, dtype, "x")
    assert message in str(caught.value)


def test_the_position_is_right_beyond_the_first_block():
    array = np.zeros((3, 1 << 19), order="F")
    array[2, 7] = 0.5
    with pytest.raises(Error, match=r"at \[2, 7\]"):
        convert(array, DType.i8, "x")


@pytest.mark.parametrize("name", ["a.npz", "a.safetensors", "a.SafeTensors"])
def test_named_arrays_round_trip(tmp_path, name):
    arrays = {dtype.name: convert([[0, 1], [1, 1]], dtype, "x").T for dtype in DType}
    arrays |= {"file": np.array(2.0), "empty": np.zeros((0, 2))}
    write_arrays(tmp_path / name, arrays)
    loaded = read_arrays(tmp_path / name)
    assert {key: loaded[key].tolist() for key in loaded} == {
        key: arrays[key].tolist() for key in arrays
    }
    assert loaded["bf16"].dtype.name == ("float32" if name == "a.npz" else "bfloat16")
    with pytest.raises(Error, match="needs a key"):
        read_array(tmp_path / name)
    with pytest.raises(Error, match="did you mean `file`"):
        read_array(tmp_path / name, "fil")


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_npy_is_mapped_read_only(tmp_path, shape):
    write_array(tmp_path / "a.npy", np.ones(shape))
    array = read_array(tmp_path / "a.npy")
    assert array.shape == shape
    assert not array.flags.writeable


def test_pickles_are_refused(tmp_path):
    objects = np.array([{}], dtype=object)
    np.save(tmp_path / "a.npy", objects)
    np.savez(tmp_path / "a.npz", a=objects)
    for name in ("a.npy", "a.npz"):
        with pytest.raises(Error, match="pickled"):
            read_array(tmp_path / name)


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.safetensors"])
def test_bad_files_are_clean_errors(tmp_path, name):
    with pytest.raises(Error, match="No such file"):
        read_array(tmp_path / name)
    (tmp_path / name).write_text("1,2,3\n4,5,6\n")
    with pytest.raises(Error, match="damaged"):
        read_array(tmp_path / name)
