"""Formulas that can be fitted but are unlikely to be meant, as the rows show. The rows may come in several parts."""

import re
import warnings

import numpy as np

from indexspan.errors import InputError, quote_names
from indexspan.inputs.columns import Label, Labels, find_levels
from indexspan.inputs.design import Formula
from indexspan.inputs.expressions import compared_label, numbers_of, walk
from indexspan.inputs.names import shorten
from indexspan.inputs.survey import factors_in
from indexspan.inputs.table import Rows
from indexspan.numerics.arrays import Floats

_IDENTIFIER = re.compile(r"(?i:(.*[ _.])?id|id[ _.].*|idcode|identifier)|.*[a-z](Id|ID)")
_ROW_COUNTER = re.compile(
    r"index|no\.?|obs|row(s|names?|num|id)?|record|serial|case(id)?|subject|patient|person|unnamed: \d+|.*번호", re.I
)
_FEW = 20

BINOMIAL_ADVICE = (
    "cbind(a, b) is two responses here, not successes and failures; for a share, fit I(a / (a + b)) with "
    "family='binomial' and the totals as weights, and for two responses write a + b"
)


class Slips:
    """An identifier among the predictors, a label that no row has, or R's binomial response."""

    def __init__(self, formula: Formula, rows: Rows) -> None:
        predictors = factors_in(formula.predictors)
        self._n_rows = len(rows)
        self._identifiers: dict[str, list[Floats]] = {}
        for factor in predictors:
            name = factor.variable
            if name and not factor.categorical and (_IDENTIFIER.fullmatch(name) or _ROW_COUNTER.fullmatch(name)):
                distinct = np.unique(numbers_of(factor.expression, rows.columns))
                if np.all(distinct == np.rint(distinct)) and (
                    len(distinct) == len(rows) or _IDENTIFIER.fullmatch(name)
                ):
                    self._identifiers[name] = [distinct]
        self._spellings: dict[tuple[str, str], set[Label]] = {}
        for factor in [*predictors, *factors_in(formula.responses), *formula.offsets]:
            for name, label in filter(None, map(compared_label, walk(factor.expression))):
                if isinstance(column := rows.columns[name], Labels):
                    seen = list(+column.counts())
                    self._spellings[name, label] = {seen[k] for k in np.flatnonzero(find_levels(seen, [label]) == 0)}
        self._are_counts = formula.is_bound_pair
        for (factor,) in formula.responses * self._are_counts:
            values = numbers_of(factor.expression, rows.columns)
            self._are_counts &= not np.any((values < 0) | (np.rint(values) < values) | (np.rint(values) > values))

    @property
    def is_final(self) -> bool:
        """Whether further rows could change nothing."""
        return not (self._identifiers or self._spellings or self._are_counts)

    def merge(self, later: "Slips") -> None:
        self._n_rows += later._n_rows
        both = [name for name in self._identifiers if name in later._identifiers]
        self._identifiers = {name: self._identifiers[name] + later._identifiers[name] for name in both}
        for compared, spellings in later._spellings.items():
            self._spellings.setdefault(compared, set()).update(spellings)
        self._are_counts &= later._are_counts

    def refuse(self, *, method_is_named: bool = False) -> None:
        for name, parts in self._identifiers.items():
            n_distinct = len(np.unique(np.concatenate(parts)))
            if n_distinct == self._n_rows or (n_distinct > _FEW and _IDENTIFIER.fullmatch(name)):
                raise InputError(
                    f"column {shorten(name)} looks like an identifier, not a predictor; "
                    f"leave it out (after '.', write - {name}), or write I({name}) if its size does matter"
                )
        for (name, label), spellings in self._spellings.items():
            if not spellings:
                raise InputError(f"column {shorten(name)} is never {shorten(label)} in the rows that are used")
            if len(spellings) > 1:
                raise InputError(
                    f"column {shorten(name)} has {quote_names(sorted(map(str, spellings)))}, which a comparison with "
                    f"{shorten(label)} cannot tell apart; spell them alike, or give them different names"
                )
        if self._are_counts and method_is_named:
            warnings.warn(BINOMIAL_ADVICE, UserWarning, stacklevel=2)
        elif self._are_counts:
            raise InputError(BINOMIAL_ADVICE)
