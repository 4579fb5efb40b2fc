"""Rows with several responses, and the weighted regressions that every stage needs."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from indexspan.index.rows import Rows
from indexspan.inference.sandwich import sum_by
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.leave_out import Groups
from indexspan.numerics.moments import moments_of

_LEAST_VARIANCE = 1e-10


@dataclass(frozen=True)
class Metric:
    """Standardised responses times `matrix` (r, r) have errors of unit covariance.

    The matrix was fitted to some residuals, so along any one score they are too small by the factor `optimism`.
    """

    matrix: Floats
    optimism: float


@dataclass(frozen=True)
class Data:
    """Whitened predictors z (n, p) and `adjusted` covariates (n, a), centred responses y (n, r), weights that
    average 1, and the groups of `Rows`."""

    z: Floats
    adjusted: Floats
    y: Floats
    w: Floats
    group: Ints
    clustered: bool

    def take(self, rows: Ints | slice) -> "Data":
        w = self.w[rows]
        return Data(self.z[rows], self.adjusted[rows], self.y[rows], w / w.mean(), self.group[rows], self.clustered)

    def rows(self, response: Floats) -> Rows:
        return Rows(self.z, response, self.w, self.group)

    @cached_property
    def groups(self) -> Groups:
        return self.rows(self.w).groups(self.clustered)

    @property
    def units(self) -> Ints | None:
        return None if self.groups.count == len(self.w) else self.groups.labels

    def mean(self, columns: Floats) -> Floats:
        return self.w @ columns / len(self.w)

    def centred(self, columns: Floats) -> Floats:
        return columns - self.mean(columns)

    def standardised(self, columns: Floats) -> Floats:
        columns = self.centred(columns)
        return columns / np.sqrt(self.mean(columns**2) + 1e-300)

    def covariance(self, *matrices: Floats) -> Floats:
        return moments_of(*matrices, weights=self.w).covariance

    def slopes(self, regressors: Floats, responses: Floats) -> Floats:
        """Least-squares slopes, (regressors, responses), on regressors that may be collinear."""
        centred = self.centred(regressors)
        weighted = centred.T * (self.w / len(self.w))
        gram = weighted @ centred
        gram += 1e-12 * np.diag(gram.diagonal() + 1e-3)
        return np.asarray(np.linalg.solve(gram, weighted @ responses), dtype=np.float64)

    def residuals(self, regressors: Floats, responses: Floats) -> Floats:
        return self.centred(responses - regressors @ self.slopes(regressors, responses))

    def design_effect(self, regressor: Floats, errors: Floats, loading: Floats, parameters: float) -> float:
        """How far clusters, weights and unequal variances inflate what `regressor` explains of errors (n, r).

        A `loading` that was chosen for its gain tends to show too little, so the average of all directions is a floor.
        """
        errors, count = np.column_stack([errors @ loading, errors]), self.groups.count
        sums = sum_by(self.groups.labels, (self.w * regressor)[:, None] * errors)
        observed, plain = np.sum(sums**2, axis=0), (self.w @ regressor**2) * self.mean(errors**2) + 1e-300
        effect = max(observed[0] / plain[0], observed[1:].sum() / plain[1:].sum(), 1.0)
        # A fit that has used up a large share of the clusters leaves too little in their residuals.
        return float(1 + (effect - 1) * count / max(count - parameters * self.clustered, count / 4))

    def in_metric(self, metric: Metric) -> "Data":
        return replace(self, y=self.y @ metric.matrix)

    def error_metric(self, residuals: Floats, parameters: float) -> Metric:
        """The metric of errors like these `residuals` of standardised responses.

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
        size = np.sum(variances / shrunk)
        # One over one minus a row's mean leverage among the errors.
        optimism = 1 / max(1 - (1 - shrinkage) * size / freedom, 0.02)
        return Metric(axes / np.sqrt(shrunk * max(size / r * optimism, 0.05)) / scales[:, None], float(optimism))
