"""What missing responses leave known of the coefficients: the observed information, and its inverse."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from indexspan.models.reduction.missing import MissingFit
from indexspan.models.reduction.regression import Regression, floored_residual, inverse_root
from indexspan.numerics.arrays import Floats
from indexspan.numerics.parallel import row_blocks

# The information is a square of this order at most, and that on the errors' covariance has r²/2 rows.
_MOST_COEFFICIENTS = 2000
_MOST_RESPONSES = 50
_BLOCK_CELLS = 2**21
_LEAST_ROWS_LEFT = 2


@dataclass(frozen=True)
class Information:
    """Covariances of the slopes, ordered by term and then by response, times the sample size.

    `known` ((1 + q) r, (1 + q) r) is that of the intercepts and the slopes on orthonormal terms if the errors'
    covariance were known, in the standard units of `fit`.
    """

    fit: MissingFit
    known: Floats

    @classmethod
    def of(cls, fit: MissingFit) -> "Information | None":
        """None where it is too large, or where a response has too few rows to be regressed on the others."""
        q, r = fit.effects.shape
        if q * r > _MOST_COEFFICIENTS or fit.patterns.n_seen.min() < q + r / 2:
            return None
        root, total = fit.root, np.zeros((q * q, r * r))
        for rows, projections in _projections(fit, root):
            total += _outer(fit.design[rows], fit.design[rows]).T @ projections.reshape(-1, r * r)
        information = total.reshape(q, q, r, r).transpose(0, 2, 1, 3).reshape(q * r, q * r)
        # A slope that no row informs gets a huge variance.
        inverse = np.asarray(np.linalg.inv(information + 1e-9 * np.eye(q * r)))
        return cls(fit, sandwich(inverse, np.eye(q), root))

    def corrected(self, size: float, *, observed: bool) -> Floats:
        """The covariance with the errors' degrees of freedom allowed for and, if `observed`, their estimation too."""
        (q, r), n_seen = self.fit.effects.shape, self.fit.patterns.n_seen
        complete = np.kron(np.eye(q), self.fit.covariance)
        lost = self.known - complete + (self._from_covariance(size) if observed and r <= _MOST_RESPONSES else 0)
        # What is lost of a response rests on its regression on those that are seen more often.
        rows = n_seen * min(size / n_seen.max(), 1)
        left = np.maximum(rows - q - (n_seen[:, None] < n_seen).sum(axis=1), _LEAST_ROWS_LEFT)
        factors = np.tile(np.sqrt(rows / left), q)
        return complete * size / (size - q) + lost * np.outer(factors, factors)

    def in_users_units(self, covariance: Floats, frame: Floats) -> Floats:
        """A `covariance` as that of the slopes on the terms, for the responses within `frame` (r, k)."""
        return sandwich(covariance, np.asarray(np.linalg.inv(self.fit.triangle))[1:], frame.T * self.fit.scales)

    def _from_covariance(self, size: float) -> Floats:
        """What estimating the errors' covariance adds. It is of the first order when dropout follows the responses."""
        fit = self.fit
        (q, r), root = fit.effects.shape, fit.root
        whiten: Floats = np.asarray(np.linalg.inv(root))
        errors, masses, prior = fit.errors @ whiten.T, fit.design[:, 0] ** 2, fit.ridge * whiten @ whiten.T
        cross: Floats = np.zeros((q * r, r * r))
        own: Floats = np.outer(np.eye(r), prior)
        for rows, projections in _projections(fit, root):
            flat = projections.reshape(-1, r * r)
            cross += _outer(fit.design[rows], errors[rows]).T @ flat
            own += flat.T @ (_outer(errors[rows], errors[rows]) - masses[rows, None] * flat / 2)
        first, second = np.triu_indices(r)
        cross = cross.reshape(q, r, r, r).transpose(0, 2, 1, 3).reshape(q * r, r, r)
        cross = cross[:, first, second] + cross[:, second, first]
        own = own.reshape(r, r, r, r).transpose(0, 2, 1, 3)
        own = own[first, second] + own[second, first]
        own = own[:, first, second] + own[:, second, first]
        slopes = sandwich(self.known, np.eye(q), whiten) @ cross
        values, vectors = np.linalg.eigh(own - cross.T @ slopes)
        # A covariance of two responses that are never seen together has no information, and moves no slope.
        moves = slopes @ vectors / np.sqrt(np.maximum(values, 1 / size))
        return sandwich(moves @ moves.T, np.eye(q), root)


def effective_regression(
    least_squares: Regression, adjusted: Sequence[int], information: Information | None, frame: Floats, shares: Floats
) -> Regression:
    """The partial regression with the errors and the size at which complete rows would give equally precise slopes.

    `shares` (r,) of the rows have each response. The slopes' covariance is taken as the nearest Kronecker product.
    """
    regression, size = least_squares.partial(adjusted), least_squares.size
    if information is None:
        return replace(regression, design_effect=regression.design_effect * most_loss(shares))
    q, k = regression.effects.shape
    slopes = information.in_users_units(information.corrected(size, observed=True), frame)
    whitened = least_squares.unwhitener[len(adjusted) :]
    blocks = sandwich(slopes, whitened, np.eye(k)).reshape(q, k, q, k)
    errors = floored_residual(np.einsum("jljm->lm", blocks) / q, regression.total)
    root = inverse_root(errors)
    by_term = np.einsum("jlim,lm->ji", blocks, root.T @ root) / k
    df = error_df(size, least_squares.n_terms, shares)
    return replace(
        regression,
        size=df + 1 + least_squares.n_terms,
        total=regression.fitted + errors * df / size,
        design_effect=regression.design_effect * max(float(np.linalg.eigvalsh(by_term)[-1]), 1),
    )


def most_loss(shares: Floats) -> float:
    """A bound on the factor that missing responses put on a test: noisier slopes, and residuals that are too small."""
    return float(np.mean(shares**-2))


def error_df(size: float, n_terms: int, shares: Floats) -> float:
    """The degrees of freedom of the errors' covariance, for a test across responses that `shares` of the rows have."""
    return max(size / float(np.mean(1 / shares)) - 1 - n_terms, 1)


def sandwich(covariance: Floats, terms: Floats, responses: Floats) -> Floats:
    """From the covariance of a matrix B (q, r) read by rows, that of `terms` (a, q) @ B @ `responses`.T (r, c)."""
    (a, q), (c, r) = terms.shape, responses.shape
    for _ in range(2):
        rows = len(covariance)
        covariance = (terms @ covariance.reshape(rows, q, r) @ responses.T).reshape(rows, a * c).T
    return covariance


def _projections(fit: MissingFit, root: Floats) -> Iterator[tuple[slice, Floats]]:
    """For blocks of rows, the projections (n, r, r) on the whitened errors that each row shows."""
    r, whiten, gaps = len(root), np.linalg.inv(root), fit.gaps
    covariances = gaps.covariances(whiten.T @ whiten) * gaps.pairs
    for rows in row_blocks(len(fit.design), max(_BLOCK_CELLS // (r * r + fit.design.shape[1] ** 2), 1)):
        hidden = whiten.T[gaps.columns[gaps.labels[rows]]]
        yield rows, np.eye(r) - hidden.mT @ covariances[gaps.labels[rows]] @ hidden


def _outer(first: Floats, second: Floats) -> Floats:
    return (first[:, :, None] * second[:, None, :]).reshape(len(first), -1)
