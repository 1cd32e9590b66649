"""Elementary functions of `f32` and `f64`, written in the loop IR for any number of lanes.

They keep within the bounds in docs/numerics.md whether or not the CPU fuses `fma`. Every table of
coefficients is a minimax fit of relative error, lowest power first. Its entries were rounded one at
a time, with the rest fitted again after each, and the error beside it is that of the rounded table.
"""

from ipuc.loops.maths.exponentials import exp, expm1
from ipuc.loops.maths.logarithms import log, log1p
from ipuc.loops.maths.powers import power
from ipuc.loops.maths.remainders import fmod
from ipuc.loops.maths.sigmoids import erf, tanh
from ipuc.loops.maths.trigonometry import cos, sin

__all__ = ["cos", "erf", "exp", "expm1", "fmod", "log", "log1p", "power", "sin", "tanh"]
