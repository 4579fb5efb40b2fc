"""What the readers of all file formats share: their options, their result, and how they find the header."""

import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import pandas as pd

from indexspan.errors import InputError, require_choice, require_count
from indexspan.inputs.names import Header, fold
from indexspan.inputs.table import Conventions, Table


@dataclass(frozen=True)
class FileOptions:
    """What the user says about a file. None leaves it to be found from the file."""

    encoding: str | None = None
    sep: str | None = None
    decimal: str | None = None
    skip: int | None = None
    sheet: str | None = None
    missing: tuple[str, ...] = ()
    fill: bool | None = None

    def __post_init__(self) -> None:
        require_choice("decimal", self.decimal, (None, ".", ","))
        require_choice("fill", self.fill, (None, True, False))
        if self.skip is not None:
            require_count("skip", self.skip, least=0)

    def require_only(self, allowed: Collection[str], what: str) -> None:
        for option, value in vars(self).items():
            if value not in (None, ()) and option not in allowed:
                raise InputError(f"the option {option} does not apply to {what}")


@dataclass(frozen=True)
class Source:
    """An open file. `frames(positions)` reads those columns from the start, in parts, labelled by position.

    `remarks` say how the file is read, and grow as it is.
    """

    header: Header
    frames: Callable[[list[int]], Iterator[pd.DataFrame]]
    conventions: Conventions
    remarks: list[str]

    def parts(self, names: Collection[str]) -> Iterator[Table]:
        return map(self._table, self._frames(names))

    def whole(self, names: Collection[str], most_cells: float = float("inf")) -> Table | None:
        """All the rows, or None as soon as they prove to hold more than `most_cells`."""
        frames, n_cells = [], 0
        for frame in self._frames(names):
            frames.append(frame)
            if (n_cells := n_cells + frame.size) > most_cells:
                return None

        def fetch(position: int) -> pd.Series:
            pieces = [frame[position] for frame in frames]
            if len({piece.dtype.kind in "iuf" for piece in pieces}) > 1:
                pieces = [piece.astype(object) for piece in pieces]
            return pd.concat(pieces, ignore_index=True)

        labels = frames[0].index.append([frame.index for frame in frames[1:]])
        return Table(self.header, len(labels), fetch, labels, self.conventions)

    def _frames(self, names: Collection[str]) -> Iterator[pd.DataFrame]:
        is_empty = True
        for frame in self.frames(sorted({self.header.position(name) for name in names})):
            if len(frame):
                is_empty = False
                yield frame
        if is_empty:
            raise InputError("the file has column names but no rows of data")

    def _table(self, frame: pd.DataFrame) -> Table:
        return Table(self.header, len(frame), frame.__getitem__, frame.index, self.conventions)


def rows_in_a_part(n_columns: int) -> int:
    """Half a million cells keep the memory low, and the cost of each call small beside its work."""
    return max(500_000 // n_columns, 100)


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Report in one line whatever a library raises on a damaged file; each has errors of its own."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        reason = " ".join(str(getattr(error, "strerror", None) or error).split())[:200] or type(error).__name__
        raise InputError(f"cannot read {what}: {reason}") from None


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
