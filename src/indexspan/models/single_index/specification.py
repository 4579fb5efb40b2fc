"""Two score tests: was an index needed, and is one enough?"""

from dataclasses import replace

import numpy as np
from scipy.special import chdtrc, expit

from indexspan.inference.estimates import HypothesisTest
from indexspan.models.single_index.rows import alone
from indexspan.models.single_index.scoring import SCORE_SMOOTHER, score_bandwidth, smooth
from indexspan.models.single_index.training import Training
from indexspan.models.single_index.working import Working
from indexspan.numerics.arrays import Floats

_FEWEST_UNITS = 20
_TOO_FEW = f"it needs at least {_FEWEST_UNITS} independent rows or clusters"
_MOST_ROWS = 100_000
_MOST_PRODUCTS = 120
_RIDGES = 40
# The share of the level spent on the fitted index, which finds the links that a linear fit is blind to.
_SEARCHED_SHARE = 0.1


def linearity_test(training: Training) -> HypothesisTest:
    """Test the linear (or logit) model against a curved link, along its own index and along the fitted one."""
    rows, binary = training.rows, training.fit.binary
    null = "the log-odds are linear in the predictors" if binary else "the mean is linear in the predictors"
    if _count_units(training) < _FEWEST_UNITS:
        return HypothesisTest(null, reason=_TOO_FEW)
    design, n_index = np.column_stack([rows.x, np.ones(len(rows.y))]), training.fit.whitening.n_index
    coefficients, residuals, information = _fit_linear(design, rows.y, rows.w, binary)

    def along(features: Floats) -> tuple[float, float]:
        return _score_statistic(
            training, _orthonormal(_residualise(features, design, information), information), residuals, residuals
        )

    own_index, found_index = rows.x[:, :n_index] @ coefficients[:n_index], rows.x @ training.mean.direction
    own = along(_smooth_shapes(own_index))
    if not own[1]:
        return HypothesisTest(null, reason="the index takes too few values for a link to bend, or the fit is exact")
    statistic, df = along(_waves(found_index))
    # The search could fit noise with each free coefficient, and is charged twice over for each.
    found = statistic, df + 2 * (n_index - 1)
    candidates = [
        (float(chdtrc(df, statistic)) / share, statistic, df)
        for (statistic, df), share in ((own, 1 - _SEARCHED_SHARE), (found, _SEARCHED_SHARE))
        if df > 0
    ]
    p_value, statistic, df = min(candidates)
    return HypothesisTest(null, statistic, df, min(p_value, 1.0))


def single_index_test(training: Training, random_state: int | None) -> HypothesisTest:
    """Test the index against a general mean: do products of predictors, or ridges across them, explain residuals?"""
    null = "the mean depends on the predictors only through the fitted model's index"
    if training.rows.x.shape[1] == 1:
        return HypothesisTest(null, reason="with one predictor every mean is a single index")
    if _count_units(training) < _FEWEST_UNITS:
        return HypothesisTest(null, reason=_TOO_FEW)
    if len(training.rows.y) > _MOST_ROWS:
        training = replace(training, rows=training.rows.take(np.argsort(_scramble(training.rows.x))[:_MOST_ROWS]))
    fit = training.fit
    scores, block = training.scores(Working(fit.working.odds, fit.working.spread))
    (slopes, residuals), left_out = scores.at(block), scores.influence(block, training.clustered)[1]
    features = _departures(block.rows.x, np.random.default_rng(random_state))
    with_features = replace(block, rows=replace(block.rows, x=features))
    curves = smooth(alone(with_features), SCORE_SMOOTHER, score_bandwidth(fit.mean), predictors=True)[0]
    features = _residualise(features - curves.evaluate(block.index)[0][:, 1:], slopes, block.information)
    statistic, df = _score_statistic(training, features, block.weights * residuals, block.weights * left_out)
    if not df:
        return HypothesisTest(null, reason="the predictors take too few values to depart from an index")
    return HypothesisTest.chi_squared(null, statistic, df)


def _count_units(training: Training) -> int:
    return len(np.unique(training.rows.group)) if training.clustered else len(training.rows.y)


def _scramble(z: Floats) -> Floats:
    return np.modf(1000 * np.sum(z**2, axis=1))[0]


