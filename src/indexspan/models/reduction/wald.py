"""Tests across all the responses, and what the choice of a term does to its intervals."""

from dataclasses import replace

import numpy as np
from scipy import special

from indexspan.inference.estimates import HypothesisTest
from indexspan.inference.wald import independent_restrictions
from indexspan.models.reduction.dimension import testing_frame
from indexspan.models.reduction.information import error_df, sandwich
from indexspan.models.reduction.problem import LEVEL_FOR_SCORES
from indexspan.models.reduction.regression import floored_residual, inverse_root
from indexspan.models.reduction.result import Reduction
from indexspan.models.reduction.sampling import classical_variances
from indexspan.numerics.arrays import Floats, Ints

_LEAST_SINGULAR_VALUE = 1e-9
_MOST_OWN_SHARE = 0.5
_Z = 1.959963984540054


def wald_test(
    fit: Reduction, restrictions: Floats, null: str, values: Floats | float = 0.0, responses: Ints | None = None
) -> HypothesisTest:
    """Test `restrictions` (h, q) @ slopes = `values` (h,) for all the `responses`, without the reduction.

    The statistic is the Lawley–Hotelling trace. Where the sandwich is in use, Rao and Scott's second-order correction
    brings it in, since that needs no inverse of a matrix that few units would leave singular.
    """
    whole, sampling = fit.least_squares, fit.sampling
    chosen = slice(None) if responses is None else responses
    df = np.broadcast_to(whole.residual_df if sampling.df is None else sampling.df, fit.coefficients.shape)[:, chosen]
    supported = ~np.any(restrictions[:, ~np.any(df, axis=1)], axis=1)
    if not supported.any():
        return HypothesisTest(null, reason="it rests on one or two rows or clusters")
    null += ", less those that rest on one or two rows or clusters" * (not supported.all())
    restrictions, values = restrictions[supported], np.broadcast_to(values, len(supported))[supported]
    involved = restrictions.any(axis=0)
    rows, values = independent_restrictions(restrictions, values, np.linalg.norm(whole.whitener, axis=0))
    nu = error_df(fit.size, whole.n_terms, fit.shares_seen[chosen])
    axes = _tested_responses(fit, responses, nu)
    if not rows.size or not axes.size:
        return HypothesisTest(null, reason="it restricts no coefficient that the fit has")
    terms = inverse_root(rows @ whole.whitener.T @ whole.whitener @ rows.T)
    tested, rows = whole.within(fit.into_frame(axes.T).T), terms @ rows
    gaps = rows @ tested.slopes - np.outer(terms @ values, axes.sum(axis=0))
    root = inverse_root(floored_residual(tested.residual, tested.total) / whole.residual_df)
    gaps, combinations, (h, j) = (gaps @ root.T).ravel(), fit.into_frame(root @ axes.T), gaps.shape
    if sampling.covariance is None:
        inflation = 1.0 if sampling.inflation is None else sampling.inflation[involved][:, chosen].mean(axis=1).max()
        effect = max(inflation, fit.design_effect, float(np.mean(1 / fit.shares_seen[chosen])))
        statistic = nu * np.expm1(np.log1p(gaps @ gaps / nu) / effect)
        return HypothesisTest(null, float(statistic), h * j, _hotelling_tail(statistic, h, j, nu))
    if sampling.model_covariance is not None:
        model = sandwich(sampling.model_covariance, rows, combinations)
        root = inverse_root(model + 1e-6 * np.eye(h * j))
    else:
        root = np.eye(h * j)
    statistic = float(np.sum((root @ gaps) ** 2))
    if sampling.robust_covariance is None:
        return HypothesisTest(null, statistic, h * j, _hotelling_tail(statistic, h, j, nu))
    effects = np.maximum(
        np.linalg.eigvalsh(root @ sandwich(sampling.robust_covariance, rows, combinations) @ root.T), 1e-9
    )
    rank, effect = effects.sum() ** 2 / (effects @ effects), effects.mean()
    if fit.design_effect == 1 and fit.size == fit.n_rows:
        # Noisy rows are part of the covariance that measures them, and so look smaller than a new one would.
        own = np.clip((j - 1) * (effects @ effects / effects.sum() - 1) / nu, 0, _MOST_OWN_SHARE)
        effect /= 1 - own
    units, statistic = float(df[involved][df[involved] > 0].min()), statistic / effect
    return HypothesisTest(null, statistic, h * j, _hotelling_tail(statistic, h, j, nu, rank, units))


