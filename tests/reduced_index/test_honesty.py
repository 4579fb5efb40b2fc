import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold, cross_val_predict

import indexspan as ix
from indexspan.models.reduced_index.uncertainty import overfitting
from validation.grid_designs import Cell
from validation.reduced_index import ridges
from validation.reduced_index_nulls import draw, null_rejections


def fit(x, y, *weights, **options):
    return ix.ReducedIndexRegressor(n_jobs=1, **options).fit(x, y, *weights)


def least_squares(x, y):
    """The slopes (p, r) and their HC2 standard errors."""
    design = np.column_stack([np.ones(len(x)), x])
    levers = np.linalg.pinv(design)
    errors = (y - design @ levers @ y) / np.sqrt(1 - np.diag(design @ levers))[:, None]
    return (levers @ y)[1:], np.sqrt(levers**2 @ errors**2)[1:]


@pytest.mark.parametrize(
    "cell", [Cell("Gaussian", 100, 25, 0.4), Cell("censored", 100, 25, 0.8), Cell("1% events", 100, 25, 0.8)], ids=str
)
def test_useless_predictors_are_seldom_significant(cell):
    rates = [null_rejections(fit(*draw(cell, np.random.default_rng(seed))), slice(3, None)) for seed in range(10)]
    assert np.all(np.mean(rates, axis=0) < 0.08)


def test_errors_allow_for_a_loading_fitted_among_many_responses():
    z = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x = rng.standard_normal((200, 20))
        y = 0.1 * x[:, :1] + rng.standard_normal((200, 60))
        z += list(fit(x, y, n_components=1).coef_table().z[1:])
    assert np.std(z) == pytest.approx(1, abs=0.17)


def test_overfitting_matches_a_spiked_random_matrix():
    noise = np.random.default_rng(0).standard_normal((400, 600))
    noise[0, 0] += np.sqrt(1200)
    left, sizes, _ = np.linalg.svd(noise, full_matrices=False)
    assert overfitting(sizes[0] ** 2, 400, 600) == pytest.approx(np.std(sizes[0] * left[1:, 0]), rel=0.06)


def test_an_effect_too_small_to_be_a_component_is_still_covered():
    covered = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        x = rng.standard_normal((200, 4))
        y = np.column_stack([x[:, 0], x[:, 0], 0.18 * x[:, 1], np.zeros(200)]) + rng.standard_normal((200, 4))
        effect = fit(x, y).marginal_effects().loc["y2", "x1"]
        covered.append(effect.lower < 0.18 < effect.upper)
    assert np.mean(covered) >= 0.9


def test_a_full_rank_linear_fit_has_the_sandwich_errors_of_least_squares():
    rng = np.random.default_rng(1)
    x = rng.standard_normal((500, 3))
    y = x @ [[1, 0], [0, 1], [1, 1]] + rng.standard_normal((500, 2))
    effects, (slopes, errors) = fit(x, y).marginal_effects(), least_squares(x, y)
    assert_allclose(effects.estimate, slopes.T.ravel(), rtol=1e-6)
    assert_allclose(effects.std_error, errors.T.ravel(), rtol=0.02)


def test_the_sandwich_agrees_with_the_bootstrap_on_a_curve_beside_a_line():
    rng = np.random.default_rng(2)
    x = rng.standard_normal((1000, 3))
    links = np.column_stack([2 * np.tanh(x @ [1, 1, 0]), x @ [0, 0.5, 1]])
    model = fit(x, links @ [[1, 1, 1, 0], [1, -1, 0, 1]] + rng.standard_normal((1000, 4)))
    table, shares = model.bootstrap(150), model.summary().tables[0].to_frame()
    assert list(table) == list(model.coef_table())
    assert_allclose(table.xs("index", level="part").std_error, model.coef_table().std_error, rtol=0.3)
    assert_allclose(table.xs("loading", level="part").std_error, model.loadings_table().std_error, rtol=0.3)
    assert_allclose(table.xs("share", level="part").std_error, (shares.upper - shares.lower) / 3.92, rtol=0.3)


def test_the_printed_r_squared_is_that_of_new_rows():
    x, y = draw(Cell("Gaussian", 100, 25, 0.4), np.random.default_rng(0))
    model = fit(x, y)
    held_out = cross_val_predict(model, x, y, cv=KFold(5))
    expected = 1 - np.mean(np.mean((y - held_out) ** 2, axis=0) / y.var(axis=0))
    assert model.summary().to_dict()["r_squared"] == pytest.approx(expected, abs=0.07)
    assert model.score(x, y) > expected + 0.1


