"""Text files and workbooks, in which the header, the totals and each column's type have to be found.

One pass over the whole sheet finds them. It is also the first pass of the job, on the assumption that the rest is like
the first part, and the job is run again only if that proves wrong.
"""

import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

import pandas as pd

from indexspan.errors import InputError, quote_names
from indexspan.inputs.census import Census, Marks, Reading, ThousandsWatch
from indexspan.inputs.margins import Margins, without_empty_end, without_empty_rows
from indexspan.inputs.names import Header, fold, shorten
from indexspan.inputs.options import Conventions
from indexspan.inputs.source import Outcome, Parts, Source
from indexspan.inputs.table import Table, Uses, labels_of


class Sheet(Source):
    """`read(positions)` gives every column, and keeps those at the positions as text.

    `text` is a first guess at the columns that are not all plain numbers. `keep_all` keeps the empty rows and the
    totals, so that results line up with the sheet's rows.
    """

    def __init__(
        self,
        header: Header,
        read: Callable[[list[int]], Iterator[pd.DataFrame]],
        conventions: Conventions,
        remarks: list[str],
        *,
        marks: Marks,
        text: Collection[int] = (),
        keep_all: bool,
        keep_totals: bool,
    ) -> None:
        super().__init__(header, read, conventions, remarks)
        self._marks, self._text, self._keep_all = marks, frozenset(text), keep_all
        self._left_out: dict[int, str] | None = {} if keep_all or keep_totals else None
        self._readings: dict[int, Reading] | None = None
        self._is_settled = self._was_misread = False

    def remarks(self, uses: Uses) -> list[str]:
        row_word = self._conventions.row_word
        notes = [f"left out the {what} in {row_word} {row}" for row, what in sorted((self._left_out or {}).items())]
        for name, use in uses:
            reading = (self._readings or {}).get(self.header.position(name))
            if reading is None or use in ("numbers", "decimals") or (use == "any" and reading.holds_numbers):
                continue
            if reading.read_as_missing:
                notes.append(f"took {quote_names(reading.read_as_missing)} in {shorten(name)} as missing (see --keep)")
            if use != "ids" and not reading.holds_truths:
                for label in dict.fromkeys(reading.spellings.values()):
                    others = [other for other, merged in reading.spellings.items() if merged == label]
                    notes.append(f"took {quote_names(others)} in {shorten(name)} as {shorten(label)}")
        return [*self._remarks, *dict.fromkeys(notes)]

    def whole(self, uses: Uses, most_cells: float = float("inf")) -> Table | None:
        while (table := super().whole(uses, most_cells)) and not self._is_settled:
            del table
        return table

    def in_parts(self, uses: Uses, job: Callable[[Parts], Outcome]) -> Outcome:
        self._was_misread = False
        try:
            outcome = super().in_parts(uses, job)
        except InputError:
            if self._was_read_rightly(uses):
                raise
        else:
            if self._was_read_rightly(uses):
                return outcome
        return super().in_parts(uses, job)

    def _was_read_rightly(self, uses: Uses) -> bool:
        while not self._is_settled:
            for _ in self._frames(uses):
                pass
        return not self._was_misread

    def _table(self, frames: list[pd.DataFrame]) -> Table:
        return replace(super()._table(frames), readings=self._readings or {})

    def _records(self) -> Iterator[pd.DataFrame]:
        frames = self._read(sorted(self._text))
        for frame in without_empty_end(frames) if self._keep_all else map(without_empty_rows, frames):
            if self._left_out and (is_margin := frame.index.isin(list(self._left_out))).any():
                frame = frame[~is_margin]
            if len(frame):
                yield frame

    def _pass(self, uses: Uses, positions: list[int]) -> Iterator[pd.DataFrame]:
        if self._is_settled:
            yield from (frame[positions] for frame in self._records())
            return
        self._text |= {self.header.position(name) for name, use in uses if use in ("labels", "ids")}
        text, conventions = set(self._text), self._conventions
        censuses = {position: Census(conventions, self._marks) for position in positions if position in text}
        watch = ThousandsWatch(list(set(positions) - text - self._marks.settled) if self._marks.is_shown else [])
        margins = Margins(positions, conventions) if self._left_out is None else None
        for frame in self._records():
            is_numeric = [dtype.kind in "iuf" for dtype in frame.dtypes]
            text.update(position for position in positions if not is_numeric[position])
            for position, census in censuses.items():
                labels = labels_of(self.header.names[position], frame[position], takes_times=True)
                census.add(labels, self._table([frame]).place)
            for position in filter(is_numeric.__getitem__, watch.positions):
                watch.add(position, frame[position].to_numpy())
            if margins:
                margins.add(frame)
            if self._readings is None:
                self._readings = {position: census.reading() for position, census in censuses.items()}
            yield frame[positions]
        left_out = margins.finish(self._count) if margins else {}
        text |= watch.suspects()
        readings = {position: census.reading() for position, census in censuses.items()}
        # A word in a total's row says nothing about its column.
        self._is_settled = not left_out and text == self._text
        self._was_misread |= not self._is_settled or readings != self._readings
        self._text, self._readings = self._text if left_out else frozenset(text), readings
        self._left_out = left_out if margins else self._left_out

    def _count(self, position: int, cell: str) -> int:
        return sum(int((frame[position] == cell).sum()) for frame in self._records())


def header_text(cell: object) -> str:
    """A header cell as it is shown: a workbook keeps the name 2020 as the number 2020.0."""
    shown = int(cell) if isinstance(cell, float) and cell.is_integer() else cell
    return unicodedata.normalize("NFC", " ".join(str(shown).split()))


def count_matches(cells: Sequence[str], wanted: Collection[str]) -> int:
    return len({fold(name) for name in wanted}.intersection(map(fold, cells)))


def find_header(rows: Sequence[Sequence[str]], wanted: Collection[str]) -> int:
    """The first row that holds the most of the wanted names, preferring one about as full as the table."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    if not any(filled):
        raise InputError("the file is empty, or has nothing below the rows that are skipped")
    widest = max(filled)
    return max(range(len(rows)), key=lambda j: (count_matches(rows[j], wanted), 2 * filled[j] > widest))
