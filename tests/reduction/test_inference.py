import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.multivariate.cancorr import CanCorr
from statsmodels.multivariate.manova import MANOVA

from indexspan import InputError, ResponseReducer
from indexspan.studies.designs import yoo2021
from tests.reduction.helpers import METHODS, curved_data

X, Y, TRUTH = curved_data()


def test_p_values_are_raos():
    ours = ResponseReducer(method="upfrr").fit(X[:40], Y[:40]).dimension_tests_
    theirs = CanCorr(Y[:40], X[:40]).corr_test().stats_mv
    assert ours.p_value[0] == pytest.approx(theirs.loc["Wilks' lambda", "Pr > F"], rel=1e-8)
    assert list(ours.df) == [20, 12, 6, 2]
    assert (ours.p_value > ours.p_chi_squared).all()


@pytest.mark.parametrize("rule", ["auto", "bic", "cv"])
@pytest.mark.parametrize("method", ["adaptive", "upfrr", "envelope"])
def test_every_rule_finds_a_clear_dimension(method, rule):
    draw = yoo2021("M3", n=300, sigma0=2)
    assert ResponseReducer(method=method, n_components=rule).fit(draw.x, draw.y).n_components_ == 2


@pytest.mark.parametrize(("rule", "penalty"), [("aic", 2), ("bic", np.log(80))])
def test_information_criteria_are_minimised_though_the_search_stops_early(rule, penalty):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 2))
    y = np.pad(x, [(0, 0), (0, 11)]) + rng.normal(size=(80, 13))
    likelihoods = [ResponseReducer(method="pfrr", n_components=d).fit(x, y).log_likelihood_ for d in range(14)]
    expected = np.argmin(-2 * np.array(likelihoods) + penalty * 2 * np.arange(14))
    assert ResponseReducer(method="pfrr", n_components=rule).fit(x, y).n_components_ == expected


def test_cross_validation_ignores_row_order():
    for seed in range(4):
        draw = yoo2021("M4", n=60, sigma=2, random_state=seed)
        model = ResponseReducer(method="upfrr", n_components="cv")
        assert len({model.fit(draw.x[::s], draw.y[::s]).n_components_ for s in (1, -1)}) == 1


def test_the_default_test_keeps_its_level_with_many_terms_to_choose_from():
    rng, rejected = np.random.default_rng(0), []
    for _ in range(300):
        x = rng.normal(size=(100, 10))
        rejected.append(ResponseReducer().fit(x, x[:, :1] + rng.normal(size=(100, 6))).n_components_ > 1)
    assert 0.02 < np.mean(rejected) <= 0.075


@pytest.mark.parametrize("method", METHODS)
def test_no_signal_and_no_reduction_are_ordinary_answers(method):
    noise = np.random.default_rng(3).normal(size=(150, 3))
    empty = ResponseReducer(method=method).fit(X, noise)
    assert empty.components_.shape == (0, 3)
    assert_allclose(empty.inverse_transform_y(empty.transform_y(noise)), np.tile(noise.mean(axis=0), (150, 1)))
    assert np.abs(empty.coef_).max() <= (0.1 if method == "adaptive" else 0)
    assert "explain nothing" in " ".join(empty.summary().reading)
    assert empty.bootstrap(10).loadings.empty
    full, least_squares = (
        ResponseReducer(method=method).fit(X, y := X[:, :3] + noise),
        sm.OLS(y[:, 1], sm.add_constant(X)).fit(),
    )
    assert "nothing to reduce" in " ".join(full.summary().reading)
    assert_allclose(full.coef_table().loc["y1"].std_error, least_squares.bse[1:])
    expected = least_squares.get_prediction().conf_int(obs=True, alpha=0.1)
    assert_allclose(full.predict_interval(X, level=0.9)[:, 1], expected)


@pytest.mark.parametrize("method", METHODS)
def test_standard_errors_match_the_spread_of_the_estimates(method):
    draws = [yoo2021("M1", n=300, sigma=1.5, sigma0=1, random_state=seed) for seed in range(150)]
    models = [ResponseReducer(method=method, n_components=1, basis="linear").fit(d.x, d.y) for d in draws]
    spread = np.std([model.coef_.ravel() for model in models], axis=0)
    assert_allclose(np.mean([model.coef_table().std_error for model in models[:8]], axis=0), spread, rtol=0.25)


