import re

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.multivariate.manova import MANOVA

import indexspan as ix
from indexspan import InputError, ResponseReducer
from tests.reduction.helpers import METHODS, WEEKS, curved_data, projector, trial

FORMULA, FRAME = "week1..week4 ~ arm + base", trial()
MODEL = ix.fit(FORMULA, FRAME, adjust="base")


def growth(seed, size):
    """Curves that fan out from their baseline, and an effect of another shape, `size` standard errors at the end."""
    rng, times = np.random.default_rng(seed), np.arange(1, 9) / 8
    x = np.column_stack([np.arange(60) % 2, rng.normal(size=60)])
    errors = np.cumsum(rng.normal(size=(60, 8)), axis=1) / np.sqrt(8)
    effect = size * 2 / np.sqrt(60) * times
    return x, np.outer(x[:, 0], effect) + np.outer(x[:, 1], 3 + 2 * times) + errors, effect


@pytest.mark.parametrize("options", [{}, {"method": "envelope"}, {"n_components": 1, "adjust": 1}])
def test_an_effect_too_small_for_the_test_of_dimension_is_covered(options):
    covered, missed = [], []
    for seed in range(100):
        x, y, effect = growth(seed, 2.5)
        last = ResponseReducer(**options).fit(x, y).coef_table().loc["y7"].loc["x0"]
        covered.append(last.lower < effect[-1] < last.upper)
        last = ResponseReducer(method="upfrr", n_components=1).fit(x, y).coef_table().loc["y7"].loc["x0"]
        missed.append(last.upper < effect[-1])
    assert np.mean(covered) >= 0.9
    assert np.mean(missed) > 0.5


@pytest.mark.parametrize("method", METHODS)
def test_a_chosen_dimension_claims_no_gain(method):
    table = ix.fit(FORMULA, FRAME, method).coef_table().loc["week4"]
    expected = smf.ols("week4 ~ arm + base", FRAME).fit()
    assert_allclose(table[["lower", "upper"]], expected.conf_int()[1:])
    assert_allclose(table.ols_ratio, 1)


def test_predictions_keep_some_of_an_effect_that_the_test_drops():
    kept = []
    for seed in range(40):
        x, y, effect = growth(seed, 2.5)
        if (model := ResponseReducer(adjust=1).fit(x, y)).n_components_ == 0:
            kept.append(model.coef_[-1, 0] / effect[-1])
            assert_allclose(model.predict(x), model.intercept_ + x @ model.coef_.T, atol=1e-10)
    assert len(kept) > 15
    assert 0.4 < np.mean(kept) < 0.9


def test_a_product_that_was_chosen_by_chance_is_not_called_significant():
    rng, p_values = np.random.default_rng(0), []
    while len(p_values) < 12:
        x = rng.normal(size=(60, 3))
        model = ResponseReducer(n_components=2).fit(x, x[:, :1] + rng.normal(size=(60, 3)))
        p_values += [model.coef_table().xs(term, level="term").p_value.min() for term in model.terms_[3:]]
    assert np.mean(np.array(p_values) < 0.05) < 0.3


@pytest.mark.parametrize("method", METHODS)
def test_adjusting_reduces_the_residuals_from_the_covariates(method):
    x, y, _ = curved_data(400)
    z = sm.add_constant(x[:, 1:3])
    left_x, left_y = (values - z @ np.linalg.lstsq(z, values)[0] for values in (x[:, [0, 3]], y))
    model = ResponseReducer(method=method, n_components=1, basis="linear", adjust=[1, 2]).fit(x, y)
    expected = ResponseReducer(method=method, n_components=1, basis="linear").fit(left_x, left_y)
    tolerance = 1e-3 if method == "adaptive" else 1e-7
    assert_allclose(projector(model.components_), projector(expected.components_), atol=tolerance)
    assert_allclose(model.coef_[:, [0, 3]], expected.coef_, atol=tolerance)
    assert_allclose(z.T @ (y - model.predict(x)), 0, atol=1e-9)
    target = ix.ReducedTargetRegressor(reducer=model).fit(x, y)
    assert_allclose(target.predict(x), model.predict(x), atol=1e-9)


@pytest.mark.parametrize("method", ["adaptive", "upfrr", "envelope", "psrr"])
def test_adjusted_standard_errors_match_the_spread_of_the_estimates(method):
    def fit(seed):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(200, 3)) + rng.normal(size=(200, 1))
        y = np.outer(x[:, 0] + x[:, 1], [1, 1, 0]) + np.outer(x[:, 2], [0, 1, 2]) + rng.normal(size=(200, 3))
        return ResponseReducer(method=method, n_components=1, basis="linear", adjust=2).fit(x, y)

    models = [fit(seed) for seed in range(120)]
    spread = np.std([model.result_.estimates.T.ravel() for model in models], axis=0)
    assert_allclose(np.mean([model.coef_table().std_error for model in models[:6]], axis=0), spread, rtol=0.2)


def test_the_test_of_a_factor_is_manovas():
    tests = MANOVA.from_formula(" + ".join(WEEKS) + " ~ arm + base", FRAME).mv_test().results
    for name in ("arm", "base"):
        assert MODEL.wald_test(name).p_value == pytest.approx(
            tests[name]["stat"].loc["Hotelling-Lawley trace", "Pr > F"]
        )
    ols = smf.ols("week4 ~ arm + base", FRAME).fit()
    assert MODEL.wald_test("arm", at="last").p_value == pytest.approx(
        sm.stats.anova_lm(ols, typ=2).loc["arm", "PR(>F)"]
    )
    equation = MODEL.wald_test("`arm[b]` - `arm[c]` = 0.2", at="week4")
    assert equation.p_value == pytest.approx(ols.t_test("arm[T.b] - arm[T.c] = 0.2").pvalue)


