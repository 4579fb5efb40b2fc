"""A design turns named columns into a matrix, and remembers enough to do the same for new rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import product

import numpy as np

from indexspan.errors import InputError, quote_names
from indexspan.inputs.columns import Column, Label, Labels, as_labels, find_levels
from indexspan.inputs.expressions import (
    Expression,
    Transform,
    Variable,
    compared_label,
    has_jumps,
    is_stepwise,
    numbers_of,
    variables_of,
    walk,
)
from indexspan.inputs.limits import MAX_CELLS
from indexspan.inputs.names import shorten
from indexspan.inputs.table import Rows, Table, Use
from indexspan.numerics.arrays import Floats, Ints

# Filling the matrix a block of rows at a time keeps the strided writes in the cache.
_BLOCK_CELLS = 1 << 17


@dataclass(frozen=True)
class Factor:
    """One expression of a formula. A categorical one has `levels` once it is learned, the baseline first."""

    name: str
    expression: Expression
    categorical: bool = False
    baseline: Label | None = None
    levels: tuple[Label, ...] = ()

    @property
    def variable(self) -> str | None:
        """The column's name, if the factor is nothing more than a column."""
        return self.expression.name if isinstance(self.expression, Variable) else None

    @property
    def width(self) -> int:
        if isinstance(self.expression, Transform) and self.expression.settings:
            return self.expression.settings[0]
        return len(self.levels) or 1

    def column_names(self) -> list[str]:
        if self.categorical:
            return [f"{self.name}[{level}]" for level in self.levels]
        return [self.name] if self.width == 1 else [f"{self.name}[{k + 1}]" for k in range(self.width)]

    def labels(self, columns: Mapping[str, Column]) -> Labels:
        if self.variable is not None:
            return as_labels(columns[self.variable])
        return as_labels(numbers_of(self.expression, columns))

    def evaluate(self, columns: Mapping[str, Column]) -> Floats:
        """Numbers of shape (n,) or (k, n), or positions in `levels`, with -1 for a label that is not among them."""
        if not self.categorical:
            return numbers_of(self.expression, columns)
        labels = self.labels(columns)
        return labels.spread(find_levels(labels.values, self.levels), np.nan)

    def values(self, rows: Rows) -> Floats:
        """`evaluate`, refusing unseen levels, and NaN in any row but those with a missing variable."""
        values = self.evaluate(rows.columns)
        if self.variable is None and not np.isfinite(values).all():
            undefined = ~np.isfinite(np.atleast_2d(values)).all(axis=0) & rows.complete(variables_of(self.expression))
            if undefined.any():
                raise InputError(f"{self.name} is undefined or infinite in {rows.place(int(undefined.argmax()))}")
        if self.categorical and (unseen := values < 0).any():
            labels, row = self.labels(rows.columns), int(unseen.argmax())
            raise InputError(
                f"{shorten(self.name)} is {shorten(labels.values[labels.codes[row]])} in {rows.place(row)}, "
                f"a level that the fit did not see; it saw {quote_names(self.levels)}"
            )
        return values


class Inferred(Factor):
    """A bare column that was found to hold labels, until its levels are learned."""


class Offset(Factor):
    """A factor written as `offset(...)`, until it is set apart from the predictors."""


Terms = tuple[tuple[Factor, ...], ...]


@dataclass(frozen=True)
class Formula:
    """The terms of each side, as they are written, before anything is learned. A term is a product of factors.

    `shorthands` gives the names of the terms behind each added one that is not written as its own name.
    `is_bound_pair` says that the left side is `cbind(a, b)`, which in R may be successes and failures.
    """

    text: str
    responses: Terms
    predictors: Terms
    shorthands: Mapping[str, Sequence[str]] = field(default_factory=dict)
    offsets: tuple[Factor, ...] = ()
    is_bound_pair: bool = False


@dataclass(frozen=True)
class Term:
    """A product of factors, given by their positions in the design.

    `skips` says for each factor whether its baseline has no column, and `skips_first` says so of the product.
    """

    factors: tuple[int, ...]
    skips: tuple[bool, ...]
    skips_first: bool = False


