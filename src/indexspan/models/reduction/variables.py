"""The user's variables among a fit's terms: what a test of one restricts, and what a change in one moves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from numbers import Integral, Real
from typing import Any

import numpy as np

from indexspan.errors import InputError, quote_names
from indexspan.inputs.design import Design
from indexspan.inputs.expressions import variables_of
from indexspan.inputs.names import suggest
from indexspan.inputs.sample import Schema
from indexspan.models.reduction.basis import Features
from indexspan.models.reduction.result import Reduction
from indexspan.numerics.arrays import Floats, Ints

# A column of a design is a product of columns of its factors, each given as (factor, column).
Key = frozenset[tuple[int, int]]


@dataclass(frozen=True)
class PredictorGroup:
    """A variable or a factor: the `columns` of the predictors that depend on it, and its `levels` if it has any.

    Where it can be set, `settings` (j, p) are the predictors' means with it at each level, or at 0 and 1.
    """

    name: str
    columns: list[int]
    levels: tuple[Any, ...] = ()
    settings: Floats | None = None

    def at(self, value: Any) -> Floats:
        """The predictors (p,) with this one at `value`, and the others at their means."""
        if self.settings is None:
            raise InputError(
                f"{self.name!r} enters through a transformation, or a product without its main effects; "
                "give the contrast as a dict of weights on the terms"
            )
        if not self.levels:
            if isinstance(value, bool) or not isinstance(value, Real) or not np.isfinite(float(value)):
                raise InputError(f"{self.name!r} is numeric, so it cannot be {value!r}")
            return self.settings[0] + float(value) * (self.settings[1] - self.settings[0])
        for level, setting in zip(self.levels, self.settings, strict=True):
            if value == level or str(value) == str(level):
                return setting
        raise InputError(f"{self.name!r} has no level {value!r}; it has {quote_names(self.levels)}")


def groups_of(fit: Reduction, schema: Schema) -> dict[str, PredictorGroup]:
    """By name: each variable of a formula or a frame, or each column of an array."""
    design, center, is_dummy = schema.design, fit.basis.center, fit.basis.is_dummy
    if design is None:
        keys, names = [frozenset({(j, 0)}) for j in range(len(center))], schema.predictors
        return {name: _numeric(name, [j], _Means(keys, center, {}), j, is_dummy) for j, name in enumerate(names)}
    keys, factors = _keys(design), design.factors
    means = _Means(keys, center, {f: factor.width for f, factor in enumerate(factors) if factor.categorical})
    groups = {}
    for name in design.variables:
        users = [f for f, factor in enumerate(factors) if name in variables_of(factor.expression)]
        columns = [j for j, key in enumerate(keys) if any(f in users for f, _ in key)]
        factor, group = factors[users[0]], PredictorGroup(name, columns)
        if len(users) == 1 and factor.categorical:
            label = name if factor.variable else factor.name
            settings = means.settings(users[0], np.eye(factor.width))
            group = PredictorGroup(label, columns, factor.levels, settings)
        elif len(users) == 1 and factor.variable:
            group = _numeric(name, columns, means, users[0], is_dummy)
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


@dataclass(frozen=True)
class _Means:
    """The `means` of the columns with these `keys`. `widths` gives the number of levels of each categorical factor."""

    keys: list[Key]
    means: Floats
    widths: Mapping[int, int]

    def settings(self, factor: int, values: Floats) -> Floats | None:
        """The means (j, p) with the factor's columns set to each row of `values`, and the other factors as they are."""
        settings = np.tile(self.means, (len(values), 1))
        for j, key in enumerate(self.keys):
            for own in (part for part in key if part[0] == factor):
                settings[:, j] = values[:, own[1]] * self._of(key - {own})
        return None if np.isnan(settings).any() else settings

    def _of(self, key: Key) -> float:
        """The mean of a product, which follows from those of others if it is no column itself."""
        if not key or key in self.keys:
            return self.means[self.keys.index(key)] if key else 1.0
        for factor, width in self.widths.items():
            rest = key - {(factor, 0)}
            levels = [rest | {(factor, level)} for level in range(width)]
            if rest != key:
                return self._of(rest) - sum(map(self._of, levels[1:]))
            if all(level in self.keys for level in levels):
                return sum(map(self._of, levels))
        return np.nan


def _numeric(name: str, columns: list[int], means: _Means, factor: int, is_dummy: np.ndarray) -> PredictorGroup:
    own = [j for j in columns if len(means.keys[j]) == 1 and is_dummy[j]]
    low = int(np.floor(means.means[own[0]])) if own else 0
    settings = means.settings(factor, np.array([[low], [low + 1.0]]))
    return PredictorGroup(name, columns, (low, low + 1) if own else (), settings)


def _keys(design: Design) -> list[Key]:
    keys: list[Key] = []
    for term in design.terms:
        parts = zip(term.factors, term.skips, strict=True)
        columns = [[(f, k) for k in range(int(skip), design.factors[f].width)] for f, skip in parts]
        keys += list(map(frozenset, product(*columns)))[term.skips_first :]
    return keys
