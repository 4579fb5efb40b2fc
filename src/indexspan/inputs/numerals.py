"""Numbers written as text: decimal commas, thousands separators, and what only looks like a number."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from string import ascii_lowercase

import numpy as np

from indexspan.numerics.arrays import Floats

MISSING_WORDS = (
    *("", ".", "NA", "N/A", "#N/A", "<NA>", "NaN", "NULL", "na", "n/a", "nan", "null"),
    "#NV",  # German Excel's #N/A
    "#NULL!",  # what SPSS exports to Excel
    *(f".{letter}" for letter in ascii_lowercase),  # Stata's extended missing values
)
SPREADSHEET_ERROR = re.compile(r"#(?:DIV/0!|[^\W\d]+[!?])")


def _number_pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{grouping} '’]\d{{3}})+"
    return re.compile(rf"[+-]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?", re.ASCII)


_PLAIN_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_RAISED_DIGIT = re.compile("[¹²³⁰-₉]")
_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_GROUPING = {".": str.maketrans("", "", ", '’"), ",": str.maketrans(",", ".", ". '’")}
# Amounts of money, percentages, measurements with a unit, dates and times.
_DRESSED_NUMBER = re.compile(
    r"[-+(]*[$€£¥₩]\s*-?[\d.,' ]+\)?|\([\d.,]+\)|[-+]?[\d.,' ]+[%$€£¥₩원-]|[-+]?[\d,]*(?:\.\d+\s?|\d\s)[^\W\d]{1,3}"
    r"|\d{1,4}[-/.]\s?\w{1,3}[-/.]\s?\d{1,4}\.?(?:[ T].*)?|\d{1,2}:\d\d(?::\d\d)?"
)


def _plain(text: str) -> str:
    # Normalising would turn 10³ into 103, and a footnote's mark into a further digit.
    if text.isascii() or _RAISED_DIGIT.search(text):
        return text
    return unicodedata.normalize("NFKC", text).replace("−", "-")


def read_numbers(texts: Sequence[str], decimal: str) -> Floats:
    """The texts' values with the given decimal mark, and NaN for those that are not numbers.

    >>> read_numbers(["1.234,5", "−2", "1.5"], ",")
    array([1234.5,   -2. ,    nan])
    """
    is_number, grouping = _NUMBER[decimal].fullmatch, _GROUPING[decimal]
    return np.array([float(text.translate(grouping)) if is_number(text) else np.nan for text in map(_plain, texts)])


def looks_numeric(text: str) -> bool:
    """Whether a text is a number under either decimal mark, or a quantity written with more than its number."""
    return any(pattern.fullmatch(_plain(text)) for pattern in (*_NUMBER.values(), _DRESSED_NUMBER))


def plain_number(label: object) -> float:
    """A label's value if it is a number, or text as a program writes one, and otherwise NaN.

    >>> plain_number("-1.5e2"), plain_number("1_12"), plain_number("1,5")
    (-150.0, nan, nan)
    """
    return float(label) if not isinstance(label, str) or _PLAIN_NUMBER.fullmatch(label) else math.nan  # type: ignore[arg-type]


def shown_decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark under which more of a file's cells are numbers, if either."""
    marked = [cell.strip() for cell in cells if "," in cell or "." in cell]
    with_point, with_comma = (np.isfinite(read_numbers(marked, mark)).sum() for mark in ".,")
    return None if with_point == with_comma else "," if with_comma > with_point else "."


def as_decimals(stored: np.ndarray) -> Floats:
    """Single-precision numbers as the decimals that they stand for, so that a stored 0.2 is not above 0.2.

    >>> as_decimals(np.float32([0.2, 99.9, 0, np.nan, 1 / 3])).tolist()
    [0.2, 99.9, 0.0, nan, 0.3333333432674408]
    """
    exact = stored.astype(np.float64)
    with np.errstate(all="ignore"):
        scale = 10.0 ** np.clip(5 - np.floor(np.log10(np.abs(exact))), 0, 22)
        short = np.rint(exact * scale) / scale
        return np.where(short.astype(np.float32) == stored, short, exact)
