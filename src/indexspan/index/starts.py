"""Informed guesses at the direction, as unit rows, from whitened predictors z and a centred response."""

from collections.abc import Callable

import numpy as np

from indexspan.numerics.arrays import Floats

_SLICES = 6
_WAVES = 600
_WAVE_ROWS = 1000


def moment_starts(z: Floats, y: Floats, w: Floats) -> Floats:
    """Least squares for a trend, then the two extreme principal Hessian directions for a symmetric link."""
    slope, residuals = _detrend(z, y, w)
    axes = np.linalg.eigh(z.T @ (z * (w * residuals)[:, None]))[1]
    return _unit_rows(np.stack([slope, axes[:, -1], axes[:, 0]]))


def sliced_starts(z: Floats, y: Floats, w: Floats) -> Floats:
    """The directions in which slices of the response differ most, in mean (SIR) and in variance (SAVE)."""
    labels = np.searchsorted(np.sort(y)[len(y) * np.arange(1, _SLICES) // _SLICES], y)
    overall = z.T @ (z * w[:, None]) / w.sum()
    means, variances = np.zeros((2, *overall.shape))
    for label in np.unique(labels):
        members, weights = z[labels == label], w[labels == label]
        total = weights.sum()
        mean = weights @ members / total
        gap = overall - members.T @ (members * weights[:, None]) / total
        means += total * np.outer(mean, mean)
        variances += total * gap @ gap
    return np.linalg.eigh(np.stack([means, variances]))[1][:, :, -1]


def wave_starts(z: Floats, y: Floats, w: Floats, count: int, rng: np.random.Generator) -> Floats:
    """The peaks of the response's periodogram over frequency vectors, which find links that oscillate."""
    z, y, w = z[:_WAVE_ROWS], y[:_WAVE_ROWS], w[:_WAVE_ROWS]
    n, p = z.shape
    # Random vectors are drawn in a frame built from the rows, so the columns' order and units cannot matter.
    frame, triangle = np.linalg.qr(z.T @ rng.standard_normal((n, p)))
    frame *= np.where(np.diag(triangle) < 0, -1, 1)
    waves = _unit_rows(rng.standard_normal((_WAVES, p)) @ frame.T) * rng.uniform(1, 4.5, (_WAVES, 1))
    signal = w * _detrend(z, y, w)[1]
    climb = _periodogram_step(z, signal)
    for survivors in (1, 1, 1, 1, 2, 2, 2, 2):
        waves, power = climb(waves)
        waves = waves[np.argsort(-power)[: len(waves) // survivors]]
    peaks: list[Floats] = []
    for direction in _unit_rows(waves):
        if len(peaks) < count and all(abs(direction @ peak) < 0.9 for peak in peaks):
            peaks.append(direction)
    return np.array(peaks)


def _periodogram_step(z: Floats, signal: Floats) -> Callable[[Floats], tuple[Floats, Floats]]:
    """A step up the log periodogram, which lands on the peak when z is Gaussian, and the power before the step."""
    # Single precision is ample for a guess, and its sines are several times as fast.
    columns = z.T.astype(np.float32, order="C")
    weighted = (np.column_stack([np.ones(len(z)), z]) * signal[:, None]).astype(np.float32)

    def climb(waves: Floats) -> tuple[Floats, Floats]:
        phases = waves.astype(np.float32) @ columns
        real, imaginary = (np.cos(phases) @ weighted).astype(float), (np.sin(phases) @ weighted).astype(float)
        power = real[:, 0] ** 2 + imaginary[:, 0] ** 2 + 1e-30
        step = (imaginary[:, :1] * real[:, 1:] - real[:, :1] * imaginary[:, 1:]) / power[:, None]
        return waves + step / np.maximum(1, np.linalg.norm(step, axis=1, keepdims=True)), power

    return climb


def _detrend(z: Floats, y: Floats, w: Floats) -> tuple[Floats, Floats]:
    design = np.column_stack([z, np.ones(len(z))])
    weighted = design.T * w
    coefficients = np.linalg.solve(weighted @ design + 1e-9 * np.eye(len(weighted)), weighted @ y)
    return coefficients[:-1], y - design @ coefficients


def _unit_rows(vectors: Floats) -> Floats:
    """A row of zeros, as from a response with no trend at all, becomes a diagonal."""
    vectors = vectors + 1e-100
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
