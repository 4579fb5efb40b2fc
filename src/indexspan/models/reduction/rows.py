"""A fitted reduction's training rows, and how much each counts towards each coefficient."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from indexspan.inputs.sample import Sample
from indexspan.models.reduction.basis import Features
from indexspan.models.reduction.heteroscedasticity import without_rounding
from indexspan.models.reduction.missing import Mask, complete_errors, distinct_patterns
from indexspan.models.reduction.result import Reduction
from indexspan.models.reduction.subsample import Subsample
from indexspan.numerics.arrays import Floats, Ints

# A coefficient rests on one or two units if they hold this share of its variance. Three equal ones hold two thirds.
_MOST_IN_TWO = 0.75
_RIDGE = 1e-10


@dataclass(frozen=True)
class TrainingRows:
    """Centred `terms` (n, q) and responses `y` (n, r), which are NaN or imputed where they were not `seen`.

    A row has `counts` copies, over which its `weights` and `squared_weights` are summed. The independent units are the
    `clusters` if there are any, and otherwise the copies.
    """

    terms: Floats
    y: Floats
    seen: Mask
    counts: Floats
    weights: Floats
    squared_weights: Floats
    clusters: Ints | None = None

    @classmethod
    def of_sample(cls, fit: Reduction, sample: Sample, seen: Mask, custom: Features | None) -> "TrainingRows":
        counts = np.ones(len(sample.x)) if sample.frequencies is None else sample.frequencies
        each = 1.0 if sample.weights is None else sample.weights
        terms, y = fit.centred_terms(sample.x, custom), sample.y - fit.response_mean
        return cls(terms, y, seen, counts, counts * each, counts * each**2, sample.clusters)

    @classmethod
    def of_subsample(cls, fit: Reduction, rows: Subsample, custom: Features | None) -> "TrainingRows":
        terms, y = fit.centred_terms(rows.x, custom), rows.y - fit.response_mean
        return cls(terms, y, ~np.isnan(y), rows.counts, rows.weights, rows.squared_weights)

    def errors(self, fit: Reduction) -> Floats:
        """Least squares' residuals (n, r), with their conditional means where they are missing."""
        errors = self.y - self.terms @ fit.out_of_frame(fit.least_squares.slopes)
        return without_rounding(completed(errors, fit, fit.least_squares.residual), self.y)

    def unit_sums(self, regressor: Floats) -> sparse.csr_array:
        """The matrix that gives each unit's score, the sum of a column times the weighted `regressor` (n,)."""
        rows = np.arange(len(regressor))
        if self.clusters is None:
            return sparse.csr_array((np.sqrt(self.squared_weights) * regressor, (rows, rows)))
        return sparse.csr_array((self.weights * regressor, (self.clusters, rows)))


@dataclass(frozen=True)
class Support:
    """For each slope (q, r): its `variance` for unit errors and rows, the effective number of units
    behind it less their leverage (`df`), and whether it rests on `at_most_two`."""

    variance: Floats
    df: Floats
    at_most_two: Mask


