import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize
from sklearn.datasets import load_diabetes, load_linnerud

from indexspan import ResponseReducer
from indexspan.models.reduction import published
from indexspan.models.reduction.regression import Regression, Span
from indexspan.studies.designs import yoo2021
from tests.reduction.helpers import covariances, curved_data, projector

REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text())
FRAMES = {"diabetes": load_diabetes(scaled=False, as_frame=True).frame, "linnerud": load_linnerud(as_frame=True).frame}


def fit(data, method, n_components):
    frame, case = FRAMES[data], REFERENCE[data]
    model = ResponseReducer(method=method, n_components=n_components)
    return model.fit(frame[case["predictors"]], frame[case["responses"]])


@pytest.mark.parametrize("data", FRAMES)
@pytest.mark.parametrize("method", ["yoo-cook", "prr", "pfrr", "upfrr"])
@pytest.mark.parametrize("d", [1, 2])
def test_spans_and_statistics_match_mbrdr(data, method, d):
    model, expected = fit(data, method, d), REFERENCE[data][method]
    found = model.weights_ if method == "yoo-cook" else model.components_
    assert_allclose(projector(found), projector(np.reshape(expected[f"basis_d{d}"], (-1, d)).T), atol=1e-10)
    if "statistics" in expected:
        assert_allclose(model.dimension_tests_.statistic, expected["statistics"], atol=1e-9)


@pytest.mark.parametrize("data", FRAMES)
def test_the_envelope_is_at_least_as_likely_as_renvlps(data):
    for d, theirs in enumerate(REFERENCE[data]["envelope_loglik"]):
        assert theirs - 1e-9 <= fit(data, "envelope", d).log_likelihood_ < theirs + 2


@pytest.mark.parametrize("seed", range(3))
def test_no_search_from_random_starts_beats_the_envelope(seed):
    x, y, _ = curved_data(40, seed)
    total, _, residual = covariances(x, y)

    def objective(values):
        basis = np.linalg.qr(values.reshape(5, 2))[0]
        return sum(np.linalg.slogdet(basis.T @ m @ basis)[1] for m in (residual, np.linalg.inv(total)))

    starts = np.random.default_rng(seed).normal(size=(4, 10))
    found = ResponseReducer(method="envelope", n_components=2).fit(x, y).components_
    assert objective(found.T) <= min(optimize.minimize(objective, start).fun for start in starts) + 1e-10


def test_the_three_forms_of_upfrr_agree():
    x, y, _ = curved_data()
    total, fitted, residual = covariances(x, y)
    root = linalg.sqrtm(residual)
    values, vectors = np.linalg.eigh(linalg.inv(root) @ fitted @ linalg.inv(root))
    likeliest = root @ (np.eye(5) + vectors[:, :3] * values[:3] @ vectors[:, :3].T) @ root
    model = ResponseReducer(method="upfrr", n_components=2).fit(x, y)
    for covariance in (likeliest, residual, total):
        root = linalg.sqrtm(covariance)
        leading = np.linalg.eigh(linalg.inv(root) @ fitted @ linalg.inv(root))[1][:, -2:]
        assert_allclose(projector(model.components_), projector((root @ leading).T), atol=1e-10)
        assert_allclose(projector(model.weights_), projector((linalg.inv(root) @ leading).T), atol=1e-10)


@pytest.mark.parametrize("correlation", ["trace", "vector"])
def test_psrr_takes_the_candidate_closer_to_upfrr(correlation):
    seen = set()
    for seed in range(12):
        draw = yoo2021("M3", sigma=1.5, random_state=seed)
        spans = {m: ResponseReducer(method=m, n_components=2).fit(draw.x, draw.y).components_ for m in ("prr", "pfrr")}
        referee = ResponseReducer(method="upfrr", n_components=2).fit(draw.x, draw.y).components_
        cosines = {m: np.cos(linalg.subspace_angles(span.T, referee.T)) for m, span in spans.items()}
        best = max(spans, key=lambda m: np.sum(cosines[m] ** 2) if correlation == "trace" else np.prod(cosines[m]))
        model = ResponseReducer(method="psrr", n_components=2, correlation=correlation).fit(draw.x, draw.y)
        assert_allclose(projector(model.components_), projector(spans[best]), atol=1e-10)
        assert model.selected_ in (best, "prr=pfrr")
        seen.add(model.selected_)
    assert seen == {"prr", "pfrr", "prr=pfrr"}


def test_a_tie_between_different_spans_goes_to_upfrr():
    first, second, referee = (
        Span.orthogonal(np.eye(3)[:, [j]], name) for j, name in enumerate(["prr", "pfrr", "upfrr"])
    )
    assert published.PrincipalSelection(first, second, referee, 0.5, 0.5).psrr is referee


def test_pfrr_ignores_row_order_with_fewer_terms_than_responses():
    x, y, _ = curved_data()
    spans = [published.pfrr(Regression.of_rows(x[::s, :1], y[::s]), 3).components for s in (1, -1)]
    assert_allclose(*map(projector, spans), atol=1e-10)
