"""How many workers there are by default, and how much memory."""

import os

import pytest

from ipuc.resources import default_threads, memory_bytes

V1 = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no affinity mask")
def test_one_cpu_in_the_mask_gives_one_worker():
    mask = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(mask)})
    try:
        assert default_threads() == 1
    finally:
        os.sched_setaffinity(0, mask)


@pytest.mark.parametrize(
    ("group", "files", "threads"),
    [
        ("", {}, 8),
        ("0::/", {"cpu.max": "max 100000\n"}, 8),
        ("0::/", {"cpu.max": "100000 100000\n"}, 1),
        ("0::/", {"cpu.max": "1000 100000\n"}, 1),
        ("0::/", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/", {"cpu.max": "6400000 100000\n"}, 8),
        ("0::/", {"cpu.max": "nonsense\n"}, 8),
        ("0::/a/b", {"a/cpu.max": "200000 100000\n", "a/b/cpu.max": "400000 100000\n"}, 2),
        ("0::/a", {"other/cpu.max": "100000 100000\n"}, 8),
        ("3:cpu,cpuacct:/docker/a", V1 | {"cpu/cpu.cfs_quota_us": "200000\n"}, 2),
        ("3:cpu:/", V1 | {"cpu/cpu.cfs_quota_us": "-1\n"}, 8),
        (
            "4:memory:/m\n3:cpu:/a",
            {"cpu/a/cpu.cfs_quota_us": "300000\n", "cpu/a/cpu.cfs_period_us": "100000\n"},
            3,
        ),
    ],
)
def test_the_tightest_quota_limits_the_workers(tmp_path, monkeypatch, group, files, threads):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(8)), raising=False)
    tree = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (tree | {"proc/self/cgroup": group}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert default_threads(tmp_path) == threads


@pytest.mark.parametrize("file", ["a/memory.max", "memory/memory.limit_in_bytes"])
def test_a_control_group_limits_memory(tmp_path, file):
    for name, text in {f"sys/fs/cgroup/{file}": "4096\n", "proc/self/cgroup": "0::/a/b"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory_bytes(tmp_path) == 4096
