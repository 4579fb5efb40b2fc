"""Tests of the dimension, and the rules that choose one from them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from indexspan.models.reduction.regression import LEAST_UNEXPLAINED, Regression
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.subspaces import eigen_descending

# With more responses than this, block tests stop at the chosen dimension, since each takes a search.
_MOST_FOR_ALL_TESTS = 12
_SPARE_COMPONENTS = 5
_LEADING_SHARE = 0.2


@dataclass(frozen=True)
class DimensionTests:
    """Entry m tests that the dimension is m, on `n_responses` responses or their leading principal components.

    `statistic` is the likelihood ratio. Clusters and heteroscedasticity inflate it by `inflation`. `p_value` allows for
    that, and for the size of the sample.
    """

    statistic: Floats
    df: Ints
    p_value: Floats
    n_responses: int
    inflation: Floats


@dataclass(frozen=True)
class Rule:
    """`n_components` is a dimension, or "test" (in sequence, at level `alpha`), "aic" or "bic"."""

    n_components: int | str
    alpha: float

    def choose(self, tests: DimensionTests, regression: Regression) -> int:
        if not isinstance(self.n_components, str):
            return self.n_components
        if self.n_components == "test":
            return int(np.argmax(np.append(tests.p_value >= self.alpha, True)))
        scores = tests.statistic / tests.inflation - self.penalty(regression) * tests.df
        return int(np.argmin(np.append(scores, 0.0)))

    def penalty(self, regression: Regression) -> float:
        return 2.0 if self.n_components == "aic" else float(np.log(regression.size / regression.design_effect))

    def is_settled(self, tests: DimensionTests, regression: Regression) -> bool:
        """Whether testing higher dimensions could not change the choice."""
        if self.n_components in ("aic", "bic"):
            penalty = self.penalty(regression)
            best = np.min(tests.statistic / tests.inflation - penalty * tests.df)
            return bool(best <= -penalty * (tests.df[-1] - regression.n_terms))
        return self.choose(tests, regression) < len(tests.df)


def testing_frame(regression: Regression, singular: bool) -> Floats:
    """The combinations to test: the responses or, with too few rows for them all, their leading principal components.

    The components are found without the predictors, so tests on them keep their level.
    """
    if not singular and regression.n_responses <= max(1, 0.75 * regression.residual_df):
        return np.eye(regression.n_responses)
    # Slopes that are noisier than the residuals suggest would draw the components towards themselves.
    values, vectors = eigen_descending(regression.total - (1 - 1 / regression.design_effect) * regression.fitted)
    values = values[values > 1e-12 * values[0]]
    # Components from the bulk of the spectrum cost the tests more power than they bring.
    wanted = np.count_nonzero(values > 2 * np.median(values)) + _SPARE_COMPONENTS
    return vectors[:, : max(1, min(int(regression.residual_df) // 2, len(values), wanted))]


def rank_tests(regression: Regression, inflations: Floats | float = 1.0) -> DimensionTests:
    """UPFRR's tests: the canonical correlations after the first m are zero. Each has its own `inflations`."""
    roots = -np.log1p(-regression.canonical()[0]) + 1e-300
    deflated = roots / np.maximum(inflations, regression.design_effect)
    log_ratios, tails = np.cumsum([roots[::-1], deflated[::-1]], axis=1)[:, ::-1]
    m = np.arange(len(roots))
    return _tests(regression, log_ratios, regression.n_responses - m, regression.n_terms - m, log_ratios / tails)


def largest_root_tests(regression: Regression, inflations: Floats | float = 1.0) -> DimensionTests:
    """`rank_tests` with p-values from the next canonical correlation alone, which best detects one more dimension.

    Part of the level goes to the same test on the leading principal components. A mean that lies among them is far
    easier to see there than among all the responses.
    """
    tests, effects = rank_tests(regression, inflations), np.maximum(inflations, regression.design_effect)
    dimensions = np.arange(len(tests.df))
    n_responses, n_terms = regression.n_responses - dimensions, regression.n_terms - dimensions
    log_ratios = -np.diff(tests.statistic, append=0) / (regression.size * effects)
    p_value = roy_p_value(log_ratios, n_responses, n_terms, regression.residual_df)
    # With one root left, the likelihood ratio's p-value is the same test, and exact.
    p_value[-1] = tests.p_value[-1]
    leading = _leading_p_values(regression, np.broadcast_to(effects, len(p_value)))
    shared = slice(len(leading))
    p_value[shared] = np.minimum(1, np.minimum(p_value[shared] / (1 - _LEADING_SHARE), leading / _LEADING_SHARE))
    return replace(tests, p_value=p_value)


