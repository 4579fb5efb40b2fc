"""How the size of errors varies with the predictors.

Spurious findings rest on a few far rows, so this model is log-linear and carries on into the tails, where a smoother
would level off.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, fdtri

from indexspan.numerics.arrays import Floats, Ints

_FARTHEST = 4.0
_LARGEST_RATIO = 6.0
_STEPS = 5
_LEVEL = 0.05
# No row is trusted to be more precise than this.
_LEAST_SPREAD = 0.25


@dataclass(frozen=True)
class ErrorSpread:
    """c relative scales, whose logs are linear in standardised predictors z and in the distances from their centre:
    overall, and along each of `directions`. `coef` is (features, c), and the scales' squares average about 1."""

    directions: Floats
    coef: Floats
    intercept: Floats

    def __call__(self, z: Floats) -> Floats:
        return np.maximum(np.exp(_features(z, self.directions) @ self.coef + self.intercept), _LEAST_SPREAD)


def fit_error_spread(
    z: Floats, errors: Floats, directions: Floats, weights: Floats | None = None, clusters: Ints | None = None
) -> ErrorSpread | None:
    """The gamma regression of the size of each column of `errors` (n, c), shrunk by what chance would explain.

    None unless some column is clearly heteroscedastic.
    """
    w = np.ones(len(z)) if weights is None else weights / weights.mean()
    features, sizes = _features(z, directions), np.abs(errors)
    centred, k = features - w @ features / len(w), features.shape[1]
    solver = np.linalg.inv((centred.T * w) @ centred + np.eye(k)) @ (centred.T * w)
    coef = np.zeros((k, sizes.shape[1]))
    for _ in range(_STEPS):
        coef += solver @ _surprises(sizes, centred @ coef, w)
    fitted = centred @ coef
    surprises, evidence = _surprises(sizes, fitted, w), w @ fitted**2
    noise = w**2 @ surprises**2 / len(w)
    if clusters is not None:
        pulls = (fitted * surprises).T * w
        sums = np.array([np.bincount(clusters, column) for column in pulls])
        noise *= np.maximum(np.sum(sums**2, axis=1) / (np.sum(pulls**2, axis=1) + 1e-300), 1)
    # The fit takes up part of each unit's surprise.
    units = len(z) if clusters is None else clusters.max() + 1
    free = max(units - k - 1, units / 4)
    noise *= units / free
    if np.all(evidence <= k * fdtri(k, free, 1 - _LEVEL / len(evidence)) * noise):
        return None
    coef *= np.sqrt(np.maximum(evidence - chdtri(k, _LEVEL) * noise, 0) / (evidence + 1e-300))
    return ErrorSpread(directions, coef, -np.log(w @ np.exp(2 * features @ coef) / len(w)) / 2)


def _features(z: Floats, directions: Floats) -> Floats:
    columns = np.column_stack([z, np.sqrt(np.mean(z * z, axis=1)), np.abs(z @ directions.T)])
    return np.clip(columns, -_FARTHEST, _FARTHEST)


def _surprises(sizes: Floats, log_spread: Floats, w: Floats) -> Floats:
    """By what share each size exceeds its fit, bounded so that an outlier cannot steer."""
    ratios = sizes * np.exp(-log_spread)
    ratios = np.minimum(ratios * (len(w) / (w @ ratios + 1e-100)), _LARGEST_RATIO)
    return ratios - w @ ratios / len(w)
