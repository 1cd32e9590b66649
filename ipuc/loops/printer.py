"""The loop IR as text, for people to read. Functions with equal bodies print equally."""

from collections.abc import Iterator

from ipuc.loops.instructions import Block, Expr, Function

_STATEMENTS = (
    "store",
    "atomic_store",
    "prefetch",
    "reserve",
    "set",
    "leave",
    "return",
    "pause",
    "vacate",
    "fence",
)


def print_function(function: Function) -> str:
    names = {each: f"p{each.detail}" for each in function.parameters}
    header = f"function {function.name}({', '.join(names.values())}) {{"
    return "\n".join([header, *_lines(function.body, names), "}"])


def _lines(block: Block, names: dict[Expr, str]) -> Iterator[str]:
    indent = "  " * (block.depth + 1)
    for instruction in block.instructions:
        yield indent + _line(instruction, names)
        for number, inner in enumerate(instruction.blocks):
            if number:
                yield indent + "} else {"
            yield from _lines(inner, names)
        if instruction.blocks:
            yield indent + "}"


def _line(instruction: Expr, names: dict[Expr, str]) -> str:
    op, detail = instruction.op, instruction.detail
    operands = [names.get(each) or _constant(each) for each in instruction.operands]
    if op in ("for", "unrolled"):
        names[detail] = f"i{len(names)}"
        return f"{op} {names[detail]} in range({', '.join(operands)}, {detail.detail}) {{"
    if instruction.blocks:
        return " ".join([op, *operands, "{"])
    call = f"{op}{'' if detail is None else f' {detail}'}({', '.join(operands)})"
    if op in _STATEMENTS:
        return call
    names[instruction] = f"v{len(names)}"
    return f"{names[instruction]}: {_type(instruction)} = {call}"


def _constant(constant: Expr) -> str:
    plain = constant.lanes == 1 and constant.dtype.name == "i64"
    return str(constant.detail) if plain else f"{_type(constant)}({constant.detail})"


def _type(value: Expr) -> str:
    return str(value.dtype) if value.lanes == 1 else f"{value.dtype}x{value.lanes}"