def block_tests(regression: Regression, objectives: Iterable[float], rule: Rule) -> DimensionTests:
    """The tests of PFRR and the envelope, from their objective J at dimensions 1, 2, …."""
    r = regression.n_responses
    log_ratios = [-np.log1p(-regression.canonical()[0]).sum()]
    remaining: Iterator[float] = iter(objectives)
    while True:
        m = len(log_ratios)
        n_terms, inflation = np.full(m, regression.n_terms), np.full(m, regression.design_effect)
        tests = _tests(regression, np.maximum(log_ratios, 0), r - np.arange(m), n_terms, inflation)
        if m == r or (r > _MOST_FOR_ALL_TESTS and rule.is_settled(tests, regression)):
            return tests
        log_ratios.append(log_ratios[0] + next(remaining))


def wilks_p_value(log_ratio: Floats, n_responses: Ints | int, n_terms: Ints | int, residual_df: float) -> Floats:
    """The tail of −log Λ by Rao's F, which is exact for up to two responses or terms and very close otherwise."""
    df = np.multiply(n_responses, n_terms, dtype=np.float64)
    spread = np.square(n_responses) + np.square(n_terms) - 5.0
    power = np.sqrt(np.where(df > 2, df**2 - 4, 1) / np.where(df > 2, spread, 1))
    error_df = (residual_df - (np.subtract(n_responses, n_terms) + 1) / 2) * power - df / 2 + 1
    return special.betainc(error_df / 2, df / 2, np.exp(-log_ratio / power))


def roy_p_value(log_ratio: Floats, n_responses: Ints, n_terms: Ints, residual_df: float) -> Floats:
    """The tail of −log(1 − θ), for the largest root θ, by Johnstone's Tracy–Widom law in Chiani's gamma form."""
    total = residual_df + n_terms - 1
    sizes = np.sort([n_responses, n_terms], axis=0)
    small, large = 2 * np.arcsin(np.sqrt((sizes - 0.5) / total))
    center = 2 * np.log(np.tan((large + small) / 2))
    scale = np.cbrt(16 / (total**2 * np.sin(large + small) ** 2 * np.sin(large) * np.sin(small)))
    logit = np.log(np.expm1(np.maximum(log_ratio, 1e-300)))
    return special.gammaincc(46.446, np.maximum((logit - center) / scale + 9.84801, 0) / 0.186054)


def _leading_p_values(regression: Regression, effects: Floats) -> Floats:
    """Entry m tests that the first m + 1 principal components, if they are not all, have a mean of dimension m."""
    values, vectors = eigen_descending(regression.total)
    count = min(regression.n_terms, regression.n_responses - 1, int(np.sum(values > 1e-10 * values[0])))
    correlations = regression.effects @ vectors[:, :count] / np.sqrt(values[:count])
    explained = correlations.T @ correlations
    least = np.array([np.linalg.eigvalsh(explained[:k, :k])[0] for k in range(1, count + 1)])
    log_ratios = -np.log1p(-np.clip(least, 0, 1 - LEAST_UNEXPLAINED)) / effects[:count]
    return wilks_p_value(log_ratios, 1, regression.n_terms - np.arange(count), regression.residual_df)


def _tests(
    regression: Regression, log_ratios: Floats, n_responses: Ints, n_terms: Ints, inflation: Floats
) -> DimensionTests:
    p_value = wilks_p_value(log_ratios / inflation, n_responses, n_terms, regression.residual_df)
    return DimensionTests(
        regression.size * log_ratios, n_responses * n_terms, p_value, regression.n_responses, inflation
    )
