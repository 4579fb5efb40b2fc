import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import linalg

import indexspan as ix
from indexspan import ResponseReducer
from tests.reduction.helpers import METHODS, WEEKS, curved_data, trial

X, Y, _ = curved_data()


def test_whole_number_weights_find_nothing_in_noise():
    rng = np.random.default_rng(0)
    draws = [(*rng.normal(size=(2, 300, 4)), rng.integers(1, 10, 300)) for _ in range(40)]
    for method in ("adaptive", "upfrr", "pfrr"):
        assert np.mean([ResponseReducer(method=method).fit(*draw).n_components_ > 0 for draw in draws]) <= 0.1


def test_weights_that_grow_with_a_predictor_find_nothing_in_noise():
    rng = np.random.default_rng(0)
    draws = [(x := rng.normal(size=(400, 1)), rng.normal(size=(400, 4)), 0.2 + x[:, 0] ** 2) for _ in range(60)]
    models = [ResponseReducer(method="upfrr").fit(*draw) for draw in draws]
    assert np.mean([model.n_components_ > 0 for model in models]) <= 0.1
    assert np.mean([model.wald_test("x0").p_value < 0.05 for model in models]) <= 0.1


def test_weights_get_hc2():
    weights = np.random.default_rng(0).integers(1, 10, len(X))
    model = ResponseReducer(basis="linear").fit(X, Y, weights)
    expected = sm.WLS(Y.mean(axis=1), sm.add_constant(X), weights).fit(cov_type="HC2")
    assert_allclose(model.contrast("x1", at="mean").std_error, expected.bse[2])
    expected = sm.WLS(Y[:, 0], sm.add_constant(X), weights).fit(cov_type="HC2")
    assert_allclose(model.coef_table().loc["y0"].std_error, expected.bse[1:])


@pytest.mark.parametrize("copies", [1, 50])
def test_clusters_get_cr2(copies):
    clusters, design = np.random.default_rng(0).integers(0, 14, len(X)), sm.add_constant(X)
    y = np.hstack([np.roll(Y, k, axis=0) for k in range(copies)])
    solver, scores = np.linalg.pinv(design), []
    errors = Y - design @ solver @ Y
    for rows in (clusters == g for g in range(14)):
        unhat = linalg.inv(linalg.sqrtm(np.eye(rows.sum()) - design[rows] @ solver[:, rows]))
        scores.append(solver[1:, rows] @ unhat @ errors[rows])
    table = ResponseReducer(basis="linear").fit(X, y, clusters=clusters).coef_table()
    assert_allclose(table.std_error[:20], np.sqrt(np.sum(np.square(scores), axis=0)).T.ravel(), rtol=1e-6)


def test_a_few_clusters_with_their_own_levels_keep_the_tests_honest():
    rng, clusters, outcomes = np.random.default_rng(0), np.arange(240) // 20, []
    for _ in range(100):
        y = rng.normal(size=(240, 5)) + rng.normal(size=(12, 1))[clusters]
        model = ResponseReducer().fit(clusters[:, None] % 2, y, clusters=clusters)
        outcomes.append([model.wald_test("x0").p_value, model.contrast("x0", at="mean").p_value.iloc[0]])
    assert (np.mean(np.array(outcomes) < 0.05, axis=0) <= 0.09).all()


def test_a_small_noisy_arm_keeps_the_tests_honest():
    rng, x, outcomes = np.random.default_rng(0), np.arange(80)[:, None] < 14, []
    for _ in range(150):
        model = ResponseReducer().fit(x, rng.normal(size=(80, 5)) * np.where(x, 2.5, 1))
        outcomes.append([model.wald_test("x0").p_value, model.coef_table().p_value.iloc[0]])
    assert (np.mean(np.array(outcomes) < 0.05, axis=0) <= 0.09).all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("size", [1, 2])
def test_a_level_of_one_or_two_rows_has_no_interval_and_is_named(method, size):
    frame = trial()
    frame.loc[: size - 1, "arm"] = "rare"
    model = ix.fit("week1..week4 ~ arm + base", frame, method)
    lacking = model.coef_table().lower.isna()
    assert list(lacking.index[lacking]) == [(week, "arm[rare]") for week in WEEKS]
    assert "'arm[rare]' rest on one or two rows" in " ".join(model.summary().warnings)
    assert model.contrast("arm", "rare", at="last").p_value.isna().all()
    assert model.wald_test("arm").df == 8


def test_a_predictor_that_varies_in_one_cluster_has_no_interval():
    clusters = np.arange(len(X)) // 10
    model = ResponseReducer(basis="linear").fit(np.column_stack([X, X[:, 0] * (clusters == 3)]), Y, clusters=clusters)
    assert list(model.coef_table().loc["y0"].std_error.isna()) == [False] * 4 + [True]
    assert "one or two clusters" in model.wald_test("x4").reason.replace("rows or ", "")
    assert model.bootstrap(10).xs("x4", level="term").lower.isna().all()


def test_rare_levels_are_judged_on_all_the_rows_though_a_subsample_misses_them():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=60_000), np.arange(60_000) < 2, np.arange(60_000) > 59_987])
    table = ResponseReducer().fit(x, rng.normal(size=(60_000, 2)), rng.uniform(1, 2, 60_000)).coef_table().loc["y0"]
    assert_allclose(table.std_error, [60_000**-0.5, np.nan, 12**-0.5], rtol=0.1)


def test_the_bootstrap_is_a_table_like_the_coefficients():
    model = ResponseReducer(basis="linear").fit(X, Y, frequencies=np.full(len(X), 3))
    found, table = model.bootstrap(200), model.coef_table()
    assert list(found.columns) == list(table.columns[:6])
    assert found.index.equals(table.index)
    assert_allclose(found.estimate, table.estimate)
    assert (found.std_error / table.std_error).median() == pytest.approx(1, abs=0.1)
