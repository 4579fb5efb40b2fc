"""The response envelope: the exact minimiser of J(G) = log det(GᵀS_res G) + log det(GᵀS⁻¹G)."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from indexspan.models.reduction.charts import Charts, information, posterior_tilts
from indexspan.models.reduction.published import greedy_path
from indexspan.models.reduction.regression import Regression, inverse_root
from indexspan.numerics.arrays import Floats
from indexspan.numerics.subspaces import complement, orthonormal

_ROUNDS = 12
_STEPS = 60
_EXTENSIONS = 3


def envelope_path(regression: Regression) -> Iterator[tuple[Floats, float]]:
    """The best orthonormal basis found at dimensions 1 to r − 1, each with its J.

    J has local minima. Each dimension starts from UPFRR, PFRR, the eigenvectors most related to the predictors, and
    the best few extensions of the envelope below it.
    """
    r, residual = regression.n_responses, regression.residual
    root = inverse_root(regression.total)
    matrices = np.stack([root.T @ root, residual])
    canonical = regression.total @ regression.canonical()[1]
    ranked = [related_eigenvectors(regression, np.linalg.eigh(m)[1]) for m in (regression.total, residual)]
    greedy, best = np.empty((r, 0)), np.empty((r, 0))
    for d, (direction, _) in enumerate(islice(greedy_path(regression), r - 1), start=1):
        greedy = np.column_stack([greedy, direction])
        starts = [greedy, *(vectors[:, :d] for vectors in ranked), *_extensions(best, regression, matrices)]
        if d <= canonical.shape[1]:
            starts.append(canonical[:, :d])
        best, objective = _minimise(orthonormal(np.array(starts)), regression, matrices)
        yield best, objective


def related_eigenvectors(regression: Regression, vectors: Floats) -> Floats:
    """The columns of `vectors`, in order of the share of their variance that the terms explain."""
    totals = np.einsum("ij,ij->j", vectors, regression.total @ vectors)
    shares = ((regression.effects @ vectors) ** 2).sum(axis=0) / (totals + 1e-12 * totals.max())
    return vectors[:, np.argsort(-shares)]


def _objectives(bases: Floats, matrices: Floats) -> Floats:
    return np.linalg.slogdet(bases.mT[:, None] @ matrices @ bases[:, None])[1].sum(axis=1)


def _extensions(basis: Floats, regression: Regression, matrices: Floats) -> Floats:
    """The bases that add to `basis` one of the best principal axes across it."""
    rest = complement(basis)
    axes = np.hstack([rest @ np.linalg.eigh(rest.T @ m @ rest)[1] for m in (regression.total, regression.residual)])
    gains = np.zeros(axes.shape[1])
    for matrix in matrices:
        reach = matrix @ basis
        left = matrix - reach @ np.linalg.solve(basis.T @ reach, reach.T)
        gains += np.log(np.abs(np.einsum("ij,ij->j", axes, left @ axes)))
    return np.array([np.column_stack([basis, axes[:, j]]) for j in np.argsort(gains)[: 2 * _EXTENSIONS]])


def _minimise(bases: Floats, regression: Regression, matrices: Floats) -> tuple[Floats, float]:
    """Descend from every start, redrawing the charts each round, and go on only with those that still gain."""
    objectives = _objectives(bases, matrices)
    moving = np.arange(len(bases))
    for _ in range(_ROUNDS):
        charts = Charts.about(bases[moving], regression.total)
        spans = charts.spans
        signal, noise = (spans.mT @ m @ spans for m in (regression.fitted, matrices[1]))
        variances = posterior_tilts(information(signal, charts.across, noise), 1e-3)
        bases[moving] = charts.descend(matrices, variances, np.ones(len(moving)), _STEPS)
        gains = objectives[moving] - _objectives(bases[moving], matrices)
        objectives[moving] -= gains
        moving = moving[(gains > 1e-12) & (objectives[moving] - objectives.min() <= 10 * gains)]
        if not len(moving):
            break
    return bases[objectives.argmin()], float(objectives.min())
