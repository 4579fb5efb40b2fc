"""Tests across all the responses, and what the choice of a term does to its intervals."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from indexspan.inference.estimates import HypothesisTest
from indexspan.inference.wald import independent_restrictions
from indexspan.models.reduction.dimension import testing_frame
from indexspan.models.reduction.information import error_df, most_loss, sandwich
from indexspan.models.reduction.problem import LEVEL_FOR_SCORES
from indexspan.models.reduction.regression import floored_residual, inverse_root
from indexspan.models.reduction.result import Reduction
from indexspan.models.reduction.sampling import classical_variances, slope_df
from indexspan.numerics.arrays import Floats, Ints

_LEAST_SINGULAR_VALUE = 1e-9
_MOST_OWN_SHARE = 0.5
_Z = 1.959963984540054


@dataclass(frozen=True)
class WaldTests:
    """Tests of a fit's unreduced slopes on all the `chosen` responses at once.

    `combinations` (j, r) of them are tested, in which least squares' slopes have uncorrelated errors of unit variance
    on whitened terms. Their covariance has `error_df` degrees of freedom.
    """

    fit: Reduction
    chosen: Ints | slice
    combinations: Floats
    error_df: float

    @classmethod
    def of(cls, fit: Reduction, responses: Ints | None = None) -> "WaldTests":
        whole, chosen = fit.least_squares, slice(None) if responses is None else responses
        df = error_df(fit.size, whole.n_terms, fit.shares_seen[chosen])
        axes = _tested_responses(fit, responses, df).T
        tested = whole.within(fit.into_frame(axes).T)
        root = inverse_root(floored_residual(tested.residual, tested.total) / whole.residual_df)
        return cls(fit, chosen, root @ axes, df)

    def test(self, restrictions: Floats, null: str = "", values: Floats | float = 0.0) -> HypothesisTest:
        """Test `restrictions` (h, q) @ slopes = `values` (h,), by the Lawley–Hotelling trace."""
        fit, whole, sampling, nu = self.fit, self.fit.least_squares, self.fit.sampling, self.error_df
        df = slope_df(fit)[:, self.chosen]
        supported = ~np.any(restrictions[:, ~np.any(df, axis=1)], axis=1)
        if not supported.any():
            return HypothesisTest(null, reason="it rests on one or two rows or clusters")
        null += ", less the terms that rest on one or two rows or clusters" * (not supported.all())
        restrictions, values = restrictions[supported], np.broadcast_to(values, len(supported))[supported]
        involved, within = restrictions.any(axis=0), fit.into_frame(self.combinations)
        rows, values = independent_restrictions(restrictions, values, np.linalg.norm(whole.whitener, axis=0))
        if not rows.size or not within.size:
            return HypothesisTest(null, reason="it restricts no coefficient that the fit has")
        loads = rows @ whole.whitener.T
        terms, h, j = inverse_root(loads @ loads.T), len(rows), len(within)
        gaps = (terms @ (loads @ whole.effects @ within.T - np.outer(values, self.combinations.sum(axis=1)))).ravel()
        if sampling.covariance is None:
            inflation = 1.0 if sampling.inflation is None else sampling.inflation[involved][:, self.chosen].mean(axis=1)
            effect = max(np.max(inflation), fit.design_effect, np.mean(1 / fit.shares_seen[self.chosen]))
            statistic = float(nu * np.expm1(np.log1p(gaps @ gaps / nu) / effect))
            return HypothesisTest(null, statistic, h * j, _hotelling_tail(statistic, h, j, nu))
        root = np.eye(h * j)
        if sampling.model_covariance is not None:
            root = inverse_root(sandwich(sampling.model_covariance, terms @ rows, within) + 1e-6 * root)
        statistic = float(np.sum((root @ gaps) ** 2))
        if sampling.robust_covariance is None:
            return HypothesisTest(null, statistic, h * j, _hotelling_tail(statistic, h, j, nu))
        effect, rank = self._rao_scott(root @ sandwich(sampling.robust_covariance, terms @ rows, within) @ root.T)
        units, statistic = float(df[involved][df[involved] > 0].min()), statistic / effect
        return HypothesisTest(null, statistic, h * j, _hotelling_tail(statistic, h, j, nu, rank, units))

    def _rao_scott(self, design_effects: Floats) -> tuple[float, float]:
        """The statistic's divisor and effective degrees of freedom, by Rao and Scott's second-order correction.

        It needs no inverse of the sandwich, which few units would leave singular.
        """
        effects, own = np.maximum(np.linalg.eigvalsh(design_effects), 1e-9), 0.0
        total, squares = float(effects.sum()), float(effects @ effects)
        if self.fit.design_effect == 1 and self.fit.size == self.fit.n_rows:
            # Noisy rows are part of the covariance that measures them, and so look smaller than a new one would.
            own = min(max((len(self.combinations) - 1) * (squares / total - 1) / self.error_df, 0), _MOST_OWN_SHARE)
        return total / len(effects) / (1 - own), total**2 / squares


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
    tests = WaldTests.of(fit)
    for term in chosen.tolist():
        test = tests.test(np.eye(1, len(slopes), term))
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
    whole = replace(whole, design_effect=fit.design_effect * most_loss(fit.shares_seen))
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
