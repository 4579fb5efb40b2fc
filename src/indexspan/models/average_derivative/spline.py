"""A quick parametric stand-in for the link: a natural cubic spline of the index, with knots chosen by the data.

It is never reported. It supplies noise-free responses, on which smoothing bias can be measured, and the common
curve against which the cells of discrete predictors are shifted.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy.special import ndtr, ndtri

from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.parallel import row_blocks

# Knots as normal scores, coarsest first, so that the first few columns of the basis make a coarser spline.
_SCORES = np.array([0, 16, 8, 4, 12, 2, 6, 10, 14, 1, 3, 5, 7, 9, 11, 13, 15]) / 8 - 1
# The straight ends hold this share of the rows, or this many if that is fewer, so that their misfit fades as n grows.
_END_SHARE, _END_ROWS = 0.02, 8
_SIZES = (2, 3, 5, 9, 17)
_ROWS_PER_KNOT = 20
_KNOT_ROWS = 20_000
_BLOCK_ROWS = 2048
# Between the penalties of AIC and BIC: a bend that is fitted to noise would pass for smoothing bias.
_PENALTY = 3.0
# Rows this many times the knots' span from their middle would swamp the fit.
_FAR = 20.0
# An outlier is missed by this many times as much as 95% of the rows. More than a few are a feature, as rare events are.
_GROSS, _MOST_OUTLIERS = 3.0, 5
_MOST_LEVERAGE = 0.9
# A cluster with less leverage than this in all is treated row by row.
_CLUSTER_LEVERAGE = 0.05


@dataclass(frozen=True)
class Basis:
    """Cubic splines of `position` (n,) that are straight outside [0, 1], evaluated a block of rows at a time."""

    position: Floats
    inner_knots: Floats

    @property
    def size(self) -> int:
        return len(self.inner_knots) + 2

    def products(self, columns: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """The weighted products of the basis with itself, (k, k), and with `columns` (n, m), (k, m)."""
        gram, moments = np.zeros((self.size, self.size)), np.zeros((self.size, columns.shape[1]))
        for rows in row_blocks(len(weights), _BLOCK_ROWS):
            values = self.values(rows)
            weighted = values * weights[rows]
            gram += weighted @ values.T
            moments += weighted @ columns[rows]
        return gram, moments

    def combine(self, coef: Floats) -> tuple[Floats, Floats]:
        """The values and the derivatives, each (n,), of the spline with coefficients (k,)."""
        blocks = row_blocks(len(self.position), _BLOCK_ROWS)
        values, slopes = (
            np.concatenate([coef @ part(rows) for rows in blocks]) for part in (self.values, self._slopes)
        )
        return values, slopes

    def values(self, rows: slice | Ints) -> Floats:
        position, knots = self.position[rows], self.inner_knots[:, None]
        inside = np.minimum(np.maximum(position, 0), 1)
        past, beyond = np.maximum(inside - knots, 0), 3 * (position - inside)
        values = np.empty((self.size, len(position)))
        values[0], values[1] = 1, position
        values[2:] = past * past * (past + beyond) - (1 - knots) * (inside * inside * (inside + beyond))
        return values

    def _slopes(self, rows: slice) -> Floats:
        inside, knots = np.minimum(np.maximum(self.position[rows], 0), 1), self.inner_knots[:, None]
        slopes = np.empty((self.size, len(inside)))
        slopes[0], slopes[1] = 0, 1
        slopes[2:] = 3 * (np.maximum(inside - knots, 0) ** 2 - (1 - knots) * (inside * inside))
        return slopes


@dataclass(frozen=True)
class Spline:
    """A fit of y on `index`. The arrays are (n,), and `weights` are zero for far outliers."""

    index: Floats
    basis: Basis
    weights: Floats
    fitted: Floats
    derivative: Floats
    loss: float

    def unexplained(self, columns: Floats, factors: Floats) -> Floats:
        """The part of `columns` (n, m) times `factors` (n,) that no such spline explains."""
        rest = columns * factors[:, None]
        coef = _solve(*self.basis.products(rest, self.weights))
        for rows in row_blocks(len(rest), _BLOCK_ROWS):
            rest[rows] -= self.basis.values(rows).T @ coef
        return rest

    def blind(self, instruments: Floats) -> Floats:
        """The nearest `instruments` (n, m), which hold their rows' weights, whose sum with any such spline is zero."""
        rest = self.unexplained(instruments, 1 / np.where(self.weights > 0, self.weights, np.inf))
        rest *= self.weights[:, None]
        return rest


