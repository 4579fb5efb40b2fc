"""The marginal likelihood of a covariance matrix that lies somewhere between spherical and arbitrary.

A few leading eigenvalues, the spikes, are free. The rest have an inverse Wishart prior about a multiple of the
identity, with ν degrees of freedom from a short grid that ends in the sphere itself. Its posterior adds a ridge to
the sample covariance, which is what lets the responses outnumber the rows.
"""

import math
from dataclasses import dataclass

import numpy as np

from indexspan.numerics.arrays import Floats
from indexspan.numerics.parallel import compiled

# ν as a multiple of the order of the matrix, and its prior probability.
_FREEDOMS = (1.0, 1.5, 3.0, 8.0, 30.0, 1e4)
_PRIOR = (0.2, 0.15, 0.1, 0.1, 0.05, 0.4)
_SPIKES = (0, 1, 2, 3, 4, 6, 9, 14, 20, 30, 50)
# The width of the flat prior on the logarithm of each free variance.
LOG_VARIANCE_RANGE = 5.0
# The same for a parameter of the pattern that a covariance is shrunk towards.
_PATTERN_RANGE = 3.0
_ROUNDING = 1e-11


@dataclass(frozen=True)
class Spectrum:
    """For m covariances of order k: the log `evidence` (m,), and the posterior's eigenvalues `values` (m, k).

    Without spikes, the posterior would be `factor` (m,) times the sum of the sample covariance and `ridge` (m,).
    """

    evidence: Floats
    values: Floats
    ridge: Floats
    factor: Floats

    @classmethod
    def of_eigenvalues(cls, values: Floats, size: float) -> "Spectrum":
        """From ascending positive eigenvalues (m, k). The evidence omits the log 2π terms that all models share."""
        posterior, scalars = np.zeros_like(values), np.zeros((3, len(values)))
        _weigh(np.ascontiguousarray(values), float(size), posterior, scalars)
        return cls(scalars[0], posterior, scalars[1], scalars[2])

    @property
    def log_range(self) -> Floats:
        return np.log(self.values[:, -1] / self.values[:, 0])

    @property
    def even(self) -> list[bool]:
        """Whether each covariance is a sphere for practical purposes."""
        return (self.log_range < 0.25).tolist()


def parameter_cost(size: float) -> float:
    """What a fitted parameter with the information `size` / 2 takes from the log evidence, by Laplace's method."""
    return math.log(size / (4 * math.pi)) / 2 + math.log(_PATTERN_RANGE)


@compiled
def _best_ridge(values: Floats, copies: int, share: float) -> float:
    """The κ at which the mean of κ/(value + κ) is `share`, by Newton's method from below.

    Here and below, the least of the `values` has `copies` more, so that many zeros cost no more than one.
    """
    ridge, least = 0.0, values[0]
    for _ in range(200):
        level, slope = copies * least / (least + ridge), copies * least / (least + ridge) / (least + ridge)
        for value in values:
            inverse = 1 / (value + ridge)
            level += value * inverse
            slope += value * inverse * inverse
        # Newton on the reciprocal of the level is exact for equal values.
        step = level * (level / ((1 - share) * (len(values) + copies)) - 1) / slope
        ridge += step
        if step <= 1e-6 * ridge:
            break
    return ridge


@compiled
def _bulk_evidence(values: Floats, copies: int, size: float, freedom: float) -> tuple[float, float]:
    """The inverse Wishart evidence, with Laplace's integral over its scale, and the ridge at that scale."""
    k, share = len(values) + copies, freedom / (freedom + size)
    ridge = _best_ridge(values, copies, share)
    evidence = -math.log(LOG_VARIANCE_RANGE) - math.log(k * size * share / (4 * math.pi)) / 2
    logs = copies * math.log1p(values[0] / ridge)
    for value in values:
        logs += math.log1p(value / ridge)
    evidence += (
        _log_gamma_ratio(k, size, freedom) - (k * size * math.log(size * ridge / 2) + (size + freedom) * logs) / 2
    )
    return evidence, ridge


@compiled
def _log_gamma_ratio(k: int, size: float, freedom: float) -> float:
    """The log of Γₖ((freedom + size)/2) over Γₖ(freedom/2). The product telescopes where k is the larger."""
    total = 0.0
    if k <= size + 1:
        for j in range(k):
            total += math.lgamma((size + freedom - j) / 2) - math.lgamma((freedom - j) / 2)
        return total
    for i in range(math.ceil(size)):
        top = freedom + i + 1
        total += min(size - i, 1.0) * (math.lgamma(top / 2) - math.lgamma((top - k) / 2))
    return total


