import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import multigammaln

import indexspan as ix
from indexspan import InputError, ResponseReducer
from indexspan.models.reduction.spectrum import _bulk_evidence, _log_gamma_ratio
from tests.reduction.helpers import projector, span_error


def spectra(n, r, seed=0, spread=1.0):
    rng = np.random.default_rng(seed)
    x, truth = rng.normal(size=(n, 4)), np.linalg.qr(rng.normal(size=(r, 2)))[0].T
    return x, np.sqrt(r) / 2 * x[:, :2] @ truth + rng.normal(size=(n, r)) * np.geomspace(1 / spread, spread, r), truth


def test_memory_grows_with_the_data():
    x, y, truth = spectra(30, 50_000)
    ResponseReducer().fit(x, y[:, :100]).summary()
    tracemalloc.start()
    model = ResponseReducer().fit(x, y)
    table, _, limits = model.coef_table(), model.summary(), model.predict_interval(x[:2])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * y.nbytes
    assert model.n_components_ == 2
    assert span_error(model.components_, truth) < 0.1
    assert 0.94 < np.mean(table.xs("x3", level="term").p_value > 0.05) < 0.96
    assert limits.shape == (2, 50_000, 2)


def test_the_span_of_the_rows_loses_nothing(tmp_path):
    x, y, _ = spectra(30, 200)
    y[:, 5] = 7.3
    ix.save(ResponseReducer(method="prr", n_components=2).fit(x, y), tmp_path / "model.json")
    model = ix.load(tmp_path / "model.json")
    assert_allclose(projector(model.components_), projector(np.linalg.svd(y - y.mean(axis=0))[2][:2]), atol=1e-10)
    assert_allclose(model.predict(x)[:, 5], 7.3)
    slopes = np.linalg.lstsq(x - x.mean(axis=0), y)[0]
    assert_allclose(ResponseReducer(basis="linear").fit(x, y).coef_table().estimate, slopes.T.ravel(), atol=1e-10)
    assert_allclose(ResponseReducer(basis="linear", n_components=199).fit(x, y).coef_, slopes.T, atol=1e-10)


def test_noisy_responses_get_small_weights():
    x, y, _ = spectra(40, 1000, spread=10)
    model = ResponseReducer(n_components=2).fit(x, y)
    sizes = np.linalg.norm(model.weights_, axis=0)
    assert sizes[:100].mean() > 10 * sizes[-100:].mean()
    assert_allclose(model.weights_ @ model.components_.T, np.eye(2), atol=1e-10)


def test_chunks_of_wide_rows_are_the_whole():
    x, y, _ = spectra(30, 9000)
    streamed = ResponseReducer().partial_fit(x[:12], y[:12]).partial_fit(x[12:], y[12:])
    assert_allclose(streamed.coef_, ResponseReducer().fit(x, y).coef_, atol=1e-10)


def test_counted_zeros_have_the_evidence_of_listed_ones():
    values = np.sort(np.append(np.full(280, 1e-12), np.random.default_rng(0).uniform(1, 3, 20)))
    assert_allclose(_bulk_evidence(values[250:], 250, 20.0, 450.0), _bulk_evidence(values, 0, 20.0, 450.0), rtol=1e-9)
    expected = multigammaln((450 + 20) / 2, 300) - multigammaln(450 / 2, 300)
    assert _log_gamma_ratio(300, 20.0, 450.0) == pytest.approx(expected)


def test_too_many_rows_and_responses_together_are_refused():
    with pytest.raises(InputError, match="limit of 8,000"):
        ResponseReducer(n_components=9000).fit(*spectra(10, 9000)[:2])


def test_contrasts_of_every_response_are_the_coefficients():
    x, y, _ = spectra(30, 20_000)
    model = ResponseReducer(basis="linear").fit(x, y, np.arange(1, 31))
    found, table = model.contrast("x1"), model.coef_table().xs("x1", level="term")
    assert_allclose(found, table[found.columns], rtol=1e-6, atol=1e-8)