def test_a_trend_too_faint_for_a_component_still_helps_to_predict():
    errors = []
    for seed in range(20):
        x, y, new_x, mean, _ = ridges(["line"], 40, 3, 3, np.random.default_rng(seed), size=0.6)
        if not (model := fit(x, y)).n_components_:
            errors.append([np.mean((it - mean) ** 2) for it in (model.predict(new_x), y.mean(axis=0))])
    assert len(errors) >= 5
    assert np.divide(*np.sum(errors, axis=0)) < 0.95


@pytest.mark.parametrize("count", ["auto", 1])
def test_an_adjusted_baseline_keeps_its_own_coefficients(count, tmp_path):
    rng = np.random.default_rng(3)
    frame = pd.DataFrame(rng.standard_normal((800, 3)), columns=["a", "b", "base"])
    frame["base"] += frame.a / 2
    slopes, loading = np.array([0.9, 0.5, -0.2]), np.array([1, 2, 2]) / 3
    noise = 0.5 * rng.standard_normal((800, 3))
    frame[["u", "v", "w"]] = np.outer(frame.base, slopes) + np.outer(3 * np.tanh(frame.a + frame.b), loading) + noise
    model = ix.fit("u + v + w ~ a + b", frame, "reduced-index", adjust="base", n_components=count)
    assert_allclose(model.components_, [loading], atol=0.02)
    assert model.coef_[0, 2] == 0
    assert list(model.coef_table().loc[1].index) == ["a", "b"]
    table = model.adjusted_table()
    assert_allclose(table.estimate, slopes, atol=0.05)
    assert_allclose(table.std_error, 0.5 / np.sqrt(800), rtol=0.25)
    assert_allclose(model.marginal_effects().xs("base", level="variable").std_error, table.std_error, rtol=1e-4)
    ix.save(model, tmp_path / "model.json")
    assert_allclose(ix.load(tmp_path / "model.json").adjusted_table(), table)
    with pytest.raises(ix.InputError, match="leaves none"):
        ix.fit("u + v + w ~ base", frame, "reduced-index", adjust="base")


def test_constant_and_collinear_predictors_are_left_out_and_named():
    x, y, *_ = ridges(["sigmoid"], 300, 3, 3, np.random.default_rng(4))
    wide = np.column_stack([x, np.full(300, 7.0), x[:, 0] - x[:, 1]])
    model = fit(wide, y)
    assert_allclose(model.predict(wide), fit(x, y).predict(x), atol=0.02)
    assert len(model.coef_table()) == 3
    assert {"Left out as constant: 'x3'.", "Left out as collinear with the others: 'x4'."} <= {
        *model.summary().warnings
    }


def test_a_coefficient_that_rests_on_one_row_has_no_interval():
    x, y, *_ = ridges(["line"], 300, 3, 3, np.random.default_rng(5))
    model = fit(np.column_stack([x, np.arange(300) == 9]), y)
    assert model.coef_table().std_error.isna().tolist() == [False, False, False, True]
    assert model.marginal_effects().xs("x3", level="variable").p_value.isna().all()
    assert any("'x3'" in warning and "single row" in warning for warning in model.summary().warnings)


def test_a_small_change_in_the_weights_is_a_small_change_in_the_fit():
    x, y, *_ = ridges(["sigmoid", "line"], 400, 4, 4, np.random.default_rng(6))
    plain, moved = fit(x, y), fit(x, y, 1 + 1e-6 * np.random.default_rng(0).random(400))
    assert_allclose(moved.predict(x), plain.predict(x), atol=1e-4)
    assert_allclose(moved.coef_table().std_error, plain.coef_table().std_error, rtol=1e-3)


def test_beyond_the_data_predictions_follow_the_trend_and_intervals_widen():
    rng = np.random.default_rng(7)
    x = rng.uniform(-2, 2, (500, 2))
    model = fit(x, np.outer(np.maximum(x[:, 0], 0), [2, 1]) + 0.2 * rng.standard_normal((500, 2)))
    far = np.array([[1.0, 0], [4, 0], [8, 0]])
    assert_allclose(model.predict(far), np.outer(far[:, 0], [2, 1]), rtol=0.15)
    widths = np.ptp(model.predict_interval(far), axis=2)
    assert np.all(widths[1:] > 1.5 * widths[:-1])
    lower, upper = model.predict_interval(far, kind="mean").T
    assert np.all((lower < np.outer([2, 1], far[:, 0])) & (np.outer([2, 1], far[:, 0]) < upper))
    assert np.all((upper - lower)[:, 0] < widths[0] / 2)


def test_counts_are_never_predicted_below_zero():
    rng = np.random.default_rng(8)
    x = rng.standard_normal((300, 2))
    model = fit(x, rng.poisson(np.outer(np.maximum(3 + x[:, 0], 0), [1, 2])))
    assert model.predict(10 * x).min() == model.predict_interval(10 * x).min() == 0
