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


def adam(lr=1e-3, betas=(0.9, 0.999), eps=1e-8, weight_decay=0, amsgrad=False, maximize=False):
    t = m = v = most = 0

    def step(w, g):
        nonlocal t, m, v, most
        g = (-g if maximize else g) + weight_decay * w
        t += 1
        m = betas[0] * m + (1 - betas[0]) * g
        v = betas[1] * v + (1 - betas[1]) * g * g
        most = np.maximum(most, v) if amsgrad else v
        return w - lr * m / (1 - betas[0] ** t) / (np.sqrt(most / (1 - betas[1] ** t)) + eps)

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
]


def step_of(setting):
    return eval(setting, {"sgd": sgd, "adam": adam, "true": True})
