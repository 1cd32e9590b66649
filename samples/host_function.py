"""`ipurun host_function.ipuir host_function.yaml --plugin host_function.py`."""

import numpy as np


def middle(x):
    return np.median(x)


def middle_gradient(x, seed):
    return seed * (x == np.median(x))
