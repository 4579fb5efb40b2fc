"""A table's values as printable cells, shared by every format."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from rich.cells import cell_len, chop_cells

if TYPE_CHECKING:
    from indexspan.present.summary import Column, Table

# Controls, line separators, lone surrogates, and the marks that reverse the direction of the text after them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_SMALLEST_FIXED, _LARGEST_FIXED = 1e-4, 1e7
_SMALLEST_P_VALUE = 0.001
GAP = 2
STAR_LEVELS = (0.05, 0.01, 0.001)


@dataclass(frozen=True)
class Cells:
    """One printed column. Numbers are set right; anything else is users' text, which each format must escape."""

    heading: str
    values: Sequence[str]
    numeric: bool
    has_points: bool = True

    @cached_property
    def width(self) -> int:
        return max(map(cell_len, [self.heading, *self.values]))

    def padded(self) -> list[str]:
        """The heading and the values, all as wide as the column on a terminal."""
        width = self.width
        spaced = [(text, " " * (width - cell_len(text))) for text in [self.heading, *self.values]]
        return [spaces + text if self.numeric else text + spaces for text, spaces in spaced]

    def on_points(self, space: str = " ") -> "Cells":
        """The column with `space` added after its numbers, so that their decimal points line up when set right."""
        if not self.numeric or not self.has_points:
            return self
        tails = [len(value.lstrip("(<-0123456789,")) for value in self.values]
        longest = max(tails, default=0)
        values = [value + space * (longest - tail) for value, tail in zip(self.values, tails, strict=True)]
        return Cells(self.heading, values, numeric=True)


def printable(text: object) -> str:
    r"""Text on one line, with control characters spelt out so that they cannot move the cursor or break a table.

    >>> print(printable("a\tb\x1b[31m"))
    a\tb\x1b[31m
    """
    composed = unicodedata.normalize("NFC", str(text))
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), composed)


def wrap(text: str, width: int) -> list[str]:
    """Printable lines of at most `width` cells. `textwrap` counts characters, but a Korean letter fills two cells."""
    first, *words = (piece for word in printable(text).split(" ") for piece in chop_cells(word, width) or [""])
    lines = [first]
    for word in words:
        if cell_len(f"{lines[-1]} {word}") > width:
            lines.append(word)
        else:
            lines[-1] += f" {word}"
    return lines


def table_cells(table: "Table") -> list[Cells]:
    """The labels, then each column."""
    labels = Cells(printable(table.label_heading), [printable(label) for label in table.labels], numeric=False)
    if all(column.errors is None for column in table.columns) and not table.foot:
        return [labels, *map(_column_cells, table.columns)]
    pairs = [[_with_error(column, row) for row in range(len(table.labels))] for column in table.columns]
    # A row has a second line if any model has a standard error for it.
    lines = [
        (row, line)
        for row in range(len(table.labels))
        for line in (0, 1)
        if not line or any(it[row][1] for it in pairs)
    ]
    names = ["" if line else labels.values[row] for row, line in lines] + [printable(name) for name in table.foot]
    foot = [_foot_cells(values.tolist()) for values in table.foot.values()]
    return [Cells(labels.heading, names, numeric=False)] + [
        Cells(printable(column.heading), [pairs[k][row][line] for row, line in lines] + [it[k] for it in foot], True)
        for k, column in enumerate(table.columns)
    ]


def _foot_cells(values: Sequence[float]) -> list[str]:
    finite = [value for value in values if math.isfinite(value)]
    write = _FORMATS["count"] if all(value.is_integer() for value in finite) else _number_format(finite)
    return [write(value) if math.isfinite(value) else "" for value in values]


def _with_error(column: "Column", row: int) -> tuple[str, str]:
    """An estimate with its stars, and its standard error in brackets, to the error's third digit."""
    value, error = float(column.values[row]), math.nan if column.errors is None else float(column.errors[row])
    if not math.isfinite(value):
        return "", ""
    if not 0 < error < math.inf:
        return _number_format([value])(value), ""
    stars = "" if column.p_values is None else "*" * sum(column.p_values[row] < level for level in STAR_LEVELS)
    if error < _SMALLEST_FIXED / 10:
        return f"{value:.2e}{stars}", f"({error:.2e})"
    decimals = max(0, 2 - _power(error))
    return _fixed(value, decimals) + stars, f"({_fixed(error, decimals)})"


def total_width(columns: Sequence[Cells]) -> int:
    return sum(column.width + GAP for column in columns) - GAP


def split_wide(columns: Sequence[Cells], width: int) -> list[list[Cells]]:
    """Cut a table into even blocks of at most `width` characters, each of which repeats the labels."""
    labels, *rest = columns
    for n_blocks in range(1, len(rest) + 1):
        size = math.ceil(len(rest) / n_blocks)
        blocks = [[labels, *rest[start : start + size]] for start in range(0, len(rest), size)]
        if all(total_width(block) <= width for block in blocks):
            return blocks
    return [list(columns)]


def _column_cells(column: "Column") -> Cells:
    heading = printable(column.heading)
    if column.style == "text":
        return Cells(heading, [printable(value) for value in column.values], numeric=False)
    values = [float(value) for value in column.values]
    write = _number_format(values) if column.style == "number" else _FORMATS[column.style]
    texts = [write(value) if math.isfinite(value) else "" if math.isnan(value) else str(value) for value in values]
    return Cells(heading, texts, numeric=True, has_points=column.style != "step")


def _number_format(values: Sequence[float]) -> Callable[[float], str]:
    """Decimals common to the column, with more for any value that they would leave under three digits."""
    # Where some values need a power of ten, their near neighbours take one too.
    smallest = _SMALLEST_FIXED * (10 if any(0 < abs(value) < _SMALLEST_FIXED for value in values) else 1)
    largest = _LARGEST_FIXED / (100 if any(_LARGEST_FIXED <= abs(value) < math.inf for value in values) else 1)
    powers = [_power(value) for value in values if smallest <= abs(value) < largest] or [3]
    for_largest, for_smallest = 3 - max(powers), 2 - min(powers)
    # The largest value may grow from four digits to six, if that lets the whole column share its decimals.
    common = max(0, for_largest, for_smallest if for_smallest <= for_largest + 2 else 0)

    def write(value: float) -> str:
        if value == 0:
            return _fixed(0, common)
        if not smallest <= abs(value) < largest:
            return f"{value:.3e}"
        return _fixed(value, max(common, 2 - _power(value)))

    return write


def _power(value: float) -> int:
    return math.floor(math.log10(abs(value)))


def _fixed(value: float, decimals: int) -> str:
    return f"{value:z.{decimals}f}" if abs(value) < _LARGEST_FIXED else f"{value:.3e}"


_FORMATS: dict[str, Callable[[float], str]] = {
    "fixed": lambda value: _fixed(value, 3),
    "statistic": lambda value: _fixed(value, 2),
    "count": lambda value: f"{value:,.0f}" if value.is_integer() else f"{value:,.1f}",
    "p_value": lambda value: f"<{_SMALLEST_P_VALUE}" if value < _SMALLEST_P_VALUE else f"{value:.3f}",
    "step": lambda value: f"{value:+.6g}" if value else "slope",
    "percent": lambda value: f"{value:z.1%}",
}
