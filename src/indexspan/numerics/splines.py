"""Natural cubic splines, in a basis whose roughness is the sum of the squared coefficients past the first two."""

import numpy as np
from scipy.special import ndtr, ndtri

from indexspan.numerics.arrays import Floats
from indexspan.numerics.curve import Curve
from indexspan.numerics.parallel import compiled

LINE = Curve(np.array([-1.0, 1.0]), np.array([[1.0, -1.0], [1.0, 1.0]]), np.array([[0.0, 1.0], [0.0, 1.0]]))


def quantile_knots(points: Floats, count: int) -> Floats:
    """At most `count` quantiles, evenly spaced in normal scores so that the tails have knots too. Ties merge."""
    ordered, n = np.sort(points), len(points)
    levels = ndtr(np.linspace(-1, 1, count) * -ndtri(min(max(1.5 / n, 5e-4), 0.2)))
    knots = np.interp(levels * n - 0.5, np.arange(n), ordered)
    if not knots[-1] - knots[0] > 1e-9 * (ordered[-1] - ordered[0]):
        return np.array([ordered[0] - 1, ordered[-1] + 1])
    return knots[np.diff(knots, prepend=-np.inf) > 1e-4 * (knots[-1] - knots[0])]


def natural_basis(knots: Floats) -> Curve:
    """A constant, the variable itself, and one bend for each inner knot. All are straight beyond the knots."""
    return Curve(knots, *_integrate_hats(knots))


def rising_conditions(basis: Curve) -> Floats:
    """Rows R such that a spline with R @ coef ≥ 0 never falls: the Bernstein coefficients of its derivative."""
    chords = np.diff(basis.values, axis=0) / np.diff(basis.knots)[:, None]
    return np.vstack([basis.slopes, 3 * chords - basis.slopes[:-1] - basis.slopes[1:]])


@compiled
def _integrate_hats(knots: Floats) -> tuple[Floats, Floats]:
    """Each bend's second derivative is a hat on its knot. It is zero on the side of the middle, for conditioning."""
    count = len(knots)
    values, slopes = np.zeros((count, count)), np.zeros((count, count))
    values[:, 0], values[:, 1], slopes[:, 1] = 1.0, knots, 1.0
    for k in range(1, count - 1):
        side = 1 if 2 * k >= count else -1
        near, far = abs(knots[k] - knots[k - side]), abs(knots[k + side] - knots[k])
        height = ((near + far) / 2) ** -0.5
        values[k, k + 1], slopes[k, k + 1] = height * near * near / 6, side * height * near / 2
        for j in range(k + side, count if side > 0 else -1, side):
            distance = abs(knots[j] - knots[k])
            values[j, k + 1] = height * (near * near - far * far + 3 * (near + far) * distance) / 6
            slopes[j, k + 1] = side * height * (near + far) / 2
    return values, slopes
