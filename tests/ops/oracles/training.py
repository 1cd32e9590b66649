"""Schedules, by PyTorch's closed forms, and the ops that change only the use of memory."""

import numpy as np


def cosine_schedule(step, steps, warmup=0, end=0):
    step = np.clip(step, 0, steps)
    falling = end + (1 - end) * np.cos(np.pi / 2 * (step - warmup) / (steps - warmup)) ** 2
    return np.float32(np.where(step < warmup, step / max(warmup, 1), falling))


ORACLES = {
    "linear_schedule": lambda step, steps, start=0, end=1: np.float32(
        np.interp(step, [0, steps], [start, end])
    ),
    "cosine_schedule": cosine_schedule,
    "step_schedule": lambda step, step_size, gamma=0.1: np.float32(gamma ** (step // step_size)),
    "recomputation_checkpoint": lambda x: x,
    "set_available_memory": lambda x, proportion: x,
    "serialized_matmul": lambda lhs, rhs, *_, **__: lhs @ rhs,
}
TYPED = [
    ("all", "recomputation_checkpoint(f32[3, 7])"),
    ("all", "set_available_memory(f32[3, 7], 0.2)"),
    ("numbers", 'serialized_matmul(f32[6, 5], f32[5, 19], "input_channels", 3)'),
]
FIXED = ["linear_schedule", "cosine_schedule", "step_schedule"]