@dataclass(frozen=True)
class Leverages:
    """The `design` (n, 1 + q) of ones and whitened terms. `loads` (1 + q, q) turn its slopes into the user's."""

    rows: TrainingRows
    design: Floats
    loads: Floats

    @classmethod
    def of(cls, rows: TrainingRows, whitener: Floats) -> "Leverages":
        design = np.column_stack([np.ones(len(rows.terms)), rows.terms @ whitener.T])
        return cls(rows, design, np.pad(whitener, [(1, 0), (0, 0)]))

    def support(self) -> Support:
        """That of least squares on the rows which have each response; one column stands for all if they are alike."""
        patterns, labels = distinct_patterns(self.rows.seen.T)
        parts = zip(*map(self._support, patterns), strict=True)
        return Support(*(np.column_stack(part)[:, labels if len(patterns) > 1 else [0]] for part in parts))

    def _support(self, seen: Mask) -> tuple[Floats, Floats, Mask]:
        rows = self.rows
        orthonormal, loads, weights = self._whiten(seen)
        regressors, variance = orthonormal @ loads, (loads**2).sum(axis=0)
        parts = (rows.squared_weights * seen)[:, None] * regressors**2
        if rows.clusters is None:
            shares, copies = parts / rows.counts[:, None], rows.counts
            leverage = (weights / copies * (orthonormal**2).sum(axis=1))[:, None]
        else:
            shares, copies = np.column_stack([np.bincount(rows.clusters, part) for part in parts.T]), np.ones(1)
            sums = (rows.unit_sums(column * seen) for column in regressors.T)
            leverage = np.column_stack(
                [
                    ((total @ orthonormal) ** 2).sum(axis=1) / (total @ column * rows.weights.sum() + 1e-300)
                    for total, column in zip(sums, regressors.T, strict=True)
                ]
            )
        totals, shares = np.reshape(copies, (-1, 1)) * shares, shares + 1e-300
        df = totals.sum(axis=0) * (totals * (1 - leverage)).sum(axis=0) / ((totals * shares).sum(axis=0) + 1e-300)
        largest = np.vstack([shares, shares[np.broadcast_to(copies, len(shares)) > 1]])
        in_two = np.partition(largest, -2, axis=0)[-2:].sum(axis=0)
        # The ridge alone holds up a slope that these rows cannot show.
        unidentified = weights @ regressors**2 < variance / 2
        return variance, np.maximum(df, 1), (in_two > _MOST_IN_TWO * totals.sum(axis=0)) | unidentified

    def regressors(self) -> Floats:
        """The combinations (n, q) of the terms whose weighted sums of a response are its slopes, up to a factor."""
        orthonormal, loads, _ = self._whiten(np.ones(len(self.design), dtype=bool))
        return orthonormal @ loads

    def corrected(self) -> Floats:
        """The design, with each unit's leverage undone as in HC2 and CR2, times the inverse of its cross-products."""
        rows = self.rows
        orthonormal, root, weights = self._whiten(np.ones(len(self.design), dtype=bool), np.eye(len(self.loads)))
        roots = np.sqrt(weights if rows.clusters is not None else weights / rows.counts)[:, None]
        scaled = orthonormal * roots
        for members in _units_by_size(np.arange(len(scaled)) if rows.clusters is None else rows.clusters):
            left, sizes, right = np.linalg.svd(scaled[members], full_matrices=False)
            # What one unit alone decides leaves no residual.
            factors = np.where(sizes**2 < 1 - 1e-7, sizes / np.sqrt(np.maximum(1 - sizes**2, 1e-7)), 0)
            scaled[members] = left * factors[:, None, :] @ right
        return scaled / roots @ root

    def _whiten(self, seen: Mask, loads: Floats | None = None) -> tuple[Floats, Floats, Floats]:
        """The design and the loads in coordinates that are orthonormal on the rows `seen`, and those rows' shares."""
        weights = self.rows.weights * seen / self.rows.weights.sum()
        products = (self.design.T * weights) @ self.design + _RIDGE * np.eye(len(self.loads))
        root = np.linalg.inv(np.linalg.cholesky(products))
        return self.design @ root.T, root @ (self.loads if loads is None else loads), weights


def completed(errors: Floats, fit: Reduction, covariance: Floats) -> Floats:
    """`errors` (n, r) with each NaN replaced by its conditional mean, under a `covariance` in the fit's frame."""
    if not np.isnan(errors).any():
        return errors
    if fit.imputed or fit.least_squares.unseen:
        return np.nan_to_num(errors)
    return complete_errors(errors, fit.out_of_frame(fit.out_of_frame(covariance).T))


def _units_by_size(units: Ints) -> Iterator[Ints]:
    """For each size that units have, their rows' positions, as (units, size)."""
    order, sizes = np.argsort(units, kind="stable"), np.bincount(units)
    starts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes):
        yield order[starts[sizes == size][:, None] + np.arange(size)]
