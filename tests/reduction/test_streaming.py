import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import indexspan as ix
from indexspan import InputError, ResponseReducer
from indexspan.models.reduction import streaming
from tests.reduction.helpers import METHODS, curved_data

X, Y, _ = curved_data(900)
# Sorted and far from zero, so that the first chunk is nothing like the whole.
X, Y = X[np.argsort(X[:, 2])] + 1e6, Y[np.argsort(X[:, 2])] - 1e6
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, len(X))


@pytest.fixture(autouse=True)
def _fold_early(monkeypatch):
    """Rows are folded into moments only once they are many."""
    monkeypatch.setattr(streaming, "capacity", lambda width: 40)


def assert_same(found, expected):
    assert found.terms_ == expected.terms_
    assert_allclose(found.components_, expected.components_, atol=1e-9)
    assert_allclose(found.coef_, expected.coef_, atol=1e-9)
    assert_allclose(found.dimension_tests_.statistic, expected.dimension_tests_.statistic, rtol=1e-9)
    assert found.summary().record["n_rows"] == expected.summary().record["n_rows"]


@pytest.mark.parametrize(("method", "basis"), [*((method, None) for method in METHODS), ("upfrr", "squares")])
def test_chunks_give_the_fit_in_memory(method, basis):
    model = ResponseReducer(method=method, basis=basis)
    for rows in np.array_split(np.arange(len(X)), [1, 3, 400]):
        model.partial_fit(X[rows], Y[rows], WEIGHTS[rows])
    assert_same(model, ResponseReducer(method=method, basis=basis).fit(X, Y, WEIGHTS))


def test_missing_and_wild_values_and_frequencies_come_in_chunks():
    x, y, counts = X.copy(), Y.copy(), np.arange(len(X)) % 3 + 1
    y[:, 1:][np.random.default_rng(0).random((len(X), 4)) < 0.2] = y[:100, 4] = np.nan
    y[400:] = Y[400:]
    x[0, 1], y[650, 2] = 1e15, 0
    model, expected = ResponseReducer(adjust=1), ResponseReducer(adjust=1).fit(x, y, WEIGHTS, frequencies=counts)
    for rows in np.array_split(np.arange(len(X)), [3, 100, 400]):
        model.partial_fit(x[rows], y[rows], WEIGHTS[rows], frequencies=counts[rows])
    assert model.terms_ == expected.terms_
    assert_allclose(model.coef_table(), expected.coef_table(), atol=1e-6)
    assert model.summary().warnings == expected.summary().warnings
    assert "'y2' in row 650" in model.summary().warnings[1]


def test_chunks_continue_a_fit_and_a_bad_one_loses_nothing():
    model = ResponseReducer().fit(X[:500], Y[:500])
    with pytest.raises(InputError):
        model.partial_fit(X[500:, :3], Y[500:])
    assert_same(model.partial_fit(X[500:], Y[500:]), ResponseReducer().fit(X, Y))
    assert_same(model.fit(X[:500], Y[:500]), ResponseReducer().fit(X[:500], Y[:500]))


@pytest.mark.parametrize("options", [{"basis": "splines"}, {"basis": "linear+exponentials"}, {"n_components": "cv"}])
def test_what_needs_all_the_rows_is_refused(options):
    assert not ResponseReducer(**options)._can_stream
    with pytest.raises(InputError, match="all the rows at once"):
        ResponseReducer(**options).partial_fit(X, Y)


def test_a_change_of_basis_between_chunks_is_refused():
    model = ResponseReducer(basis="linear").partial_fit(X, Y).set_params(basis="auto")
    for use in (lambda: model.partial_fit(X, Y), lambda: model.components_):
        with pytest.raises(InputError, match="basis has changed"):
            use()


@pytest.mark.usefixtures("client")
def test_dask_arrays_and_frames_on_a_cluster():
    arrays = da.from_array(X, chunks=(70, 3)), da.from_array(Y, chunks=200), da.from_array(WEIGHTS, chunks=450)
    assert_same(ResponseReducer().fit(*arrays), ResponseReducer().fit(X, Y, WEIGHTS))

    frame = pd.DataFrame(np.hstack([X, Y]), columns=list("abcdstuvw"))
    frame["group"] = np.where(np.arange(len(X)) > 800, "late", np.where(X[:, 1] > 1e6, "high", "low"))
    split, predictors, responses = dd.from_pandas(frame, npartitions=5), [*"abcd", "group"], list("stuvw")
    assert_same(*(ResponseReducer().fit(data[predictors], data[responses]) for data in (split, frame)))

    frame.loc[:200, "s"] = np.nan
    formula = "s + t + u + v + w ~ a + b + c + d + group"
    streamed = ix.fit(formula, dd.from_pandas(frame, npartitions=5))
    assert_same(streamed, ix.fit(formula, frame))
    assert streamed.summary().table("seen").to_frame().n_seen["s"] == 699
