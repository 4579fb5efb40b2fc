"""Telling a sheet's rows of data from its empty rows, totals and notes."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from indexspan.errors import InputError
from indexspan.inputs.names import fold, shorten
from indexspan.inputs.numerals import looks_numeric, read_numbers
from indexspan.inputs.options import Conventions
from indexspan.inputs.totals import Totals
from indexspan.numerics.arrays import Floats

_FEW_ROWS, _MOST_FOOTER_ROWS, _SUMMED_COLUMNS = 5, 20, 50
# For the first and last rows that no sum gives away: means, and totals of other rows than the file has.
_TOTALS = {
    *("total", "totals", "grandtotal", "sum", "mean", "average"),
    *("합계", "총계", "총합계", "계", "전체", "평균"),
    *("summe", "gesamt", "insgesamt", "gesamtergebnis", "mittelwert", "somme", "moyenne", "totale", "totaal"),
}
_STATISTICS = {"sd", "se", "std", "stdev", "median", "min", "max", "n", "count", "표준편차"}


def without_empty_rows(frame: pd.DataFrame) -> pd.DataFrame:
    # Looking first at a column of numbers spares the work on the others in nearly every file.
    numeric = next((label for label, dtype in frame.dtypes.items() if dtype.kind in "iuf"), None)
    suspects = frame if numeric is None else frame[frame[numeric].isna()]
    for label in frame.columns:
        if suspects.empty:
            return frame
        cells = suspects[label]
        suspects = suspects[cells.isna() | (cells.astype(str).str.strip() == "")]
    return frame.drop(index=suspects.index)


def without_empty_end(frames: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    empty: list[pd.DataFrame] = []
    for frame in frames:
        filled = without_empty_rows(frame)
        if filled.empty:
            empty.append(frame)
            continue
        yield from empty
        yield frame.loc[: filled.index[-1]]
        empty = [frame.loc[filled.index[-1] + 1 :]]


def _word(text: str) -> str:
    """
    >>> _word("합 계"), _word("Total (n = 60):")
    ('합계', 'total')
    """
    return fold(text).partition("(")[0].replace(" ", "").rstrip(":")


class Margins:
    """Looks through a sheet, part by part, for the totals at its top and end and the notes below it."""

    def __init__(self, positions: list[int], conventions: Conventions) -> None:
        self._positions, self._conventions = positions, conventions
        self._columns: list[int] = []
        self._first = self._last = pd.DataFrame()
        self._totals = Totals(0)

    def add(self, frame: pd.DataFrame) -> None:
        if self._last.empty:
            numeric = [position for position, dtype in frame.dtypes.items() if dtype.kind in "iuf"]
            self._columns = list(dict.fromkeys(self._positions + numeric))[:_SUMMED_COLUMNS]
            self._first, self._last, self._totals = frame.iloc[: _FEW_ROWS + 1], frame, Totals(len(self._columns))
        elif len(frame) <= _MOST_FOOTER_ROWS:
            self._last = pd.concat([self._last.astype(object), frame.astype(object)])
        else:
            self._add_numbers(self._last)
            self._last = frame

    def finish(self, count: Callable[[int, str], int]) -> dict[int, str]:
        """The rows to leave out, and what to call each. `count` says how often a column has a cell."""
        if self._last.empty:
            return {}
        margins = _footer(self._last, count)
        self._add_numbers(self._last.iloc[: len(self._last) - len(margins)])
        margins |= dict.fromkeys(self._totals.edges(), "column sums")
        if len(self._first) > _FEW_ROWS and (total := _heading(self._first.iloc[0], _TOTALS, count)):
            margins[self._first.index[0]] = total
        if subtotals := [found for found in self._totals.subtotals if found.line not in margins]:
            found, row_word = min(subtotals), self._conventions.row_word
            raise InputError(
                f"{row_word} {found.line} is the sum of the {row_word}s next to it, from {found.first}, so it looks "
                "like a subtotal; remove all such rows or, if they are data, give --keep-totals"
            )
        return margins

    def _add_numbers(self, frame: pd.DataFrame) -> None:
        self._totals.add([self._numbers(frame[position]) for position in self._columns], frame.index.to_numpy())

    def _numbers(self, cells: pd.Series) -> Floats:
        if cells.dtype.kind in "iuf":
            return cells.to_numpy(np.float64)
        codes, distinct = pd.factorize(cells)
        numbers = read_numbers([str(cell).strip() for cell in distinct], self._conventions.decimal)
        typed = [cell if isinstance(cell, float) else number for cell, number in zip(distinct, numbers, strict=True)]
        return np.array([*typed, np.nan], dtype=np.float64)[codes]


def _heading(row: pd.Series, words: set[str], count: Callable[[int, str], int]) -> str:
    """The word that a row begins with, quoted, if it is one of these and no other row has it in that column."""
    position, cell = next(iter(row.dropna().items()))
    is_own = isinstance(cell, str) and _word(cell) in words and count(position, cell) == 1
    return shorten(fold(cell).rstrip(":")) if is_own else ""


def _footer(frame: pd.DataFrame, count: Callable[[int, str], int]) -> dict[int, str]:
    """The labels of the totals and notes below a table, and what to call each."""
    rows: dict[int, str] = {}
    n_sure = 0
    for position in range(len(frame) - 1, 0, -1)[:_MOST_FOOTER_ROWS]:
        row = frame.iloc[position]
        first, *others = row.dropna()
        is_words = isinstance(first, str) and len(first.split()) > 1 and not looks_numeric(first.strip())
        is_note = is_words and not others and len(row) > 1
        if not (what := "note" if is_note else _heading(row, _TOTALS | _STATISTICS, count)):
            break
        rows[row.name] = what
        # SD and Max may be a state and a person, unless they follow a mean or a total.
        if is_note or _word(first) in _TOTALS:
            n_sure = len(rows)
    return dict(list(rows.items())[:n_sure])
