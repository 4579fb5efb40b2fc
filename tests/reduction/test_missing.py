import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.tools.numdiff import approx_hess

import indexspan as ix
from indexspan import InputError, ResponseReducer
from tests.reduction.helpers import METHODS, WEEKS, projector, trial

FORMULA = "week1..week4 ~ arm + base"
# From nlme's gls with corSymm and varIdent, on trial(60, gaps=0.25): estimates by ML, and standard errors by REML.
GLS_LOG_LIKELIHOOD = -169.68284
GLS_ESTIMATES = [
    [0.13383497, 0.46926784, 0.90479685, 0.89780689],
    [-0.013771658, 0.094455263, -0.093652992, 0.18353782],
    [0.95389832, 0.74678724, 0.35421691, 0.51311354],
]
GLS_ERRORS = [[0.1826, 0.2636, 0.2902, 0.3198], [0.1842, 0.2672, 0.2856, 0.3321], [0.0894, 0.1327, 0.1401, 0.1618]]


def arrays(frame):
    return np.column_stack([frame.arm == "b", frame.arm == "c", frame.base]), frame[WEEKS].to_numpy()


@pytest.mark.parametrize("method", METHODS)
def test_without_a_reduction_the_fit_is_the_mixed_models(method):
    model = ix.fit(FORMULA, trial(60, gaps=0.25), method, n_components=4)
    assert_allclose(model.coef_.T, GLS_ESTIMATES, atol=1e-5)
    assert model.log_likelihood_ == pytest.approx(GLS_LOG_LIKELIHOOD, abs=1e-5)
    assert_allclose(model.coef_table().std_error.to_numpy().reshape(4, 3).T, GLS_ERRORS, rtol=0.01)
    assert list(model.summary().table("seen").to_frame().n_seen) == [60, 45, 43, 47]


def test_the_covariance_is_the_inverse_of_the_likelihoods_curvature():
    """Dropout differs by arm here, so the errors' covariance matters, and treating it as known would be too sure."""
    x, y = arrays(trial(900, effect=3))
    x, y = x[:, :1], y[:, 2:].copy()
    y[y[:, 0] > 1.2, 1] = np.nan
    model, seen = ResponseReducer(method="upfrr", n_components=2).fit(x, y), ~np.isnan(y[:, 1])

    def log_likelihood(values):
        first, second = (y - values[:2] - x * values[2:4]).T
        return (
            stats.norm.logpdf(first, scale=values[4]).sum()
            + stats.norm.logpdf((second - values[5] * first)[seen], scale=values[6]).sum()
        )

    (a, b), (_, c) = model.result_.error_covariance
    best = np.array([*model.intercept_, *model.coef_[:, 0], np.sqrt(a), b / a, np.sqrt(c - b * b / a)])
    assert model.log_likelihood_ == pytest.approx(log_likelihood(best))
    curvature = -approx_hess(best, log_likelihood)
    expected, known = np.linalg.inv(curvature)[3, 3], np.linalg.inv(curvature[:4, :4])[3, 3]
    assert expected > 1.05 * known
    assert model.coef_table().std_error.iloc[1] ** 2 == pytest.approx(expected, rel=0.01)


def test_dropout_that_follows_the_last_visit_leaves_no_bias():
    errors, naive, covered = [], [], []
    for seed in range(400):
        x, y = arrays(trial(150, seed, effect=1.5, dropout=True))
        last = ResponseReducer().fit(x, y).coef_table().loc["y3"].loc["x0"]
        errors.append((last.estimate - 1.5) / last.std_error)
        covered.append(last.lower < 1.5 < last.upper)
        naive.append(
            (np.nanmean(y[x[:, 0] == 1, 3]) - np.nanmean(y[x[:, :2].sum(axis=1) == 0, 3]) - 1.5) / last.std_error
        )
    assert abs(np.mean(errors)) < 0.2 < 0.5 < abs(np.mean(naive))
    assert 0.91 < np.mean(covered) < 0.99


@pytest.mark.parametrize("method", ["adaptive", "upfrr", "pfrr"])
def test_tests_keep_their_level_when_much_is_missing(method):
    models = [
        ResponseReducer(method=method, adjust=2).fit(*arrays(trial(90, seed, 0, gaps=0.45))) for seed in range(100)
    ]
    assert np.mean([model.n_components_ > 0 for model in models]) <= 0.09
    assert np.mean([model.wald_test(["x0", "x1"]).p_value < 0.05 for model in models]) <= 0.09


def test_long_data_are_wide_data():
    wide = trial(dropout=True).assign(patient=lambda frame: frame.index)
    long = wide.melt(["patient", "arm", "base"], WEEKS, "week", "score").dropna().sample(frac=1, random_state=0)
    model = ix.fit(
        "score ~ arm",
        long.assign(week=long.week.str[4:].astype(int)),
        subject="patient",
        occasion="week",
        adjust="base",
    )
    expected = ix.fit(FORMULA, wide, adjust="base")
    assert_allclose(model.coef_table(), expected.coef_table(), atol=1e-7)
    assert_allclose(model.contrast("arm", "b", at=4), expected.contrast("arm", "b", at="week4"), atol=1e-7)
    assert_allclose(model.panels()["means"].lines[0].x, [1, 2, 3, 4])


