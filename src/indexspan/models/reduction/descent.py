"""Quasi-Newton descent over subspaces, for the envelope's objective and its regularised form.

For an orthonormal G the objective is log det(GᵀAG) + w log det(GᵀRG). With A = S⁻¹, R = S_res and w = 1 it is the
envelope's J. The search runs in the chart G = [I; K] about its start.
"""

import numpy as np

from indexspan.numerics.arrays import Floats
from indexspan.numerics.parallel import compiled

_MEMORY = 12
_LONGEST_STEP = 0.5


@compiled
def _invert(matrix: Floats) -> tuple[Floats, float]:
    """The inverse and log determinant of a small positive definite matrix, by sweeping."""
    inverse, log_det = matrix.copy(), 0.0
    d = len(matrix)
    for k in range(d):
        pivot = inverse[k, k]
        log_det += np.log(pivot)
        inverse[k, k] = 1.0
        for j in range(d):
            inverse[k, j] /= pivot
        for i in range(d):
            if i != k:
                factor = inverse[i, k]
                inverse[i, k] = 0.0
                for j in range(d):
                    inverse[i, j] -= factor * inverse[k, j]
    return inverse, log_det


@compiled
def _blend(a: float, first: Floats, b: float, second: Floats) -> Floats:
    """a · first + b · second, which compiles far sooner as a loop than as array expressions."""
    result = np.empty_like(first)
    for i in range(first.shape[0]):
        for j in range(first.shape[1]):
            result[i, j] = a * first[i, j] + b * second[i, j]
    return result


@compiled
def _inner(first: Floats, second: Floats) -> float:
    total = 0.0
    for i in range(first.shape[0]):
        for j in range(first.shape[1]):
            total += first[i, j] * second[i, j]
    return total


@compiled
def _objective(g: Floats, matrices: Floats, weight: float) -> tuple[float, Floats]:
    """Half the objective at the span of any full-rank g, and its gradient in g."""
    ag, rg = matrices[0] @ g, matrices[1] @ g
    gram_inverse, gram_log = _invert(g.T @ g)
    total_inverse, total_log = _invert(g.T @ ag)
    noise_inverse, noise_log = _invert(g.T @ rg)
    gradient = _blend(1.0, _blend(1.0, ag @ total_inverse, weight, rg @ noise_inverse), -1 - weight, g @ gram_inverse)
    return (total_log + weight * noise_log - (1 + weight) * gram_log) / 2, gradient


@compiled
def _direction(gradient: Floats, variances: Floats, moves: Floats, changes: Floats, n_kept: int) -> Floats:
    """The limited-memory BFGS step, built on `variances` (r − d, d, d) as the inverse curvature of each row of K."""
    r, d = gradient.shape
    factors = np.empty(_MEMORY)
    recent = range(max(0, n_kept - _MEMORY), n_kept)
    for back in range(len(recent)):
        k = (n_kept - 1 - back) % _MEMORY
        factors[k] = _inner(moves[k], gradient) / _inner(moves[k], changes[k])
        gradient = _blend(1.0, gradient, -factors[k], changes[k])
    step = np.zeros((r, d))
    for row in range(d, r):
        for i in range(d):
            for j in range(d):
                step[row, i] += variances[row - d, i, j] * gradient[row, j]
    for index in recent:
        k = index % _MEMORY
        step = _blend(1.0, step, factors[k] - _inner(changes[k], step) / _inner(moves[k], changes[k]), moves[k])
    return step


@compiled
def descend(matrices: Floats, variances: Floats, weight: float, most_steps: int) -> Floats:
    """A basis (r, d) at a local minimum, from the first d coordinates. `matrices` (2, r, r) holds A and R."""
    r, d = matrices.shape[1], variances.shape[1]
    g = np.zeros((r, d))
    for i in range(d):
        g[i, i] = 1.0
    moves, changes, n_kept = np.empty((_MEMORY, r, d)), np.empty((_MEMORY, r, d)), 0
    value, gradient = _objective(g, matrices, weight)
    for _ in range(most_steps):
        step = _direction(gradient, variances, moves, changes, n_kept)
        slope = _inner(step, gradient)
        if not slope > 1e-22 or _inner(g, g) > 4 * d:
            break
        length = min(1.0, _LONGEST_STEP / np.sqrt(_inner(step, step)))
        while True:
            trial = _blend(1.0, g, -length, step)
            trial_value, trial_gradient = _objective(trial, matrices, weight)
            # Near the minimum the values are all rounding, and only the slope still tells a good step.
            if trial_value <= value - 1e-4 * length * slope or (
                slope < 1e-10 and abs(_inner(step, trial_gradient)) <= slope
            ):
                break
            length /= 3
            if length < 1e-9:
                return g
        if slope - _inner(step, trial_gradient) > 1e-3 * slope:
            k, n_kept = n_kept % _MEMORY, n_kept + 1
            for i in range(r):
                for j in range(d):
                    moves[k, i, j], changes[k, i, j] = -length * step[i, j], trial_gradient[i, j] - gradient[i, j]
        g, value, gradient = trial, trial_value, trial_gradient
    return g
