"""Two score tests: was an index needed, and is one enough?"""

from dataclasses import replace

import numpy as np
from scipy.special import chdtrc

from indexspan.families import Gaussian
from indexspan.index.engine import Engine, Linearised
from indexspan.index.rows import Rows
from indexspan.index.selection import fit_line
from indexspan.index.training import Training
from indexspan.inference.estimates import HypothesisTest
from indexspan.inference.sandwich import Sandwich, Scores, sum_by
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.blocks import alone
from indexspan.numerics.splines import natural_basis

_FEWEST_UNITS = 20
_TOO_FEW = f"it needs at least {_FEWEST_UNITS} independent rows or clusters"
_MOST_ROWS = 100_000
_MOST_PRODUCTS = 120
_RIDGES = 40
# The share of the level spent on the fitted index, which finds the links that a linear fit is blind to.
_SEARCHED_SHARE = 0.1


def linearity_test(training: Training) -> HypothesisTest:
    """Test the generalised linear model against a curved link, along its own index and along the fitted one."""
    family, predictor = training.outcome.options.family or Gaussian(), training.fitted.predictor
    rows = replace(Rows.join(training.blocks.blocks), precision=None)
    subject = {"": "the mean is", "log": "the log of the mean is", "log-odds": "the log-odds are"}[family.scale]
    null, clusters = f"{subject} linear in the predictors", _clusters(training, rows)
    if _count_units(rows, clusters) < _FEWEST_UNITS:
        return HypothesisTest(null, reason=_TOO_FEW)
    engine, n_index = Engine(alone(rows), family), len(predictor.direction)
    line = engine.solve(fit_line(engine, predictor.direction).predictor, 1e-4).predictor
    _, residuals, information = Linearised.at(line, family, rows).working
    design = np.column_stack([rows.x, np.ones(len(rows.y))])
    is_exact = np.std(residuals / rows.w) < 1e-10 * np.std(rows.y)

    def along(features: Floats) -> tuple[float, float]:
        features = _orthonormal(_residualise(features, design, information), information)
        return _score_statistic(features, residuals, residuals, clusters)

    own_index, found_index = line.index(rows), predictor.index(rows)
    own = along(_smooth_shapes(own_index))
    if is_exact or not own[1]:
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
    rows, fitted = Rows.join(training.blocks.blocks), training.flexible
    if rows.x.shape[1] == 1:
        return HypothesisTest(null, reason="with one predictor every mean is a single index")
    if len(rows.y) > _MOST_ROWS:
        rows = rows.take(np.argsort(_scramble(rows.x))[:_MOST_ROWS])
    if _count_units(rows, clusters := _clusters(training, rows)) < _FEWEST_UNITS:
        return HypothesisTest(null, reason=_TOO_FEW)
    block = Linearised.at(fitted.predictor, fitted.weighting.family, rows)
    _, residuals, information = block.working
    design = _orthonormal(
        block.design / (np.linalg.norm(block.design, axis=0) + 1e-300) * np.sqrt(len(rows.y)), information
    )
    features = _residualise(_departures(rows.x, np.random.default_rng(random_state)), design, information)
    residuals = residuals - information * (design @ (residuals @ design)) / information.sum()
    sandwich = Sandwich(np.eye(design.shape[1]) / np.sqrt(information.sum()), power=0.5, kurtosis=1.0)
    errors = sandwich.corrected(Scores(design, residuals, information, information, clusters))
    statistic, df = _score_statistic(features, residuals, errors, clusters)
    if not df:
        return HypothesisTest(null, reason="the predictors take too few values to depart from an index")
    return HypothesisTest.chi_squared(null, statistic, df)


def _clusters(training: Training, rows: Rows) -> Ints | None:
    return np.unique(rows.group, return_inverse=True)[1] if training.fitted.clustered else None


def _count_units(rows: Rows, clusters: Ints | None) -> int:
    return len(rows.y) if clusters is None else int(clusters.max()) + 1


def _scramble(z: Floats) -> Floats:
    return np.modf(1000 * np.sum(z**2, axis=1))[0]


def _standardise(index: Floats) -> Floats:
    return (index - index.mean()) / (index.std() or 1)


def _smooth_shapes(index: Floats) -> Floats:
    """Natural cubic splines with five knots: three bends that stay linear in the tails."""
    v = _standardise(index)
    knots = np.unique(np.quantile(v, [0.05, 0.275, 0.5, 0.725, 0.95]).round(9))
    return natural_basis(knots).evaluate(v)[0][:, 2:] if len(knots) > 2 else np.empty((len(v), 0))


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


def _score_statistic(features: Floats, residuals: Floats, errors: Floats, clusters: Ints | None) -> tuple[float, float]:
    """‖Σ features × residuals‖² as a χ² statistic and its degrees of freedom, which are 0 if nothing varies.

    The χ² matches three moments of the statistic under random signs on the independent units' `errors`, so it
    allows for unequal variances and for clusters.
    """
    size = np.sqrt(np.mean(errors**2)) + 1e-300
    residuals, errors = residuals / size, errors / size
    units = features * errors[:, None] if clusters is None else sum_by(clusters, features * errors[:, None])
    own, gram = np.sum(units**2, axis=1), units.T @ units
    pairs = np.sum(gram**2) - np.sum(own**2)
    if not pairs > 1e-40 * len(residuals):
        return 0.0, 0.0
    triples = np.sum(gram @ gram * gram) - 3 * np.sum(own * np.sum(units @ gram * units, axis=1)) + 2 * np.sum(own**3)
    df = float(np.clip(pairs / np.square(max(triples / pairs, 1e-9 * np.sqrt(pairs))), 1, features.shape[1]))
    total = residuals @ features
    return max(float(df + (total @ total - own.sum()) * np.sqrt(df / pairs)), 0.0), df
