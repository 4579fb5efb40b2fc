"""Marginal effects and adjusted predictions, against `predict` itself and against statsmodels."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from click.testing import CliRunner
from numpy.testing import assert_allclose
from scipy.special import expit

import indexspan as ix
from indexspan.cli import main


def people(seed=0, n=500):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"a": rng.normal(size=n), "age": rng.uniform(20, 60, n), "pay": rng.lognormal(0, 0.5, n)})
    frame["kids"], frame["tenure"] = rng.poisson(1.2, n), rng.geometric(0.1, n) - 1
    frame["gain"] = (rng.random(n) < 0.3) * rng.lognormal(8, 0.5, n)
    frame["treated"], frame["region"] = 1 * (rng.random(n) < expit(frame.a)), rng.choice(["e", "n", "s"], n)
    index = 0.6 * frame.a + (frame.age - 40) / 30 + 0.4 * frame.treated + 0.3 * (frame.region == "s")
    frame["y"] = 3 + np.tanh(index) + 0.2 * rng.normal(size=n)
    frame["line"] = 6 + index + 0.5 * rng.normal(size=n)
    frame["days"] = rng.uniform(1, 3, n)
    frame["count"] = rng.poisson(np.exp(0.7 * index) * frame.days)
    frame["event"] = 1 * (rng.random(n) < expit(1.5 * index))
    return frame


FRAME = people()
TERMS = [
    *[
        "a",
        "age",
        "pay",
        "kids",
        "tenure",
        "gain",
        "treated",
        "region",
        "a:age",
        "a:region",
        "treated:age",
        "treated:region",
        "kids:pay",
        "age^2",
    ],
    *[
        "log(pay)",
        "sqrt(tenure)",
        "sqrt(kids)",
        "log(gain+0.001)",
        "log1p(tenure)",
        "poly(age,3)",
        "bs(a,4)",
        "scale(pay)",
        "C(kids>1)",
    ],
    *[
        "abs(a)",
        "exp(a/2)",
        "I(a/pay)",
        "I(age*(age>40))",
        "minimum(age,45)",
        "I(a*(pay>1))",
        "sqrt(60-age)",
        "log(floor(age/10))",
    ],
]


def mean_of(model, frame):
    return model.predict_proba(frame)[:, 1] if hasattr(model, "classes_") else model.predict(frame)


def by_prediction(model, frame, name, step):
    """The change in the mean that a row of the table states."""
    variable, _, level = name.rstrip("]").partition("[")
    values = frame[variable]
    if level:
        before, after = "e", level
    elif values.nunique() == 2:
        before, after = 0, 1
    elif step:
        before = values - step * ((values + step > 60) & ("sqrt(60" in model.schema_.formula) & (variable == "age"))
        after = before + step
    else:
        before, after = values - 1e-7, values + 1e-7
    ends = [mean_of(model, frame.assign(**{variable: end})) for end in (before, after)]
    return np.mean(ends[1] - ends[0], axis=0) / (1 if step else 2e-7)


@pytest.mark.parametrize("seed", range(40))
def test_each_effect_of_a_random_formula_is_the_change_in_predict(seed):
    rng, frame = np.random.default_rng(seed), people(seed, 300)
    response, options = [
        ("y", {}),
        ("event", {}),
        ("count", {"family": "poisson"}),
        ("count", {}),
        ("y", {"linear": "pay"}),
    ][seed % 5]
    terms = ["a", *rng.choice(TERMS[1:], 4, replace=False)]
    terms += ["offset(log(days))", "days"] * ("family" in options)
    model = ix.fit(f"{response} ~ {' + '.join(terms)}", frame, **options)
    effects = model.marginal_effects()
    of_variables = effects[[name.partition("[")[0] in frame for name in effects.index]]
    assert len(of_variables) >= 2
    for name, row in of_variables.iterrows():
        assert row.estimate == pytest.approx(by_prediction(model, frame, name, row.step), rel=2e-3, abs=1e-6), name


def test_a_kernel_link_reports_its_own_predictions():
    model = ix.fit("y ~ a + age + treated", FRAME, degree=1)
    for name, row in model.marginal_effects().iterrows():
        assert row.estimate == pytest.approx(by_prediction(model, FRAME, name, row.step), rel=1e-3)


def test_the_steps_are_stated():
    model = ix.fit("y ~ a + kids + sqrt(tenure) + log1p(gain) + log(pay) + treated + region", FRAME)
    assert model.marginal_effects()["step"].tolist() == [0, 1, 1, 1000, 0, 1, 1, 1]
    assert "Levels are set against region = e." in model.summary(effects=True).table("effects").notes
    chosen = model.marginal_effects(variables=["kids", "a"], step={"kids": 0, "a": 2})
    assert_allclose(chosen.estimate, [by_prediction(model, FRAME, *it) for it in (("kids", 0), ("a", 2))], rtol=1e-5)


@pytest.mark.parametrize("term", ["I(1 * (age > 40))", "floor(age / 40)", "sign(age - 40)", "C(age > 40)"])
def test_a_step_has_the_effect_of_crossing_it(term):
    model = ix.fit(f"y ~ a + {term}", FRAME)
    jump = np.mean(model.predict(FRAME.assign(age=50)) - model.predict(FRAME.assign(age=30)))
    assert model.marginal_effects().estimate.iloc[1:].tolist() == pytest.approx([jump])


def test_steps_of_one_variable_stay_possible_together():
    model = ix.fit("y ~ a + I(age > 30) + I(age > 50)", FRAME)
    means = [model.predict(FRAME.assign(age=age)).mean() for age in (25, 40, 55)]
    assert_allclose(model.marginal_effects().estimate.iloc[1:], np.diff(means))
    model, start = ix.fit("y ~ a + floor(age / 10)", FRAME), FRAME.age.clip(upper=45)
    decade = np.mean(model.predict(FRAME.assign(age=start + 10)) - model.predict(FRAME.assign(age=start)))
    assert model.marginal_effects().estimate.iloc[1] == pytest.approx(decade)


@pytest.mark.parametrize(
    ("made", "written"),
    [
        (FRAME.age**2, "age^2"),
        (((FRAME.age - 40) ** 2 / 100).round(4), "age^2"),
        (np.log(FRAME.age), "log(age)"),
        (np.sqrt(FRAME.age), "sqrt(age)"),
        (FRAME.age * FRAME.treated, "age:treated"),
    ],
)
def test_a_ready_made_column_moves_with_its_source(made, written):
    model = ix.fit("line ~ made + a + age + treated", FRAME.assign(made=made))
    expected = ix.fit(f"line ~ {written} + a + age + treated", FRAME).marginal_effects()
    assert_allclose(model.marginal_effects().loc[expected.index], expected, rtol=0.02, atol=1e-6)
    assert "made" not in model.marginal_effects().index
    assert any("'made' is computed from 'age'" in note for note in model.summary(effects=True).table("effects").notes)
    assert "made" not in " ".join(model.summary().reading)


@pytest.mark.parametrize("kind", [int, bool])
def test_ready_made_dummies_are_set_against_their_baseline(kind):
    frame = FRAME.join(pd.get_dummies(FRAME.region, dtype=kind))
    model, factor = ix.fit("y ~ a + age + n + s", frame), ix.fit("y ~ a + age + region", frame)
    assert_allclose(model.marginal_effects(), factor.marginal_effects(), rtol=1e-4, atol=1e-9)
    assert_allclose(model.adjusted_predictions({"s": kind(1)}), factor.adjusted_predictions({"region": "s"}), rtol=1e-4)


def test_unrelated_columns_are_not_tied():
    rng = np.random.default_rng(1)
    x = np.hstack([rng.lognormal(size=(300, 10)), rng.random((300, 20)) < 0.05, rng.poisson(0.5, (300, 10))])
    table = ix.SingleIndexRegressor().fit(x, x[:, 0] + rng.normal(size=300)).summary(effects=True).table("effects")
    assert len(table.labels) == 40
    assert not any("x" in note.split(" ")[0] for note in table.notes)


def test_a_column_that_was_left_out_has_no_interval():
    effects = ix.fit("y ~ a + age + twice", FRAME.assign(twice=2 * FRAME.age)).marginal_effects()
    assert effects.std_error.isna().tolist() == [False, False, True]


@pytest.mark.parametrize("kind", ["dydx", "eyex", "eydx", "dyex"])
@pytest.mark.parametrize("at", [None, "means"])
def test_a_straight_link_gives_the_margins_of_statsmodels(kind, at):
    frame = people(3, 3000)
    model = ix.fit("event ~ a + age + pay", frame)
    assert model.summary().facts["Link"].startswith("straight")
    logit = smf.logit("event ~ a + age + pay", frame).fit(disp=0, cov_type="HC1")
    expected = logit.get_margeff("mean" if at else "overall", kind)
    found = model.marginal_effects(kind=kind, at=at)
    assert_allclose(found.estimate, expected.margeff, rtol=0.01)
    # Ours also count the sampling of the predictors, which is most of the error where a variable averages 0.
    assert_allclose(found.std_error[1:], expected.margeff_se[1:], rtol=0.04)


def test_at_by_and_among_average_the_changes_in_predict():
    frame = FRAME.assign(w=np.linspace(1, 3, 500))
    model = ix.fit("y ~ a + age + age^2 + treated + region", frame, weights="w")
    table = model.marginal_effects(at={"age": [30, 50]}, by="region", among={"treated": 1})
    means = model.adjusted_predictions({"age": [30, 50]}, by="region", among={"treated": 1})
    assert table.index.names == ["age", "region", "variable"]
    for age, region in means.index:
        rows = frame[(frame.region == region) & (frame.treated == 1)].assign(age=age)
        assert means.estimate[age, region] == pytest.approx(np.average(model.predict(rows), weights=rows.w))
        gain = model.predict(rows) - model.predict(rows.assign(treated=0))
        assert table.estimate[age, region, "treated"] == pytest.approx(np.average(gain, weights=rows.w))
        slope = (model.predict(rows.assign(age=age + 1e-4)) - model.predict(rows)) / 1e-4
        assert table.estimate[age, region, "age"] == pytest.approx(np.average(slope, weights=rows.w), rel=1e-3)
    outside = model.marginal_effects(by={"place": frame.region.to_numpy()})
    assert_allclose(outside, model.marginal_effects(by="region"))


def test_adjusted_predictions_of_a_line_are_those_of_least_squares():
    model, ols = (
        ix.fit("line ~ a + age + treated", FRAME),
        smf.ols("line ~ a + age + treated", FRAME).fit(cov_type="HC2"),
    )
    rows = pd.DataFrame({"a": 0.5, "age": [25, 55], "treated": 1})
    found, expected = model.adjusted_predictions({"a": 0.5, "age": [25, 55], "treated": 1}), ols.get_prediction(rows)
    assert_allclose(found.estimate, expected.predicted_mean)
    assert_allclose(found.std_error, expected.se_mean, rtol=0.02)
    limits = model.predict_interval(rows, kind="mean")
    assert np.all((limits[:, 0] < found.estimate) & (found.estimate < limits[:, 1]))
    assert (np.ptp(limits, axis=1) / (found.upper - found.lower)).between(1, 1.6).all()


def test_an_exposure_can_be_set():
    model = ix.fit("count ~ a + age + offset(log(days))", FRAME, family="poisson")
    rate = model.adjusted_predictions({"days": 1}).estimate.item()
    assert rate == pytest.approx(model.predict(FRAME.assign(days=1)).mean())


def test_the_elasticity_of_a_logged_response_is_that_of_the_response():
    model = ix.fit("log(line) ~ a + log(age)", FRAME, family="gaussian", linear="log(age)")
    assert model.marginal_effects(kind="elasticity").estimate["age"] == pytest.approx(model.linear_coef_[0])


@pytest.mark.parametrize(("response", "method"), [("y", "sls"), ("event", None), ("y", "wade")])
def test_the_bootstrap_of_the_effects_agrees_with_the_sandwich(response, method):
    model = ix.fit(f"{response} ~ a + age + treated", FRAME, method)
    table, expected = model.bootstrap(150, effects=True), model.marginal_effects()
    assert_allclose(table.estimate, expected.estimate)
    assert_allclose(table.std_error, expected.std_error, rtol=0.25)
    assert np.all((table.lower < table.estimate) & (table.estimate < table.upper))


def test_limits_for_the_mean_survive_saving(tmp_path):
    model = ix.fit("event ~ a + age", FRAME)
    ix.save(model, tmp_path / "model.json")
    loaded, limits = ix.load(tmp_path / "model.json"), model.predict_interval(FRAME)
    assert_allclose(loaded.predict_interval(FRAME), limits)
    assert np.all((limits[:, 0] < mean_of(model, FRAME)) & (mean_of(model, FRAME) < limits[:, 1]))
    pd.testing.assert_frame_equal(loaded.marginal_effects(), model.marginal_effects())
    with pytest.raises(ix.InputError, match="training rows"):
        loaded.marginal_effects(by="a")


def test_plots_hold_the_tables_numbers():
    model = ix.fit("y ~ a + age + region", FRAME)
    lines = model.plot_predictions("age", at={"region": ["e", "s"]}).axes[0].lines
    assert [line.get_label() for line in lines] == ["region = e", "region = s"]
    assert_allclose(
        lines[1].get_ydata(), model.adjusted_predictions({"age": lines[1].get_xdata(), "region": "s"}).estimate
    )
    assert [tick.get_text() for tick in model.plot_predictions("region").axes[0].get_xticklabels()] == ["e", "n", "s"]
    panels = model.panels()
    assert panels["effects"].names[1] == "age (+11)"
    assert panels["effects"].estimate[1] == pytest.approx(11 * model.marginal_effects().estimate["age"])
    assert np.ptp(panels["link"].lines[0].beyond[0]) >= np.ptp(panels["link"].points[0])


def test_the_reading_speaks_of_variables():
    frame = FRAME.assign(hump=FRAME.a - 0.01 * (FRAME.age - 40) ** 2 + FRAME.y / 5)
    model = ix.fit("hump ~ a + age + age^2 + pay", frame)
    assert model.summary().reading[1:3] == [
        "The index rises with 'a'.",
        "'age' matters, by a joint test; its marginal effects give the direction.",
    ]
    assert "The index" not in " ".join(model.summary(effects=True).reading)
    assert ix.fit("pay ~ a + age", FRAME).summary().reading == [
        "There is no clear evidence that the mean of pay changes along the index."
    ]
    late = FRAME.assign(y=-((FRAME.a - 1.3) ** 2) + FRAME.y / 10)
    assert " rises along" not in ix.fit("y ~ a + pay", late).summary().reading[0].replace("mostly rises", "")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at": {"agee": 3}}, "did you mean 'age'"),
        ({"at": {"region": "w"}}, "is never 'w'"),
        ({"at": {"age": "old"}}, "numbers"),
        ({"at": {"pay": -1}}, "undefined or infinite at pay = -1"),
        ({"at": {"age": []}}, "empty"),
        ({"at": [30]}, "takes a dict"),
        ({"at": {"age": range(50), "a": range(50)}}, "2,500 cases"),
        ({"by": "age"}, "over 100 groups"),
        ({"by": {"sex": [1, 2]}}, "500 rows"),
        ({"among": {"region": "w"}}, "is never 'w'"),
        ({"step": {"age": -1}}, "positive number"),
        ({"step": {"region": 1}}, "categorical"),
        ({"kind": "slope"}, "kind must be"),
        ({"kind": "elasticity"}, "positive"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ix.InputError, match=message):
        ix.fit("I(y - 3) ~ a + age + log(pay) + region", FRAME).marginal_effects(**options)


def test_a_reduction_without_loss_gives_least_squares_for_each_response():
    formula = "a + age + age^2 + region"
    model = ix.fit(f"line + y ~ {formula}", FRAME, "prr", n_components=2)
    effects, means = model.marginal_effects(), model.adjusted_predictions({"a": 1, "age": 30, "region": "s"})
    row = pd.DataFrame({"a": [1], "age": 30, "region": "s"})
    assert effects.index.names == ["response", "variable"]
    ols = smf.ols("line ~ a + age + I(age**2) + region", FRAME).fit()
    assert_allclose(
        effects.loc["line"].loc[["region[n]", "a"], ["estimate", "std_error"]],
        np.column_stack([ols.params, ols.bse])[[1, 3]],
        rtol=0.1,
    )
    expected = ols.get_prediction(row)
    assert_allclose(means.iloc[0, :2], [expected.predicted_mean[0], expected.se_mean[0]], rtol=0.1)
    assert_allclose(model.predict_interval(row, kind="mean")[0], means[["lower", "upper"]], rtol=1e-6)


@pytest.mark.parametrize(("method", "options"), [("adaptive", {}), ("prr", {"n_components": 1, "basis": "quadratic"})])
def test_the_effects_on_several_responses_are_changes_in_predict(method, options):
    model = ix.fit("line + y + pay ~ a + age + sqrt(tenure) + region", FRAME, method, **options)
    effects = model.marginal_effects()
    for name, rows in effects.groupby("variable"):
        assert_allclose(rows.estimate, by_prediction(model, FRAME, name, rows.step.iloc[0]), rtol=1e-4, atol=1e-7)
    relative = model.marginal_effects(kind="semi-elasticity", variables="region", among={"region": "e"})
    rows = FRAME[FRAME.region == "e"]
    expected = np.log(model.predict(rows.assign(region="s")) / model.predict(rows)).mean(axis=0)
    assert_allclose(relative.estimate.xs("region[s]", level=1), expected, atol=1e-12)
    assert_allclose(model.adjusted_predictions().estimate, model.predict(FRAME).mean(axis=0))
    assert len(model.plot_predictions("age").axes[0].lines) == 3


def test_the_command_prints_the_same_table(tmp_path):
    FRAME.to_csv(path := tmp_path / "rows.csv", index=False)
    formula = "y ~ a + age + treated + region"

    def run(flags):
        return CliRunner().invoke(main, ["margins", str(path), formula, *flags.split()])

    model, printed = ix.fit(formula, path), run("--at age=30,mean --by region --among treated=1 --format csv").stdout
    expected = model.marginal_effects(at={"age": [30, "mean"]}, by="region", among={"treated": 1})
    assert_allclose(pd.read_csv(io.StringIO(printed), index_col=[0, 1, 2]), expected)
    mean = model.adjusted_predictions({"region": "s"}).estimate.item()
    assert f"{mean:.3f}" in run("--predictions --at region=s").stdout
    assert "region[n]" in run("--kind semi-elasticity --by treated").stdout
    assert "age=30,40" in run("--at age").stderr


def test_a_level_with_one_row_leaves_the_other_standard_errors_alone():
    lone = FRAME.assign(region=np.where(FRAME.index == 0, "z", FRAME.region))
    found, expected = (ix.fit("y ~ a + age + region", rows).marginal_effects() for rows in (lone, FRAME))
    assert_allclose(found.std_error[:4], expected.std_error, rtol=0.05)
    assert np.isnan(found.std_error["region[z]"])
