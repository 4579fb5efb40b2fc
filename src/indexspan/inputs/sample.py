"""Checked training data, in the one form that every estimator starts from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Literal

import numpy as np

from indexspan.errors import InputError
from indexspan.inputs.changes import Change, moves_of
from indexspan.inputs.columns import Column, Label
from indexspan.inputs.design import Design
from indexspan.inputs.limits import MAX_REPEATED_CELLS
from indexspan.inputs.names import fold, shorten, suggest
from indexspan.inputs.options import Conventions, FileOptions
from indexspan.inputs.scenario import Scenario
from indexspan.inputs.table import Table
from indexspan.inputs.ties import Ties
from indexspan.numerics.arrays import Floats, Ints

__all__ = ["Change", "ResponseKind", "Sample", "Schema"]

ResponseKind = Literal["numeric", "binary", "multiple"]


@dataclass(frozen=True)
class Schema:
    """What the columns of a `Sample` mean. A fitted model keeps it, and it is saved with the model.

    `design` builds the predictors from a frame, and is None after a fit to an array; `response_design` does the same
    for a formula's responses. `incomplete` names the columns whose missing values cost the `n_dropped` rows.
    `weighted_by`, `counted_by` (the frequencies) and `clustered_by` are the columns' names, where they had any.
    `n_rows` counts each row as often as its frequency.

    `offset_by` describes the offset, and is empty without one. It is the sum of the columns of `offset_design` and,
    if `offset_given`, of values that came as an argument. After a fit to long data, a row is a subject, there is one
    response for each of the `occasions`, and `response_design` builds one visit's response.
    `file_options` are those that the user gave for the training file.
    """

    predictors: tuple[str, ...]
    responses: tuple[str, ...]
    classes: tuple[Label, ...] = ()
    formula: str = ""
    n_dropped: int = 0
    n_rows: int = 0
    n_weightless: int = 0
    n_clusters: int = 0
    incomplete: tuple[str, ...] = ()
    weighted_by: str = ""
    clustered_by: str = ""
    design: Design | None = None
    response_design: Design | None = None
    by_name: bool = False
    counted_by: str = ""
    offset_by: str = ""
    offset_design: Design | None = None
    offset_given: bool = False
    subject_by: str = ""
    occasion_by: str = ""
    occasions: tuple[Label, ...] = ()
    file_options: FileOptions = field(default_factory=FileOptions)

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns that prediction needs."""
        own = self.design.variables if self.design else self.predictors
        return tuple(dict.fromkeys(own + self.offset_design.variables)) if self.offset_design else own

    def with_codes(self, table: Table) -> Table:
        """A frame in which the training file's codes for a missing value are missing too."""
        if not (codes := self.file_options.missing):
            return table
        return replace(table, conventions=Conventions(decimal=",", missing=codes))

    def positions(self, columns: Any, option: str) -> list[int]:
        """The columns of `Sample.x` that a name, a position, or a list of them stands for.

        The name of a categorical variable, or of a term, stands for all its columns. `option` is named in the error.
        """
        is_list = np.iterable(columns) and not isinstance(columns, str)
        found = [position for column in (columns if is_list else [columns]) for position in self._find(column, option)]
        return list(dict.fromkeys(found))

    def _find(self, column: object, option: str) -> list[int]:
        width = len(self.predictors)
        if isinstance(column, Integral) and not isinstance(column, bool) and -width <= int(column) < width:
            return [int(column) % width]
        if not isinstance(column, str):
            raise InputError(f"{option} takes predictors' names, or positions from 0 to {width - 1}, not {column!r}")
        known = {name: [position] for position, name in enumerate(self.predictors)}
        if self.design:
            known |= {
                self.design.term_name(t): list(s) for t, s in zip(self.design.terms, self.design.spans, strict=True)
            }
        if column in known:
            return known[column]
        for name, positions in known.items():
            if _spelling(name) == _spelling(column):
                return positions
        raise InputError(f"{option} names {shorten(column)}, which is not a predictor; {suggest(column, known)}")

    def joined(self, later: "Schema") -> "Schema":
        """This schema, with its counts of rows increased by those of a later part of the same data."""
        return replace(
            self,
            n_rows=self.n_rows + later.n_rows,
            n_dropped=self.n_dropped + later.n_dropped,
            n_weightless=self.n_weightless + later.n_weightless,
            incomplete=tuple(dict.fromkeys(self.incomplete + later.incomplete)),
        )


def _spelling(term: str) -> list[str]:
    """What is common to the ways of writing one term: `b:I(a^2)` and `I(a ** 2):b`, or `C(race)` and `race`."""
    factors = fold(term).replace(" ", "").replace("`", "").replace("^", "**").split(":")
    return sorted(
        name[2:-1].split(",")[0] if name[:2] in ("c(", "i(") and name[-1] == ")" else name for name in factors
    )


@dataclass(frozen=True)
class Sample:
    """Complete, finite rows in writable C-order float64 arrays, which nothing may change in place.

    x is (n, p), without an intercept. y is (n,), holding 0 and 1 for a binary response, or (n, r) for several
    responses. Weights are positive, since rows of weight zero are left out. Clusters are codes 0, 1, ….
    `variables` are the columns behind transformed terms, dummies and the offset, which `changes` needs.
    `offset` is (n,). `frequencies` is (n,), whole numbers from 1, and None unless the estimator takes them as they are.
    For an estimator that takes missing responses y may hold NaN, but never throughout a row.
    `row_numbers` are the rows as messages cite them: a file's lines, a frame's whole-number labels, or else
    positions from 0, which is also what None stands for.
    """

    x: Floats
    y: Floats
    schema: Schema
    weights: Floats | None = None
    clusters: Ints | None = None
    variables: Mapping[str, Column] = field(default_factory=dict)
    offset: Floats | None = None
    frequencies: Floats | None = None
    row_numbers: Ints | None = None

    @property
    def n_rows(self) -> int:
        """The number of rows, each counted as often as its frequency."""
        return len(self.x) if self.frequencies is None else int(self.frequencies.sum())

    def take(self, rows: Ints) -> "Sample":
        return replace(
            self,
            x=self.x[rows],
            y=self.y[rows],
            weights=None if self.weights is None else self.weights[rows],
            clusters=None if self.clusters is None else np.unique(self.clusters[rows], return_inverse=True)[1],
            variables={name: column[rows] for name, column in self.variables.items()},
            offset=None if self.offset is None else self.offset[rows],
            frequencies=None if self.frequencies is None else self.frequencies[rows],
            row_numbers=np.arange(len(self.x))[rows] if self.row_numbers is None else self.row_numbers[rows],
        )

    def repeated(self) -> "Sample":
        """The same data with each row written out as often as its frequency."""
        if self.frequencies is None:
            return self
        width = self.x.shape[1] + len(self.schema.responses)
        if self.n_rows * width > MAX_REPEATED_CELLS:
            raise InputError(
                f"this method repeats each row by its frequency, and {self.n_rows:,} rows by {width:,} columns is "
                f"above the limit of {MAX_REPEATED_CELLS:,} cells"
            )
        rows = np.repeat(np.arange(len(self.x)), self.frequencies.astype(np.int64))
        return replace(self, frequencies=None).take(rows)

    def changes(self) -> list[Change]:
        """One `Change` for each continuous variable, and for each level of a discrete one but its baseline."""
        ties = Ties.of(scenario := Scenario.of(self))
        observed = ties.applied(scenario)
        return [move.change(observed) for move in moves_of(observed, ties)]
