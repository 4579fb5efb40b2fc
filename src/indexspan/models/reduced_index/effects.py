"""Average marginal effects on every response, and the errors of the adjusted covariates' coefficients."""

from collections.abc import Sequence

import numpy as np

from indexspan.inference.effects import Case, Change, End, ends_of, logarithm_of
from indexspan.inference.estimates import Estimates
from indexspan.models.reduced_index.result import ReducedIndex, StandardErrors
from indexspan.models.reduced_index.uncertainty import Figures, TermRegression
from indexspan.numerics.arrays import Floats


def adjusted_errors(regression: TermRegression, record: ReducedIndex) -> StandardErrors:
    """Of shape (a, r)."""
    values, n_units = np.zeros((2, len(record.adjusted), len(record.y_mean)))
    for j, column in enumerate(record.adjusted):
        move, still = np.eye(len(record.centre))[:, [column]], np.zeros((1, 1))
        errors = regression.errors(Figures(_on_columns(regression, still, move, [still] * regression.n_terms)))
        values[j], n_units[j] = errors.values * record.y_scale, errors.n_units
    return StandardErrors(values, n_units)


def _on_columns(regression: TermRegression, constant: Floats, predictors: Floats, terms: Sequence[Floats]) -> Floats:
    """A figure's gradient in the regression's coefficients, from those of a constant, the predictors and the terms."""
    to_index, to_adjusted = regression.training.prepared.whitening.parts
    return np.vstack([constant, to_adjusted.T @ predictors, *terms, *[to_index.T @ predictors] * regression.unreduced])


class CaseEffects:
    """The changes of one case in the fit's predictions. A change moves few columns, so the indices are only updated."""

    def __init__(self, regression: TermRegression, record: ReducedIndex, case: Case) -> None:
        self._regression, self._record, self._case = regression, record, case
        training = regression.training
        self._terms, self._rows, self._x = training.fit.terms, training.near, case.x[training.near]
        self._shares = case.weights[training.near] / (case.weights[training.near].sum() + 1e-300)
        self._to_index, self._centred = training.prepared.whitening.parts[0], self._x - record.centre
        self._linear = record.y_mean + self._centred @ record.linear
        self._indices = [self._centred @ (self._to_index @ term.direction) for term in self._terms]
        data = training.fit.data
        self._levels = [data.mean(term.link(data.z @ term.direction)) for term in self._terms]
        self._loadings = training.fit.mean.slopes[: len(self._terms)] * record.y_scale

    def estimates(self) -> Estimates:
        """Every change's effect on the first response, then on the second, and so on."""
        changes = self._case.changes
        estimate, std_error, n_units = np.transpose([self._measure(change) for change in changes], (1, 2, 0))
        names = [change.name for change in changes] * len(estimate)
        return Estimates.supported(names, estimate.ravel(), std_error.ravel() ** 2, n_units.ravel())

    def _measure(self, change: Change) -> tuple[Floats, Floats, Floats]:
        regression, record = self._regression, self._record
        ends = [self._at(end) for end in ends_of(change, self._x, self._rows, record.scales)]
        effects, on_columns, *on_terms = (sum(parts[1:], parts[0]) for parts in zip(*ends, strict=True))
        estimate = self._shares @ effects
        errors = regression.errors(Figures(on_columns, on_terms), self._shares[:, None] * (effects - estimate))
        # Whatever the regression on the terms rests on, an effect is no better supported than its coefficients.
        supports = [term.coef.n_units[change.columns] for term in regression.terms[: regression.n_terms]]
        support = min((units[units > 0].min(initial=np.inf) for units in supports), default=np.inf)
        is_omitted = bool(change.columns) and np.isin(change.columns, record.omitted).all()
        return estimate, errors.values * (np.nan if is_omitted else 1), np.minimum(errors.n_units, support)

    def _at(self, end: End) -> tuple[Floats, ...]:
        """One end's part in the rows' effects (n, r), and in the gradients of their average."""
        regression, record, columns = self._regression, self._record, end.columns
        movement = end.values - self._x[:, columns]
        moved = (movement @ (self._to_index[columns] @ term.direction) for term in self._terms)
        indices = [index + move for index, move in zip(self._indices, moved, strict=True)]
        links = [term.link.evaluate(index) for term, index in zip(self._terms, indices, strict=True)]
        heights = [values - level for (values, _), level in zip(links, self._levels, strict=True)]
        mean = self._linear + movement @ record.linear[columns]
        for height, loading in zip(heights, self._loadings, strict=True):
            mean += height * loading
        values = np.clip(mean, *record.bounds)
        rates = (self._shares * end.factor)[:, None] * (values == mean) * record.y_scale
        if self._case.logarithm:
            values, rates = logarithm_of(values), rates / values

        def along_columns(weights: Floats) -> Floats:
            sums = self._centred.T @ weights
            sums[columns] += movement.T @ weights
            return sums

        on_terms = []
        for k, term in enumerate(self._terms[: regression.n_terms]):
            turn = self._to_index.T @ along_columns(rates * links[k][1][:, None])
            bends = term.basis.evaluate(indices[k])[0].T @ rates / regression.terms[k].size
            on_terms.append(np.vstack([turn - np.outer(term.direction, term.direction @ turn), bends]))
        on_heights = [height.T @ rates for height in heights[: regression.n_terms]]
        on_columns = _on_columns(regression, rates.sum(axis=0), along_columns(rates), on_heights)
        return end.factor[:, None] * values, on_columns, *on_terms
