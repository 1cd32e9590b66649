"""Mutated files give only clean errors. `make fuzz` sets `IPUC_MUTATIONS` much higher."""

import os

import pytest

from tests.fuzz.mutations import Readers


@pytest.mark.parametrize("kind", Readers.KINDS)
def test_a_damaged_file_is_taken_or_cleanly_refused(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    readers, taken, faults = Readers(), set(), {}
    for seed in range(int(os.environ.get("IPUC_MUTATIONS", "200"))):
        try:
            taken.add(readers.read(kind, seed))
        except Exception as error:
            faults[seed] = repr(error)
    assert faults == {}
    assert taken == {False, True}
