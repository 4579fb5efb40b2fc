"""The formula functions that learn from the training rows, and apply what they learned to any rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from indexspan.errors import InputError
from indexspan.numerics.arrays import Floats

State = Sequence[float]


@dataclass(frozen=True)
class Recipe:
    """`learn(x, frequencies, *settings)` gives the state for `apply(x, state, *settings)`.

    `settings` maps the names of the further arguments to their defaults. A recipe that has any is a basis,
    with as many columns as its first setting.
    """

    learn: Callable[..., State]
    apply: Callable[..., Floats]
    settings: Mapping[str, int] = field(default_factory=dict)


def _require_distinct(function: str, x: Floats, least: int) -> None:
    if len(np.unique(x[:1000])) < least and len(np.unique(x)) < least:
        raise InputError(f"{function}() needs at least {least} distinct finite values here")


def _learn_center(x: Floats, frequencies: Floats) -> State:
    _require_distinct("center", x, 1)
    return np.average(x, weights=frequencies), 1.0


def _learn_scale(x: Floats, frequencies: Floats) -> State:
    _require_distinct("scale", x, 2)
    mean = np.average(x, weights=frequencies)
    return mean, np.sqrt(frequencies @ (x - mean) ** 2 / (frequencies.sum() - 1))


def _standardise(x: Floats, state: State) -> Floats:
    return (x - state[0]) / state[1]


def _learn_poly(x: Floats, frequencies: Floats, degree: int) -> State:
    """The centres and the squared norms of the three-term recurrence."""
    _require_distinct("poly", x, degree + 1)
    lower, current = np.zeros_like(x), np.ones_like(x)
    centres, norms = [], [frequencies.sum()]
    for k in range(degree):
        centres.append(frequencies @ (x * current**2) / norms[k])
        lower, current = current, (x - centres[k]) * current - norms[k] / norms[k - 1] * lower
        norms.append(frequencies @ current**2)
    return centres + norms


def _apply_poly(x: Floats, state: State, degree: int) -> Floats:
    from formulaic.transforms import poly

    return np.asarray(poly(x, degree, _state={"alpha": state[:degree], "norms2": state[degree:]})).T


def _quantiles(x: Floats, frequencies: Floats, shares: Floats) -> Floats:
    """`np.quantile` of the repeated rows, but halfway to the next value where that would be one row's own."""
    values, inverse = np.unique(x, return_inverse=True)
    counts = np.bincount(inverse, frequencies)
    ends = np.cumsum(counts)
    ranks = shares * (ends[-1] - 1)
    below, above = (np.searchsorted(ends, whole(ranks.round(6)), side="right") for whole in (np.floor, np.ceil))
    is_own = (below == above) & (counts[below] == 1)
    above = np.minimum(above + is_own, len(values) - 1)
    return values[below] + np.where(is_own, 0.5, ranks % 1) * (values[above] - values[below])


def _round_up(distance: float) -> float:
    """
    >>> _round_up(937_654.32), _round_up(20.0)
    (1000000.0, 30.0)
    """
    step = 10.0 ** np.floor(np.log10(distance))
    return float((np.floor(distance / step) + 1) * step)


def _learn_spline(x: Floats, frequencies: Floats, df: int, degree: int) -> State:
    if df < degree:
        raise InputError(f"bs() needs df of at least its degree, {degree}")
    _require_distinct("bs", x, df + 1)
    inner = _quantiles(x, frequencies, np.linspace(0, 1, df - degree + 2)[1:-1])
    if np.any(np.diff([x.min(), *inner, x.max()]) <= 0):
        raise InputError(f"bs() finds too many tied values to place its knots for df={df}; lower df")
    # The extremes are someone's values. Any end knots beyond them give the same curves.
    mean = np.average(x, weights=frequencies)
    knots = [mean - _round_up(mean - x.min()), *inner, mean + _round_up(x.max() - mean)]
    return np.pad(knots, degree, mode="edge").tolist()


def _apply_spline(x: Floats, state: State, df: int, degree: int) -> Floats:
    from scipy.interpolate import BSpline

    # The first basis function is left out, since together they sum to a constant.
    return BSpline(state, np.eye(df + 1)[:, 1:], degree)(x).T


TRANSFORMS = {
    "center": Recipe(_learn_center, _standardise),
    "scale": Recipe(_learn_scale, _standardise),
    "poly": Recipe(_learn_poly, _apply_poly, {"degree": 1}),
    "bs": Recipe(_learn_spline, _apply_spline, {"df": 3, "degree": 3}),
}
