import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import indexspan as ix
from indexspan import InputError, ResponseReducer
from tests.reduction.helpers import METHODS, curved_data, projector, span_error

X, Y, TRUTH = curved_data()
NAMED = pd.DataFrame(X, columns=list("abcd")), pd.DataFrame(Y, columns=list("stuvw"))
SATURATED = "the check fits 10 predictors to 11 rows, which leaves no residuals to reduce"


@parametrize_with_checks(
    [ResponseReducer()],
    expected_failed_checks=lambda _: {
        "check_regressor_multioutput": SATURATED,
        "check_sample_weight_equivalence_on_dense_data": "weights are relative; frequencies repeat rows",
    },
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def components(method, x=X, y=Y, weights=None, frequencies=None, **options):
    return (
        ResponseReducer(method=method, n_components=2, **options)
        .fit(x, y, weights, frequencies=frequencies)
        .components_
    )


@pytest.mark.parametrize("method", METHODS)
def test_invariances(method):
    expected, order = components(method), np.random.default_rng(0).permutation(len(X))
    assert_allclose(components(method, X[order], Y[order]), expected, atol=1e-8)
    assert_allclose(components(method, y=Y[:, ::-1])[:, ::-1], expected, atol=1e-8)
    assert_allclose(components(method, X + 1e8, Y + 1e8), expected, atol=1e-6)
    for scale in (1e-6, 1e6):
        assert_allclose(components(method, y=scale * Y), expected, atol=1e-8)
    if method != "yoo-cook":  # Its kernel is in the predictors' units by definition.
        assert_allclose(components(method, X * [1e-6, 1, -30, 1e6]), expected, atol=1e-8)


@pytest.mark.parametrize(
    ("method", "basis"), [*((method, None) for method in METHODS), ("upfrr", "splines+kmeans+exponentials")]
)
def test_frequencies_are_repeated_rows(method, basis):
    counts = np.random.default_rng(1).integers(0, 4, len(X))
    weighted = components(method, frequencies=counts, basis=basis)
    assert_allclose(weighted, components(method, X.repeat(counts, 0), Y.repeat(counts, 0), basis=basis), atol=1e-8)
    assert np.abs(weighted - components(method, basis=basis)).max() > 1e-3


def test_weights_are_relative():
    weights = np.random.default_rng(1).integers(1, 10, len(X))
    assert_allclose(components("adaptive", weights=weights), components("adaptive", weights=weights / 1e3), atol=1e-8)


@pytest.mark.parametrize("method", METHODS)
def test_scores_and_predictions_agree(method):
    model = ResponseReducer(method=method, n_components=2, basis="linear").fit(X, Y)
    assert_allclose(model.components_ @ model.components_.T, np.eye(2), atol=1e-12)
    assert_allclose(model.weights_ @ model.components_.T, np.eye(2), atol=1e-12)
    design, scores = np.column_stack([np.ones(len(X)), X]), model.transform_y(Y)
    assert_allclose(
        model.predict(X), model.inverse_transform_y(design @ np.linalg.lstsq(design, scores)[0]), atol=1e-10
    )
    assert_allclose(model.predict(X), model.intercept_ + X @ model.coef_.T, atol=1e-10)


@pytest.mark.parametrize("method", METHODS)
def test_a_loaded_model_does_everything_but_resample(method, tmp_path):
    model = ResponseReducer(method=method).fit(*NAMED)
    ix.save(model, tmp_path / "model.json")
    for copy in (pickle.loads(pickle.dumps(model)), loaded := ix.load(tmp_path / "model.json")):
        assert_allclose(copy.predict_interval(NAMED[0]), model.predict_interval(NAMED[0]), atol=1e-12)
        assert_allclose(copy.transform_y(NAMED[1]), model.transform_y(NAMED[1]), atol=1e-12)
        assert str(copy.summary()) == str(model.summary())
    assert set(model.panels()) - set(loaded.panels()) >= {"scores"}
    with pytest.raises(InputError, match="training rows"):
        loaded.bootstrap()


def test_a_transformer_cannot_be_saved(tmp_path):
    with pytest.raises(InputError, match="transformer"):
        ix.save(ResponseReducer(basis=PolynomialFeatures()).fit(X, Y), tmp_path / "model.json")


@pytest.mark.parametrize("basis", ["auto", "kmeans", PolynomialFeatures()])
def test_incomplete_rows_predict_nan(basis):
    model, new = ResponseReducer(basis=basis, n_components=0).fit(*NAMED), NAMED[0].head(3).copy()
    new.loc[1, "c"] = np.nan
    assert_array_equal(np.isnan(model.predict(new)), np.tile([[False], [True], [False]], 5))


@pytest.mark.parametrize("method", ["adaptive", "psrr", "envelope"])
def test_constant_and_collinear_predictors_are_named_and_left_out(method):
    x, y = NAMED
    model = ResponseReducer(method=method, n_components=2).fit(x.assign(one=0.1, twin=x.a, rest=100 - x.a - x.b), y)
    assert "'one', 'twin' and 'rest'" in model.summary().warnings[0]
    assert_allclose(model.components_, components(method), atol=1e-7)


@pytest.mark.parametrize("method", METHODS)
def test_shares_and_constant_responses_keep_their_constraint(method):
    x, y = NAMED
    shares = y.assign(rest=100 - y.sum(axis=1), level=7.3)
    model = ResponseReducer(method=method, n_components=2).fit(x, shares)
    assert_allclose(model.predict(x)[:, :6].sum(axis=1), 100)
    assert_allclose(model.predict(x)[:, 6], 7.3)
    assert "'rest' and 'level'" in model.summary().warnings[0]
    with pytest.raises(InputError, match=r"only 5 directions.*'level'"):
        model.set_params(n_components=6).fit(x, shares)


def test_an_exact_fit():
    x, y = NAMED[0], NAMED[1].assign(copy=2 * NAMED[0].a)
    assert_allclose(ResponseReducer().fit(x, y).predict(x)[:, -1], y["copy"], atol=1e-4)
    noiseless = X[:, :2] @ TRUTH
    assert span_error(ResponseReducer().fit(X, noiseless).components_, TRUTH) < 1e-10
    with pytest.raises(InputError, match=r"fit 'copy'.*exactly"):
        ResponseReducer(method="upfrr").fit(x, y)


def test_five_rows():
    x, y = (frame.head(5) for frame in NAMED)
    with pytest.raises(InputError, match="5 rows are too few for the terms 'a', 'b', 'c' and 'd'"):
        ResponseReducer().fit(x, y)
    with pytest.raises(InputError, match=r"'s', 't', 'u', 'v' and 'w'.*need 8 rows"):
        ResponseReducer(method="psrr").fit(x[["a", "b"]], y)
    for n_components in ("auto", 1):
        model = ResponseReducer(n_components=n_components).fit(x[["a", "b"]], y)
        assert np.isfinite(model.predict_interval(x[["a", "b"]])).all()
        assert "fragile" in " ".join(model.summary().warnings)


def test_threads_change_nothing():
    x, y, _ = curved_data(60_000)
    assert_array_equal(
        projector(components("adaptive", x, y, n_jobs=1)), projector(components("adaptive", x, y, n_jobs=2))
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "pls"}, "method must be one of"),
        ({"n_components": -1}, "n_components must be"),
        ({"n_components": 1.5}, "n_components must be"),
        ({"n_components": 6}, "number only 5"),
        ({"alpha": 2}, "alpha must be"),
        ({"basis": "cubes"}, "basis must be"),
        ({"basis": "auto+splines"}, "basis must be"),
        ({"correlation": "vector"}, "only to method='psrr'"),
        ({"linear": "z"}, "not a predictor"),
        ({"random_state": "seed"}, "random_state must be"),
        ({"trim": 0.1}, "trim must be"),
        ({"adjust": "z"}, "not a predictor"),
        ({"adjust": list("abcd")}, "no predictor to reduce"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        ResponseReducer(**options).fit(*NAMED)


def test_nothing_varies():
    with pytest.raises(InputError, match="no predictor varies: 'a'"):
        ResponseReducer().fit(NAMED[0] * 0, NAMED[1])
    with pytest.raises(InputError, match="no response varies: 's'"):
        ResponseReducer().fit(NAMED[0], NAMED[1] * 0 + 0.1)


def test_pipelines_searches_and_processes():
    pipeline = make_pipeline(StandardScaler(), ResponseReducer())
    search = GridSearchCV(pipeline, {"responsereducer__n_components": [0, 1, 2]}, cv=3).fit(X, Y)
    assert search.best_params_ == {"responsereducer__n_components": 2}
    assert_allclose(search.predict(X), ResponseReducer(n_components=2).fit(X, Y).predict(X), atol=1e-8)
    assert_allclose(*(cross_val_predict(clone(pipeline), X, Y, cv=2, n_jobs=n_jobs) for n_jobs in (1, 2)), atol=1e-10)


def test_the_summary_is_short_unless_the_effects_are_asked_for():
    y = np.hstack([Y, np.random.default_rng(0).normal(size=(len(Y), 26))])
    model = ResponseReducer(n_components=2).fit(X, y)
    assert len(str(model.summary()).splitlines()) < 60
    full = model.summary(effects=True)
    assert_allclose(full.table("loadings").to_frame().component_2, model.components_[1])
    assert_allclose(full.table("coefficients").to_frame(), model.coef_table())


@pytest.mark.parametrize("copies", [1, 4])
def test_the_plot_of_a_treatments_effect_is_its_coefficients(copies):
    y = np.hstack([np.roll(Y, k, axis=0) for k in range(copies)])
    model = ResponseReducer(n_components=1).fit(X[:, :1] > 0, y)
    panel, table = model.panels()["effects"], model.coef_table()
    assert_allclose(panel.interval if copies == 1 else panel.lines[0].band, [table.lower, table.upper])
