"""Attention, normalisation and losses."""

from benchmarks.ops.rows import Op

ROWS = {"m": 32, "n": 64}, {"m": 1024, "n": 768}
IMAGES = {"b": 2, "c": 8, "s": 14}, {"b": 8, "c": 64, "s": 56}
HEADS = {"b": 2, "h": 2, "t": 16, "d": 16}, {"b": 4, "h": 8, "t": 256, "d": 64}
LONG = {"b": 1, "h": 1, "t": 600, "d": 32}, {"b": 1, "h": 4, "t": 2048, "d": 64}

X, XY = "x: f32[m, n]", "x: f32[m, n]; y: f32[m, n] < 1"
LABELLED = f"{X}; labels: i32[m] < n"
CHANNELS = "x: f32[b, c, s, s]; w: f32[c]; bias: f32[c]"
STATISTICS = f"{CHANNELS}; mu: f32[c]; v: f32[c] < 1"
QKV = "q: f32[b, h, t, d]; k: f32[b, h, t, d]; v: f32[b, h, t, d]"

# fmt: off
OPS = [
    Op("networks-softmax", X, ROWS, "softmax(x)", "x.softmax(-1)", "x"),
    Op("networks-log_softmax", X, ROWS, "log_softmax(x, axis=0)", "x.log_softmax(0)", "x"),
    Op("attention-causal", QKV, HEADS, "attention(q, k, v, causal=true)",
       "F.scaled_dot_product_attention(q, k, v, is_causal=True)", "q k v"),
    Op("attention-long", QKV, LONG, "attention(q, k, v)", "F.scaled_dot_product_attention(q, k, v)",
       "q k v"),
    Op("attention-long_causal", QKV, LONG, "attention(q, k, v, causal=true)",
       "F.scaled_dot_product_attention(q, k, v, is_causal=True)", "q k v"),
    Op("norms-layer", f"{X}; w: f32[n]; bias: f32[n]", ROWS, "layer_norm(x, w, bias)",
       "F.layer_norm(x, [{n}], w, bias)", "x w bias"),
    Op("norms-rms", f"{X}; w: f32[n]", ROWS, "rms_norm(x, w)", "F.rms_norm(x, [{n}], w, 1e-5)",
       "x w"),
    Op("norms-batch", STATISTICS, IMAGES, "batch_norm(x, w, bias, mu, v)[0]",
       "F.batch_norm(x, mu, v, w, bias, training=True)", "x w bias"),
    Op("norms-batch_inference", STATISTICS, IMAGES, "batch_norm(x, w, bias, mu, v, training=false)",
       "F.batch_norm(x, mu, v, w, bias)"),
    Op("norms-group", CHANNELS, IMAGES, "group_norm(x, w, bias, 4)", "F.group_norm(x, 4, w, bias)",
       "x w bias"),
    Op("losses-cross_entropy", LABELLED, ROWS, "cross_entropy(x, labels)",
       "F.cross_entropy(x, labels)", "x"),
    Op("losses-nll", LABELLED, ROWS, "nll_loss(x, labels, log_prob=true)", "F.nll_loss(x, labels)",
       "x"),
    Op("losses-huber", XY, ROWS, "huber_loss(x, y)", "F.huber_loss(x, y)", "x"),
    Op("losses-binary", XY, ROWS, "binary_cross_entropy_with_logits(x, y)",
       "F.binary_cross_entropy_with_logits(x, y)", "x"),
]
# fmt: on