@dataclass(frozen=True)
class Tangent:
    """A `spline`'s fit, and the `scores` (n, m): how it changes, once refitted, as columns are added to its index.

    `left_out` (n,) is what the `residuals` would be had each row, or its cluster, been left out, as in HC3 and CR3.
    """

    spline: Spline
    scores: Floats
    residuals: Floats
    left_out: Floats

    @classmethod
    def of(cls, chosen: Spline, columns: Floats, y: Floats, clusters: Ints | None) -> "Tangent":
        """A bend too slight to earn its knots can still bias a coefficient, so knots are put between the `chosen` ones.

        The derivative stays the chosen spline's: noise in it would pass for information.
        """
        weights = chosen.weights
        spline = fit_spline(chosen.index, y, weights, min(2 * chosen.basis.size - 1, _SIZES[-1]))
        scores, residuals = spline.unexplained(columns, chosen.derivative), y - spline.fitted

        def regressors(rows: slice | Ints) -> Floats:
            return np.vstack([spline.basis.values(rows), scores[rows].T])

        blocks = row_blocks(len(y), _BLOCK_ROWS)
        gram = reduce(np.add, ((part := regressors(rows)) * weights[rows] @ part.T for rows in blocks))
        root = np.linalg.inv(np.linalg.cholesky(_with_ridge(gram)))
        leverage = weights * np.concatenate([((root @ regressors(rows)) ** 2).sum(axis=0) for rows in blocks])
        left_out = residuals / (1 - np.minimum(leverage, _MOST_LEVERAGE))
        for cluster in [] if clusters is None else np.flatnonzero(np.bincount(clusters, leverage) > _CLUSTER_LEVERAGE):
            rows = np.flatnonzero(clusters == cluster)
            part = root @ regressors(rows)
            shares, axes = np.linalg.eigh(part * weights[rows] @ part.T)
            pull = axes.T @ part @ (weights[rows] * residuals[rows]) / (1 - np.minimum(shares, _MOST_LEVERAGE))
            left_out[rows] = residuals[rows] + axes @ pull @ part
        return cls(spline, scores, residuals, left_out)


def least_squares(columns: Floats, target: Floats, weights: Floats) -> Floats:
    weighted = columns.T * weights
    return _solve(weighted @ columns, weighted @ target)


def fit_spline(index: Floats, y: Floats, weights: Floats, size: int | None = None) -> Spline:
    """Fit a centred y with `size` knots, or with the number that a penalised likelihood prefers."""
    sizes = [size] if size else [k for k in _SIZES if k <= max(2, len(y) / _ROWS_PER_KNOT)]
    end = min(_END_SHARE, _END_ROWS / min(len(y), _KNOT_ROWS))
    knots = _quantiles(index, weights, ndtr(-ndtri(end) * _SCORES[: sizes[-1]]))
    low, span = knots[0], (knots[1] - knots[0]) or np.ptp(index) or 1.0
    position = (index - low) / span
    weights = weights * (np.abs(position - 0.5) < _FAR)
    inner_knots = (knots[2:] - low) / span
    gram, moments = Basis(position, inner_knots).products(y[:, None], weights)

    fits, total = [_solve(gram[:k, :k], moments[:k]) for k in sizes], weights @ y**2
    explained = np.array([np.vdot(fit, moments[: len(fit)]) for fit in fits])
    losses = np.maximum(total - explained, 1e-10 * total + np.finfo(float).tiny)
    n_effective = weights.sum() ** 2 / (weights @ weights)
    best = int(np.argmin(n_effective * np.log(losses) + _PENALTY * np.array(sizes)))
    basis = Basis(position, inner_knots[: sizes[best] - 2])
    fitted, slopes = basis.combine(fits[best][:, 0])
    return Spline(index, basis, weights, fitted, slopes / span, float(losses[best]))


def resist_outliers(spline: Spline, y: Floats, weights: Floats) -> tuple[Spline, Floats]:
    """Refit with less weight on gross outliers, since a bend towards them would pass for bias. Returns the weights."""
    reduced, place = weights, max(len(y) - 1 - _MOST_OUTLIERS, 0)
    for _ in range(2):
        misses = np.abs(y - spline.fitted)
        limit = max(_GROSS * np.quantile(misses, 0.95), np.partition(misses, place)[place])
        if not 0 < limit < misses.max():
            break
        reduced = weights * (limit / np.maximum(misses, limit)) ** 2
        spline = fit_spline(spline.index, y, reduced)
    return spline, reduced


def add_to_index(start: Spline, columns: Floats, y: Floats, weights: Floats, steps: int) -> tuple[Floats, Spline]:
    """The coefficients of `columns` (n, m) that, added to the index, best fit one curve: by Gauss–Newton steps."""
    coef, spline = np.zeros(columns.shape[1]), start
    for _ in range(steps if len(coef) else 0):
        scores = spline.unexplained(columns, spline.derivative)
        step = least_squares(scores, y - spline.fitted, spline.weights)
        # A step that promises less than a hundredth of one row's share of the loss is far inside the standard error.
        if spline.weights @ (scores @ step) ** 2 < 0.01 * spline.loss / len(y):
            break
        for length in (1, 0.5, 0.2):
            trial = fit_spline(spline.index + columns @ (length * step), y, weights, spline.basis.size)
            if trial.loss < spline.loss:
                coef, spline = coef + length * step, trial
                break
        else:
            break
    return coef, spline


def _solve(gram: Floats, moments: Floats) -> Floats:
    return np.asarray(np.linalg.solve(_with_ridge(gram), moments))


def _with_ridge(gram: Floats) -> Floats:
    """A trace of ridge keeps columns that tied knots have made equal from failing."""
    return gram + np.diag(1e-11 * gram.diagonal() + 1e-200)


def _quantiles(values: Floats, weights: Floats, levels: Floats) -> Floats:
    stride = -(-len(values) // _KNOT_ROWS)
    order = np.argsort(values[::stride]) * stride
    reached = np.cumsum(weights[order])
    return np.interp(levels * reached[-1], reached - weights[order] / 2, values[order])
