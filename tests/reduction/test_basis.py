from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline
from sklearn.preprocessing import KBinsDiscretizer, PolynomialFeatures

from indexspan import InputError, ResponseReducer
from tests.reduction.helpers import curved_data

X, Y, _ = curved_data()
Z = (X - X.mean(axis=0)) / X.std(axis=0)
PRODUCTS = np.column_stack([Z[:, i] * Z[:, j] for i, j in combinations(range(4), 2)])


def fitted(basis, x=X, **options):
    return ResponseReducer(method="upfrr", n_components=2, basis=basis, **options).fit(x, Y).predict(x)


@pytest.mark.parametrize(
    ("basis", "columns"),
    [
        ("squares", [Z**2]),
        ("exponentials", [np.exp(Z)]),
        ("linear + squares", [Z, Z**2]),
        (["linear", "squares", "exponentials"], [Z, Z**2, np.exp(Z)]),
        ("linear+interactions", [Z, PRODUCTS]),
        ("quadratic", [Z, Z**2, PRODUCTS]),
        (PolynomialFeatures(), [Z, Z**2, PRODUCTS]),
    ],
)
def test_a_basis_is_its_columns_of_standardised_predictors(basis, columns):
    assert_allclose(fitted(basis, 500 + X * [1, 10, 100, 0.1]), fitted("linear", np.hstack(columns)), atol=1e-8)


def test_splines_span_the_natural_cubic_splines():
    columns = []
    for values, knots in zip(Z.T, ResponseReducer(basis="splines").fit(X, Y).result_.basis.knots, strict=True):
        assert_allclose(knots, np.quantile(values, [0.05, 0.275, 0.5, 0.725, 0.95], method="inverted_cdf"), atol=0.03)
        spline, inside = CubicSpline(knots, np.eye(5)[:, 1:], bc_type="natural"), np.clip(values, *knots[[0, -1]])
        columns.append(spline(inside) + spline(inside, 1) * (values - inside)[:, None])
    assert_allclose(fitted("splines"), fitted("linear", np.hstack(columns)), atol=1e-8)


def test_kmeans_finds_plain_groups_whatever_the_order():
    groups = np.arange(len(X)) % 5
    x = 40 * np.eye(5)[groups, 1:] + X
    assert_allclose(fitted("kmeans", x), fitted("linear", np.eye(5)[groups, 1:]), atol=1e-8)
    forward, backward = (ResponseReducer(basis="kmeans").fit(X[::s], Y[::s]).predict(X) for s in (1, -1))
    assert_allclose(forward, backward, atol=1e-8)


def test_a_transformer_with_sparse_output():
    binner = KBinsDiscretizer(3, strategy="uniform")
    assert_allclose(fitted(binner), fitted("linear", binner.fit_transform(X).toarray()), atol=1e-8)


@pytest.mark.parametrize("basis", ["auto", "quadratic", "squares+exponentials", "splines", "kmeans"])
def test_dummies_and_linear_columns_are_never_curved(basis):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "sex": 1 + np.arange(150) % 2, "g": rng.choice(list("pqr"), 150)})
    terms = ResponseReducer(basis=basis, linear="b").fit(frame, Y + X[:, 1:2] ** 2).terms_
    assert {"b", "sex", "g[q]", "g[r]"} <= set(terms)
    assert not {"b²", "a × b", "sex²", "g[q]²", "g[q] × g[r]", "exp(sex)", "exp(b)", "spline(sex, 1)"} & set(terms)


def test_an_automatic_basis_extrapolates_in_a_straight_line():
    model = ResponseReducer().fit(X, Y)
    assert "x2 × x3" in model.terms_
    steps = np.diff(model.predict(np.outer([10, 20, 30], np.ones(4))), axis=0)
    assert_allclose(steps[0], steps[1])


def test_overflowing_exponentials_are_refused():
    x = np.zeros((200_000, 1))
    x[:3, 0] = 1, 2, 1e6
    with pytest.raises(InputError, match="enormous"):
        ResponseReducer(basis="exponentials").fit(x, np.hstack([x, -x]))
