"""What each op means, in plain NumPy. Nothing in this package uses ipuc.

Floats come in as `float64`, and the caller rounds the results. Each module has `ORACLES`, and may
have:

- `TYPED`: pairs of a kind ("all", "numbers" or "floats") and a call that is tried in each element
  type in the place of `f32`, and must be refused in the others.
- `FIXED`: the names of ops whose element types are no choice among those kinds.
- `APART`: the names of ops that no call alone can try, and that have tests of their own.
- `NO_DERIVATIVE`: the names of ops whose float results finite differences say nothing of.
"""

import importlib
import pkgutil

_MODULES = [importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)]

ORACLES = {name: oracle for module in _MODULES for name, oracle in module.ORACLES.items()}
TYPED, FIXED, APART, NO_DERIVATIVE = (
    [item for module in _MODULES for item in getattr(module, table, ())]
    for table in ("TYPED", "FIXED", "APART", "NO_DERIVATIVE")
)
