"""The default where an index is likeliest to find what is not there."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_predict, cross_val_score

import indexspan as ix
from tests.single_index.samples import BETA, std_errors, warned
from validation.grid_designs import Cell
from validation.index_grid import default_estimator


@pytest.mark.parametrize(
    ("cell", "samples"),
    [
        (Cell("Gaussian", 300, 40, 0.16), 12),
        (Cell("skewed", 100, 25, 0.0), 20),
        (Cell("count", 200, 20, 0.8), 25),
        (Cell("zero-inflated", 100, 25, 0.4), 20),
        (Cell("censored", 100, 25, 0.8), 20),
        (Cell("1% events", 1000, 12, 0.1), 25),
        (Cell("Gaussian", 100, 3, 0.0), 120),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_useless_predictors_are_seldom_significant(cell, samples, rng):
    tables = [default_estimator(cell).fit(*cell.draw(rng)[:2]).coef_table() for _ in range(samples)]
    assert np.mean([table.p_value.iloc[cell.active :] < 0.05 for table in tables]) < 0.09


def test_a_curve_is_not_fitted_to_what_clusters_share(rng):
    clusters, links = np.arange(200) // 20, []
    for _ in range(30):
        x = np.column_stack([rng.standard_normal((200, 2)), rng.standard_normal((10, 3))[clusters]])
        y = (x[:, 0] + x[:, 2]) / 2 + rng.standard_normal(200) + rng.standard_normal(10)[clusters]
        links.append(ix.SingleIndexRegressor().fit(x, y, clusters=clusters).summary().facts["Link"])
    assert sum("spline" in link for link in links) <= 2


def test_a_shuffled_response_has_no_fit_to_boast_of(rng):
    model = ix.SingleIndexRegressor().fit(rng.standard_normal((330, 120)), rng.standard_normal(330))
    assert model.summary().to_dict()["r_squared"] < -0.3
    assert "No clear signal" in warned(model)


@pytest.mark.parametrize("options", [{}, {"degree": 0}], ids=str)
def test_the_printed_fit_is_that_of_five_folds(rng, options):
    gaps = []
    for _ in range(8):
        x = rng.standard_normal((200, 12))
        y, model = np.sin(x[:, :5] @ BETA) + 0.7 * rng.standard_normal(200), ix.SingleIndexRegressor(**options)
        held_out = 1 - np.mean((y - cross_val_predict(model, x, y, cv=KFold(5))) ** 2) / y.var()
        gaps.append(model.fit(x, y).summary().to_dict()["r_squared"] - held_out)
    assert abs(np.mean(gaps)) < 0.05


def test_a_line_is_least_squares_also_beyond_the_data(rng):
    x = rng.standard_normal((200, 3))
    y, new = x @ [1, 2, 3] + 0.1 * rng.standard_normal(200), np.outer([0, 3, 30, -300], np.ones(3))
    model = ix.SingleIndexRegressor().fit(x, y)
    np.testing.assert_allclose(model.predict(new), LinearRegression().fit(x, y).predict(new), atol=1e-8)
    lower, upper = model.predict_interval(new).T
    assert np.all((lower < new @ [1, 2, 3]) & (new @ [1, 2, 3] < upper))
    assert np.all(np.diff(upper - lower) > 0)


def test_a_curve_follows_its_trend_with_ever_wider_intervals(rng):
    x = rng.uniform(-1, 1, (500, 2))
    model = ix.SingleIndexRegressor().fit(x, x.sum(axis=1) ** 2 - 1 + 0.1 * rng.standard_normal(500))
    new = np.outer([1, 1.5, 2], np.ones(2))
    lower, upper = model.predict_interval(new).T
    assert np.all(np.diff(model.predict(new)) > 2)
    assert np.all((lower < [3, 8, 15]) & (np.add(upper, [0, 1, 3]) > [3, 8, 15]))
    assert np.all(np.diff(upper - lower) > 1)


@pytest.mark.parametrize("options", [{}, {"linear": [4]}, {"degree": 0}, {"family": "poisson"}], ids=str)
def test_counts_are_never_predicted_below_zero(rng, options):
    x = rng.standard_normal((600, 5))
    y = rng.poisson(np.exp(x @ BETA) * rng.gamma(0.5, 2, 600))
    model, new = ix.SingleIndexRegressor(**options).fit(x, y), np.vstack([x, 10 * x])
    assert model.predict(new).min() >= 0 <= model.predict_interval(new).min()
    assert np.isfinite(model.predict_interval(new)).all()


def test_the_log_scale_is_learned_and_grows_only_linearly_past_the_data(rng):
    x = rng.standard_normal((2000, 5))
    model = ix.SingleIndexRegressor().fit(x, np.exp(x @ BETA) * rng.gamma(3, 1 / 3, 2000))
    assert "straight on the log scale" in model.summary().facts["Link"]
    np.testing.assert_allclose(model.predict(x), np.exp(x @ BETA), rtol=0.2)
    np.testing.assert_allclose(model.marginal_effects().estimate, BETA * np.exp(x @ BETA).mean(), atol=0.06)
    assert np.diff(model.predict(np.outer([10, 20, 30], BETA)), 2) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(("size", "clustered"), [(1, False), (10, True)])
def test_a_dummy_on_one_unit_has_no_error_and_is_named(rng, size, clustered):
    frame = pd.DataFrame(rng.standard_normal((300, 2)), columns=["a", "b"]).assign(rare=1 * (np.arange(300) < size))
    frame = frame.assign(y=frame.a + frame.b + rng.standard_normal(300), group=np.arange(300) // 10)
    model = ix.fit("y ~ a + b + rare", frame, clusters="group" if clustered else None)
    for table in (model.coef_table(), model.marginal_effects(), model.bootstrap(20)):
        assert table.p_value.isna().tolist()[:3] == [False, False, True]
    assert f"'rare': the estimate rests on a single {'cluster' if clustered else 'row'}" in warned(model)
    assert "'rare' has no standard error" in model.wald_test(["a", "rare"]).reason


def test_a_dummy_on_two_rows_is_named_and_covered(rng):
    covered = []
    for _ in range(40):
        x = np.column_stack([rng.standard_normal((100, 2)), np.arange(100) < 2])
        model = ix.SingleIndexRegressor().fit(x, 3 * x[:, 0] + (1 + 2 * x[:, 2]) * rng.standard_normal(100))
        covered.append(not model.coef_table().p_value.iloc[2] < 0.05)
    assert np.mean(covered) > 0.9
    assert "'x2': the estimate rests on about two rows" in warned(model)


@pytest.mark.parametrize(("stuck", "withheld"), [("c", ["arm[c]"]), ("a", ["arm[b]", "arm[c]"])])
@pytest.mark.parametrize("options", [{}, {"linear": "arm"}, {"family": "poisson"}], ids=str)
def test_a_level_with_one_outcome_has_no_error_and_is_named(rng, stuck, withheld, options):
    frame = pd.DataFrame({"x": rng.standard_normal(400), "arm": rng.choice(list("abc"), 400)})
    frame["y"] = 1 * (rng.random(400) < expit(frame.x)) * (frame.arm != stuck)
    model = ix.fit("y ~ x + I(x^3) + arm", frame, **options)
    table = model.coef_table()
    assert table.index[table.std_error.isna()].tolist() == withheld
    assert f"{withheld[-1]!r}: one of the levels compared has only one outcome" in warned(model)


def test_a_level_of_zero_counts_is_named_whatever_the_scale(rng):
    x = np.column_stack([rng.standard_normal((400, 2)), np.arange(400) < 30])
    model = ix.SingleIndexRegressor(linear=[2]).fit(x, rng.poisson(np.exp(x[:, 0] / 2 + 1)) * (1 - x[:, 2]))
    assert "'x2'" in warned(model)


@pytest.mark.parametrize("estimator", [ix.SingleIndexRegressor, ix.SingleIndexClassifier])
@pytest.mark.parametrize("options", [{}, {"degree": 0}], ids=str)
def test_constant_and_collinear_columns_are_left_out_and_named(data, estimator, options):
    x, y = data[0], data[1] if estimator is ix.SingleIndexRegressor else data[1] > 0
    padded = pd.DataFrame(x, columns=list("abcde")).assign(one=1e8, total=x[:, 0] - 3 * x[:, 1])
    model, plain = estimator(**options).fit(padded, y), estimator(**options).fit(x, y)
    np.testing.assert_allclose(model.coef_, [*plain.coef_, 0, 0], atol=0.01)
    assert np.isnan(std_errors(model)).tolist() == [False] * 5 + [True] * 2
    assert "constant: 'one'" in warned(model)
    assert "collinear with the others: 'total'" in warned(model)
    assert model.predict(padded.assign(one=0)).tolist() == model.predict(padded).tolist()


def test_a_rare_dummy_does_not_stop_a_cross_validation(data):
    x, y = np.column_stack([data[0], np.arange(300) == 7]), data[1]
    assert cross_val_score(ix.SingleIndexRegressor(), x, y, error_score="raise").min() > 0.7


@pytest.mark.parametrize("n", [600, 15_000])
def test_a_tiny_change_of_weight_changes_little(rng, n):
    x = rng.standard_normal((n, 3))
    y = x @ [1, 1, 0] + np.exp(x[:, 0]) * rng.standard_normal(n)
    plain, nudged = (ix.SingleIndexRegressor().fit(x, y, weights) for weights in (None, np.r_[1.01, np.ones(n - 1)]))
    np.testing.assert_allclose(nudged.coef_table(), plain.coef_table(), rtol=0.01, atol=1e-3)
    assert nudged.loss_ == pytest.approx(plain.loss_, rel=1e-3)


def test_many_fixed_effects_beside_the_index(rng):
    frame = pd.DataFrame({"state": np.arange(1000) // 20, "year": np.arange(1000) % 20})
    level = rng.standard_normal(50)[frame.state]
    frame = frame.assign(a=level + 0.1 * rng.standard_normal(1000), b=rng.standard_normal(1000), area=level)
    frame["y"] = 3 * level + frame.a + frame.b / 5 + frame.year / 10 + 0.1 * rng.standard_normal(1000)
    model = ix.fit("y ~ a + b + area", frame, linear=["C(state)", "C(year)"])
    assert model.loss_ < 0.013
    assert "collinear with the others: 'area'" in warned(model)


def test_a_curve_too_slight_for_the_subsample_is_found_in_all_the_rows(rng):
    x = rng.standard_normal((300_000, 5))
    model = ix.SingleIndexRegressor().fit(x, x @ BETA + 0.01 * (x @ BETA) ** 2 + rng.standard_normal(len(x)))
    assert np.diff(model.predict(np.outer([-2, 0, 2], BETA)), 2) == pytest.approx(0.08, abs=0.03)
