"""Random numbers, from Threefry in Python's integers; and `bitcast`."""

import math

import numpy as np

_MASK = 2**32 - 1


def threefry(key, counter):
    keys = [*key, key[0] ^ key[1] ^ 0x1BD11BDA]
    x, y = counter
    for round, places in enumerate(([13, 15, 26, 6, 17, 29, 16, 24] * 3)[:21]):
        if round % 4 == 0:
            turn = round // 4
            x, y = (x + keys[turn % 3]) & _MASK, (y + keys[(turn + 1) % 3] + turn) & _MASK
        if round < 20:
            x = (x + y) & _MASK
            y = x ^ (y * 2**places & _MASK | y // 2 ** (32 - places))
    return x, y


def _words(shape, seed):
    key = [int(word) for word in seed]
    words = [threefry(key, (n // 2, 0))[n % 2] for n in range(math.prod(shape))]
    return np.array(words, np.uint32).reshape(shape)


def _double_words(shape, seed):
    pairs = _words((*shape, 2), seed).astype(object)
    return np.asarray(pairs[..., 0] + pairs[..., 1] * 2**32)


def _fractions(shape, dtype, seed):
    if dtype == np.float64:
        return np.asarray(_double_words(shape, seed) // 2**11 / 2**53, np.float64)
    return _words(shape, seed) // 2**8 / 2**24


def _uniform(like, low=0, high=1, seed=None):
    if like.dtype.kind in "iu":
        return np.asarray(low + _double_words(like.shape, seed) % (high - low), like.dtype)
    return (low + (high - low) * _fractions(like.shape, like.dtype, seed)).astype(like.dtype)


def _normal(like, mean=0, std=1, seed=None):
    u, v = _fractions((2, (like.size + 1) // 2), like.dtype, seed)
    points = np.sqrt(-2 * np.log1p(-u)) * np.exp(2j * np.pi * v)
    standard = np.concatenate([points.real, points.imag])[: like.size].reshape(like.shape)
    return (mean + std * standard).astype(like.dtype)


def _shaped_dropout(x, shape, p=0.5, seed=None, training=True):
    return np.where(_words(shape, seed) / 2**32 < p, 0, x / (1 - p)) if training else x


def _dropout(x, p=0.5, seed=None, training=True):
    return _shaped_dropout(x, x.shape, p, seed, training)


def _bitcast(x, dtype):
    flat = np.frombuffer(x.tobytes(), dtype)
    if dtype.itemsize > x.itemsize:
        return flat.reshape(x.shape[:-1])
    return flat.reshape(x.shape if dtype.itemsize == x.itemsize else (*x.shape, -1))


ORACLES = {
    "bitcast": _bitcast,
    "random_bits": lambda like, seed: _words(like.shape, seed),
    "split_random_seed": lambda seed, n=2: list(_words((n, 2), seed)),
    "random_uniform": _uniform,
    "random_normal": _normal,
    "seeded_dropout": _dropout,
    "dropout": _dropout,
    "shaped_dropout": _shaped_dropout,
}
TYPED = [
    ("numbers", "random_uniform(f32[37], 2, 100, seed=u32[2])"),
    ("floats", "random_normal(f32[37], seed=u32[2])"),
    ("floats", "dropout(f32[37], 0.25, u32[2])"),
    ("floats", "seeded_dropout(f32[37], 0.25, u32[2])"),
    ("floats", "shaped_dropout(f32[9, 3], [9, 1], 0.25, u32[2])"),
]
APART = ["random_seed"]
FIXED = ["bitcast", "random_bits", "split_random_seed"]
