"""`serialized_matmul` and `set_available_memory` shrink a product's working memory."""

import re

import numpy as np
import pytest

from ipuc.errors import Error
from tests.backend.harness import HOST, assert_agrees, scheduled
from tests.running import printed

MODES = ("input_channels", "reducing_dim", "output_channels")


def text_of(product, dtype="f32", gradients=True):
    """Small integers make every sum exact, so results must be equal in any order of adding."""
    backward = (
        "da, db = grad(y, wrt=[a, b], seed=host_load(g))\nhost_store(da, da)\nhost_store(db, db)"
    )
    return f"""
        h2d_stream a: {dtype}[120, 400]
        h2d_stream b: {dtype}[400, 264]
        h2d_stream g: {dtype}[120, 264]
        d2h_stream y: {dtype}[120, 264]
        d2h_stream da: type(a)
        d2h_stream db: type(b)
        graph linear(a, b) {{ return a @ b + 1 }}
        graph limited(a, b) {{ return set_available_memory(a @ b, 0.05) }}
        graph main {{
          a, b = host_load(a), host_load(b)
          y = {product}
          host_store(y, y)
          {backward * gradients}
        }}
    """


def planned(text):
    found = scheduled(text)
    return found.arena_bytes + found.scratch_bytes


def assert_equal_results(text, usual):
    found, expected = (assert_agrees(each, runs=1).arrays for each in (text, usual))
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name])


@pytest.mark.parametrize("gradients", [False, True])
@pytest.mark.parametrize("mode", MODES)
def test_serializing_divides_the_memory_by_the_factor(mode, gradients):
    usual = planned(text_of("a @ b", gradients=gradients))
    for factor in (2, 8):
        text = text_of(f'serialized_matmul(a, b, "{mode}", {factor})', gradients=gradients)
        assert planned(text) <= usual / factor + 1024  # Its parts are aligned.


@pytest.mark.parametrize(("mode", "dtype"), [*zip(MODES, ("f32", "f16", "f32"), strict=True)])
def test_serializing_keeps_the_results(mode, dtype):
    text = text_of(f'serialized_matmul(a, b, "{mode}", 8, keep_precision=true)', dtype)
    assert_equal_results(text, text_of("a @ b", dtype))


def test_gradients_are_cut_along_the_same_dimension():
    text = printed(text_of('serialized_matmul(a, b, "reducing_dim", 4)'), "simplify")
    cuts = re.findall(r'serialized\("(\w+)", 4\) {[^}]*?(\[[\d, ]+\]) = batch_matmul', text)
    assert cuts == [
        ("reducing_dim", "[120, 264]"),
        ("output_channels", "[120, 400]"),
        ("input_channels", "[400, 264]"),
    ]
    assert planned(text) == planned(text_of('serialized_matmul(a, b, "reducing_dim", 4)'))


@pytest.mark.parametrize(
    "product",
    [
        "set_available_memory(a @ b, 0.05)",
        "set_available_memory(relu(a @ b + 1), 0.05)",
        "set_available_memory(linear(a, b), 0.05)",
        "limited(a, b)",
    ],
)
def test_available_memory_bounds_a_product_and_its_gradients(product):
    assert scheduled(text_of(product)).scratch_bytes <= 0.05 * HOST.cache_bytes + 1024
    assert scheduled(text_of("a @ b")).scratch_bytes > 0.2 * HOST.cache_bytes


def test_the_block_reaches_into_loops_and_calls():
    body = "host_load(g)\navailable_memory(0.05) { repeat(2) { y <- y * linear(a, b) } }"
    assert scheduled(text_of(body)).scratch_bytes <= 0.05 * HOST.cache_bytes + 1024


@pytest.mark.parametrize("proportion", [0, 0.05])
def test_a_bound_keeps_the_results(proportion):
    assert_equal_results(text_of(f"set_available_memory(a @ b, {proportion})"), text_of("a @ b"))


@pytest.mark.parametrize(
    "product",
    [
        'serialized_matmul(a, b, "disabled")',
        "set_available_memory(a, 0.05) @ b",
        "set_available_memory(a @ b, 1)",
    ],
)
def test_what_changes_nothing(product):
    assert planned(text_of(product)) == planned(text_of("a @ b"))


@pytest.mark.parametrize(
    ("product", "message"),
    [
        ('serialized_matmul(a, b, "reducing_dim")', 'divides 400, its "reducing_dim", not 0'),
        ('serialized_matmul(a, b, "input_channels", 7)', "a factor that divides 120"),
        ('serialized_matmul(a, b, "rows", 2)', 'must be "input_channels", "reducing_dim", '),
        ('serialized_matmul(a[0], b, "reducing_dim", 2)', "needs matrices"),
        ('serialized_matmul(b, a, "reducing_dim", 2)', "the inner sizes 264 and 120 differ"),
        ("set_available_memory(a @ b, 1.5)", "needs a proportion from 0 to 1, not 1.5"),
    ],
)
def test_errors(product, message):
    with pytest.raises(Error, match=re.escape(message)) as caught:
        printed(text_of(product))
    assert caught.value.span
