"""The reductions of Yoo and Cook (2008) and Yoo (2018, 2019, 2021), at a given dimension."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from indexspan.models.reduction.regression import Regression, Span, inverse_root
from indexspan.numerics.arrays import Floats
from indexspan.numerics.subspaces import eigen_descending, trace_correlation, vector_correlation

CORRELATIONS = {"trace": trace_correlation, "vector": vector_correlation}
AGREEMENT = "prr=pfrr"
_ROUNDING = 1e-12


@dataclass(frozen=True)
class PrincipalSelection:
    """PSRR's three candidates, and how closely PRR and PFRR each agree with UPFRR."""

    prr: Span
    pfrr: Span
    upfrr: Span
    prr_correlation: float
    pfrr_correlation: float

    @property
    def psrr(self) -> Span:
        """The closer candidate. Its `selected` is "prr", "pfrr", "prr=pfrr" (one span) or "upfrr" (a tie of two)."""
        if trace_correlation(self.prr.components.T, self.pfrr.components.T) > 1 - _ROUNDING:
            return replace(self.prr, selected=AGREEMENT)
        if abs(self.prr_correlation - self.pfrr_correlation) < _ROUNDING:
            return self.upfrr
        return self.prr if self.prr_correlation > self.pfrr_correlation else self.pfrr


def prr(regression: Regression, dimension: int) -> Span:
    return Span.orthogonal(eigen_descending(regression.total)[1][:, :dimension], "prr")


def pfrr(regression: Regression, dimension: int) -> Span:
    directions = [direction for direction, _ in islice(greedy_path(regression), dimension)]
    return Span.orthogonal(np.column_stack(directions), "pfrr")


def upfrr(regression: Regression, dimension: int) -> Span:
    return _span_of_weights(regression, regression.canonical()[1][:, :dimension], "upfrr")


def yoo_cook(regression: Regression, dimension: int) -> Span:
    root = inverse_root(regression.total)
    kernel = root.T @ root @ regression.effects.T @ regression.whitener
    return _span_of_weights(regression, np.linalg.svd(kernel, full_matrices=False)[0][:, :dimension], "yoo-cook")


def select(regression: Regression, dimension: int, correlation: str = "trace") -> PrincipalSelection:
    principal, fitted, referee = (method(regression, dimension) for method in (prr, pfrr, upfrr))
    closeness = [CORRELATIONS[correlation](span.components.T, referee.components.T) for span in (principal, fitted)]
    return PrincipalSelection(principal, fitted, referee, *closeness)


def greedy_path(regression: Regression) -> Iterator[tuple[Floats, float]]:
    """PFRR's orthonormal directions in turn, each with the objective J of the span so far."""
    residual = regression.residual
    # Eigenvectors of the fitted covariance beyond its rank are arbitrary, so they are no candidates.
    fitted = np.linalg.svd(regression.effects.T, full_matrices=False)[0]
    candidates = np.hstack([fitted, eigen_descending(regression.total)[1], eigen_descending(residual)[1]])
    # Gram-Schmidt in three inner products at once: the squared lengths that remain are the determinants' factors.
    images = np.stack(
        [candidates, np.linalg.cholesky(residual).T @ candidates, inverse_root(regression.total) @ candidates]
    )
    objective = 0.0
    for _ in range(regression.n_responses):
        lengths = np.einsum("kij,kij->kj", images, images)
        new = np.flatnonzero(lengths[0] > _ROUNDING)
        steps = np.log(lengths[1, new] * lengths[2, new] / lengths[0, new] ** 2)
        best = new[steps.argmin()]
        objective += steps.min()
        taken = images[:, :, best] / np.sqrt(lengths[:, best, None])
        yield taken[0], float(objective)
        for _ in range(2):  # Twice keeps the directions orthogonal when candidates are nearly parallel.
            images -= taken[:, :, None] * (taken[:, None, :] @ images)


def _span_of_weights(regression: Regression, scoring: Floats, selected: str) -> Span:
    return Span.oblique(regression.total @ scoring, scoring, selected).on_principal_axes(regression.effects)
