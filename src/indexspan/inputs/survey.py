"""Learning a design from the training rows, which may come in several parts: levels, states and dummy coding."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from indexspan.errors import InputError, quote_names
from indexspan.inputs.columns import Labels, choose_levels, find_levels
from indexspan.inputs.design import Design, Factor, Term, Terms, has_state, variables_in
from indexspan.inputs.expressions import Call, Constant, Variable, compared_label, learn, numbers_of, walk
from indexspan.inputs.limits import MAX_COLUMNS, MAX_LEVELS
from indexspan.inputs.names import shorten
from indexspan.inputs.table import Rows
from indexspan.numerics.arrays import Floats

_IDENTIFIER = re.compile(r"(?i:(.*[ _.])?id|id[ _.].*|idcode|identifier)|.*[a-z](Id|ID)")
_ROW_COUNTER = re.compile(
    r"index|no\.?|obs|row(s|names?|num|id)?|record|serial|case(id)?|subject|patient|person|unnamed: \d+|.*번호", re.I
)
_FEW = 20


def factors_in(terms: Iterable[Sequence[Factor]]) -> list[Factor]:
    return list(dict.fromkeys(factor for term in terms for factor in term))


def mark_categories(terms: Terms, rows: Rows) -> Terms:
    """The terms, with each bare column of labels made categorical."""

    def mark(factor: Factor) -> Factor:
        is_text = factor.variable is not None and isinstance(rows.columns[factor.variable], Labels)
        return replace(factor, categorical=True) if is_text else factor

    return tuple(dict.fromkeys(tuple(dict.fromkeys(map(mark, term))) for term in terms))


def refuse_numeric_identifiers(terms: Terms, rows: Rows) -> None:
    for factor in factors_in(terms):
        name = factor.variable
        if name is None or factor.categorical or not (_IDENTIFIER.fullmatch(name) or _ROW_COUNTER.fullmatch(name)):
            continue
        values = numbers_of(factor.expression, rows.columns)
        distinct = np.unique(values)
        many = len(distinct) == len(values) or (len(distinct) > _FEW and _IDENTIFIER.fullmatch(name))
        if many and np.all(distinct == np.rint(distinct)):
            raise InputError(
                f"column {shorten(name)} looks like an identifier, not a predictor; "
                f"leave it out (after '.', write - {name}), or write I({name}) if its size does matter"
            )


class Survey:
    """What some terms must learn from rows: counts of labels, and the columns under a stateful transform.

    The surveys of a table's parts merge into that of the whole.
    """

    def __init__(self, terms: Terms, rows: Rows, frequencies: Floats | None = None) -> None:
        self._terms, self._factors = terms, factors_in(terms)
        self._n_rows = len(rows) if frequencies is None else int(frequencies.sum())
        self._from_file = rows.table.conventions.from_file
        labels = {factor: factor.labels(rows.columns) for factor in self._factors if factor.categorical}
        for factor, found in labels.items():
            if len(found.values) > MAX_LEVELS:
                self._refuse_too_many(factor, int(np.count_nonzero(np.bincount(found.codes))))
        self._counts = {factor: found.counts() for factor, found in labels.items()}
        self._orders = {factor: found.values for factor, found in labels.items() if found.ordered}
        stateful = variables_in(list(filter(has_state, self._factors)))
        self._parts = {name: [numbers_of(Variable(name), rows.columns).copy()] for name in stateful}
        self._frequencies = [np.ones(len(rows)) if frequencies is None else frequencies] if stateful else []
        compared = {compared_label(node) for factor in self._factors for node in walk(factor.expression)}
        self._unseen = {
            (name, label)
            for name, label in filter(None, compared)
            if not numbers_of(Call("==", (Variable(name), Constant(label))), rows.columns).any()
        }

    @property
    def is_final(self) -> bool:
        """Whether further rows could teach nothing."""
        return not (self._counts or self._parts or self._unseen)

    def merge(self, later: "Survey") -> None:
        self._n_rows += later._n_rows
        self._unseen &= later._unseen
        # An order of levels counts only if every part declares the same one.
        self._orders = {f: order for f, order in self._orders.items() if later._orders.get(f) == order}
        self._frequencies += later._frequencies
        for name, parts in self._parts.items():
            parts += later._parts[name]
        for factor, counts in self._counts.items():
            counts.update(later._counts[factor])
            if len(counts) > MAX_LEVELS:
                self._refuse_too_many(factor, len(+counts))

    def design(self, most_columns: int = MAX_COLUMNS) -> Design:
        for name, label in sorted(self._unseen):
            raise InputError(f"column {shorten(name)} is never {shorten(label)} in the rows that are used")
        columns = {name: np.concatenate(parts) for name, parts in self._parts.items()}
        frequencies = np.concatenate([[], *self._frequencies])
        learned = [
            self._with_levels(factor)
            if factor.categorical
            else replace(factor, expression=learn(factor.expression, columns, frequencies))
            for factor in self._factors
        ]
        positions = {factor: position for position, factor in enumerate(self._factors)}
        design = Design(
            tuple(learned), _code_terms([tuple(map(positions.__getitem__, t)) for t in self._terms], learned)
        )
        if design.width > most_columns:
            raise InputError(f"the model has {design.width:,} columns, above the limit of {most_columns:,}")
        return design

    def _with_levels(self, factor: Factor) -> Factor:
        levels = list(
            choose_levels(self._counts[factor], ordered=factor in self._orders, typed_by_hand=self._from_file)
        )
        self._refuse_too_many(factor, len(levels))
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
        return replace(factor, levels=tuple(levels))

    def _refuse_too_many(self, factor: Factor, n_levels: int) -> None:
        if n_levels > max(self._n_rows / 2, 5):
            raise InputError(
                f"{shorten(factor.name)} has {n_levels:,} different labels in {self._n_rows:,} rows, so it looks like "
                f"an identifier and cannot enter a model; leave it out (after '.', write - {factor.name[:60]})"
            )
        if n_levels > MAX_LEVELS:
            raise InputError(f"{shorten(factor.name)} has more than {MAX_LEVELS:,} levels, which is the limit")


def _code_terms(terms: list[tuple[int, ...]], factors: Sequence[Factor]) -> tuple[Term, ...]:
    """Choose the dummies as R does: a factor drops its baseline if the rest of its term is already in the model."""
    categorical = {position for position, factor in enumerate(factors) if factor.categorical}
    # The groups of categorical factors seen so far beside each group of numeric ones; first, the intercept.
    seen: dict[frozenset[int], list[set[int]]] = defaultdict(list, {frozenset(): [set()]})
    coded = {}
    for term in sorted(terms, key=len):
        groups = categorical.intersection(term)
        earlier = seen[frozenset(term) - groups]
        skips = tuple(f in groups and any(groups - {f} <= other for other in earlier) for f in term)
        coded[term] = Term(term, skips, skips_first=bool(groups and earlier and not any(skips)))
        earlier.append(groups)
    return tuple(coded[term] for term in terms)
