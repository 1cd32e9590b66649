"""Finding a table's separator, its header and its first row of data."""

import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ipuc.errors import Error, Span, counted

_SEPARATORS = "\t;,| "
"""The earlier one wins a tie. A comma may also be a decimal mark, and a space mere padding."""

_SAMPLE_ROWS = 30

_LINE = re.compile("^.*", re.MULTILINE)

_BLANK = re.compile(r'(?!""$)[\s,;|"]*')
"""A lone `""` is how a table of one column spells an empty cell."""

_TOTAL = re.compile(r'[\s,;|"]*(grand total|totals?|sum):?"?\s*[\t,;|]', re.IGNORECASE)

COMMENT = "# "
"""Without the space, it may be a cell such as `#17` or `#N/A`."""

_MEANT_AS_VALUE = re.compile(
    r"[-+\u2212(]?[$€£]?\s?[.,]?\d+(?:(?:[.,']|\s(?=\d{3}))\d*)*(?:e[-+]?\d+)?\s?[%$€£)-]?"
    r"|[-+]?(?:nan|inf|infinity)|true|false|#?n/?a|null|[-?]",
    re.IGNORECASE,
)
"""Also matches what will be refused, so that a faulty row is never skipped as a title."""

HEADER_HINT = "say `header: true` or `header: false` for this input in the manifest"


class Row(NamedTuple):
    line: int
    cells: list[str]

    def count_values(self) -> int:
        return sum(_MEANT_AS_VALUE.fullmatch(cell) is not None for cell in self.cells)

    def count_filled(self) -> int:
        return len(self.cells) - self.cells.count("")


class Text(NamedTuple):
    """A table's file, and what divides its lines into cells."""

    path: Path
    whole: str
    separator: str

    def lines(self, first: int = 1) -> Iterator[str]:
        """They are cut as they are wanted: of a large file, most never are."""
        return (match[0] for match in itertools.islice(_LINE.finditer(self.whole), first - 1, None))

    def line(self, number: int) -> str:
        return next(self.lines(number))

    def rows(self, first: Row | None = None) -> Iterator[Row]:
        """All the rows, or those from the first of the data, without blank ones and comments."""
        first_line = first.line if first else 1
        taken: list[int] = []  # The lines of the next row: a quoted cell may have several.

        def significant() -> Iterator[str]:
            for number, line in enumerate(self.lines(first_line), first_line):
                if not _BLANK.fullmatch(line) and not line.startswith(COMMENT):
                    if taken and first and self._is_like(first, line):
                        message = "a quote in this row is not closed, and takes in the rows below"
                        raise Error(message, self.span(taken[0]), hint="close it, or remove it")
                    taken.append(number)
                    yield line

        try:
            for cells in self._split(significant()):
                yield Row(taken[0], cells)
                taken.clear()
        except csv.Error as error:
            raise Error(f"this row cannot be read: {error}", self.span(taken[0])) from None

    def comment_above(self, line: int) -> Row | None:
        """The comment in which `numpy.savetxt` puts a header."""
        if line < 2 or not (above := self.line(line - 1)).startswith(COMMENT):
            return None
        return Row(line - 1, next(self._split(iter([above.removeprefix(COMMENT)]))))

    def span(self, line: int, column: int | None = None) -> Span:
        """The place of a row, or of one of its cells."""
        text = self.line(line)
        start, width = 0, len(text)
        cells = text.split(self.separator)
        if column is not None and column < len(cells) and self.separator != " ":
            start, width = sum(len(cell) + 1 for cell in cells[:column]), len(cells[column])
        return Span(str(self.path), line, start + 1, width, text if len(text) <= 200 else "")

    def _is_like(self, row: Row, line: str) -> bool:
        other = Row(0, next(self._split(iter([line]))))
        return len(other.cells) == len(row.cells) and other.count_values() > 0

    def _split(self, lines: Iterator[str]) -> Iterator[list[str]]:
        if self.separator == " ":
            lines = (line.strip() for line in lines)
        for cells in csv.reader(lines, delimiter=self.separator, skipinitialspace=True):
            yield [cell.strip() for cell in cells]


class Layout(NamedTuple):
    text: Text
    header: Row | None
    first: Row


def find_layout(path: Path, whole: str, has_header: bool | None) -> Layout:
    """Make out a table from its first rows. Titles above the header are passed over."""
    candidates = [Text(path, whole, separator) for separator in _SEPARATORS]
    text = max(candidates, key=_score)
    sample = _sample(text)
    start = _find_data(sample)
    if start == 0 and has_header is None:
        _check_not_half_named(text, sample)
    if start == 0 and has_header:
        start = 1
    if start >= len(sample):
        raise Error(f"{path} has no rows of numbers")
    first = sample[start]
    _check_no_totals(text, first)
    if len(first.cells) == 1:
        _check_no_gaps(text, first)
    if has_header is False:
        return Layout(text, None, first)
    if start > 0:
        return Layout(text, _check_header(text, sample[:start], first), first)
    _check_not_numbered(text, sample)
    comment = text.comment_above(first.line)
    is_header = comment is not None and len(comment.cells) == len(first.cells)
    return Layout(text, comment if is_header else None, first)


