"""Seeded random nests of calls and blocks: no pass changes their results or gets a slope wrong."""

import random

import pytest

from tests.transforms.differences import check_derivatives

GRAPHS = 2


def statements(draw, names, depth, callable_graphs):
    def expression():
        form = draw.choice(["{}", "sin({})", "{} * {}", "{} - {}", "flip({})", "{} * {}[1]"])
        return form.format(draw.choice(names), draw.choice(names))

    def block():
        return f"{{\n{statements(draw, names, depth - 1, callable_graphs)}\n}}"

    def statement():
        a, b, c = draw.sample(names, 3)
        fresh = f"n{draw.getrandbits(32)}"
        match draw.randrange(8 if depth else 5):
            case 0:
                return f"{a}, {b}, {c} <- {b}, {c}, {expression()}"
            case 1:
                return f"{a}[{draw.randrange(3)}] <- ({expression()})[0]"
            case 2 if callable_graphs:
                return f"{a} <- g{draw.randrange(callable_graphs)}(ref {b}, {expression()})"
            case 5:
                trips = draw.randrange(4)
                return f"repeat({trips}) as {fresh} {block()[:-1]}{a}[{fresh}] <- {b}[0]\n}}"
            case 6:
                otherwise = f" else {block()}" if draw.random() < 0.5 else ""
                return f"if ({a}[0] > 0.123) {block()}{otherwise}"
            case 7:
                counted = f"{block()[:-1]}{fresh} <- {fresh} + 1\n}}"
                return f"{fresh} = 0\nwhile ({fresh} < {draw.randrange(3)}) {counted}"
        return f"{a} <- sin({expression()})"

    return "\n".join(statement() for _ in range(draw.randint(1, 3)))


def random_program(seed):
    draw = random.Random(seed)
    graphs = [
        f"graph g{n}(a, b) {{\n{statements(draw, ['a', 'b', 'w', 'other'], 1, n)}\nreturn b\n}}"
        for n in range(GRAPHS)
    ]
    names = ["x", "z", "w", "other"]
    body = statements(draw, names, 2, GRAPHS)
    return f"z = x * w\n{body}\ny = sum(sin({' * '.join(draw.sample(names, 2))}))", "\n".join(
        graphs
    )


@pytest.mark.parametrize("seed", [5, 6, 76])
def test_random_program(seed):
    check_derivatives(*random_program(seed))
