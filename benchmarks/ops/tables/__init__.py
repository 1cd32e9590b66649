"""The ops that are timed. Each module here has a list of them, `OPS`."""

import importlib
import pkgutil

from benchmarks.ops.rows import Row

_MODULES = [importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)]

ROWS: list[Row] = [row for module in _MODULES for op in module.OPS for row in op.rows()]
