"""The evidence that errors follow one of the simple patterns of repeated measurements, in whatever order they come."""

import numpy as np

from indexspan.models.reduction.charts import positive
from indexspan.models.reduction.spectrum import Spectrum, parameter_cost
from indexspan.numerics.arrays import Floats, Ints

_MOST_CORRELATION = 1 - 1e-6


def pattern_evidence(correlations: Floats, size: float) -> float:
    """The log evidence of `correlations` (r, r) under a prior about a serial or an exchangeable pattern."""
    r = len(correlations)
    whiten = np.stack([_serial_whitener(correlations), _exchangeable_whitener(correlations)])
    innovations = positive(np.asarray(np.linalg.eigvalsh(whiten @ correlations @ whiten.mT)))
    evidence = Spectrum.of_eigenvalues(innovations, size).evidence + size * np.linalg.slogdet(whiten)[1]
    # The serial strength rests on all r − 1 links, and its tree is one of r^(r − 2).
    costs = [parameter_cost(2 * size * (r - 1)) + (r - 2) * np.log(r), parameter_cost(size)]
    return float(np.logaddexp(*(evidence - costs)))


def _serial_whitener(correlations: Floats) -> Floats:
    """Each error follows one neighbour in a tree, all equally strongly. Without branches, that is an AR(1) series."""
    children, parents = _strongest_tree(np.abs(correlations))
    links = correlations[children, parents]
    strength = min(np.abs(links).mean(), _MOST_CORRELATION)
    whiten = np.eye(len(correlations))
    whiten[children, parents] = -strength * np.sign(links)
    whiten[children] /= np.sqrt(1 - strength**2)
    return whiten


def _exchangeable_whitener(correlations: Floats) -> Floats:
    """All pairs have one correlation, as under a random intercept."""
    r = len(correlations)
    common = np.clip((correlations.sum() - np.trace(correlations)) / (r * (r - 1)), 0, _MOST_CORRELATION)
    level = np.full((r, r), 1 / r)
    return (np.eye(r) - level) / np.sqrt(1 - common) + level / np.sqrt(1 + (r - 1) * common)


def _strongest_tree(strengths: Floats) -> tuple[Ints, Ints]:
    """The r − 1 links of the maximum spanning tree, by Prim's algorithm, as children and their parents."""
    r = len(strengths)
    parents, best, outside = np.zeros(r, dtype=np.int64), strengths[0].copy(), np.arange(r) > 0
    for _ in range(r - 2):
        joined = np.argmax(np.where(outside, best, -1))
        outside[joined] = False
        closer = outside & (strengths[joined] > best)
        parents[closer], best[closer] = joined, strengths[joined, closer]
    return np.arange(1, r), parents[1:]
