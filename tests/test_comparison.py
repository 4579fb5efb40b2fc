import json
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from click.testing import CliRunner
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import indexspan as ix
from indexspan.cli import main


@pytest.fixture
def frame():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame(rng.normal(size=(240, 3)) * [1, 10, 1], columns=["a", "b", "c"])
    frame["group"] = rng.choice(["left", "right"], 240)
    index = frame["a"] - 0.07 * frame["b"] + 0.5 * (frame["group"] == "right")
    frame["y"] = np.tanh(index) + 0.3 * rng.normal(size=240)
    frame["square"] = (frame["a"] - 0.07 * frame["b"]) ** 2 + 0.3 * rng.normal(size=240)
    return frame


@pytest.mark.parametrize("normalize", ["std", "unit", "a"])
def test_coefficients_are_those_of_fits_with_the_common_normalisation(frame, normalize):
    formula = "y ~ a + b + group"
    models = [ix.fit(formula, frame, normalize="b"), ix.fit(formula, frame, method="wade", normalize="unit")]
    table = ix.compare(models, normalize=normalize, cv=2).table("coefficients").to_frame()
    for method in ("sls", "wade"):
        expected = ix.fit(formula, frame, method=method, normalize=normalize).coef_table()
        assert_allclose(table[[method, f"{method}_std_error"]], expected[["estimate", "std_error"]], atol=1e-9)


def test_the_error_is_that_of_scikit_learns_cross_validation_by_cluster(frame):
    x, y, clusters = frame[["a", "b", "c"]].to_numpy(), frame["y"].to_numpy(), np.arange(240) % 4
    weights = np.linspace(1, 3, 240)
    models = {
        "wide": ix.AverageDerivativeRegressor(bandwidth=9.0),
        "narrow": ix.AverageDerivativeRegressor(bandwidth=1.0),
    }
    fitted = {name: clone(model).fit(x, y, weights, clusters=clusters) for name, model in models.items()}
    result = ix.compare(fitted, cv=4).to_frame()
    for name, model in models.items():
        params = {"sample_weight": weights, "clusters": clusters}
        predictions = cross_val_predict(model, x, y, groups=clusters, cv=LeaveOneGroupOut(), params=params)
        assert result.loc[name, "cv_error"] == pytest.approx(np.average((y - predictions) ** 2, weights=weights))


def test_least_squares_clearly_wins_on_a_symmetric_link(frame):
    comparison = ix.compare([ix.fit("square ~ a + b", frame, method=method) for method in ("wade", "sls")], cv=5)
    assert re.match("'sls'.* clearly better than the plain linear model", comparison.reading[0])
    assert comparison.reading[-2:] == [
        "'sls' has the lowest cross-validated error.",
        "It predicts clearly better than 'wade'.",
    ]
    assert any(warning.startswith("wade: δ cannot be told from zero") for warning in comparison.warnings)
    assert "Cross-validated error" in str(comparison)
    assert r"\begin{tabular}" in comparison.to_latex()
    assert comparison.to_frame().loc["sls", "coef[a]"] == comparison.to_dict()["coef"]["sls"]["a"]


def test_folds_ignore_row_order_and_keep_copies_together(frame):
    def error(rows):
        return ix.compare([ix.fit("y + square ~ a + b + c", rows, method="prr", n_components=2)]).to_frame()[
            "cv_error"
        ][:1]

    assert_allclose(error(frame.sample(frac=1, random_state=0)), error(frame))
    # Copies that were split between folds would pull the error down towards that of the training rows.
    few = frame[:12]
    x, y = few[["a", "b", "c"]], few[["y", "square"]]
    assert error(pd.concat([few] * 20)).item() > 1.5 * np.mean((y - LinearRegression().fit(x, y).predict(x)) ** 2)


def test_a_classifier_meets_a_regressor_of_the_same_two_values(frame):
    frame["high"] = 3 + 2 * (frame["y"] > 0)
    result = ix.compare([ix.fit("high ~ a + b", frame), ix.fit("high ~ a + b", frame, method="wade")], cv=3).to_frame()
    assert result.index.tolist() == ["klein-spady", "wade", "logit"]
    assert result["squared_error"].between(0.05, 0.16).all()


def test_different_predictors_leave_blanks_and_repeated_methods_are_numbered(frame):
    models = [ix.fit("y ~ a + b + group", frame, linear="group"), ix.fit("y ~ a + c", frame)]
    table = ix.compare(models, cv=2).table("coefficients").to_frame()
    assert table[["sls (1)", "sls (2)"]].isna().to_numpy().tolist() == [[False, False], [False, True], [True, False]]


def test_a_model_that_fails_on_a_fold_is_reported_beside_the_others(frame):
    comparison = ix.compare([PoissonRegressor(), ix.fit("y ~ a + b", frame)], cv=2)
    assert comparison.to_frame()["cv_error"].isna().tolist() == [True, False, False]
    assert "PoissonRegressor has no error" in comparison.warnings[0]


