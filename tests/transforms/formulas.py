"""PyTorch's optimisers, in NumPy. Each gives a step: from a weight and its gradient to the next."""

import numpy as np


def sgd(lr=1e-3, momentum=0, dampening=0, weight_decay=0, nesterov=False, maximize=False):
    buffer = None

    def step(w, g):
        nonlocal buffer
        g = (-g if maximize else g) + weight_decay * w
        if momentum:
            buffer = g if buffer is None else momentum * buffer + (1 - dampening) * g
            g = g + momentum * buffer if nesterov else buffer
        return w - lr * g

    return step


def adam(lr=1e-3, betas=(0.9, 0.999), eps=1e-8, decoupled_weight_decay=False, **others):
    return (adamw if decoupled_weight_decay else _adam)(lr, betas=betas, eps=eps, **others)


def _adam(lr, betas, eps, weight_decay=0, amsgrad=False, maximize=False, bias_correction=True):
    t = m = v = most = 0

    def step(w, g):
        nonlocal t, m, v, most
        g = (-g if maximize else g) + weight_decay * w
        t += 1 if bias_correction else np.inf
        m = betas[0] * m + (1 - betas[0]) * g
        v = betas[1] * v + (1 - betas[1]) * g * g
        most = np.maximum(most, v) if amsgrad else v
        return w - lr * m / (1 - betas[0] ** t) / (np.sqrt(most / (1 - betas[1] ** t)) + eps)

    return step


def adamw(lr=1e-3, weight_decay=1e-2, **others):
    step = adam(lr, **others)
    return lambda w, g: step(w * (1 - lr * weight_decay), g)


def adamax(lr=2e-3, betas=(0.9, 0.999), eps=1e-8, weight_decay=0, maximize=False):
    t = m = u = 0

    def step(w, g):
        nonlocal t, m, u
        g = (-g if maximize else g) + weight_decay * w
        t += 1
        m = betas[0] * m + (1 - betas[0]) * g
        u = np.maximum(betas[1] * u, np.abs(g) + eps)
        return w - lr / (1 - betas[0] ** t) * m / u

    return step


def lamb(lr=1e-3, betas=(0.9, 0.999), eps=1e-6, weight_decay=0, max_weight_norm=10, **others):
    """PopART's, since PyTorch has none."""
    moved = adam(1, betas, eps, **others)

    def step(w, g):
        x = weight_decay * w - moved(0, g)
        reach, length = min(np.linalg.norm(w), max_weight_norm), np.linalg.norm(x)
        return w - lr * x * (reach / length if reach and length else 1)

    return step


def rmsprop(
    lr=1e-2, alpha=0.99, eps=1e-8, weight_decay=0, momentum=0, centered=False, maximize=False
):
    v = mean = buffer = 0

    def step(w, g):
        nonlocal v, mean, buffer
        g = (-g if maximize else g) + weight_decay * w
        v = alpha * v + (1 - alpha) * g * g
        mean = alpha * mean + (1 - alpha) * g if centered else 0
        buffer = momentum * buffer + g / (np.sqrt(v - mean**2) + eps)
        return w - lr * buffer

    return step


def adagrad(
    lr=1e-2, lr_decay=0, weight_decay=0, initial_accumulator_value=0, eps=1e-10, maximize=False
):
    t, total = 0, initial_accumulator_value

    def step(w, g):
        nonlocal t, total
        g = (-g if maximize else g) + weight_decay * w
        t, total = t + 1, total + g * g
        return w - lr / (1 + (t - 1) * lr_decay) * g / (np.sqrt(total) + eps)

    return step


def adadelta(lr=1.0, rho=0.9, eps=1e-6, weight_decay=0, maximize=False):
    v = u = 0

    def step(w, g):
        nonlocal v, u
        g = (-g if maximize else g) + weight_decay * w
        v = rho * v + (1 - rho) * g * g
        delta = np.sqrt(u + eps) / np.sqrt(v + eps) * g
        u = rho * u + (1 - rho) * delta * delta
        return w - lr * delta

    return step


SETTINGS = [
    "sgd()",
    "sgd(lr=0.1, weight_decay=0.2, maximize=true)",
    "sgd(lr=0.1, momentum=0.9)",
    "sgd(lr=0.1, dampening=0.5)",
    "sgd(lr=0.1, momentum=0.0, dampening=0.5)",
    "sgd(lr=0.1, momentum=0.8, dampening=0.3, weight_decay=0.1)",
    "sgd(lr=0.1, momentum=0.8, dampening=0.0, nesterov=true, weight_decay=0.1, maximize=true)",
    "adam()",
    "adam(lr=0.1, betas=[0.5, 0.6], eps=0.01)",
    "adam(lr=0.1, betas=[0.0, 0.0])",
    "adam(lr=0.3, betas=[0.7, 0.2], amsgrad=true)",
    "adam(lr=0.1, weight_decay=0.3, maximize=true)",
    "adam(lr=0.1, weight_decay=0.3, decoupled_weight_decay=true)",
    "adamw()",
    "adamw(lr=0.1, bias_correction=false)",
    "adamw(lr=0.1, weight_decay=0.3, amsgrad=true, maximize=true)",
    "adamax()",
    "adamax(lr=0.1, betas=[0.5, 0.6], eps=0.01, weight_decay=0.3, maximize=true)",
    "lamb()",
    "lamb(lr=0.1, betas=[0.5, 0.6], weight_decay=0.3, max_weight_norm=1.5)",
    "lamb(lr=0.1, weight_decay=0.3, bias_correction=false)",
    "adadelta()",
    "adadelta(lr=0.5, rho=0.7, eps=0.01, weight_decay=0.3, maximize=true)",
    "rmsprop()",
    "rmsprop(lr=0.1, alpha=0.7, weight_decay=0.3, momentum=0.5, centered=true, maximize=true)",
    "adagrad()",
    "adagrad(lr=0.1, lr_decay=0.2, weight_decay=0.3, initial_accumulator_value=0.5, maximize=true)",
]


def step_of(setting):
    return eval(setting, globals() | {"true": True, "false": False})
