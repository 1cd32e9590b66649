"""Writes the manual of ops from their definitions: `python -m ipuc.ops.manual > docs/ops.md`."""

import inspect
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any

from ipuc.ops import FAMILIES, OPS, optimizers
from ipuc.ops.definition import Definition
from ipuc.ops.parameters import REQUIRED, Parameter, parameters_of

_PREFACE = """\
# Ops

<!-- Generated from ipuc/ops/ by `python -m ipuc.ops.manual > docs/ops.md`. -->

Ops have NumPy's meaning and argument names. The operands of one op share an element type, apart
from conditions and indices, and a literal may stand for any of them. Other arguments are known at
compile time. [language.md](language.md) has the rules for types, broadcasting and numbers.

In the examples, a type such as `f32[3, 7]` stands for a tensor of that type, unless the argument is
named `type`.
"""


def manual() -> str:
    families = {family: _ops_of(family) for family in FAMILIES}
    rows = [
        f"| [{_title(family)}](#{_title(family).lower()}) | {_quoted(op.name for op in ops)} |"
        for family, ops in families.items()
    ]
    rows.append(f"| [Optimizers](#optimizers) | {_quoted(optimizers.OPTIMIZERS)} |")
    parts = [_PREFACE.strip(), "\n".join(["| Family | Ops |", "|---|---|", *rows])]
    for family, ops in families.items():
        parts += [f"## {_title(family)}", _summary(family)]
        parts += [_entry(op.name, op.parameters, op.doc, op.symbol, op.examples) for op in ops]
    parts += [f"## {_title(optimizers)}", _summary(optimizers)]
    for name, function in optimizers.OPTIMIZERS.items():
        parts.append(_entry(name, parameters_of(function)[1:], function.__doc__ or ""))
    return "\n\n".join(parts) + "\n"


def _ops_of(family: ModuleType) -> list[Definition]:
    return [op for op in OPS.values() if _family_of(op) is family]


def _family_of(op: Definition) -> ModuleType:
    """The first that holds it, since `FAMILIES` lists each after those that it imports from."""
    return next(each for each in FAMILIES if any(op is held for held in vars(each).values()))


def _title(family: ModuleType) -> str:
    return family.__name__.rpartition(".")[2].capitalize()


def _summary(family: ModuleType) -> str:
    """A family's first paragraph is for users, and any others are for those who change it."""
    return inspect.cleandoc(family.__doc__ or "").partition("\n\n")[0]


def _quoted(names: Iterable[str]) -> str:
    return " ".join(f"`{name}`" for name in names)


def _entry(
    name: str,
    parameters: Sequence[Parameter],
    doc: str,
    symbol: str | None = None,
    examples: Sequence[str] = (),
) -> str:
    arguments = [
        each.name if each.default is REQUIRED else f"{each.name}={_spelled(each.default)}"
        for each in parameters
    ]
    parts = [f"### `{name}({', '.join(arguments)})`", inspect.cleandoc(doc)]
    if symbol:
        parts[-1] += f" Its operator is `{symbol}`."
    if examples:
        parts.append("\n".join(["```", *examples, "```"]))
    return "\n\n".join(parts)


def _spelled(default: Any) -> str:
    if isinstance(default, tuple):
        return f"[{', '.join(map(_spelled, default))}]"
    return f'"{default}"' if isinstance(default, str) else str(default).lower().replace("e-0", "e-")


if __name__ == "__main__":
    print(manual(), end="")
