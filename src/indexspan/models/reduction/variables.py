"""The user's variables among a fit's terms: what a test of one restricts, and what a change in one moves."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from numbers import Integral, Real
from typing import Any

import numpy as np

from indexspan.errors import InputError, quote_names
from indexspan.inputs.design import Design, Factor
from indexspan.inputs.expressions import Variable, variables_of
from indexspan.inputs.names import suggest
from indexspan.inputs.sample import Schema
from indexspan.models.reduction.basis import Features
from indexspan.models.reduction.result import Reduction
from indexspan.numerics.arrays import Floats, Ints

# A column of a design is a product of columns of its factors, each given as (factor, column).
Key = frozenset[tuple[int, int]]


@dataclass(frozen=True)
class ColumnMeans:
    """The predictors' `means` (p,), their positions by key, and the number of levels of each categorical factor."""

    means: Floats
    positions: Mapping[Key, int]
    widths: Mapping[int, int]

    def of(self, key: Key) -> float:
        """The mean of a product, which may follow from those of others if it is no column itself; else NaN."""
        if not key or key in self.positions:
            return self.means[self.positions[key]] if key else 1.0
        for factor, width in self.widths.items():
            rest = key - {(factor, 0)}
            levels = [rest | {(factor, level)} for level in range(width)]
            if rest != key:
                return self.of(rest) - sum(map(self.of, levels[1:]))
            if all(level in self.positions for level in levels):
                return sum(map(self.of, levels))
        return np.nan


@dataclass(frozen=True)
class PredictorGroup:
    """A variable: the `columns` of the predictors that depend on it, and its `levels` if it has any.

    Each column is the variable, or the dummy of the level at its entry in `parts`, times something whose mean is in
    `others`. Both are None where the variable enters in another way. `center` (p,) holds the predictors' means.
    """

    name: str
    columns: list[int]
    center: Floats
    levels: tuple[Any, ...] = ()
    parts: Ints | None = None
    others: Floats | None = None

    @property
    def can_be_set(self) -> bool:
        return self.others is not None and not np.isnan(self.others).any()

    def at(self, value: Any) -> Floats:
        """The predictors (p,) with this variable at `value`, and the others at their means."""
        if self.others is None or not self.can_be_set:
            raise InputError(
                f"{self.name!r} enters through a transformation, or a product without its main effects; "
                "give the contrast as a dict of weights on the terms"
            )
        if self.levels:
            found = [k for k, level in enumerate(self.levels) if value == level or str(value) == str(level)]
            if not found:
                raise InputError(f"{self.name!r} has no level {value!r}; it has {quote_names(self.levels)}")
            value = self.levels[found[0]] if self.parts is None else self.parts == found[0]
        elif isinstance(value, bool) or not isinstance(value, Real) or not np.isfinite(float(value)):
            raise InputError(f"{self.name!r} is numeric, so it cannot be {value!r}")
        x = self.center.copy()
        x[self.columns] = value * self.others
        return x


def groups_of(fit: Reduction, schema: Schema) -> dict[str, PredictorGroup]:
    """By name: each variable of a formula or a frame, or each column of an array."""
    design, center, is_dummy = schema.design, fit.basis.center, fit.basis.is_dummy
    factors = design.factors if design else tuple(Factor(name, Variable(name)) for name in schema.predictors)
    keys = _keys(design) if design else [frozenset({(j, 0)}) for j in range(len(center))]
    widths = {f: factor.width for f, factor in enumerate(factors) if factor.categorical}
    means = ColumnMeans(center, {key: j for j, key in enumerate(keys)}, widths)
    uses, groups = defaultdict(list), {}
    for j, key in enumerate(keys):
        for f, part in sorted(key):
            for name in dict.fromkeys(variables_of(factors[f].expression)):
                uses[name].append((j, f, part))
    for name, found in uses.items():
        columns, users, parts = np.array(found).T
        factor, group = factors[users[0]], PredictorGroup(name, np.unique(columns).tolist(), center)
        if (users == users[0]).all() and (factor.categorical or factor.variable):
            group = replace(group, others=np.array([means.of(keys[j] - {(f, part)}) for j, f, part in found]))
            if factor.categorical:
                group = replace(group, name=factor.variable or factor.name, levels=factor.levels, parts=parts)
            elif alone := [int(np.floor(center[j])) for j in columns if len(keys[j]) == 1 and is_dummy[j]]:
                group = replace(group, levels=(alone[0], alone[0] + 1))
        groups[name] = group
    return groups


def find_group(name: str, groups: Mapping[str, PredictorGroup], schema: Schema) -> PredictorGroup | None:
    """The variable that `name` spells, as `diet` and `C(diet)` both do."""
    for variable, group in groups.items():
        if name in (variable, group.name):
            return group
    factors = schema.design.factors if schema.design else ()
    return next((groups[f.variable] for f in factors if f.name == name and f.variable), None)


def terms_using(fit: Reduction, columns: Sequence[int]) -> Ints | None:
    """The terms in use that are built on these predictors, or None if some are built on them and others alike."""
    basis = fit.basis
    smooth = np.isin(basis.smooth, columns)
    if smooth.any() and not smooth.all() and (len(basis.centroids) or basis.n_custom):
        return None
    uses = [np.isin(basis.linear, columns), np.isin(basis.pairs, columns).any(axis=1)]
    uses += [smooth] * basis.exponentials + [smooth.repeat(basis.knots[:, 2:].shape[1])]
    uses.append(np.full(len(basis.centroids[1:]) + basis.n_custom, smooth.any()))
    return np.flatnonzero(np.concatenate(uses)[basis.kept])


def terms_at(fit: Reduction, schema: Schema, x: Floats, custom: Features | None) -> Floats:
    """The change in the terms (m, q) from the predictors' means to `x` (m, p); NaN if a dropped predictor moves."""
    center = fit.basis.center
    terms = fit.basis.evaluate(np.vstack([center, x]), custom)
    moved = np.abs(x - center) > 1e-9 * fit.basis.scale
    stuck = np.any(moved[:, np.isin(schema.predictors, fit.dropped)], axis=1, keepdims=True)
    return np.where(stuck, np.nan, terms[1:] - terms[0])


def response_positions(responses: Any, schema: Schema) -> Ints:
    """The responses that names, occasions or "last" stand for. Without occasions, whole numbers are positions."""
    listed = list(responses) if np.iterable(responses) and not isinstance(responses, str) else [responses]
    if not listed:
        raise InputError("the list of responses is empty")
    r = len(schema.responses)
    known = {"first": 0, "last": r - 1} | {str(label): j for j, label in enumerate(schema.occasions)}
    known |= {name: j for j, name in enumerate(schema.responses)}
    positions = []
    for item in listed:
        if schema.occasions and item in schema.occasions:
            positions.append(schema.occasions.index(item))
        elif not schema.occasions and isinstance(item, Integral) and -r <= int(item) < r:
            positions.append(int(item) % r)
        elif str(item) in known:
            positions.append(known[str(item)])
        else:
            raise InputError(f"{item!r} is not a response or an occasion; {suggest(str(item), known)}")
    return np.array(positions, dtype=np.int64)


def _keys(design: Design) -> list[Key]:
    keys: list[Key] = []
    for term in design.terms:
        parts = zip(term.factors, term.skips, strict=True)
        columns = [[(f, k) for k in range(int(skip), design.factors[f].width)] for f, skip in parts]
        keys += list(map(frozenset, product(*columns)))[term.skips_first :]
    return keys
