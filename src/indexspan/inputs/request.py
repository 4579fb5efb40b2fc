"""What a fit asks of a table, and which of its rows can answer."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from indexspan.errors import InputError
from indexspan.inputs.columns import Column, is_missing
from indexspan.inputs.design import Factor, Formula, uses_of, variables_in
from indexspan.inputs.options import FileOptions
from indexspan.inputs.sample import Schema
from indexspan.inputs.survey import factors_in
from indexspan.inputs.table import Rows, Table, Use, Uses
from indexspan.inputs.weights import USES, check_beside, read_vector
from indexspan.numerics.arrays import Ints


@dataclass(frozen=True)
class Request:
    """A formula, and the columns `beside` it: each is a column's name or one value for each row.

    Their keys are "weights", "variance", "frequencies", "offset", "clusters", "subject" and "occasion".
    """

    formula: Formula
    beside: Mapping[str, Any] = field(default_factory=dict)
    keeps_missing_responses: bool = False
    method_is_named: bool = False
    file_options: FileOptions = field(default_factory=FileOptions)

    @property
    def factors(self) -> list[Factor]:
        return factors_in([*self.formula.responses, *self.formula.predictors, self.formula.offsets])

    @property
    def can_be_split(self) -> bool:
        """Whether each part of a table holds all that its rows need."""
        return all(isinstance(given, str) and option not in USES for option, given in self.beside.items())

    @property
    def uses(self) -> Uses:
        named = [(name, USES.get(option, "numbers")) for option, name in self.beside.items() if isinstance(name, str)]
        return [*self._formula_uses.items(), *named]

    @cached_property
    def _formula_uses(self) -> dict[str, Use]:
        formula = self.formula
        numeric = [*factors_in(formula.responses * (len(formula.responses) > 1)), *formula.offsets]
        uses = uses_of(self.factors)
        return uses | {f.variable: "numbers" for f in numeric if f.variable and uses[f.variable] == "any"}

    def read_formula(self, table: Table) -> Rows:
        return Rows({name: table.column(name, use) for name, use in self._formula_uses.items()}, table)

    def name(self, option: str, unnamed: str) -> str:
        """What to call a column beside the formula; nothing, if it is not given."""
        given = self.beside.get(option, "")
        return given if isinstance(given, str) else unnamed

    def read_beside(self, table: Table) -> dict[str, Column]:
        def read(option: str, given: Any) -> Column:
            if isinstance(given, str):
                return table.column(given, USES.get(option, "numbers"))
            return read_vector(given, option, table.n_rows)

        return {option: read(option, given) for option, given in self.beside.items()}


@dataclass(frozen=True)
class Selection:
    """The rows of a table that a fit uses, with the columns beside them, and the counts of the other rows."""

    rows: Rows
    beside: Mapping[str, Any]
    counts: Schema

    def take(self, kept: Ints, counts: Schema) -> "Selection":
        beside = {option: column[kept] for option, column in self.beside.items()}
        n_rows = int(beside["frequencies"].sum()) if "frequencies" in beside else len(kept)
        return Selection(self.rows.take(kept), beside, replace(counts, n_rows=n_rows))

    def split(self, most_rows: int) -> Iterator["Selection"]:
        """The same rows in pieces. The first carries the counts of the rows that are not used."""
        if len(self.rows) <= most_rows:
            yield self
            return
        for start in range(0, len(self.rows), most_rows):
            kept = np.arange(start, min(start + most_rows, len(self.rows)))
            yield self.take(kept, Schema((), ()) if start else self.counts)


def select(request: Request, table: Table) -> Selection:
    """The rows that are complete enough, and of positive weight."""
    return select_rows(request, request.read_formula(table), request.read_beside(table))


def select_rows(request: Request, rows: Rows, beside: Mapping[str, Column]) -> Selection:
    """`select`, for columns that are already read."""
    checked = {option: check_beside(column, option, rows.place) for option, column in beside.items()}
    dropped, incomplete = _incomplete_rows(request, rows, checked)
    if (variance := checked.pop("variance", None)) is not None:
        if (is_zero := variance < 1e-300).any():
            raise InputError(f"variance must be above zero, but is not in {rows.place(int(is_zero.argmax()))}")
        checked["weights"] = 1 / variance
    used = ~dropped
    for option in checked.keys() & {"weights", "frequencies"}:
        used &= checked[option] > 0
    n_used, n_dropped = int(np.count_nonzero(used)), int(np.count_nonzero(dropped))
    counts = Schema(
        (), (), n_rows=n_used, n_dropped=n_dropped, n_weightless=len(rows) - n_used - n_dropped, incomplete=incomplete
    )
    everything = Selection(rows, checked, counts)
    return everything if n_used == len(rows) and not checked else everything.take(np.flatnonzero(used), counts)


def _incomplete_rows(request: Request, rows: Rows, beside: Mapping[str, Column]) -> tuple[np.ndarray, tuple[str, ...]]:
    """Whether each row lacks something that it needs, and the columns to blame, the worst first."""
    formula, gaps = request.formula, {name: is_missing(column) for name, column in rows.columns.items()}
    if request.keeps_missing_responses:
        has_none = ~np.any([rows.complete(variables_in(term)) for term in formula.responses], axis=0)
        for name in gaps.keys() - set(variables_in(factors_in([*formula.predictors, formula.offsets]))):
            gaps[name] &= has_none
    for option, column in beside.items():
        gaps[name] = gaps.get(name := request.name(option, option), False) | is_missing(column)
    dropped, counts = np.zeros(len(rows), dtype=bool), {}
    for name, missing in gaps.items():
        if missing.any():
            dropped |= missing
            counts[name] = np.count_nonzero(missing)
    return dropped, tuple(sorted(counts, key=lambda name: -counts[name]))
