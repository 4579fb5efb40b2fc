import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import indexspan as ix
from tests.single_index.samples import BETA, std_errors
from validation.single_index_inference import CURVED, LINEAR, NOT_AN_INDEX


@pytest.mark.parametrize("cluster_size", [1, 10])
def test_a_linear_truth_has_the_errors_of_least_squares(rng, cluster_size):
    clusters = np.arange(4000) // cluster_size
    x = rng.standard_normal((4000, 5)) + rng.standard_normal((4000, 5))[clusters]
    y = x @ BETA + (rng.standard_normal(4000) + rng.standard_normal(4000)[clusters]) * (0.5 + np.abs(x[:, 1]) / 2)
    model = ix.SingleIndexRegressor(normalize=0, weighting="equal")
    model.fit(x, y, clusters=clusters if cluster_size > 1 else None)
    ols = sm.OLS(y, sm.add_constant(x)).fit(cov_type="cluster", cov_kwds={"groups": clusters})
    slopes, cov = ols.params[1:], ols.cov_params()[1:, 1:]
    ratios = (np.eye(5) - np.outer(slopes / slopes[0], np.eye(5)[0])) / slopes[0]
    np.testing.assert_allclose(std_errors(model), np.sqrt(np.diag(ratios @ cov @ ratios.T)), rtol=0.06, atol=1e-12)
    effects = model.marginal_effects()
    assert np.all(np.abs(effects.estimate - slopes) < 0.4 * ols.bse[1:])
    np.testing.assert_allclose(effects.std_error, ols.bse[1:], rtol=0.06)


@pytest.mark.parametrize("case", [CURVED[1], CURVED[4], CURVED[6], CURVED[8]], ids=lambda case: case.name)
def test_standard_errors_match_the_spread_over_samples(case, rng):
    effects = [case.fit(rng)[1].marginal_effects() for _ in range(150)]
    spread = np.std([table.estimate for table in effects], axis=0)
    assert np.mean(np.mean([table.std_error for table in effects], axis=0) / spread) == pytest.approx(1, abs=0.15)


def test_effects_follow_a_variable_through_its_terms(rng):
    frame = pd.DataFrame({"a": rng.uniform(0, 2, 5000), "b": rng.standard_normal(5000)})
    frame["group"] = rng.choice(["p", "q", "r"], 5000)
    base = frame.a - 0.2 * frame.a**2 + 0.5 * frame.b
    mean = np.exp((base + frame.group.map({"p": 0, "q": 0.5, "r": -0.5})) / 2)
    frame["y"] = mean + 0.2 * rng.standard_normal(5000)
    effects = ix.fit("y ~ a + I(a**2) + b + group", frame).marginal_effects()
    steps = [np.mean(np.exp((base + step) / 2) - np.exp(base / 2)) for step in (0.5, -0.5)]
    truth = [np.mean(mean * (1 - 0.4 * frame.a)) / 2, mean.mean() / 4, *steps]
    assert np.all(np.abs(effects.estimate - truth) < 3 * effects.std_error)
    assert effects.std_error.max() < 0.01


@pytest.mark.parametrize("options", [{}, {"degree": 0, "bandwidth": 0.4}, {"linear": [2], "trim": 0.02}], ids=str)
def test_the_bootstrap_agrees_with_the_sandwich_on_any_number_of_workers(data, options):
    model = ix.SingleIndexRegressor(**options).fit(*data)
    table = model.bootstrap(100)
    np.testing.assert_allclose(table.std_error, std_errors(model), rtol=0.3)
    assert np.all((table.lower < table.estimate) & (table.estimate < table.upper))
    pd.testing.assert_frame_equal(model.bootstrap(20), model.set_params(n_jobs=1).bootstrap(20))


