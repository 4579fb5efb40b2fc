"""The simulation study of Choi and Kang (2010), with bias, mean squared error, coverage and the defaults added."""

import numpy as np

from indexspan.errors import InputError
from indexspan.models.average_derivative.estimation import estimate_derivatives
from indexspan.models.average_derivative.result import DerivativeSettings
from indexspan.models.single_index.estimators import SingleIndexRegressor
from indexspan.numerics.arrays import Floats
from indexspan.studies import designs, runner
from indexspan.studies.choi_report import OFFSETS, report, wade_name
from indexspan.studies.scoring import Measures, by_coefficient, score_index

__all__ = ["REPLICATES", "report", "simulate"]

REPLICATES = 200

_SETTINGS: list[dict[str, object]] = [
    {"model": [1, 2], "n": [50, 100, 200, 400], "error": None, "link": "linear"},
    {"model": [3, 4], "n": 200, "error": ["i", "ii", "iii"], "link": "linear"},
    # A linear link hides what the estimators are for, so four curved settings are added to the paper's.
    {"link": ["sigmoid", "square"], "model": [2, 3], "n": 200},
]


def simulate(replicates: int = REPLICATES, *, random_state: int = 0, n_jobs: int | None = -1) -> runner.Results:
    """Fit the paper's estimators, the default ones and ordinary least squares in every setting."""
    return runner.run(
        designs.choi2010, _SETTINGS, _score, replicates=replicates, random_state=random_state, n_jobs=n_jobs
    )


def _score(draw: designs.Draw) -> dict[str, runner.Outcome]:
    published = SingleIndexRegressor(
        kernel="gaussian4", degree=0, weighting="equal", trim=0, normalize="unit", n_jobs=1
    )
    default = SingleIndexRegressor(normalize="unit", n_jobs=1)
    outcomes: dict[str, runner.Outcome] = {
        "ols": _least_squares(draw),
        "sls-default": _semiparametric(default.fit(draw.x, draw.y), draw.truth),
        "wade-default": runner.attempt(_default_derivative, draw),
        "sls": _semiparametric(published.fit(draw.x, draw.y), draw.truth),
    }
    for offset in OFFSETS:
        outcomes[wade_name(offset)] = runner.attempt(_published_derivative, draw, published.bandwidth_ + offset)
    return outcomes


def _least_squares(draw: designs.Draw) -> Measures:
    """The benchmark that knows the link to be linear, with White's covariance."""
    x, y = draw.x - draw.x.mean(axis=0), draw.y - draw.y.mean()
    inverse = np.linalg.pinv(x)
    slope = inverse @ y
    influence = inverse * (y - x @ slope)
    return _measures(slope, influence @ influence.T * len(y) / (len(y) - len(slope) - 1), draw.truth)


def _semiparametric(model: SingleIndexRegressor, truth: Floats) -> Measures:
    # The index has no scale of its own, so it takes the truth's.
    scale = np.copysign(np.linalg.norm(truth), model.coef_ @ truth)
    return {**_measures(scale * model.coef_, scale**2 * model.cov_, truth), "bandwidth": model.bandwidth_}


def _default_derivative(draw: designs.Draw) -> Measures:
    slope = estimate_derivatives(draw.x, draw.y, DerivativeSettings()).slope
    return _measures(slope.value, slope.covariance, draw.truth)


def _published_derivative(draw: designs.Draw, bandwidth: float) -> Measures:
    """δ̂ over the mean density, with the paper's variance, which treats that density as known."""
    if bandwidth <= 0:
        raise InputError("the offset leaves no bandwidth")
    settings = DerivativeSettings(order=4, bandwidth=np.array([bandwidth]), small_bandwidth=False)
    fit = estimate_derivatives(draw.x, draw.y, settings)
    measures = _measures(fit.density_slope.value, fit.delta.covariance / fit.mean_density**2, draw.truth)
    return {**measures, **by_coefficient("iv_slope", fit.slope.value)}


def _measures(slope: Floats, cov: Floats, truth: Floats) -> Measures:
    """The estimate on its own scale, as the paper compares them, and then on the common one."""
    own_scale = by_coefficient("slope", slope) | by_coefficient("slope_variance", np.diag(cov))
    return {**own_scale, **score_index(slope, cov, truth)}
