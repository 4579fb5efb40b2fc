import numpy as np
from scipy.interpolate import CubicSpline

from indexspan.numerics.splines import natural_basis, quantile_knots, rising_conditions

KNOTS = np.array([-2.0, -1.1, -0.9, 0.0, 0.4, 1.5, 4.0])


def test_the_basis_spans_the_natural_splines_and_measures_their_roughness():
    basis, coef = natural_basis(KNOTS), np.random.default_rng(0).standard_normal(7)
    curve, points = basis.combine(coef), np.linspace(-2, 4, 301)
    spline = CubicSpline(KNOTS, curve(KNOTS), bc_type="natural")
    np.testing.assert_allclose(curve(points), spline(points), atol=1e-12)
    np.testing.assert_allclose(curve.evaluate(points)[1], spline(points, 1), atol=1e-12)
    np.testing.assert_allclose(curve(np.array([9.0])), spline(4) + 5 * spline(4, 1))
    np.testing.assert_allclose(coef[2:] @ coef[2:], np.trapezoid(spline(KNOTS, 2) ** 2, KNOTS))


def test_a_spline_that_meets_the_rising_conditions_rises():
    basis, points = natural_basis(KNOTS), np.linspace(-5, 7, 2001)
    draws = np.random.default_rng(0).standard_normal((500, 7)) + np.eye(7)[1]
    rises = np.array([np.diff(basis.combine(coef)(points)).min() >= 0 for coef in draws])
    passes = (draws @ rising_conditions(basis).T >= 0).all(axis=1)
    assert rises[passes].all()
    assert 0.9 * rises.sum() < passes.sum() < 400


def test_tied_points_share_their_knots():
    assert quantile_knots(np.repeat([0.0, 1.0, 2.0], [500, 300, 200]), 12).tolist() == [0, 1, 2]
    assert len(quantile_knots(np.zeros(50), 12)) == 2
