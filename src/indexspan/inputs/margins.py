"""Telling a spreadsheet's rows of data from its empty rows, totals and notes."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from indexspan.inputs.names import fold, shorten
from indexspan.inputs.numerals import looks_numeric

_FEW_ROWS, _MOST_FOOTER_ROWS, _SUMMED_COLUMNS = 5, 20, 200
# A sum of values that were rounded for display differs a little from the rounded sum.
_ROUNDING = 1e-3
_TOTALS = {
    *("total", "totals", "grandtotal", "sum", "mean", "average"),
    *("합계", "총계", "총합계", "계", "전체", "평균"),
    *("summe", "gesamt", "insgesamt", "gesamtergebnis", "mittelwert", "somme", "moyenne", "totale", "totaal"),
}
_STATISTICS = {"sd", "se", "std", "stdev", "median", "min", "max", "n", "count", "표준편차"}


def _without_empty_rows(frame: pd.DataFrame) -> pd.DataFrame:
    # Looking first at a column of numbers spares the work on the others in nearly every file.
    numeric = next((label for label, dtype in frame.dtypes.items() if dtype.kind in "iuf"), None)
    suspects = frame if numeric is None else frame[frame[numeric].isna()]
    for label in frame.columns:
        if suspects.empty:
            return frame
        cells = suspects[label]
        suspects = suspects[cells.isna() | (cells.astype(str).str.strip() == "")]
    return frame.drop(index=suspects.index)


def _first_cell(frame: pd.DataFrame, row: int) -> tuple[str, int]:
    """The text that a row begins with, if no other row has it in that column, and the row's count of filled cells."""
    cells = frame.iloc[row].dropna()
    is_own_text = len(cells) and isinstance(cells.iloc[0], str) and (frame[cells.index[0]] == cells.iloc[0]).sum() == 1
    return cells.iloc[0].strip() if is_own_text else "", len(cells)


def _word(text: str) -> str:
    """
    >>> _word("합 계"), _word("Total (n = 60):")
    ('합계', 'total')
    """
    return fold(text).partition("(")[0].replace(" ", "").rstrip(":")


def _footer(frame: pd.DataFrame) -> dict[int, str]:
    """The positions of the totals and notes below a table, and what to call each."""
    rows: dict[int, str] = {}
    n_sure = 0
    for row in range(len(frame) - 1, 0, -1)[:_MOST_FOOTER_ROWS]:
        text, n_filled = _first_cell(frame, row)
        is_note = n_filled == 1 and frame.shape[1] > 1 and len(text.split()) > 1 and not looks_numeric(text)
        if not (is_note or _word(text) in _TOTALS | _STATISTICS):
            break
        rows[row] = "note" if is_note else shorten(fold(text).rstrip(":"))
        # SD and Max may be a state and a person, unless they follow a mean or a total.
        if is_note or _word(text) in _TOTALS:
            n_sure = len(rows)
    return dict(reversed(list(rows.items())[:n_sure]))


def _holds_sums(frame: pd.DataFrame, row: int) -> bool:
    """Whether, in two or more of the first columns, a row is the sum of the others and far above any of them."""
    first = frame.iloc[:, :_SUMMED_COLUMNS]
    numbers = first.infer_objects().select_dtypes(["integer", "floating"]).to_numpy(np.float64, na_value=0.0)
    own, others = numbers[row], np.delete(numbers, row, axis=0)
    with np.errstate(all="ignore"):
        is_sum = np.isclose(own, others.sum(axis=0), rtol=_ROUNDING, atol=0)
        return int(np.sum(is_sum & (np.abs(own) > 3 * np.abs(others).max(axis=0, initial=0)))) > 1


def _without_margins(
    frame: pd.DataFrame, row_word: str, remarks: list[str], *, at_top: bool, at_end: bool
) -> pd.DataFrame:
    """Leave out the totals at the table's top and end, and the notes below it."""
    margins = _footer(frame) if at_end else {}
    body = frame.iloc[: len(frame) - len(margins)]
    if at_top and len(body) > _FEW_ROWS:
        if _word(text := _first_cell(body, 0)[0]) in _TOTALS:
            margins[0] = shorten(fold(text).rstrip(":"))
        elif at_end:
            margins |= {row: "column sums" for row in (0, len(body) - 1) if _holds_sums(body, row)}
    for row, what in sorted(margins.items()):
        if (remark := f"left out the {what} in {row_word} {frame.index[row]}") not in remarks:
            remarks.append(remark)
    return frame.drop(index=frame.index[list(margins)]) if margins else frame


def records_in(
    frames: Iterator[pd.DataFrame], row_word: str, remarks: list[str], *, keep_all: bool
) -> Iterator[pd.DataFrame]:
    """The rows of a spreadsheet that are data. With `keep_all`, only empty rows at the very end are left out."""
    return _without_empty_end(frames) if keep_all else _filled_rows(frames, row_word, remarks)


def _without_empty_end(frames: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    empty: list[pd.DataFrame] = []
    for frame in frames:
        filled = _without_empty_rows(frame)
        if filled.empty:
            empty.append(frame)
            continue
        yield from empty
        yield frame.loc[: filled.index[-1]]
        empty = [frame.loc[filled.index[-1] + 1 :]]


def _filled_rows(frames: Iterator[pd.DataFrame], row_word: str, remarks: list[str]) -> Iterator[pd.DataFrame]:
    last, at_top = None, True
    for frame in map(_without_empty_rows, frames):
        if last is None or last.empty:
            last = frame
        elif len(frame) > _FEW_ROWS:
            yield _without_margins(last, row_word, remarks, at_top=at_top, at_end=False)
            last, at_top = frame, False
        elif not frame.empty:
            # Too few rows to tell a total from a label of the same name, so they join those above.
            last = pd.concat([last.astype(object), frame.astype(object)])
    if last is not None:
        yield _without_margins(last, row_word, remarks, at_top=at_top, at_end=True)