def ragged(text: Text, row: Row, model: Row) -> Error:
    found, wanted = len(row.cells), len(model.cells)
    cells = counted(found, "cell")
    message = f"this row has {cells}, but the one on line {model.line} has {wanted}"
    hint = None
    if text.separator == "," and found > wanted:
        hint = "a comma inside a number divides it: write 1234.5, not 1234,5 or 1,234.5"
    return Error(message, text.span(row.line), hint=hint)


def _sample(text: Text) -> list[Row]:
    return list(itertools.islice(text.rows(), _SAMPLE_ROWS))


def _later_half(sample: list[Row]) -> list[Row]:
    """Rows that are most likely data."""
    return sample[len(sample) // 2 :]


def _score(text: Text) -> int:
    """How many values a separator brings to light, if it divides the rows at all."""
    if not any(
        text.separator in line for line in itertools.islice(text.lines(), 10 * _SAMPLE_ROWS)
    ):
        return 0
    rows = [row for row in _later_half(_sample(text)) if len(row.cells) > 1]
    if text.separator == " " and any(set(",;\t") & set("".join(row.cells)) for row in rows[-1:]):
        return 0
    return sum(row.count_values() for row in rows)


def _find_data(sample: list[Row]) -> int:
    """The index of the first row that is like the later ones, or holds nothing but values."""
    counts = sorted(row.count_values() for row in _later_half(sample))
    usual = counts[len(counts) // 2] if counts else 0
    for index, row in enumerate(sample):
        values = row.count_values()
        if values and (2 * values >= usual or values == row.count_filled()):
            return index
    return len(sample)


def _check_not_half_named(text: Text, sample: list[Row]) -> None:
    """Text among the first row's numbers, above a column of numbers, is a name or a typo."""
    is_value = _MEANT_AS_VALUE.fullmatch
    for column, (top, *below) in enumerate(zip(*(row.cells for row in sample), strict=False)):
        if top and below and not is_value(top) and all(map(is_value, below)):
            message = f"this row has both numbers and the text `{top}`"
            hint = f"if this row is a header, {HEADER_HINT}"
            raise Error(message, text.span(sample[0].line, column), hint=hint)


def _check_header(text: Text, preamble: list[Row], first: Row) -> Row | None:
    """The last row above the data, unless that is a title."""
    header = preamble[-1]
    width = len(first.cells)
    if len(preamble) == header.count_filled() == 1 and width > 2:
        return None
    # A separator at the end of each row, or of the header alone, makes no column.
    shared = min(width, len(header.cells))
    if any(header.cells[shared:]) or any(first.cells[shared:]):
        raise ragged(text, first, header)
    if len(preamble) > 1 and preamble[-2].count_filled() == width > 2:
        message = (
            f"this row is neither numbers nor the header, which is on line {preamble[-2].line}"
        )
        raise Error(message, text.span(header.line), hint="remove it")
    return Row(header.line, (header.cells + [""] * width)[:width])


def _check_no_totals(text: Text, first: Row) -> None:
    """The label of a closing row of totals may stand in a column that nobody reads."""
    whole, end = text.whole, len(text.whole)
    while (start := whole.rfind("\n", 0, end) + 1) and _BLANK.fullmatch(whole, start, end):
        end = start - 1
    if _TOTAL.match(whole, start, end) and not _TOTAL.match(text.line(first.line)):
        last = whole.count("\n", 0, start) + 1
        raise Error("this row looks like totals, not data", text.span(last), hint="remove it")


def _check_no_gaps(text: Text, first: Row) -> None:
    """In a table of one column, an empty cell and a blank line look the same."""
    lines = list(text.lines())
    filled = [n for n in range(first.line, len(lines) + 1) if lines[n - 1].strip()]
    gaps = [line + 1 for line, following in itertools.pairwise(filled) if following > line + 1]
    blank_before = first.line > 1 and not lines[first.line - 2].strip()
    blank_after = filled[-1] + 1 < len(lines)  # A closing newline makes an empty last line.
    is_double_spaced = len(gaps) == len(filled) - 1 and (blank_before or blank_after)
    if gaps and not is_double_spaced:
        message = "this blank row may be a missing value, as the table has one column"
        raise Error(message, text.span(gaps[0]), hint="remove it, or write `nan`")


def _check_not_numbered(text: Text, sample: list[Row]) -> None:
    """pandas names columns 0, 1, 2, ...: above decimals, that may well be a header."""
    cells = sample[0].cells
    is_numbered = len(cells) > 2 and cells == [str(number) for number in range(len(cells))]
    if is_numbered and len(sample) > 1 and all("." in cell for cell in sample[1].cells):
        message = "this row may be data, or a header that numbers the columns"
        raise Error(message, text.span(sample[0].line), hint=HEADER_HINT)
