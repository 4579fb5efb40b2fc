"""Learning a design from the training rows, which may come in several parts: levels, states and dummy coding."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from indexspan.errors import InputError, quote_names
from indexspan.inputs.columns import Label, Labels, as_numbers, choose_levels, find_levels
from indexspan.inputs.design import Design, Factor, Inferred, Term, Terms, has_state, variables_in
from indexspan.inputs.expressions import Variable, is_comparison, learn, numbers_of
from indexspan.inputs.limits import MAX_COLUMNS, MAX_LEVELS
from indexspan.inputs.names import shorten
from indexspan.inputs.numerals import looks_numeric
from indexspan.inputs.table import Rows
from indexspan.numerics.arrays import Floats

# More different numbers than this, written as text, are more likely measurements than codes.
_MOST_CODES = 20


def factors_in(terms: Iterable[Sequence[Factor]]) -> list[Factor]:
    return list(dict.fromkeys(factor for term in terms for factor in term))


def mark_categories(terms: Terms, rows: Rows) -> Terms:
    """The terms, with each bare column of labels made categorical."""

    def mark(factor: Factor) -> Factor:
        is_text = factor.variable is not None and isinstance(rows.columns[factor.variable], Labels)
        return Inferred(factor.name, factor.expression, True) if is_text and not factor.categorical else factor

    return tuple(dict.fromkeys(tuple(dict.fromkeys(map(mark, term))) for term in terms))


class Survey:
    """What some terms must learn from rows: counts of labels, and the columns under a stateful transform.

    The surveys of a table's parts merge into that of the whole.
    """

    def __init__(self, terms: Terms, rows: Rows, frequencies: Floats | None = None) -> None:
        self._terms, self._factors = terms, factors_in(terms)
        self._n_rows = len(rows) if frequencies is None else int(frequencies.sum())
        self._is_sheet = rows.table.conventions.is_sheet
        labels = {factor: factor.labels(rows.columns) for factor in self._factors if factor.categorical}
        self._counts = {factor: found.counts() for factor, found in labels.items()}
        self._orders = {factor: found.values for factor, found in labels.items() if found.ordered}
        self._require_few_levels()
        stateful = variables_in(list(filter(has_state, self._factors)))
        self._parts = {name: [numbers_of(Variable(name), rows.columns).copy()] for name in stateful}
        self._frequencies = [np.ones(len(rows)) if frequencies is None else frequencies] if stateful else []

    @property
    def is_final(self) -> bool:
        """Whether further rows could teach nothing."""
        return not (self._counts or self._parts)

    def merge(self, later: "Survey") -> None:
        self._n_rows += later._n_rows
        for factor in list(self._orders):
            # Parts that were each made categorical by themselves have their own labels, sorted.
            if later._orders.get(factor) != self._orders[factor]:
                del self._orders[factor]
        self._frequencies += later._frequencies
        for name, parts in self._parts.items():
            parts += later._parts[name]
        for factor, counts in self._counts.items():
            counts.update(later._counts[factor])
        self._require_few_levels()

    def design(self, most_columns: int = MAX_COLUMNS) -> Design:
        columns = {name: np.concatenate(parts) for name, parts in self._parts.items()}
        frequencies = np.concatenate([[], *self._frequencies])
        learned = [
            self._with_levels(factor)
            if factor.categorical
            else replace(factor, expression=learn(factor.expression, columns, frequencies))
            for factor in self._factors
        ]
        positions = {factor: position for position, factor in enumerate(self._factors)}
        design = _code_terms([tuple(map(positions.__getitem__, term)) for term in self._terms], learned)
        if design.width > most_columns:
            raise InputError(f"the model has {design.width:,} columns, above the limit of {most_columns:,}")
        return design

    def _with_levels(self, factor: Factor) -> Factor:
        self._refuse_too_many(factor)
        found = choose_levels(self._counts[factor], ordered=factor in self._orders)
        levels = list(as_numbers(found) if self._is_sheet else found)
        if len(levels) < 2:
            raise InputError(
                f"{shorten(factor.name)} has the same value in every row that is used: {quote_names(levels)}"
            )
        if factor.baseline is not None:
            (position,) = find_levels([factor.baseline], levels)
            if position < 0:
                raise InputError(
                    f"{shorten(factor.name)} has no level {shorten(factor.baseline)}; it has {quote_names(levels)}"
                )
            levels.insert(0, levels.pop(position))
        return Factor(factor.name, factor.expression, True, factor.baseline, tuple(levels))

    def _require_few_levels(self) -> None:
        for factor, counts in self._counts.items():
            if len(counts) > MAX_LEVELS and len(+counts) > MAX_LEVELS:
                self._refuse_too_many(factor)

    def _refuse_too_many(self, factor: Factor) -> None:
        labels = list(+self._counts[factor])
        n_levels = len(labels)
        if isinstance(factor, Inferred) and factor not in self._orders and _are_measurements(labels):
            raise InputError(
                f"column {shorten(factor.name)} holds numbers as text, such as {shorten(min(labels, key=str))}; "
                f"make them numbers, or write C({factor.name[:60]}) if they are categories"
            )
        if n_levels > max(self._n_rows / 2, 5):
            raise InputError(
                f"{shorten(factor.name)} has {n_levels:,} different labels in {self._n_rows:,} rows, so it looks like "
                f"an identifier and cannot enter a model; leave it out (after '.', write - {factor.name[:60]})"
            )
        if n_levels > MAX_LEVELS:
            raise InputError(f"{shorten(factor.name)} has more than {MAX_LEVELS:,} levels, which is the limit")


def _are_measurements(labels: list[Label]) -> bool:
    """Whether text is mostly numbers with no sign of being codes: not all whole, and none with a leading zero."""
    numerals = [label for label in map(str, labels) if looks_numeric(label)]
    if len(numerals) <= max(_MOST_CODES, len(labels) / 2) or any(re.match("0[0-9]+$", text) for text in numerals):
        return False
    return not all(str(label).isdecimal() for label in labels)


def _code_terms(terms: list[tuple[int, ...]], factors: list[Factor]) -> Design:
    """Choose the dummies as R does: a factor drops its baseline if the rest of its term is already in the model.

    A comparison is a factor of two levels. Where it always drops the first, it stays the one column that it is.
    """
    comparisons = {f for f, factor in enumerate(factors) if is_comparison(factor.expression) and not factor.categorical}
    categorical = comparisons | {f for f, factor in enumerate(factors) if factor.categorical}
    # The groups of categorical factors seen so far beside each group of numeric ones; first, the intercept.
    seen: dict[frozenset[int], list[set[int]]] = defaultdict(list, {frozenset(): [set()]})
    coded = {}
    for term in sorted(terms, key=len):
        groups = categorical.intersection(term)
        earlier = seen[frozenset(term) - groups]
        skips = tuple(f in groups and any(groups - {f} <= other for other in earlier) for f in term)
        coded[term] = Term(term, skips, skips_first=bool(groups and earlier and not any(skips)))
        earlier.append(groups)
    whole = {f for term in coded.values() for f, skip in zip(term.factors, term.skips, strict=True) if not skip}
    for f in comparisons & whole:
        factors[f] = replace(factors[f], categorical=True, levels=(False, True))

    def final(term: Term) -> Term:
        skips = (skip and factors[f].categorical for f, skip in zip(term.factors, term.skips, strict=True))
        return replace(term, skips=tuple(skips))

    return Design(tuple(factors), tuple(final(coded[term]) for term in terms))