def selection_widening(fit: Reduction) -> Floats | None:
    """The factors (q, r) that make each interval of a chosen square or product hold its selective 95% interval.

    A term joins when its statistic over all the responses passes a threshold. Given the rest of that statistic, one
    coefficient's z is then a normal variable with a gap cut out about zero (Lee, Sun, Sun and Taylor 2016).
    """
    chosen = np.flatnonzero(fit.basis.kept >= len(fit.basis.linear))
    if not fit.n_offered or not len(chosen):
        return None
    variances = classical_variances(fit) * (1 if fit.sampling.inflation is None else fit.sampling.inflation)
    slopes, widening = fit.out_of_frame(fit.least_squares.slopes), np.ones_like(variances)
    for term in chosen:
        test = wald_test(fit, np.eye(len(slopes))[[term]], "")
        z = np.abs(slopes[term]) / np.sqrt(variances[term] + 1e-300)
        threshold, found = special.chdtri(test.df, [LEVEL_FOR_SCORES / fit.n_offered, max(test.p_value, 1e-300)])
        if np.isfinite(found):
            gap = np.sqrt(np.clip(z**2 - (found - threshold), 0, np.minimum(z**2, threshold)))
            widening[term] = np.maximum((z - _lower_limit(z, gap)) / _Z, 1)
    return widening


def _lower_limit(z: Floats, gap: Floats) -> Floats:
    """By bisection, the mean at which a unit normal that is beyond ±`gap` exceeds `z` with a chance of 2.5%."""
    low, high = np.minimum(z, 0) - 10.0, z
    for _ in range(50):
        mean = (low + high) / 2
        rare = special.ndtr(mean - z) < 0.025 * (special.ndtr(mean - gap) + special.ndtr(-mean - gap))
        low, high = np.where(rare, mean, low), np.where(rare, high, mean)
    return high


def _tested_responses(fit: Reduction, responses: Ints | None, df: float) -> Floats:
    """Orthonormal combinations (r, j) of the `responses`: all that vary, or as many as the rows can test."""
    whole = replace(fit.least_squares, size=df + 1 + fit.least_squares.n_terms)
    if responses is None:
        return fit.out_of_frame(testing_frame(whole, fit.singular).T).T
    picked = np.zeros((len(responses), fit.n_responses))
    picked[np.arange(len(responses)), responses] = 1
    directions, sizes, _ = np.linalg.svd(fit.into_frame(picked), full_matrices=False)
    picked = directions[:, sizes > _LEAST_SINGULAR_VALUE].T @ picked
    if not len(picked):
        return picked.T
    return picked.T @ testing_frame(whole.within(fit.into_frame(picked).T), singular=False)


def _hotelling_tail(statistic: float, h: int, j: int, df: float, rank: float = 0.0, units: float = np.inf) -> float:
    """The tail of a Wald statistic on h terms and j responses, by McKeon's F, which is exact for one of either.

    A sandwich from `units` degrees of freedom may find that only `rank` of the h × j restrictions count.
    """
    if df > j + 3:
        spread = (df + h - j - 1) * (df - 1) / ((df - j - 3) * (df - j))
        error = 4 + (h * j + 2) / (spread - 1)
        ratio = statistic / df * error * (df - j - 1) / (h * j * (error - 2))
    else:
        error = max(min(h, j) * (df - j - 1) + 2, 1)
        ratio = statistic / df * error / (h * j * min(h, j))
    rank = rank or h * j
    return float(special.fdtrc(rank, 1 / (1 / error + max(1 / units - 1 / df, 0) / rank), ratio))