def test_the_bootstrap_resamples_whole_clusters(data):
    x, y = data
    model = ix.SingleIndexRegressor().fit(np.repeat(x, 4, axis=0), np.repeat(y, 4), clusters=np.arange(1200) // 4)
    np.testing.assert_allclose(model.bootstrap(100).std_error, std_errors(model), rtol=0.3)


def test_wald_tests(data):
    x, y = data
    model = ix.SingleIndexRegressor().fit(pd.DataFrame(x * [1, 1e6, 1, 1e-6, 1], columns=list("abcde")), y)
    assert model.wald_test("c").p_value == pytest.approx(model.coef_table().p_value["c"])
    pair = model.coef_[[1, 3]] * [1e6, 1e-6]
    cov = model.cov_[np.ix_([1, 3], [1, 3])] * np.outer([1e6, 1e-6], [1e6, 1e-6])
    assert model.wald_test(["b", "d"]).statistic == pytest.approx(pair @ np.linalg.solve(cov, pair))
    written, matrix = model.wald_test("a - e = 0.1"), model.wald_test([[1, 0, 0, 0, -1], [2, 0, 0, 0, -2]], [0.1, 0.2])
    assert (written.statistic, 1) == pytest.approx((matrix.statistic, matrix.df))
    assert "normalisation" in model.wald_test(list("abcde")).reason
    with pytest.raises(ix.InputError, match="linear equations"):
        model.wald_test("a * b = 1")


@pytest.mark.parametrize(
    ("hypothesis", "value", "message"),
    [
        ({"x0": 1}, 0, "not in a dict"),
        ("x0 = 0, x0 = 1", 0, "contradict"),
        ([0, 1, -1, 0, 0], 0, "positions or one restriction"),
        ([[1, 2], [1]], 0, "5 finite columns"),
        ([], 0, "empty"),
        *(("x0", value, "finite numbers") for value in (None, np.nan, "one")),
    ],
)
def test_a_hypothesis_is_never_misread(data, hypothesis, value, message):
    with pytest.raises(ix.InputError, match=message):
        ix.SingleIndexRegressor().fit(*data).wald_test(hypothesis, value)


def test_the_link_table_holds_the_true_link_and_derivative(rng):
    x = rng.standard_normal((3000, 5))
    y = 10 * np.sin(x @ BETA) + 3 * rng.standard_normal(3000)
    table = ix.SingleIndexRegressor(normalize=1).fit(x, y).link_table(level=0.99)
    index = table["index"] * BETA[1]
    assert table["index"].is_monotonic_increasing
    for prefix, truth in (("", 10 * np.sin(index)), ("derivative_", 10 * BETA[1] * np.cos(index))):
        assert np.all((table[f"{prefix}band_lower"] < truth) & (truth < table[f"{prefix}band_upper"]))
        assert np.all(table[f"{prefix}band_upper"] >= table[f"{prefix}upper"])
    assert 0.1 < table.std_error[50] < 0.2


def test_prediction_intervals_follow_the_spread(rng):
    x = rng.standard_normal((8000, 5))
    y = 2 * np.sin(x @ BETA) + 0.4 * np.exp(x[:, 2] / 2) * rng.standard_normal(8000)
    lower, upper = ix.SingleIndexRegressor().fit(x[:2000], y[:2000]).predict_interval(x[2000:], level=0.9).T
    covered = (lower < y[2000:]) & (y[2000:] < upper)
    for side in (x[2000:, 2] < -0.5, x[2000:, 2] > 0.5):
        assert covered[side].mean() == pytest.approx(0.9, abs=0.04)


def rejections(case, test, rng, count):
    return np.mean([getattr(case.fit(rng)[1], test)().p_value < 0.05 for _ in range(count)])


@pytest.mark.parametrize(
    ("test", "true", "false"),
    [
        ("test_linearity", LINEAR[1], CURVED[2]),
        ("test_linearity", LINEAR[4], CURVED[-1]),
        ("test_single_index", CURVED[6], NOT_AN_INDEX[0]),
    ],
)
def test_the_specification_tests_keep_a_true_model_and_reject_a_false_one(test, true, false, rng):
    assert rejections(true, test, rng, 60) < 0.15
    assert rejections(false, test, rng, 10) >= 0.9


def test_a_test_that_does_not_apply_says_why(data):
    x, y = data
    assert "one predictor" in ix.SingleIndexRegressor().fit(x[:, :1], y).test_single_index().reason
    assert "clusters" in ix.SingleIndexRegressor().fit(x, y, clusters=np.arange(300) % 5).test_linearity().reason


def test_few_clusters_are_referred_to_students_t(data):
    model = ix.SingleIndexRegressor().fit(*data, clusters=np.arange(300) % 6)
    for table in (model.coef_table(), model.marginal_effects()):
        # Clusters of unequal weight count as fewer than six.
        assert (
            ((table.upper - table.estimate) / table.std_error)
            .between(stats.t.ppf(0.975, 5), stats.t.ppf(0.975, 3))
            .all()
        )
    assert model.wald_test(2).p_value == pytest.approx(model.coef_table().p_value.iloc[2])


def test_an_array_for_trim_is_named(data):
    with pytest.raises(ix.InputError, match="trim must be"):
        ix.SingleIndexRegressor(trim=np.array([0.1, 0.2])).fit(*data)