@dataclass(frozen=True)
class Design:
    factors: tuple[Factor, ...]
    terms: tuple[Term, ...]

    @classmethod
    def of_numbers(cls, factors: Sequence[Factor]) -> "Design":
        """One column for each of some factors that have nothing to learn."""
        return cls(tuple(factors), tuple(Term((f,), (False,)) for f in range(len(factors))))

    @cached_property
    def variables(self) -> tuple[str, ...]:
        return variables_in(self.factors)

    @cached_property
    def uses(self) -> dict[str, Use]:
        """New rows' labels are taken as they are spelled, and then matched with the levels."""
        return uses_of(self.factors, bare="numbers", labels="ids")

    @cached_property
    def spans(self) -> list[range]:
        """The columns of each term."""
        spans, start = [], 0
        for term in self.terms:
            widths = [self.factors[f].width - skip for f, skip in zip(term.factors, term.skips, strict=True)]
            spans.append(range(start, start := start + math.prod(widths) - term.skips_first))
        return spans

    @property
    def width(self) -> int:
        return self.spans[-1].stop

    def term_name(self, term: Term) -> str:
        return ":".join(self.factors[f].name for f in term.factors)

    def column_names(self) -> tuple[str, ...]:
        names: list[str] = []
        for term in self.terms:
            parts = [self.factors[f].column_names()[skip:] for f, skip in zip(term.factors, term.skips, strict=True)]
            names += [":".join(combination) for combination in product(*parts)][term.skips_first :]
        return tuple(names)

    def read(self, table: Table) -> Rows:
        """All of a table's rows, with the columns that this design uses."""
        return Rows({name: table.column(name, use) for name, use in self.uses.items()}, table)

    def matrix(self, rows: Rows) -> Floats:
        """The (n, p) matrix, with NaN where a variable is missing."""
        if len(rows) * self.width > MAX_CELLS:
            raise InputError(f"{len(rows):,} rows by {self.width:,} columns is above the limit of {MAX_CELLS:,} cells")
        values = {f: factor.values(rows) for f, factor in enumerate(self.factors)}
        matrix = self.assemble(self.terms, values, len(rows))
        if any(len(term.factors) > 1 for term in self.terms) and np.isinf(matrix).any():
            row, column = np.argwhere(np.isinf(matrix))[0]
            raise InputError(f"{self.column_names()[column]} is infinite in {rows.place(row)}")
        return matrix

    def assemble(self, terms: Sequence[Term], values: Mapping[int, Floats], n_rows: int) -> Floats:
        """The columns of some terms, from the values of their factors."""
        width = sum(len(block) for block in self._blocks(terms, values, slice(0, 0)))
        matrix = np.empty((n_rows, width))
        step = max(_BLOCK_CELLS // width, 1024)
        with np.errstate(over="ignore", invalid="ignore"):
            for start in range(0, n_rows, step):
                rows = slice(start, start + step)
                matrix[rows] = np.concatenate(self._blocks(terms, values, rows)).T
        return matrix

    def _blocks(self, terms: Sequence[Term], values: Mapping[int, Floats], rows: slice) -> list[Floats]:
        def expand(f: int, skip: bool) -> Floats:
            block = np.atleast_2d(values[f])[:, rows]
            if not self.factors[f].categorical:
                return block
            levels: Ints = np.arange(int(skip), self.factors[f].width)
            return (block == levels[:, None]) + 0 * block  # the second part carries NaN through

        return [reduce(_products, map(expand, term.factors, term.skips))[term.skips_first :] for term in terms]


def _products(left: Floats, right: Floats) -> Floats:
    return (left[:, None] * right).reshape(len(left) * len(right), left.shape[1])


def variables_in(factors: Sequence[Factor]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for factor in factors for name in variables_of(factor.expression)))


def uses_of(factors: Sequence[Factor], *, bare: Use = "any", labels: Use = "labels") -> dict[str, Use]:
    """What each column is wanted as. Where the factors differ, numbers come before labels."""
    uses: dict[str, Use] = {}
    order = ["any", labels, "numbers", "decimals"]
    for factor in factors:
        if factor.variable is not None:
            wanted: dict[str, Use] = {factor.variable: labels if factor.categorical else bare}
        else:
            nodes = list(walk(factor.expression))
            use: Use = "decimals" if factor.categorical or any(map(has_jumps, nodes)) else "numbers"
            wanted = dict.fromkeys(variables_of(factor.expression), use)
            wanted |= {name: labels for name, _ in filter(None, map(compared_label, nodes))}
        for name, use in wanted.items():
            earlier = uses.get(name, use)
            is_coded = {use, earlier} == {labels, "numbers"}
            uses[name] = "decimals" if is_coded else max(use, earlier, key=order.index)
    return uses


def read_columns(factors: Sequence[Factor], table: Table, *, bare: Use = "any") -> dict[str, Column]:
    return {name: table.column(name, use) for name, use in uses_of(factors, bare=bare).items()}


def has_steps(factor: Factor) -> bool:
    """Whether a factor that is computed from columns takes only separate values."""
    return factor.variable is None and (factor.categorical or is_stepwise(factor.expression))


def has_state(factor: Factor) -> bool:
    return any(isinstance(node, Transform) for node in walk(factor.expression))
