"""The training rows as the user's variables, which can be set to other values and encoded again."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from indexspan.inputs.columns import Column, Label, Labels
from indexspan.inputs.design import Design, Factor, has_steps
from indexspan.inputs.expressions import Variable, numbers_of, variables_of
from indexspan.numerics.arrays import Floats

if TYPE_CHECKING:
    from indexspan.inputs.sample import Sample


class Encoded(NamedTuple):
    """New `values` (n or 1, k) for some `columns` of the matrix, and what is added to the offset."""

    columns: list[int]
    values: Floats
    shift: Floats

    @property
    def is_defined(self) -> np.ndarray:
        return np.isfinite(self.values).all(axis=1) & np.isfinite(self.shift)


@dataclass(frozen=True)
class Scenario:
    """Rows whose `variables` are encoded as `x` and `offset`. A variable that all rows share may have length 1."""

    design: Design
    offsets: tuple[Factor, ...]
    variables: Mapping[str, Column]
    x: Floats
    offset: Floats | None

    @classmethod
    def of(cls, sample: "Sample") -> "Scenario":
        schema = sample.schema
        design = schema.design or Design.of_numbers([Factor(name, Variable(name)) for name in schema.predictors])
        variables = {name: sample.x[:, j] for name, j in plain_columns(design).items()} | dict(sample.variables)
        offsets = schema.offset_design.factors if schema.offset_design else ()
        return cls(design, offsets, variables, sample.x, sample.offset)

    @cached_property
    def users(self) -> dict[str, dict[int, Factor]]:
        """For each variable, the design's factors that hold it, by position."""
        users: dict[str, dict[int, Factor]] = {}
        for f, factor in enumerate(self.design.factors):
            for name in variables_of(factor.expression):
                users.setdefault(name, {})[f] = factor
        return users

    def levels(self, name: str) -> list[Label]:
        """The values of a categorical or two-valued variable, baseline first. There are none for any other."""
        for factor in self.users.get(name, {}).values():
            if factor.categorical and factor.variable is not None:
                return list(factor.levels)
        column = self.variables[name]
        return sorted(+column.counts(), key=str) if isinstance(column, Labels) else list(two_values(column))

    def numbers(self, name: str) -> Floats:
        return numbers_of(Variable(name), self.variables)

    def constant(self, name: str, value: Label) -> Column:
        """The variable with one value for all rows."""
        if isinstance(self.variables[name], Labels):
            return Labels(np.zeros(1, dtype=np.int64), (value,))
        return np.full(1, float(value))

    def encode(self, moved: Mapping[str, Column], *, without_jumps: bool = False) -> Encoded:
        """The columns that hold the `moved` variables. `without_jumps` leaves comparisons and roundings as they are."""
        variables, steps_at = {**self.variables, **moved}, self.variables if without_jumps else None
        users = {f: factor for name in moved for f, factor in self.users.get(name, {}).items()}
        values = {
            f: factor.evaluate(variables) if factor.categorical else numbers_of(factor.expression, variables, steps_at)
            for f, factor in users.items()
            if not (without_jumps and (factor.categorical or has_steps(factor)))
        }
        for f, value in values.items():
            if users[f].categorical:
                values[f] = np.where(value < 0, np.nan, value)
        shift = np.zeros(1)
        for factor in self.offsets:
            if not moved.keys().isdisjoint(variables_of(factor.expression)):
                shift = shift + numbers_of(factor.expression, variables, steps_at) - factor.evaluate(self.variables)
        return self.encode_factors(values)._replace(shift=shift)

    def encode_factors(self, moved: Mapping[int, Floats]) -> Encoded:
        """The columns of the terms that hold the `moved` factors."""
        design = self.design
        chosen = [t for t, term in enumerate(design.terms) if not moved.keys().isdisjoint(term.factors)]
        if not chosen:
            return Encoded([], np.zeros((1, 0)), np.zeros(1))
        terms = [design.terms[t] for t in chosen]
        held = {f for term in terms for f in term.factors} - moved.keys()
        values = {f: design.factors[f].evaluate(self.variables) for f in held} | dict(moved)
        n_rows = max(value.shape[-1] for value in values.values())
        values = {f: np.broadcast_to(value, (*value.shape[:-1], n_rows)) for f, value in values.items()}
        columns = [column for t in chosen for column in design.spans[t]]
        return Encoded(columns, design.assemble(terms, values, n_rows), np.zeros(1))

    def with_values(self, moved: Mapping[str, Column]) -> "Scenario":
        if not moved:
            return self
        (columns, values, shift), x = self.encode(moved), self.x.copy()
        x[:, columns] = values
        offset = None if self.offset is None else self.offset + shift
        return replace(self, variables={**self.variables, **moved}, x=x, offset=offset)


def needed_variables(design: Design, columns: Mapping[str, Column], offsets: Design | None = None) -> dict[str, Column]:
    """Copies of the variables that a `Scenario` cannot read from the matrix itself."""
    plain, names = plain_columns(design), design.variables + (offsets.variables if offsets else ())
    return {name: copy(columns[name]) for name in names if name not in plain}


def plain_columns(design: Design) -> dict[str, int]:
    """The variables that are a numeric term of their own and are in no other term, with their columns."""
    plain = {}
    mixed: set[str] = set()
    for term, span in zip(design.terms, design.spans, strict=True):
        factors = [design.factors[f] for f in term.factors]
        if len(factors) == 1 and factors[0].variable is not None and not factors[0].categorical:
            plain[factors[0].variable] = span.start
        else:
            mixed.update(name for factor in factors for name in variables_of(factor.expression))
    return {name: column for name, column in plain.items() if name not in mixed}


def two_values(values: Floats) -> tuple[float, ...]:
    """The lower and the higher value, if there are no others."""
    if len(np.unique(values[:100])) > 2:
        return ()
    low, high = float(values.min()), float(values.max())
    return (low, high) if np.all((values == low) | (values == high)) else ()