def test_the_envelope_gains_much_on_least_squares_when_the_noise_lies_across_it():
    draw = yoo2021("M1", n=500, sigma0=10)
    table = ResponseReducer(method="envelope", n_components=1).fit(draw.x, draw.y).coef_table()
    # Least squares' variance is 1/4 + 3/4 × 100 for each response, and the envelope's is close to 1/4.
    assert_allclose(table.ols_ratio, np.sqrt(301), rtol=0.15)


def test_the_bootstrap_matches_the_spread_of_the_loadings():
    draws = [yoo2021("M1", n=200, random_state=seed) for seed in range(100)]
    models = [ResponseReducer(method="upfrr", n_components=1).fit(draw.x, draw.y) for draw in draws]
    resampled = models[0].bootstrap(200)
    std_errors = np.mean([model.bootstrap(100).loadings.std_error for model in models[:8]], axis=0)
    assert_allclose(std_errors, np.std([model.components_[0] for model in models], axis=0), rtol=0.2)
    assert ((resampled.loadings.lower < 0.5) & (resampled.loadings.upper > 0.5)).sum() >= 3
    assert 0.97 < resampled.stability < 1
    assert repr(resampled) == repr(models[0].bootstrap(200))


def test_copies_within_clusters_add_no_information():
    clusters = np.arange(len(X)).repeat(6)
    single = ResponseReducer(method="upfrr").fit(X, Y)
    copied = ResponseReducer(method="upfrr").fit(X[clusters], Y[clusters], clusters=clusters)
    assert copied.n_components_ == single.n_components_ < single.fit(X[clusters], Y[clusters]).n_components_
    ratio = copied.coef_table().std_error / single.fit(X, Y).coef_table().std_error
    assert 0.85 < ratio.median() < 1.2
    with pytest.raises(InputError, match="3 clusters are too few"):
        single.fit(X, Y, clusters=np.arange(len(X)) % 3)


def test_psrr_reports_its_assumption():
    blocks = yoo2021("M3", n=1000, sigma0=2)
    assert ResponseReducer(method="psrr").fit(blocks.x, blocks.y).test_block_structure().p_value > 0.05
    serial = ResponseReducer(method="psrr", n_components=2).fit(*curved_data(1000)[:2])
    assert serial.test_block_structure().df == 6
    assert "block structure is rejected" in serial.summary().warnings[-1]


def test_a_weak_signal_with_nothing_to_drop_has_the_standard_errors_of_least_squares():
    x = np.arange(len(Y))[:, None] % 2
    table = ResponseReducer(method="upfrr", n_components=1).fit(x, Y + 0.1 * x).coef_table()
    assert_allclose(table.ols_ratio, 1)


def test_intervals_without_components_are_those_of_a_mean():
    limits = ResponseReducer(n_components=0).fit(X[:12], Y[:12]).predict_interval(X[:12])
    assert_allclose(limits[:, 0], sm.OLS(Y[:12, 0], np.ones(12)).fit().get_prediction().conf_int(obs=True))


def test_the_summarys_slopes_and_tests_of_terms():
    model = ResponseReducer(n_components=2, basis="linear").fit(X[:30], Y[:30])
    table, scores = model.summary().table("terms").to_frame(), model.transform_y(Y[:30])
    slopes = np.linalg.lstsq(stats.zscore(X[:30]), stats.zscore(scores))[0]
    assert_allclose(table[["score_1", "score_2"]], slopes)
    tests = MANOVA(Y[:30], sm.add_constant(X[:30])).mv_test().results
    assert_allclose(
        table.p_value, [tests[f"x{j}"]["stat"].loc["Wilks' lambda", "Pr > F"] for j in range(1, 5)], rtol=1e-5
    )


def test_simulated_standard_errors_survive_very_different_units():
    table = ResponseReducer(method="psrr", n_components=1).fit(X, Y * np.geomspace(1e-6, 1e8, 5)).coef_table()
    assert_allclose(table.loc["y4"].ols_ratio, 1, rtol=0.2)
