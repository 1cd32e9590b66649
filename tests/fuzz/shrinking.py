"""Makes a failing program small, by edits to its lines that keep it failing in the same way."""

import re

from tests.fuzz.checks import check

_TYPED = re.compile(r"(\s*)(\w+): (\w+\[[\d, ]*\]) = (?!host_load)")


def shrink(program, first):
    lines = program.text.splitlines()

    def fails(candidate):
        failure = check(program._replace(text="\n".join(_without_unused(candidate))))
        return failure is not None and failure[:2] == first[:2]

    has_shrunk = True
    while has_shrunk:
        has_shrunk = False
        for at in reversed(range(len(lines))):
            if at < len(lines) and (smaller := next(filter(fails, _edits(lines, at)), None)):
                lines, has_shrunk = smaller, True
        lines = _without_unused(lines)
    return program._replace(text="\n".join([*lines, ""]))


def _edits(lines, at):
    """Without a statement, without a block or just its braces, or with an input in its place."""
    before, line, after = lines[:at], lines[at], lines[at + 1 :]
    if line.endswith("{"):
        end = after.index(f"{line[: len(line) - len(line.lstrip())]}}}")
        yield before + after[end + 1 :]
        yield before + [each.removeprefix("  ") for each in after[:end]] + after[end + 1 :]
    elif line.strip() != "}" and "_stream " not in line:
        typed = _TYPED.match(line)
        if not (typed and _count(typed[2], after)):
            yield before + after
        else:
            margin, name, type = typed.groups()
            loading = f"{margin}{name}: {type} = host_load(in_{name})"
            yield [*before, loading, *after, f"h2d_stream in_{name}: {type}"]


def _without_unused(lines):
    streams = ((line, re.match(r"\w+_stream (\w+)", line)) for line in lines)
    return [line for line, stream in streams if not stream or _count(stream[1], lines) > 1]


def _count(name, lines):
    return len(re.findall(rf"\b{name}\b", "\n".join(lines)))