def test_units_offsets_and_frequencies_change_nothing():
    (x, y), counts = arrays(trial(gaps=0.2)), np.arange(90) % 4 % 3 + 1
    expected = ResponseReducer().fit(x.repeat(counts, axis=0), y.repeat(counts, axis=0)).coef_table()
    found = ResponseReducer().fit(x + 1e4, 1e-5 * y + 1, frequencies=counts).coef_table()
    assert_allclose(1e5 * found[["estimate", "std_error"]], expected[["estimate", "std_error"]], atol=1e-6)


def test_a_product_is_found_and_estimated_through_dropout():
    frame = trial(3000, effect=0)
    frame[WEEKS] += np.outer((frame.arm == "b") * frame.base, [0.25, 0.5, 0.75, 1])
    frame.loc[frame.week2 > 0.3, ["week3", "week4"]] = np.nan
    found = ix.fit(FORMULA, frame).coef_table().loc["week4"].loc["arm[b] × base"]
    assert found.lower < 1 < found.upper < 1.2


def test_constant_responses_and_copies_of_the_baseline():
    frame = trial(gaps=0.2)
    expected = ix.fit(FORMULA, frame, adjust="base").coef_table()[["estimate", "std_error"]]
    frame = frame.assign(change=0.0, week0=frame.base)
    model = ix.fit("change + week0 + week1..week4 ~ arm", frame, adjust="base")
    assert_allclose(model.coef_table().loc[WEEKS][["estimate", "std_error"]], expected, rtol=0.02)
    assert_allclose(model.predict(frame)[:, :2], frame[["change", "week0"]], atol=1e-6)


def test_an_arm_that_is_gone_by_a_visit_has_no_interval_there():
    frame = trial()
    frame.loc[frame.arm == "c", "week4"] = np.nan
    model = ix.fit(FORMULA, frame)
    assert list(model.coef_table().index[model.coef_table().lower.isna()]) == [("week4", "arm[c]")]
    assert "At 'week4', coefficients of 'arm[c]'" in " ".join(model.summary().warnings)
    frame.loc[3:, "week4"] = np.nan
    with pytest.raises(InputError, match="at least 5 rows, but 'week4' in as few as 2"):
        ix.fit(FORMULA, frame)


def test_imputing_gives_the_conditional_mean():
    x, y = arrays(trial(gaps=0.3))
    model = ResponseReducer(method="upfrr", n_components=4).fit(x, y)
    filled = model.impute_y(x, y)
    # At the maximum, least squares on the completed responses changes nothing.
    assert_allclose(ResponseReducer(method="upfrr", n_components=4).fit(x, filled).coef_, model.coef_, atol=1e-8)
    assert_allclose(filled[~np.isnan(y)], y[~np.isnan(y)])
    target = ix.ReducedTargetRegressor(reducer=ResponseReducer(method="upfrr", n_components=4)).fit(x, y)
    assert_allclose(target.predict(x), model.predict(x), atol=1e-7)


def test_resampling_and_a_stated_dimension_allow_for_what_is_missing():
    x, y = arrays(trial(240, effect=3, gaps=0.4))
    model = ResponseReducer(method="upfrr", n_components=1, adjust=2).fit(x, y)
    assert_allclose(model.coef_table().std_error, model.bootstrap(300).std_error, rtol=0.3)
    assert ResponseReducer(n_components="cv", adjust=2).fit(x, y).n_components_ == 1


def test_gaps_in_more_responses_than_rows_are_imputed():
    rng = np.random.default_rng(0)
    x, truth = rng.normal(size=(40, 1)), np.sin(np.linspace(0, 6, 300))
    y = x * truth + rng.normal(size=(40, 300))
    model = ResponseReducer().fit(x, np.where(rng.random(y.shape) < 0.15, np.nan, y))
    assert np.trace(projector(model.components_) @ projector(truth[None])) > 0.9
    table = model.coef_table()
    assert 0.92 < np.mean((table.lower < truth) & (truth < table.upper)) < 0.99
    assert "imputed" in " ".join(model.summary().reading)


def test_a_saved_model_answers_the_same_questions(tmp_path):
    frame = trial(dropout=True)
    model = ix.fit(FORMULA, frame, weights=1 + frame.base**2)
    ix.save(model, tmp_path / "model.json")
    loaded = ix.load(tmp_path / "model.json")
    pd.testing.assert_frame_equal(loaded.contrast("arm", at="mean"), model.contrast("arm", at="mean"))
    # A loaded array may be laid out differently in memory, which moves the last bits of a product.
    found, expected = (it.summary().to_dict() for it in (loaded, model))
    assert {**found, "tables": None} == {**expected, "tables": None}
    for key, rows in expected["tables"].items():
        pd.testing.assert_frame_equal(pd.DataFrame(found["tables"][key]), pd.DataFrame(rows), rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize("method", ["adaptive", "upfrr"])
def test_a_stated_dimension_carries_one_visits_gaps_to_the_others(method):
    def fit(seed):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(300, 3))
        y = x[:, :1] * [1, 1, 1] + rng.normal(size=(300, 3))
        y[:, 1:][rng.random((300, 2)) < 0.7] = np.nan
        return ResponseReducer(method=method, n_components=1, basis="linear").fit(x, y)

    models = [fit(seed) for seed in range(100)]
    spread = np.std([model.result_.estimates.T.ravel() for model in models], axis=0)
    assert_allclose(np.mean([model.coef_table().std_error for model in models[:10]], axis=0), spread, rtol=0.2)
