"""Checks a program's first and second derivatives against differences of its own results."""

import numpy as np

from tests.running import run

STEP = 1e-6
POINT = np.array([[0.3, -0.7, 0.9], [0.5, 0.2, -0.4]])
DIRECTION = np.array([[0.6, -0.3, 0.8], [-0.5, 0.9, 0.4]])
NUDGES = np.array([DIRECTION, *np.eye(6).reshape(6, 2, 3)])

FRAME = """
h2d_stream point: f64[2, 3]
d2h_stream y: f64[]
d2h_stream slope: f64[2, 3]
d2h_stream bend: f64[2, 3]
var w: f64[3] = 0
var other: f64[3] = 0
{graphs}
graph main {{
  point = host_load(point)
  x, w0 = point[0], point[1]
  w, other <- w0, 1
  {body}
  host_store(y, y)
  {gradients}
}}
"""
GRADIENTS = f"""
  slope = grad(y, wrt=point, allow_unused=true)
  host_store(slope, slope)
  host_store(bend, grad(slope, wrt=point, seed={DIRECTION.tolist()}, allow_unused=true))
"""


def check_derivatives(body, graphs=""):
    """`body` computes a scalar `y` from the local `x` and the var `w`, which are `f64[3]`."""
    points = POINT + STEP * np.stack([NUDGES, -NUDGES], axis=1)
    plain = FRAME.format(graphs=graphs, body=body, gradients="")
    y = run(plain, {"point": points.reshape(-1, 2, 3)}, "reference")["y"].reshape(-1, 2)
    slope = difference(y[1:].T).reshape(2, 3)
    text = FRAME.format(graphs=graphs, body=body, gradients=GRADIENTS)
    for way in ("native", "autodiff", "simplify"):
        found = run(text, {"point": points[0]}, way)
        np.testing.assert_allclose(found["y"], y[0], 1e-11, 1e-11, err_msg=way)
        np.testing.assert_allclose(found["slope"].mean(0), slope, 1e-6, 1e-6, err_msg=way)
        bend = difference(found["slope"])
        np.testing.assert_allclose(found["bend"].mean(0), bend, 1e-6, 1e-6, err_msg=way)
    return slope


def difference(pair):
    return (pair[0] - pair[1]) / (2 * STEP)
