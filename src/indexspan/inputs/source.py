"""An open file of any format, whose columns can be read whole or in parts."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import pandas as pd

from indexspan.errors import InputError
from indexspan.inputs.names import Header
from indexspan.inputs.options import Conventions
from indexspan.inputs.table import Table, Uses

Outcome = TypeVar("Outcome")
Parts = Callable[[], Iterator[Table]]


class Source:
    """`read(positions)` reads those columns from the start, as frames whose columns are labelled by position."""

    def __init__(
        self,
        header: Header,
        read: Callable[[list[int]], Iterator[pd.DataFrame]],
        conventions: Conventions,
        remarks: list[str],
    ) -> None:
        self.header, self._read, self._conventions, self._remarks = header, read, conventions, remarks

    def remarks(self, uses: Uses) -> list[str]:
        """How the file was read."""
        return self._remarks

    def in_parts(self, uses: Uses, job: Callable[[Parts], Outcome]) -> Outcome:
        """Run a job that takes the parts as often as it needs. It must start afresh, since it may be run again."""
        return job(lambda: (self._table([frame]) for frame in self._frames(uses)))

    def whole(self, uses: Uses, most_cells: float = float("inf")) -> Table | None:
        """All the rows, or None as soon as they prove to hold more than `most_cells`."""
        frames, n_cells = [], 0
        for frame in self._frames(uses):
            frames.append(frame)
            if (n_cells := n_cells + frame.size) > most_cells:
                return None
        return self._table(frames)

    def _frames(self, uses: Uses) -> Iterator[pd.DataFrame]:
        is_empty = True
        for frame in self._pass(uses, sorted({self.header.position(name) for name, _ in uses})):
            if len(frame):
                is_empty = False
                yield frame
        if is_empty:
            raise InputError("the file has column names but no rows of data")

    def _pass(self, uses: Uses, positions: list[int]) -> Iterator[pd.DataFrame]:
        return self._read(positions)

    def _table(self, frames: list[pd.DataFrame]) -> Table:
        def fetch(position: int) -> pd.Series:
            pieces = [frame[position] for frame in frames]
            if len(pieces) == 1:
                return pieces[0]
            if len({piece.dtype.kind in "iuf" for piece in pieces}) > 1:
                pieces = [piece.astype(object) for piece in pieces]
            return pd.concat(pieces, ignore_index=True)

        labels = frames[0].index.append([frame.index for frame in frames[1:]])
        return Table(self.header, len(labels), fetch, labels, self._conventions)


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