@compiled
def _with_full_rank(values: Floats, zeros: int, size: float) -> Floats:
    """Ascending eigenvalues with as many above zero as `size` rows would give, and the same sum.

    With more responses than rows, each direction that is fitted leaves one more exact zero. That is no evidence of a
    tiny variance, though the likelihood would grow without bound on it.
    """
    missing = min(zeros, round(size) - (len(values) - zeros))
    if missing <= 0 or zeros >= len(values):
        return values
    filled = values.copy()
    filled[zeros - missing : zeros] = values[zeros]
    return filled * (values.sum() / filled.sum())


@compiled
def _spike_evidence(values: Floats, copies: int, j: int, size: float) -> float:
    """Laplace's integral over eigenvalue j and over its direction among the smaller ones."""
    evidence = -size * (math.log(values[j]) + 1) / 2 - math.log(LOG_VARIANCE_RANGE) - math.log(size / (4 * math.pi)) / 2
    smaller = j + copies
    mean = (values[:j].sum() + copies * values[0]) / smaller
    # With few rows, the smaller eigenvalues spread far beyond the true ones, and their mean is a better guide.
    doubt = smaller / (smaller + size)
    for i in range(j):
        ratio = values[j] / ((1 - doubt) * values[i] + doubt * mean)
        cost = math.log1p(size * (ratio + 1 / ratio - 2) * math.e / (smaller + 1)) / 2
        evidence -= cost if i else (1 + copies) * cost
    return evidence


@compiled
def _log_spike_prior(spikes: int) -> float:
    """Fewer spikes are likelier, and the first few may come in any order."""
    return math.lgamma(min(spikes, 4) + 1) - math.log(1 + spikes)


@compiled
def _weigh(values: Floats, size: float, posterior: Floats, scalars: Floats) -> None:
    """Fill in `Spectrum`'s values, and its evidence, ridge and factor as the rows of `scalars`."""
    m, k = values.shape
    logs, ridges = np.empty((len(_SPIKES), len(_PRIOR))), np.empty((len(_SPIKES), len(_PRIOR)))
    for row in range(m):
        spiked, bulk, n_tried, top, plain_top = 0.0, k, 0, -np.inf, -np.inf
        zeros = np.searchsorted(values[row], _ROUNDING * values[row, -1])
        # A rank far below the number of rows is the data's own.
        zeros = zeros if 2 * (k - zeros) > size else 0
        copies = max(zeros - math.ceil(size) - 1, 0)
        distinct = values[row, copies:]
        for spikes in _SPIKES:
            if spikes >= k or (spikes and 3 * spikes > size):
                break
            while bulk > k - spikes:
                bulk -= 1
                spiked += _spike_evidence(distinct, copies, bulk - copies, size)
            rest = _with_full_rank(distinct[: bulk - copies], zeros - copies, size)
            for g in range(len(_PRIOR)):
                evidence, ridges[n_tried, g] = _bulk_evidence(rest, copies, size, _FREEDOMS[g] * bulk)
                logs[n_tried, g] = evidence + spiked + math.log(_PRIOR[g]) + _log_spike_prior(spikes)
                top = max(top, logs[n_tried, g])
            plain_top = plain_top if spikes else top
            n_tried += 1
        total, plain, factor, floor = 0.0, 0.0, 0.0, 0.0
        for s in range(n_tried):
            bulk = k - _SPIKES[s]
            for g in range(len(_PRIOR)):
                chance, kept = math.exp(logs[s, g] - top), size / (size + _FREEDOMS[g] * bulk)
                total += chance
                for j in range(k):
                    posterior[row, j] += chance * (
                        kept * (values[row, j] + ridges[s, g]) if j < bulk else values[row, j]
                    )
                if s == 0:
                    chance = math.exp(logs[s, g] - plain_top)
                    plain, factor, floor = plain + chance, factor + chance * kept, floor + chance * kept * ridges[s, g]
        for j in range(k):
            posterior[row, j] /= total
        scalars[0, row], scalars[1, row], scalars[2, row] = top + math.log(total), floor / factor, factor / plain
