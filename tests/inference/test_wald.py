import numpy as np
import pytest
from scipy import stats

from indexspan.inference.bootstrap import bootstrap_table
from indexspan.inference.estimates import Estimates
from indexspan.inference.wald import wald_test

UNITS = np.array([1e-6, 1, 1e6])


@pytest.fixture
def rows():
    return (np.random.default_rng(0).standard_normal((12, 3)) + 0.5) * UNITS


def mean_of(rows):
    covariance = np.cov(rows.T) / len(rows)
    return Estimates.supported("abc", rows.mean(axis=0), np.diag(covariance), np.full(3, 12.0)), covariance


def test_a_mean_has_students_and_hotellings_tests(rows):
    estimates, covariance = mean_of(rows)
    np.testing.assert_allclose(estimates.p_value, stats.ttest_1samp(rows, 0).pvalue)
    np.testing.assert_allclose(estimates.interval(0.9), stats.ttest_1samp(rows, 0).confidence_interval(0.9))
    plain = rows / UNITS
    square = 12 * plain.mean(axis=0) @ np.linalg.solve(np.cov(plain.T), plain.mean(axis=0))
    repeated = np.vstack([np.eye(3), [0, 2, 0]])
    test = wald_test(estimates, covariance, repeated, np.zeros(4), "", 12)
    assert (test.statistic, test.df, test.p_value) == pytest.approx((square, 3, stats.f.sf(square * 9 / 33, 3, 9)))


def test_an_estimate_from_one_unit_has_no_error_and_no_test():
    estimates = Estimates.supported("ab", np.ones(2), np.ones(2), np.array([1.05, 50]))
    assert np.isnan(estimates.to_frame(0.95).drop(columns="estimate").loc["a"]).all()
    assert "'a' has no" in wald_test(estimates, np.eye(2), np.eye(2), np.zeros(2), "", 0).reason
    alone = wald_test(estimates, np.eye(2), np.eye(2)[1:], np.zeros(1), "", 0)
    assert alone.p_value == pytest.approx(estimates.p_value[1])


def test_normal_resamples_give_the_table_that_they_were_drawn_from(rows):
    estimates = mean_of(rows)[0]
    draws = estimates.estimate + estimates.std_error * stats.norm.ppf(np.linspace(0, 1, 20_001)[1:-1, None])
    np.testing.assert_allclose(bootstrap_table(estimates, draws, 0.9), estimates.to_frame(0.9), rtol=0.01)