def test_a_variable_stands_for_all_its_terms():
    assert ix.fit("week1..week4 ~ arm * base", FRAME, "upfrr").wald_test("arm").df == 16
    assert ix.fit("week1..week4 ~ arm * base", FRAME, "upfrr").wald_test("arm:base").df == 8
    assert ix.fit(FORMULA, FRAME, basis="splines").wald_test("base").df == 16
    x, y, _ = curved_data()
    assert "mixes it" in ResponseReducer(basis="kmeans").fit(x, y).wald_test("x0").reason


@pytest.mark.parametrize(
    ("at", "response"),
    [("last", "week4"), ("mean", "I((week1 + week2 + week3 + week4) / 4)"), ({"week4": 1, 0: -1}, "I(week4 - week1)")],
)
def test_contrasts_are_least_squares_on_that_response(at, response):
    expected = smf.ols(f"{response} ~ arm + base", FRAME).fit().t_test(["arm[T.b]", "arm[T.c]", "arm[T.c] - arm[T.b]"])
    found = MODEL.contrast("arm", at=at, level=0.9)
    assert list(found.index.get_level_values("contrast")) == ["arm: b − a", "arm: c − a", "arm: c − b"]
    assert_allclose(found[["lower", "upper"]], expected.conf_int(alpha=0.1))
    assert_allclose(MODEL.contrast({"arm[c]": 1, "arm[b]": -1}, at=at, level=0.9), found[2:])
    assert_allclose(MODEL.contrast("arm", "b", "c", at=at).estimate, -found.estimate.iloc[2])


@pytest.mark.parametrize("terms", ["arm * base", "arm + arm:base", "arm * sex + base", "arm * C(sex) * base"])
def test_a_contrast_is_the_average_difference_of_predictions(terms):
    frame = FRAME.assign(sex=(np.arange(90) % 7 < 3) + 1, base=FRAME.base + 5)
    model = ix.fit(f"week1..week4 ~ {terms}", frame, "upfrr", n_components=1)
    means = [model.predict(frame.assign(arm=arm)).mean(axis=0) for arm in "abc"]
    assert_allclose(model.contrast("arm", "c", "b").estimate, means[2] - means[1], atol=1e-10)
    assert_allclose([line.y for line in model.panels()["means"].lines], means, atol=1e-10)
    slope = (model.predict(frame.assign(base=frame.base + 1)) - model.predict(frame)).mean(axis=0)
    assert_allclose(model.contrast("base").estimate, slope, atol=1e-8)
    assert_allclose(model.contrast("base", 7, 4).estimate, 3 * slope, atol=1e-8)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("clusters", [None, np.arange(90) // 3])
def test_a_contrast_under_a_stated_dimension_agrees_with_the_table(method, clusters):
    model = ix.fit(FORMULA, FRAME, method, n_components=1, adjust="base", clusters=clusters)
    found = model.contrast("arm", "c")
    assert_allclose(found, model.coef_table().xs("arm[c]", level="term")[found.columns], rtol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["arms"], {}, "did you mean 'arm'"),
        (["arm", "z"], {}, "no level 'z'"),
        (["arm", "a"], {}, "against itself"),
        (["base", 1], {}, "two values"),
        (["base", "a", "b"], {}, "is numeric"),
        (["arm"], {"at": "week9"}, "not a response"),
        (["arm"], {"at": {"week1": "x"}}, "finite numbers"),
        (["arm"], {"level": 95}, "level must be"),
        ([{"arm": 1}], {}, "not a term"),
    ],
)
def test_bad_contrasts(arguments, options, message):
    with pytest.raises(InputError, match=message):
        MODEL.contrast(*arguments, **options)


def test_the_report_leads_with_the_answers_and_names_no_method(tmp_path):
    summary = MODEL._report_summary()
    assert [table.key for table in summary.tables[:2]] == ["variables", "contrasts"]
    assert next(iter(MODEL.panels())) == "means"
    assert_allclose(summary.table("contrasts").to_frame(), MODEL.contrast("arm", at=["last", "mean"]))
    for model in (MODEL, ResponseReducer(method="psrr", n_components=2).fit(*curved_data(1000)[:2])):
        assert not re.search(r"\w\(\)|\w=\S|--\w", " ".join([*model.summary().reading, *model.summary().warnings]))
    ix.report(MODEL, tmp_path / "report.html")
    assert "arm: b − a, week4" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_tests_that_disagree_are_explained():
    seen = set()
    for seed in range(40):
        model = ix.fit(FORMULA, trial(seed=seed, effect=0.5), adjust="base")
        whole, reading = model.wald_test("arm").p_value < 0.05, " ".join(model.summary().reading)
        single = (model.contrast("arm", at=["last", "mean"]).p_value < 0.05).any()
        seen.add((whole, single))
        assert ("A contrast of 'arm' is clear although" in reading) == (single and not whole)
        assert ("although none of its contrasts" in reading) == (whole and not single)
        assert ("The dimension is" in reading) == (whole != bool(model.n_components_))
    assert (False, True) in seen
