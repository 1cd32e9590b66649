"""Indexing, scans, sorting, point clouds, decoding, random numbers and 8-bit floats."""

from benchmarks.ops.rows import Op

MATRIX = {"m": 32, "n": 64}, {"m": 1024, "n": 1024}
TABLE = {"m": 32, "n": 16, "rows": 100}, {"m": 4096, "n": 256, "rows": 10_000}
POINTS = {"m": 64}, {"m": 4096}
PRODUCT = {"m": 32, "n": 64}, {"m": 512, "n": 512}
SPEECH = {"t": 20, "b": 2, "c": 8, "w": 4}, {"t": 100, "b": 8, "c": 32, "w": 32}

X = "x: f32[m, n]"
ALONG = f"{X}; ids: i32[m, n] < n"
ROWS = "table: f32[rows, n]; ids: i32[m] < rows"
WINDOW = f"{X}; start: i32[] < m // 2"
LEVELS = [-2, -1, -0.5, 0, 0.5, 1, 2]
NARROW = "pow2scale_cast_to_fp8({}, 2, f8_143)", "({} * 4).to(torch.float8_e4m3fnuz)"

# fmt: off
OPS = [
    Op("indexing-gather", ROWS, TABLE, "table[ids]", "F.embedding(ids, table)", "table"),
    Op("dynamic-slice", WINDOW, MATRIX, "dynamic_slice(x, start, size={m} // 2)",
       "x.narrow(0, start, {m} // 2).clone()", "x"),
    Op("dynamic-update", f"{WINDOW}; y: f32[8, n]", MATRIX, "dynamic_update(x, y, start)",
       "x.slice_scatter(y, 0, int(start), int(start) + 8)", "x y"),
    Op("scattering-take", ALONG, MATRIX, "take_along_axis(x, ids)", "x.gather(1, ids)", "x"),
    Op("scattering-add", f"{ROWS}; x: f32[m, n]", TABLE, 'scatter_reduce(x, ids, "sum", table)',
       "table.index_add(0, ids, x)", "x"),
    Op("scattering-max", ALONG, MATRIX, 'scatter_reduce(x, ids, "max", axis=1, axis_size={n})',
       'torch.zeros({m}, {n}).scatter_reduce(1, ids, x, "amax", include_self=False)', "x"),
    Op("scans-rows", X, MATRIX, "cumsum(x, axis=1)", "x.cumsum(1)", "x"),
    Op("scans-columns", X, MATRIX, "cumsum(x, axis=0)", "x.cumsum(0)", "x"),
    Op("sorting-sort", X, MATRIX, "sort(x)", "x.sort(stable=True)[0]", "x"),
    Op("sorting-topk", X, MATRIX, "topk(x, 8)[0]", "x.topk(8)[0]", "x"),
    Op("sorting-median", X, MATRIX, "median(x, axis=1)", "x.median(1)[0]"),
    Op("binning-onehot", "ids: i32[m] < n", MATRIX, "onehot(ids, {n})",
       "F.one_hot(ids, {n}).float()"),
    Op("binning-histogram", X, MATRIX, f"histogram(x, {LEVELS})",
       f"torch.histogram(x, torch.tensor([-99, *{LEVELS}, 99]))[0]"),
    Op("points-fps", "x: f32[m, 3]", POINTS, "fps(x, ratio=0.25)", "fps(x, {m} // 4)"),
    Op("points-nearest", "x: f32[m, 3]; y: f32[m // 4, 3]", POINTS, "nearest(x, y)",
       "torch.cdist(x, y).argmin(1)"),
    Op("decoding-ctc", "x: f32[t, b, c]", SPEECH,
       "ctc_beam_search_decoder(x, full(i32[{b}], {t}), beam_width={w})[0]", "ctc(x, {w})"),
    Op("random-normal", X, MATRIX, "x + random_normal(type(x))", "x + torch.randn_like(x)",
       random=True),
    Op("random-dropout", X, MATRIX, "dropout(x, 0.1)", "F.dropout(x, 0.1)", "x", random=True),
    Op("float8-casts", X, MATRIX, f"pow2scale_cast_from_fp8({NARROW[0].format('x')}, -2, f32)",
       f"{NARROW[1].format('x')}.float() / 4"),
    Op("float8-matmul", f"{X}; y: f32[n, n]", PRODUCT,
       f"matmul_pow2scaled({NARROW[0].format('x')}, {NARROW[0].format('y')}, -4)",
       f"({NARROW[1].format('x')}.float() @ {NARROW[1].format('y')}.float() / 16).half()",
       tolerance=1e-3),
]
# fmt: on
