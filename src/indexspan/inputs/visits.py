"""Long data, with a row for each visit of a subject, as one row for each subject and a response for each occasion."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from indexspan.errors import InputError
from indexspan.inputs.columns import Column, Label, Labels, as_labels, as_numbers, choose_levels, is_missing
from indexspan.inputs.design import Factor
from indexspan.inputs.expressions import Variable
from indexspan.inputs.limits import MAX_CELLS, MAX_COLUMNS
from indexspan.inputs.names import natural_key, shorten
from indexspan.inputs.table import Rows, Table, Use
from indexspan.inputs.weights import label_codes
from indexspan.numerics.arrays import Floats, Ints


def occasions_in(column: Column, name: str, is_sheet: bool) -> tuple[Label, ...]:
    """The occasions in their declared order, or else by the numbers in them."""
    labels = as_labels(column)
    levels = choose_levels(labels.counts(), ordered=labels.ordered)
    levels = as_numbers(levels) if is_sheet else levels
    if not 2 <= len(levels) <= MAX_COLUMNS:
        raise InputError(f"{shorten(name)} must have from 2 to {MAX_COLUMNS:,} occasions, but has {len(levels):,}")
    return levels if labels.ordered else tuple(sorted(levels, key=natural_key))


@dataclass(frozen=True)
class Visits:
    """The rows that name both a subject and an occasion. Subjects are numbered in the order of their labels.

    `incomplete` names the columns whose missing values cost the other rows.
    """

    rows: Rows
    subject_by: str
    subjects: Ints
    first_rows: Ints
    incomplete: tuple[str, ...]

    @classmethod
    def of(cls, table: Table, subject: str, occasion: str, use: Use = "ids") -> "Visits":
        rows = Rows({subject: table.column(subject, "ids"), occasion: table.column(occasion, use)}, table)
        incomplete = tuple(name for name, column in rows.columns.items() if is_missing(column).any())
        rows = rows.take(np.flatnonzero(rows.complete(rows.columns)))
        if not len(rows):
            raise InputError(f"no row has both {shorten(subject)} and {shorten(occasion)}")
        subjects = label_codes(rows.columns[subject])
        return cls(rows, subject, subjects, np.unique(subjects, return_index=True)[1], incomplete)

    @property
    def positions(self) -> Ints:
        """Where the visits are in the table."""
        assert self.rows.positions is not None
        return self.rows.positions

    def widen(self, values: Floats, occasion_by: str, occasions: Sequence[Label]) -> Floats:
        """One value for each row of the table, as (subjects, occasions) with NaN for the visits that were missed."""
        shape = len(self.first_rows), len(occasions)
        if shape[0] * shape[1] > min(MAX_CELLS, 1000 * len(self.rows)):
            raise InputError(
                f"{shape[0]:,} subjects share too few of the {shape[1]:,} values of {shorten(occasion_by)}"
            )
        values = values[self.positions]
        seen = np.flatnonzero(~np.isnan(values))
        factor = Factor(occasion_by, Variable(occasion_by), categorical=True, levels=tuple(occasions))
        cells = self.subjects[seen] * shape[1] + factor.values(self.rows.take(seen)).astype(np.int64)
        order = np.argsort(cells, kind="stable")
        for k in np.flatnonzero(np.diff(cells[order]) == 0)[:1]:
            first, second = seen[order[k : k + 2]]
            raise InputError(
                f"{self._subject(first)} has two rows for {occasion_by[:60]} "
                f"{shorten(occasions[cells[order[k]] % shape[1]])}: {self._places(first, second)}"
            )
        wide = np.full(shape, np.nan)
        wide.flat[cells] = values[seen]
        return wide

    def collapse(self, column: Column, name: str) -> Column:
        """A column of the table as one value for each subject, which any of its visits may give."""
        column = column[self.positions]
        values = column.codes if isinstance(column, Labels) else column
        given = np.flatnonzero(~is_missing(column))
        source = self.first_rows.copy()
        subjects, first = np.unique(self.subjects[given], return_index=True)
        source[subjects] = given[first]
        for row in given[values[given] != values[source][self.subjects[given]]][:1]:
            places = self._places(source[self.subjects[row]], row)
            raise InputError(
                f"{shorten(name)} changes within {self._subject(row)} ({places}); "
                "with subject and occasion, only the response may change between visits"
            )
        return column[source]

    def by_subject(self, columns: dict[str, Column]) -> Rows:
        """Columns with one value for each subject, as rows that a message names by the subject's first visit."""
        return Rows(columns, self.rows.table, self.positions[self.first_rows])

    def _subject(self, row: int) -> str:
        labels = as_labels(self.rows.columns[self.subject_by][np.array([row])])
        return f"{self.subject_by[:60]} {shorten(labels.values[labels.codes[0]])}"

    def _places(self, first: int, second: int) -> str:
        return f"{self.rows.place(first)} and {self.rows.place(second)}"
