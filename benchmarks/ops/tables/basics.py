"""Elementwise ops, views, reductions and matrix products."""

from benchmarks.ops.rows import Op

MATRIX = {"m": 32, "n": 64}, {"m": 1024, "n": 1024}
PRODUCT = {"b": 4, "m": 16, "k": 32, "n": 24}, {"b": 16, "m": 128, "k": 64, "n": 128}
X, UNIT, XY = "x: f32[m, n]", "x: f32[m, n] < 1", "x: f32[m, n]; y: f32[m, n]"


def unary(name: str, ipuir: str, torch: str, operands: str = X) -> Op:
    return Op(name, operands, MATRIX, ipuir, torch, "x")


# fmt: off
OPS = [
    Op("arithmetic-add", f"{X}; y: f32[n]", MATRIX, "x + y", "x + y", "x y"),
    Op("arithmetic-div", XY, MATRIX, "x / y", "x / y", "x y"),
    Op("arithmetic-cast", X, MATRIX, "cast(x, f16)", "x.half()"),
    Op("logic-where", XY, MATRIX, "where(x > y, x, y)", "torch.where(x > y, x, y)", "x y"),
    Op("division-mod", XY, MATRIX, "x % y", "x % y"),
    Op("division-integers", "x: i64[m, n] < 9999; y: i64[m, n] < 99", MATRIX,
       "x // (y + 1)", "x // (y + 1)"),
    unary("maths-exp", "exp(x)", "x.exp()"),
    unary("maths-log", "log(x)", "x.log()", UNIT),
    unary("maths-sin", "sin(x)", "x.sin()"),
    unary("maths-asin", "asin(x)", "x.asin()", UNIT),
    unary("maths-sinh", "sinh(x)", "x.sinh()"),
    Op("maths-pow", f"{UNIT}; y: f32[m, n] < 3", MATRIX, "x ** y", "x ** y", "x y"),
    unary("activations-relu", "relu(x)", "x.relu()"),
    unary("activations-sigmoid", "sigmoid(x)", "x.sigmoid()"),
    unary("activations-gelu", "gelu(x, approximate=false)", "F.gelu(x)"),
    unary("activations-elu", "elu(x)", "F.elu(x)"),
    unary("views-transpose", "transpose(x)", "x.T.contiguous()"),
    unary("views-pad", "pad(x, 2)", "F.pad(x, [2] * 4)"),
    Op("views-concat", XY, MATRIX, "concat([x, y], axis=1)", "torch.cat([x, y], 1)"),
    unary("reductions-sum", "sum(x)", "x.sum()", UNIT),
    unary("reductions-columns", "mean(x, axis=0)", "x.mean(0)"),
    unary("reductions-max", "max(x, axis=1)", "x.amax(1)"),
    unary("reductions-variance", "variance(x, axis=1)", "x.var(1, correction=0)"),
    Op("reductions-argmax", X, MATRIX, "argmax(x, axis=1)", "x.argmax(1)"),
    Op("linear-matmul", "x: f32[b * m, k]; y: f32[k, n]", PRODUCT, "x @ y", "x @ y", "x y"),
    Op("linear-batched", "x: f32[b, m, k]; y: f32[b, k, n]", PRODUCT, "x @ y", "x @ y", "x y"),
    Op("linear-vector", f"{X}; y: f32[n]", MATRIX, "x @ y", "x @ y", "x y"),
]
# fmt: on
