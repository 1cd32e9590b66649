"""What a user reads after a wrong call."""

import pytest

from ipuc.errors import Error
from ipuc.text.loader import parse

MESSAGES = {
    "arange(300, dtype=i8)": "`arange` cannot count to 299 in i8",
    "full(i32[2], 0.5)": "a literal has 0.5, which does not fit i32",
    "leaky_relu(x, 1e60)": "a literal has 1e+60, which does not fit f32",
    "zeros([2, 3])": "`type` of `zeros` must be a type such as `f32[2, 3]`, not [2, 3]",
    "relu()": "`relu` needs the argument `x`",
    "relu(adam())": "`x` of `relu` must be a tensor, not the optimiser `adam`",
    "reshape(x, 2, 3)": "`reshape` takes 2 arguments: x, shape; it was given 3",
    "reshape(x, [4, -1])": "`reshape` cannot put the 6 elements of f32[2, 3] in the shape [4, -1]",
    "concat(i, i)": "`tensors` of `concat` must be a list of tensors, not a tensor of type i32[3]",
    "sum(x, 0.5)": "`axis` of `sum` must be a compile-time integer or a list of compile-time"
    " integers, not 0.5",
    "identity_loss(x, 'avg')": '`reduction` of `identity_loss` must be "mean", "sum" or "none", not'
    ' the string "avg"',
    "std(x, axis=2)": "`std` was given axis 2, which is out of range for f32[2, 3]",
    "argmax(x[:0], 0)": "`argmax` has no value along an empty axis of f32[0, 3]",
    "x @ x": "`@` cannot multiply f32[2, 3] by f32[2, 3]: the inner sizes 3 and 2 differ",
    "x + i": "`+` needs one element type, but was given f32[2, 3] and i32[3]",
    "tile(x, -1)": "`tile` needs counts that are not negative, but was given [-1]",
    "pad(x, 1, x)": "`pad` needs a scalar for `constant_values`, but was given f32[2, 3]",
    "squeeze(x[:1], [0, 1])": "`squeeze` can only remove axes of length 1, not axis 1 of f32[1, 3]",
    "take_along_axis(x, i)": "`take_along_axis` needs indices with the rank of f32[2, 3], but was"
    " given i32[3]",
    "dynamic_slice(x, 0.5)": "`dynamic_slice` needs integers for `start`, but was given f32[]",
    "cross_entropy(x, i)": "`cross_entropy` needs one label for each row of f32[2, 3], but was"
    " given i32[3]",
    "grad(x, x)": "`grad` of f32[2, 3] needs a `seed`",
    "x[x > 0]": "a mask cannot be an index: the shape would depend on data",
    "x[0, 0, 0]": "too many indices for f32[2, 3]: 3",
}
HINTS = {
    "sum(x, dim=0)": "did you mean `axis`?",
    "relu(s)": "load it with `host_load(s)`",
    "i / 2": "use `//` to divide integers, or cast them to a float type",
    "mean(i)": "convert it, as in cast(x, f32)",
}


def error_of(call):
    with pytest.raises(Error) as caught:
        parse(f"h2d_stream s: f32[]\ngraph f(x: f32[2, 3], i: i32[3]) {{\ny = {call}\n}}")
    assert caught.value.span.line == 3
    return caught.value


@pytest.mark.parametrize("call", MESSAGES)
def test_message(call):
    assert error_of(call).message == MESSAGES[call]


@pytest.mark.parametrize("call", HINTS)
def test_hint(call):
    assert error_of(call).hint == HINTS[call]
