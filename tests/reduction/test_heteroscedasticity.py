import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import indexspan as ix
from indexspan.models.reduction.subsample import Subsample
from indexspan.studies.designs import yoo2021
from validation.reduction_designs import Design


def draw(n, spread, seed=0, curve=0.0):
    design = Design(n, np.ones((6, 1)) / np.sqrt(6), np.eye(5, 1), np.eye(6), curve, spread)
    return design(np.random.default_rng(seed))


def fit(data, **options):
    return ix.ResponseReducer(n_jobs=1, **options).fit(data.x, data.y)


@pytest.mark.parametrize("n", [100, 1000])
@pytest.mark.parametrize("spread", ["a noisy group", "one spread", "own spreads"])
def test_heteroscedastic_errors_add_neither_dimensions_nor_terms(spread, n):
    models = [fit(draw(n, spread, seed)) for seed in range(40)]
    assert np.mean([model.n_components_ == 1 for model in models]) >= 0.85
    assert np.mean([len(model.terms_) == 5 for model in models]) >= 0.85


def test_a_real_product_is_still_found():
    assert "x0 × x1" in fit(draw(300, "one spread", curve=1.0)).terms_


def test_a_steep_curve_is_not_taken_for_heteroscedasticity():
    models = [fit(yoo2021("M3", sigma_x=3, random_state=seed)) for seed in range(20)]
    assert np.mean([model.n_components_ == 2 for model in models]) >= 0.85


def test_standard_errors_agree_with_whites():
    data = draw(4000, "a noisy group")
    errors = fit(data, n_components=6, basis="linear").coef_table().std_error.to_numpy().reshape(6, 5)
    expected = [sm.OLS(y, sm.add_constant(data.x)).fit(cov_type="HC3").bse[1:] for y in data.y.T]
    assert_allclose(errors, expected, rtol=0.15)


def test_prediction_intervals_follow_each_responses_own_spread(tmp_path):
    ix.save(fit(draw(1000, "own spreads")), tmp_path / "model.json")
    model, new = ix.load(tmp_path / "model.json"), draw(10_000, "own spreads", 1)
    assert "errors' size changes" in " ".join(model.summary().reading)
    limits = model.predict_interval(new.x)
    covered = (limits[..., 0] < new.y) & (new.y < limits[..., 1])
    for half in (new.x[:, 0] < 0, new.x[:, 0] > 0):
        assert_allclose(covered[half].mean(axis=0), 0.95, atol=0.035)


def test_chunks_in_any_order_keep_the_same_rows():
    data, streamed = draw(25_000, "one spread"), ix.ResponseReducer()
    for rows in np.array_split(np.random.default_rng(0).permutation(25_000), 7):
        streamed.partial_fit(data.x[rows], data.y[rows])
    assert_allclose(streamed.dimension_tests_, fit(data).dimension_tests_, rtol=1e-8)
    assert_allclose(streamed.coef_table().std_error, fit(data).coef_table().std_error, rtol=1e-8)


def test_kept_rows_are_bounded_and_repeats_become_weights():
    data, counts = draw(30_000, "even"), np.arange(30_000) % 3 + 1
    repeated = Subsample.of_rows(data.x.repeat(counts, axis=0), data.y.repeat(counts, axis=0))
    weighted = Subsample.of_rows(data.x, data.y, None, counts.astype(float))
    assert len(weighted.x) == 10_000
    assert_array_equal(repeated.x, weighted.x)
    assert_array_equal(repeated.weights, weighted.weights)


def test_a_clear_slope_on_a_skewed_predictor_is_kept():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x = rng.lognormal(sigma=1.5, size=(150, 3))
        y = x[:, :1] * (1 + 0.7 * rng.standard_normal((150, 3)))
        assert ix.ResponseReducer().fit(x, y).n_components_ >= 1
