"""The questions that a trial asks of a fit: whether a variable matters at all, and how two of its values compare."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from indexspan.errors import InputError, quote_names
from indexspan.inference.estimates import HypothesisTest
from indexspan.inputs.hypotheses import read_hypothesis
from indexspan.inputs.names import suggest
from indexspan.inputs.sample import Schema
from indexspan.models.reduction import variables
from indexspan.models.reduction.basis import Features
from indexspan.models.reduction.result import Reduction
from indexspan.models.reduction.uncertainty import contrast_errors
from indexspan.models.reduction.variables import PredictorGroup
from indexspan.models.reduction.wald import WaldTests
from indexspan.numerics.arrays import Floats

# With more levels than this, each is set against the baseline alone.
_MOST_FOR_ALL_PAIRS = 4
_LEAST_RISING_TOGETHER = 0.75
_STEP = 1e-4


@dataclass(frozen=True)
class Contrasts:
    """Each of the `comparisons` at each of the `responses`: arrays of shape (a, c). A `df` of 0 has no interval."""

    comparisons: list[str]
    responses: list[str]
    estimate: Floats
    std_error: Floats
    df: Floats


@dataclass(frozen=True)
class Questions:
    """A fit whose variables are known by name. `seed` is for the standard errors that are simulated."""

    fit: Reduction
    schema: Schema
    custom: Features | None
    seed: int

    @cached_property
    def groups(self) -> dict[str, PredictorGroup]:
        return variables.groups_of(self.fit, self.schema)

    @cached_property
    def terms(self) -> tuple[str, ...]:
        return self.fit.basis.names(self.schema.predictors)

    @cached_property
    def wald_tests(self) -> WaldTests:
        return WaldTests.of(self.fit)

    @cached_property
    def factors(self) -> list[PredictorGroup]:
        """The variables whose levels can be compared, less those that are only adjusted for."""
        groups = self.groups.values()
        return [it for it in groups if it.levels and it.can_be_set and not self.is_adjusted(it)]

    @cached_property
    def is_series(self) -> bool:
        """Whether the responses are occasions, or look it: named as `day2`, `day4`, …, and rising with the next."""
        fit, stems = self.fit, {re.sub(r"\d+(\.\d+)?", "#", name) for name in self.schema.responses}
        if self.schema.occasions or len(stems) > 1 or fit.n_responses == 1:
            return bool(self.schema.occasions)
        covariance, frame = fit.response_covariance, fit.frame
        links = np.diag(covariance, 1) if frame is None else np.einsum("ij,ij->i", frame[:-1] @ covariance, frame[1:])
        return bool(np.mean(links >= 0) >= _LEAST_RISING_TOGETHER)

    def is_adjusted(self, group: PredictorGroup) -> bool:
        used = variables.terms_using(self.fit, group.columns)
        return used is not None and set(used.tolist()) <= set(self.fit.adjusted)

    def test(self, hypothesis: Any, value: Any = 0.0, responses: Any = None) -> HypothesisTest:
        """`ResponseReducer.wald_test`."""
        fit, schema = self.fit, self.schema
        chosen = None if responses is None else np.unique(variables.response_positions(responses, schema))
        tests = self.wald_tests if chosen is None else WaldTests.of(fit, chosen)
        where = "any response" if chosen is None else quote_names(schema.responses[j] for j in chosen)
        names = list(hypothesis) if isinstance(hypothesis, list | tuple) else [hypothesis]
        groups = [variables.find_group(it, self.groups, schema) if isinstance(it, str) else None for it in names]
        if groups and all(groups) and not np.any(value):
            null = f"there is no effect of {quote_names(group.name for group in groups if group)} on {where}"
            used = variables.terms_using(fit, [j for group in groups if group for j in group.columns])
            if used is None or not len(used):
                cause = "the basis mixes it with other predictors" if used is None else "it is constant or collinear"
                return HypothesisTest(null, reason=cause)
            return tests.test(np.equal.outer(used, np.arange(len(self.terms))).astype(np.float64), null)
        restrictions, values, null = read_hypothesis(hypothesis, value, schema)
        null += f", for {'every response' if chosen is None else where}"
        involved = [schema.predictors[j] for j in np.flatnonzero(restrictions.any(axis=0))]
        if absent := [name for name in involved if name not in self.terms]:
            return HypothesisTest(null, reason=f"the fit has no coefficient of {quote_names(absent)}")
        on_terms = restrictions @ np.equal.outer(schema.predictors, self.terms)
        return tests.test(on_terms, null, values)

    def contrast(self, effect: Any, value: Any = None, versus: Any = None, at: Any = None) -> Contrasts:
        """`ResponseReducer.contrast`."""
        if isinstance(effect, Mapping):
            if value is not None or versus is not None:
                raise InputError("a dict of weights is the whole contrast, so leave out the two values")
            comparisons = {_describe(_checked(effect)): self._weights_on_terms(effect)}
        elif isinstance(effect, str) and (group := variables.find_group(effect, self.groups, self.schema)):
            comparisons = self._comparisons(group, value, versus)
        elif isinstance(effect, str) and effect in self.terms and value is None and versus is None:
            comparisons = {effect: self._weights_on_terms({effect: 1})}
        else:
            advice = suggest(str(effect), [*self.groups, *self.terms])
            raise InputError(f"contrast takes a variable, a term or a dict of weights, not {effect!r}; {advice}")
        terms, (labels, weights) = np.array(list(comparisons.values())), self._responses(at)
        errors, df = contrast_errors(self.fit, np.nan_to_num(terms), weights, self.seed)
        df = np.where(np.isnan(terms).any(axis=1, keepdims=True), 0, df)
        return Contrasts(list(comparisons), labels, terms @ self.fit.estimates @ weights.T, errors, df)

    def group_means(self, group: PredictorGroup) -> Floats:
        """The responses' estimated means (j, r) at each level, with the other predictors at their means."""
        return self.fit.response_mean + self._terms(group, group.levels) @ self.fit.estimates

    def _terms(self, group: PredictorGroup, values: Any) -> Floats:
        return variables.terms_at(self.fit, self.schema, np.array([group.at(v) for v in values]), self.custom)

    def _comparisons(self, group: PredictorGroup, value: Any, versus: Any) -> dict[str, Floats]:
        name, levels = group.name, group.levels
        if not levels and value is None and versus is None:
            origin, unit = group.at(0), group.at(1) - group.at(0)
            mean = (self.fit.basis.center - origin) @ unit / (unit @ unit)
            step = _STEP / np.abs(unit / self.fit.basis.scale).max()
            above, below = self._terms(group, [mean + step, mean - step])
            return {f"{name}: per unit": (above - below) / (2 * step)}
        if not levels and (value is None or versus is None):
            raise InputError(f"{name!r} is numeric, so give two values to compare, or neither for its slope")
        if value is not None:
            pairs = [(levels[0] if versus is None else versus, value)]
        elif versus is not None or len(levels) > _MOST_FOR_ALL_PAIRS:
            versus = levels[0] if versus is None else versus
            pairs = [(versus, level) for level in levels if not np.array_equal(group.at(level), group.at(versus))]
        else:
            pairs = list(combinations(levels, 2))
        changes = {f"{name}: {pair[1]} − {pair[0]}": np.diff(self._terms(group, pair), axis=0)[0] for pair in pairs}
        if value is not None and np.array_equal(group.at(pairs[0][0]), group.at(value)):
            raise InputError(f"the contrast sets {name!r} at {value!r} against itself")
        return changes

    def _weights_on_terms(self, weights: Mapping[Any, Any]) -> Floats:
        row = np.zeros(len(self.terms))
        for name, weight in _checked(weights).items():
            if name not in self.terms:
                raise InputError(f"{name!r} is not a term of the fit; {suggest(str(name), self.terms)}")
            row[self.terms.index(name)] = weight
        return row

    def _responses(self, at: Any) -> tuple[list[str], sparse.csr_array]:
        """The labels and the weights (c, r) of the combinations of the responses that `at` names."""
        names, r = self.schema.responses, self.fit.n_responses
        if at is None:
            return list(names), sparse.eye_array(r, format="csr")
        found = {}
        for item in at if np.iterable(at) and not isinstance(at, str | Mapping) else [at]:
            if isinstance(item, str) and item == "mean" and item not in names:
                found["mean"] = sparse.csr_array(np.full((1, r), 1 / r))
                continue
            weights = _checked(item) if isinstance(item, Mapping) else {item: 1.0}
            row = np.bincount(variables.response_positions(list(weights), self.schema), list(weights.values()), r)
            found[_describe(_checked({names[j]: row[j] for j in np.flatnonzero(row)}))] = sparse.csr_array(row[None])
        if not found:
            raise InputError("at is empty")
        return list(found), sparse.vstack(list(found.values()), format="csr")


def _checked(weights: Mapping[Any, Any]) -> Mapping[Any, float]:
    if not all(isinstance(it, Real) and np.isfinite(float(it)) for it in weights.values()) or not any(weights.values()):
        raise InputError(f"a contrast's weights must be finite numbers, not all zero, but they are {weights!r}")
    return {name: float(weight) for name, weight in weights.items()}


def _describe(weights: Mapping[Any, Any]) -> str:
    """A sum in words.

    >>> _describe({"b": 1, "a": -0.5})
    'b − 0.5 a'
    """
    parts = [f"{'−' if w < 0 else '+'} {f'{abs(w):.3g} ' * (abs(w) != 1)}{name}" for name, w in weights.items()]
    return " ".join(parts).removeprefix("+ ")
