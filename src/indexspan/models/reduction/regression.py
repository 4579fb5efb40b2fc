"""The least-squares regression that every reduction starts from, and the span that each one returns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from indexspan.numerics.arrays import Floats
from indexspan.numerics.moments import moments_of
from indexspan.numerics.subspaces import eigen_descending, orthonormal

# A share of variance below this is rounding: the fit is exact.
LEAST_UNEXPLAINED = 1e-13


@dataclass(frozen=True)
class Regression:
    """r responses on q independent terms, with `size` as the divisor of every covariance.

    `whitener` (q, q) turns the centred terms into uncorrelated ones of unit variance, on which the responses have the
    slopes `effects` (q, r). `design_effect` is how many rows of clustered data are worth one independent row.
    `n_adjusted` further terms have been partialled out of both sides. With more responses than rows, the regression is
    in the span of the rows, and the responses have `unseen` further directions, in which no row varies.
    """

    size: float
    total: Floats
    effects: Floats
    whitener: Floats
    design_effect: float = 1.0
    n_adjusted: int = 0
    unseen: int = 0

    @classmethod
    def of_covariance(
        cls, covariance: Floats, n_terms: int, size: float, design_effect: float = 1.0, adjusted: Sequence[int] = ()
    ) -> "Regression":
        """From the joint covariance of the terms, which come first, and the responses.

        The first whitened terms span those at the positions `adjusted`.
        """
        order = [*adjusted, *(j for j in range(n_terms) if j not in adjusted)]
        whitener = np.empty((n_terms, n_terms))
        whitener[:, order] = inverse_root(covariance[np.ix_(order, order)])
        effects = whitener @ covariance[:n_terms, n_terms:]
        return cls(size, covariance[n_terms:, n_terms:].copy(), effects, whitener, design_effect)

    @classmethod
    def of_rows(cls, terms: Floats, y: Floats) -> "Regression":
        return cls.of_covariance(moments_of(terms, y).covariance, terms.shape[1], len(y))

    @property
    def n_terms(self) -> int:
        return len(self.effects)

    @property
    def n_responses(self) -> int:
        return len(self.total)

    @property
    def residual_df(self) -> float:
        return self.total_df - self.n_terms

    @property
    def total_df(self) -> float:
        return self.size - 1 - self.n_adjusted

    @property
    def slopes(self) -> Floats:
        """Least squares' coefficients (q, r)."""
        return self.whitener.T @ self.effects

    @property
    def unwhitener(self) -> Floats:
        """What turns slopes into effects."""
        return np.asarray(np.linalg.inv(self.whitener.T))

    @property
    def fitted(self) -> Floats:
        return self.effects.T @ self.effects

    @property
    def residual(self) -> Floats:
        return self.total - self.fitted

    def within(self, frame: Floats) -> "Regression":
        """The regression of the combinations of responses in the columns of `frame`."""
        return replace(self, total=frame.T @ self.total @ frame, effects=self.effects @ frame)

    def partial(self, adjusted: Sequence[int]) -> "Regression":
        """What is left after removing the terms that were `adjusted` in `of_covariance`."""
        if not (a := len(adjusted)):
            return self
        total, whitener = self.total - self.effects[:a].T @ self.effects[:a], np.delete(self.whitener[a:], adjusted, 1)
        # A response that is one of those terms, as a baseline may be, keeps a trace of variance.
        np.fill_diagonal(total, np.diag(total) + 10 * LEAST_UNEXPLAINED * np.diag(self.total))
        return replace(self, total=total, effects=self.effects[a:], whitener=whitener, n_adjusted=a)

    def canonical(self) -> tuple[Floats, Floats]:
        """The min(q, r) squared canonical correlations, largest first, and the responses' weights as columns."""
        root = inverse_root(self.total)
        directions, correlations, _ = np.linalg.svd(root @ self.effects.T, full_matrices=False)
        return np.minimum(correlations**2, 1 - LEAST_UNEXPLAINED), root.T @ directions


@dataclass(frozen=True)
class Span:
    """`components` (d, r) are orthonormal and span the mean; `weights` (d, r) give the coordinates in it."""

    components: Floats
    weights: Floats
    selected: str

    @classmethod
    def orthogonal(cls, basis: Floats, selected: str) -> "Span":
        """A span whose scores are plain projections on the orthonormal columns of `basis`."""
        return cls(basis.T, basis.T, selected)

    @classmethod
    def oblique(cls, basis: Floats, scoring: Floats, selected: str) -> "Span":
        """The span of `basis` (r, d), with weights in the span of `scoring` (r, d)."""
        basis, scoring = orthonormal(basis), orthonormal(scoring)
        return cls(basis.T, np.asarray(np.linalg.solve(scoring.T @ basis, scoring.T)), selected)

    @property
    def dimension(self) -> int:
        return len(self.components)

    def on_principal_axes(self, effects: Floats) -> "Span":
        """The same span, with the component whose mean varies most first."""
        signal = effects @ self.weights.T
        turn = eigen_descending(signal.T @ signal)[1].T
        return replace(self, components=turn @ self.components, weights=turn @ self.weights)

    def within(self, frame: Floats) -> "Span":
        """The span in the coordinates of the columns of `frame`."""
        return replace(self, components=self.components @ frame, weights=self.weights @ frame)

    def reduce(self, effects: Floats, n_adjusted: int = 0) -> Floats:
        """The part of `effects` (q, r) that the scores carry. The first `n_adjusted` rows stay as they are."""
        return np.vstack([effects[:n_adjusted], effects[n_adjusted:] @ self.weights.T @ self.components])


def floored_residual(residual: Floats, total: Floats) -> Floats:
    """A residual covariance that can be inverted, without rounding error looking like signal where the fit is exact."""
    return residual + 1e4 * LEAST_UNEXPLAINED * np.diag(np.diag(total))


def inverse_root(covariance: Floats) -> Floats:
    """The inverse of the lower Cholesky factor, computed on the correlation scale so that units do not matter."""
    scales = np.sqrt(np.diag(covariance))
    return np.linalg.inv(np.linalg.cholesky(covariance / np.outer(scales, scales))) / scales
