"""Rows with several responses, and the weighted regressions that every stage needs."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from indexspan.index.rows import Rows
from indexspan.inference.sandwich import sum_by
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.error_spread import ErrorSpread, fit_error_spread
from indexspan.numerics.leave_out import Groups
from indexspan.numerics.moments import moments_of

_LEAST_VARIANCE = 1e-10


@dataclass(frozen=True)
class Data:
    """Whitened predictors z (n, p), responses y (n, r), weights that average 1, and the groups of `Rows`."""

    z: Floats
    y: Floats
    w: Floats
    group: Ints
    clustered: bool

    @classmethod
    def of(cls, rows: Rows, centre: Floats, matrix: Floats, y_mean: Floats, y_scale: Floats, clustered: bool) -> "Data":
        """Whiten the predictors and standardise the responses."""
        y = (rows.y - y_mean) / np.where(y_scale > 0, y_scale, 1)
        return cls((rows.x - centre) @ matrix, y, rows.w / rows.w.mean(), rows.group, clustered)

    def take(self, rows: Ints | slice) -> "Data":
        w = self.w[rows]
        return Data(self.z[rows], self.y[rows], w / w.mean(), self.group[rows], self.clustered)

    def rows(self, response: Floats) -> Rows:
        return Rows(self.z, response, self.w, self.group)

    @cached_property
    def groups(self) -> Groups:
        return self.rows(self.w).groups(self.clustered)

    def centred(self, columns: Floats) -> Floats:
        return columns - self.w @ columns / len(self.w)

    def standardised(self, columns: Floats) -> Floats:
        columns = self.centred(columns)
        return columns / np.sqrt(self.w @ columns**2 / len(self.w) + 1e-300)

    def covariance(self, *matrices: Floats) -> Floats:
        return moments_of(*matrices, weights=self.w).covariance

    def slopes(self, regressors: Floats, responses: Floats, ridge: float = 0.0) -> Floats:
        """Least-squares slopes, (regressors, responses), on standardised regressors that may be collinear."""
        weighted = self.centred(regressors).T * (self.w / len(self.w))
        gram = weighted @ regressors + (ridge + 1e-12) * np.eye(len(weighted))
        return np.asarray(np.linalg.solve(gram, weighted @ responses), dtype=np.float64)

    def residuals(self, regressors: Floats, responses: Floats) -> Floats:
        return self.centred(responses - regressors @ self.slopes(regressors, responses))

    def design_effect(self, regressor: Floats, errors: Floats, loading: Floats, parameters: float) -> float:
        """How far clusters, weights and unequal variances inflate what `regressor` explains of errors (n, r).

        A `loading` that was chosen for its gain tends to show too little, so the average of all directions is a floor.
        """
        errors, count = np.column_stack([errors @ loading, errors]), self.groups.count
        sums = sum_by(self.groups.labels, (self.w * regressor)[:, None] * errors)
        observed, plain = np.sum(sums**2, axis=0), (self.w @ regressor**2) * (self.w @ errors**2) / len(errors) + 1e-300
        effect = max(observed[0] / plain[0], observed[1:].sum() / plain[1:].sum(), 1.0)
        # A fit that has used up a large share of the clusters leaves too little in their residuals.
        return float(1 + (effect - 1) * count / max(count - parameters * self.clustered, count / 4))

    def spread_of(self, errors: Floats, directions: Floats) -> ErrorSpread | None:
        return fit_error_spread(self.z, errors, directions, clusters=self.groups.labels)

    def weighed(self, spread: ErrorSpread | None) -> "Data":
        """The rows, each weighed by its precision as well."""
        if spread is None:
            return self
        weights = self.w / spread(self.z)[:, 0] ** 2
        return replace(self, w=weights / weights.mean())

    def in_metric(self, metric: Floats) -> "Data":
        """The rows with their responses transformed by a matrix from `error_metric`."""
        return replace(self, y=self.y @ metric)

    def error_metric(self, residuals: Floats, parameters: float) -> Floats:
        """The matrix (r, r) that gives errors like these `residuals` of standardised responses unit covariance.

        Correlations are shrunk by the share of them that is sampling noise, so r may exceed n.
        """
        n, r = residuals.shape
        freedom = max(self.groups.count * (1 - parameters / n), 1.0)
        covariance = self.covariance(residuals) * (self.groups.count / freedom)
        scales = np.sqrt(np.diag(covariance) + _LEAST_VARIANCE)
        correlation = covariance / np.outer(scales, scales)
        squares = correlation[~np.eye(r, dtype=bool)] ** 2
        noise = np.sum((1 - squares) ** 2) / freedom / (squares.sum() + 1e-300)
        shrinkage = float(np.clip(noise, max(1e-6, 0.01 * (r / freedom) ** 2 / (1 + (r / freedom) ** 2)), 1))
        variances, axes = np.linalg.eigh(correlation)
        shrunk = (1 - shrinkage) * np.maximum(variances, 0) + shrinkage
        # New errors look larger in this metric than the residuals that it was fitted to.
        size = np.sum(variances / shrunk)
        inflation = size / r / max(1 - (1 - shrinkage) * size / freedom, 0.02)
        return axes / np.sqrt(shrunk * max(inflation, 0.05)) / scales[:, None]