@pytest.mark.parametrize("level", ["a first", "the last"])
@pytest.mark.parametrize(
    ("response", "method"), [("y", "sls"), ("y", "wade"), ("y + square", "adaptive"), ("y + square", "reduced-index")]
)
def test_a_level_that_a_fold_lacks_is_survived(frame, level, response, method):
    frame.loc[0, "group"] = level
    errors = ix.compare([ix.fit(f"{response} ~ a + b + group", frame, method)], cv=3).to_frame()["cv_error"]
    assert errors.iloc[0] < 1.1 * errors["linear"]


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_the_baseline_and_outside_models_have_scikit_learns_loss(frame, family):
    rng, clusters, weights = np.random.default_rng(0), np.arange(240) % 4, np.linspace(1, 3, 240)
    y, plain, loss = {
        "gaussian": (frame.y, LinearRegression(), metrics.mean_squared_error),
        "binomial": (1 * (rng.normal(size=240) < frame.y), LogisticRegression(C=1e9, tol=1e-9), metrics.log_loss),
        "poisson": (rng.poisson(np.exp(frame.y)), PoissonRegressor(alpha=0, tol=1e-9), metrics.mean_poisson_deviance),
    }[family]
    x, binary = frame[["a", "b", "c"]].to_numpy(), family == "binomial"
    model = ix.SingleIndexClassifier() if binary else ix.SingleIndexRegressor(family=family)
    models = {"outside": make_pipeline(StandardScaler(), plain), "index": model.fit(x, y, weights, clusters=clusters)}
    table = ix.compare(models, cv=4).to_frame()
    options = {"params": {"sample_weight": weights}, "method": "predict_proba" if binary else "predict"}
    predictions = cross_val_predict(plain, x, y, groups=clusters, cv=LeaveOneGroupOut(), **options)
    assert_allclose(table["cv_error"].iloc[[0, 2]], loss(y, predictions, sample_weight=weights), rtol=1e-5)
    assert table.loc["index", "gain"] == pytest.approx(
        table["cv_error"].iloc[2] - table.loc["index", "cv_error"], abs=1e-6
    )


def test_a_gap_has_the_standard_error_of_the_paired_losses(frame):
    few = frame[:40]
    x, y = few[["a", "b"]], few["y"]
    table = ix.compare([ix.fit("y ~ a + b", few), DummyRegressor()], cv=40).to_frame()
    plain, dummy = ((y - cross_val_predict(it, x, y, cv=40)) ** 2 for it in (LinearRegression(), DummyRegressor()))
    assert_allclose(
        table.loc["DummyRegressor", ["gain", "gain_std_error"]], [(plain - dummy).mean(), (plain - dummy).sem()]
    )


def test_the_table_for_a_paper(frame):
    models = {"a <b>": ix.fit("y ~ a + b + group", frame), "short": ix.fit("y ~ a + b", frame)}
    table, ols = ix.compare(models, cv=2).table("effects"), smf.ols("y ~ a + b + group", frame).fit(cov_type="HC2")
    values = table.to_frame()
    assert_allclose(values[["a <b>", "a <b>_std_error"]], models["a <b>"].marginal_effects()[["estimate", "std_error"]])
    assert_allclose(
        values[["linear", "linear_std_error"]], np.column_stack([ols.params, ols.bse])[[2, 3, 1]], rtol=1e-6
    )
    estimate, error = f"{ols.params['a']:.4f}", f"({ols.bse['a']:.4f})"
    assert re.search(rf"{estimate}\*\*\*\n .*{re.escape(error)}\n", str(table))
    assert rf"${estimate}$\rlap{{$^{{***}}$}}" in table.to_latex()
    assert table.to_latex().count(r"\midrule") == 2
    assert rf"{estimate}\*\*\* |" in table.to_markdown()
    assert error in table.to_html()
    assert "a &lt;b&gt;" in table.to_html()


def test_the_command_prints_one_table(frame, tmp_path):
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    arguments = ["compare", str(path), "y ~ a", "y ~ a + b", "--cv", "2"]
    printed = CliRunner().invoke(main, [*arguments, "--table", "effects", "--format", "latex"]).stdout
    expected = ix.compare([ix.fit(formula, path) for formula in arguments[2:4]], cv=2)
    assert printed == expected.table("effects").to_latex()
    record = json.loads(CliRunner().invoke(main, [*arguments, "--boosting", "--format", "json"]).stdout)
    assert [row["label"] for row in record["tables"]["errors"]] == ["sls (1)", "sls (2)", "boosting", "linear"]


def test_what_cannot_be_compared_is_refused(frame, tmp_path):
    model = ix.fit("y ~ a + b", frame, method="wade")
    ix.save(model, tmp_path / "model.json")
    by = [clone(model).fit(frame[["a", "b"]], frame["y"], clusters=np.arange(240) % count) for count in (5, 6)]
    for models, message in (
        (model, "a list or a dict"),
        ([], "at least one"),
        ([LinearRegression()], "at least one of indexspan"),
        ([model, "ols"], "not 'str'"),
        ([model, LogisticRegression()], "more than two values"),
        ([model, ix.load(tmp_path / "model.json")], "training rows"),
        ([model, ix.fit("y ~ a + b", frame[:200])], "240 and 200 rows"),
        ([model, ix.fit("square ~ a + b", frame)], "different responses"),
        (by, "different clusters"),
        (by[:1], "more folds than the 5"),
    ):
        with pytest.raises(ix.InputError, match=message):
            ix.compare(models)


def test_a_bad_seed_is_named(frame):
    with pytest.raises(ix.InputError, match="random_state"):
        ix.compare([ix.fit("y ~ a + b", frame)], random_state=-1)


def test_normalize_is_refused_where_no_model_has_an_index(frame):
    with pytest.raises(ix.InputError, match="normalize applies to single-index models"):
        ix.compare([ix.fit("y + square ~ a + b", frame, method="prr")], normalize="std")


def test_a_position_means_the_same_column_in_every_model(frame):
    models = [ix.fit("y ~ a + b", frame), ix.fit("y ~ b + a", frame)]
    assert_allclose(ix.compare(models, normalize=0, cv=2).to_frame()["coef[a]"][:2], 1)
