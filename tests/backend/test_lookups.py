"""Rows of a table that is so large that they are prefetched, by indices read ahead of their use."""

import pytest

from ipuc.loops.printer import print_function
from tests.backend.harness import assert_agrees, scheduled, with_lanes

USES = {
    "rows": ("table[ids]", "[33, 5, n]"),
    "bags": ("sum(table[ids], axis=1)", "[33, n]"),
    "weighted": ("sum(table[ids] * cast(ids, f32)[..., none], axis=1)", "[33, n]"),
    "scores": ("sum(table[ids] * table[ids[:, :1]], axis=-1)", "[33, 5]"),
    "segments": ("scatter_reduce(table[flatten(ids)], arange(165) // 9, axis_size=19)", "[19, n]"),
    "twice": ("table[flatten(ids)[ids]]", "[33, 5, n]"),
}


def program(use, width, rows):
    result, shape = USES[use]
    return f"""param n = {width}
        h2d_stream ids: i32[33, 5]
        h2d_stream table: f32[{rows}, n]
        d2h_stream y: f32{shape}
        graph main {{
          ids, table = host_load(ids), host_load(table)
          host_store(y, {result})
        }}"""


def small_cache(lanes):
    return with_lanes(lanes)._replace(cache_bytes=4096)


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(("width", "lanes"), [(3, 8), (64, 8), (100, 16)])
def test_no_index_is_read_past_the_last(use, width, lanes):
    assert_agrees(program(use, width, 2000), small_cache(lanes))


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(("rows", "is_prefetched"), [(20, False), (2000, True)])
def test_only_a_large_table_is_prefetched(use, rows, is_prefetched):
    functions = scheduled(program(use, 64, rows), small_cache(8)).functions
    assert any("prefetch" in print_function(each) for each in functions) == is_prefetched