def _fit_linear(design: Floats, y: Floats, w: Floats, binary: bool) -> tuple[Floats, Floats, Floats]:
    """Least squares, or the logit by Newton's method: coefficients, weighted residuals and information."""
    coefficients = np.zeros(design.shape[1])
    for _ in range(25):
        fitted = expit(design @ coefficients) if binary else design @ coefficients
        information = w * (np.maximum(fitted * (1 - fitted), 1e-9) if binary else 1)
        step = np.linalg.lstsq(design.T @ (design * information[:, None]), (w * (y - fitted)) @ design)[0]
        if np.abs(step).max() < 1e-8:
            break
        coefficients += step
    return coefficients, w * (y - fitted), information


def _standardise(index: Floats) -> Floats:
    return (index - index.mean()) / (index.std() or 1)


def _smooth_shapes(index: Floats) -> Floats:
    """Natural cubic splines with five knots: three bends that stay linear in the tails."""
    v = _standardise(index)
    knots = np.quantile(v, [0.05, 0.275, 0.5, 0.725, 0.95])
    cubes = np.maximum(v[:, None] - knots, 0) ** 3
    ramps = (cubes[:, :-1] - cubes[:, -1:]) / np.maximum(knots[-1] - knots[:-1], 1e-9)
    return ramps[:, :-1] - ramps[:, -1:]


def _waves(index: Floats) -> Floats:
    phases = np.clip(_standardise(index), -2.5, 2.5)[:, None] * np.arange(1, 5)
    return np.hstack([np.cos(phases), np.sin(phases)])


def _departures(z: Floats, rng: np.random.Generator) -> Floats:
    """Bounded features of z, which depend on it only through inner products and so not on its coordinates."""
    p = z.shape[1]
    z = z / np.maximum(1, np.linalg.norm(z, axis=1, keepdims=True) / (np.sqrt(p) + 1.5))
    frame = np.linalg.eigh(z.T @ (z * np.sum(z**2, axis=1, keepdims=True)))[1]
    z = z @ frame
    z *= np.where(np.sum(z**3, axis=0) < 0, -1, 1)
    first, second = np.triu_indices(p)
    if len(first) <= _MOST_PRODUCTS:
        products = z[:, first] * z[:, second] * np.where(first == second, 0.5**0.5, 1)
    else:
        left, right = rng.standard_normal((2, p, _MOST_PRODUCTS)) / np.sqrt(p)
        products = (z @ left) * (z @ right)
    ridges = np.sin(z @ rng.standard_normal((p, _RIDGES)) * (1.5 / np.sqrt(p)))
    return np.hstack([products, ridges * np.sqrt(products.shape[1] / _RIDGES)])


def _residualise(features: Floats, design: Floats, weights: Floats) -> Floats:
    weighted = design.T * weights
    return features - design @ np.linalg.lstsq(weighted @ design, weighted @ features, rcond=1e-10)[0]


def _orthonormal(features: Floats, weights: Floats) -> Floats:
    sizes, axes = np.linalg.eigh(features.T @ (features * weights[:, None]) / weights.sum())
    return features @ (axes[:, sizes > 1e-10] / np.sqrt(sizes[sizes > 1e-10]))


def _score_statistic(training: Training, features: Floats, residuals: Floats, errors: Floats) -> tuple[float, float]:
    """‖Σ features × residuals‖² as a χ² statistic and its degrees of freedom, which are 0 if nothing varies.

    The χ² matches three moments of the statistic under random signs on the independent units' `errors`, so it
    allows for unequal variances and for clusters.
    """
    units = training.independent_sums(features * errors[:, None]) if features.size else features
    own, gram = np.sum(units**2, axis=1), units.T @ units
    pairs = np.sum(gram**2) - np.sum(own**2)
    if not pairs > 1e-40 * len(residuals):
        return 0.0, 0.0
    triples = np.sum(gram @ gram * gram) - 3 * np.sum(own * np.sum(units @ gram * units, axis=1)) + 2 * np.sum(own**3)
    df = float(np.clip(pairs / np.square(max(triples / pairs, 1e-9 * np.sqrt(pairs))), 1, features.shape[1]))
    total = residuals @ features
    return max(float(df + (total @ total - own.sum()) * np.sqrt(df / pairs)), 0.0), df
