"""Coordinates about candidate spans, in which their likelihood is searched and its curvature measured."""

from dataclasses import dataclass

import numpy as np

from indexspan.models.reduction.descent import descend
from indexspan.numerics.arrays import Floats
from indexspan.numerics.subspaces import orthonormal


@dataclass(frozen=True)
class Charts:
    """For m spans at once: orthonormal `axes` (m, r, r) whose first d columns are the span, and whose others are the
    principal axes of a covariance across it, with the variances `across` (m, r − d)."""

    axes: Floats
    across: Floats

    @classmethod
    def about(cls, bases: Floats, covariance: Floats) -> "Charts":
        d = bases.shape[-1]
        axes = np.linalg.qr(bases, mode="complete")[0]
        across, turn = np.linalg.eigh(axes[..., d:].mT @ covariance @ axes[..., d:])
        axes[..., d:] = axes[..., d:] @ turn
        return cls(axes, positive(across))

    @property
    def spans(self) -> Floats:
        return self.axes[..., : -self.across.shape[-1]]

    def descend(self, matrices: Floats, variances: Floats, weights: Floats, steps: int) -> Floats:
        """Orthonormal bases at the minima of `descend`'s objective; `matrices` is (m, 2, r, r) or (2, r, r)."""
        local = self.axes.mT[:, None] @ matrices @ self.axes[:, None]
        ends = [descend(*problem, steps) for problem in zip(local, variances, weights, strict=True)]
        return orthonormal(self.axes @ np.array(ends))


def information(signal: Floats, across: Floats, noise: Floats | None = None) -> Floats:
    """One row's Fisher information (m, r − d, d, d) about tilting each span towards each axis across it.

    `signal` (m, d, d) is the covariance of the scores' mean, which always informs. Under a block structure the errors
    do too, as far as their covariance `noise` (m, d, d) within the span differs from their variances across it.
    """
    variance = across[:, :, None, None]
    if noise is None:
        return signal[:, None] / variance
    return (signal + noise)[:, None] / variance + np.linalg.inv(noise)[:, None] * variance - 2 * np.eye(noise.shape[-1])


def posterior_tilts(information: Floats, prior: float) -> Floats:
    """The inverse of the `information` (..., d, d), with a `prior` precision that keeps flat directions finite."""
    return np.asarray(np.linalg.inv(information + prior * np.eye(information.shape[-1])))


def positive(eigenvalues: Floats) -> Floats:
    """Ascending eigenvalues, with those lost in rounding raised to its level."""
    return np.maximum(eigenvalues, 1e-15 * eigenvalues[..., -1:] + 1e-300)
