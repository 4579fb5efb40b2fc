"""The estimates at a given bandwidth, against the formulas written out pair by pair."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from indexspan import AverageDerivativeRegressor
from indexspan.models.average_derivative.derivatives import Derivatives, PairAverage, sum_of_squares
from indexspan.numerics.pair_layout import Points, lay_out_pairs
from indexspan.numerics.pair_sums import PairSummer
from tests.average_derivative import direct

KERNELS = [("gaussian", 2), ("gaussian4", 4), ("gaussian6", 6)]


@pytest.mark.parametrize(("kernel", "order"), KERNELS)
@pytest.mark.parametrize("bandwidth", [0.6, np.array([0.3, 2.0, 0.5])])
def test_delta_its_variances_and_both_rescalings(data, kernel, order, bandwidth):
    x, y = data
    delta, classical, small_bandwidth = direct.average_derivative(x, y, bandwidth, order)
    default = AverageDerivativeRegressor(kernel=kernel, bandwidth=bandwidth).fit(x, y)
    paper = AverageDerivativeRegressor(kernel=kernel, bandwidth=bandwidth, cov_type="classical", rescale="density")
    paper.fit(x, y)
    density = direct.kernel_and_gradient(x, bandwidth, order)[0].sum() / (300 * 299)

    assert_allclose(default.delta_, delta, rtol=1e-9)
    assert_allclose(default.delta_cov_, small_bandwidth, rtol=1e-9)
    assert_allclose(paper.delta_cov_, classical, rtol=1e-9)
    assert_allclose(default.slope_, direct.instrumental_slope(x, y, bandwidth, order), rtol=1e-9)
    assert_allclose(paper.slope_, delta / density, rtol=1e-9)
    assert paper.mean_density_ == pytest.approx(density, rel=1e-9)
    assert_allclose(paper.coef_, delta / (x @ delta).std(), rtol=1e-9)
    assert np.all(default.bandwidth_ == bandwidth)
    assert np.all(default.delta_bandwidth_ == bandwidth)


def test_the_instrumental_slope_is_exact_for_a_line_and_tends_to_least_squares(data):
    x, y = data
    assert_allclose(AverageDerivativeRegressor(bandwidth=0.3).fit(x, 5 + x @ [1, 2, -3]).slope_, [1, 2, -3])
    least_squares = np.linalg.lstsq(np.column_stack([x, np.ones(300)]), y)[0][:3]
    assert_allclose(AverageDerivativeRegressor(bandwidth=1e4).fit(x, y).slope_, least_squares, rtol=1e-6)


def test_the_plain_average_slope_divides_by_the_density_and_trims(data):
    x, y = data
    kernel, gradient = direct.kernel_and_gradient(x, 0.5, 2)
    slopes = -(gradient * (y[:, None] - y)[..., None]).sum(axis=1) / kernel.sum(axis=1)[:, None]
    kept = np.argsort(kernel.sum(axis=1))[30:]
    model = AverageDerivativeRegressor(bandwidth=0.5, weighting="equal", trim=0.101).fit(x, y)
    assert_allclose(model.delta_, slopes[kept].mean(axis=0), rtol=1e-9)


def test_weights_enter_every_pair_and_act_like_repeated_rows(data, rng):
    x, y = data
    counts = rng.integers(1, 4, 300)
    pairs = np.outer(counts, counts) * (1 - np.eye(300))
    terms = -direct.kernel_and_gradient(x, 0.7, 2)[1] * (y[:, None] - y)[..., None]
    weighted, rescaled = (AverageDerivativeRegressor(bandwidth=0.7).fit(x, y, counts * unit) for unit in (1, 1e-7))
    repeated = AverageDerivativeRegressor(bandwidth=0.7).fit(x.repeat(counts, axis=0), y.repeat(counts))
    assert_allclose(weighted.delta_, np.tensordot(pairs, terms) / pairs.sum(), rtol=1e-9)
    assert_allclose(weighted.slope_, repeated.slope_, rtol=1e-9)
    assert_allclose(weighted.cov_, rescaled.cov_, rtol=1e-8)


def test_copies_declared_as_clusters_add_no_information(data):
    x, y = data
    once = AverageDerivativeRegressor(bandwidth=1.0, cov_type="classical").fit(x, y)
    thrice = AverageDerivativeRegressor(bandwidth=1.0, cov_type="classical")
    thrice.fit(x.repeat(3, axis=0), y.repeat(3), clusters=np.arange(900) // 3)
    assert_allclose(thrice.delta_, once.delta_, rtol=1e-9)
    assert_allclose(thrice.delta_cov_, once.delta_cov_ * 300 / 299, rtol=1e-9)
    assert_allclose(thrice.slope_cov_, once.slope_cov_ * 300 / 299, rtol=1e-9)


def test_delta_pools_the_cells_by_their_shares(data, rng):
    x, y = data
    group = rng.random(300) < 0.3
    model = AverageDerivativeRegressor(bandwidth=0.8).fit(np.column_stack([x, group]), y)
    pooled = sum(rows.mean() * direct.average_derivative(x[rows], y[rows], 0.8, 2)[0] for rows in (group, ~group))
    assert_allclose(model.delta_[:3], pooled, rtol=1e-9)
    assert model.bandwidth_.tolist() == [0.8, 0.8, 0.8, 0]


@pytest.mark.parametrize(("trim", "cells"), [(None, None), (None, np.arange(80) % 3), (0.0, None)])
@pytest.mark.parametrize("estimate", ["average", "rescaled", "instrumental"])
def test_influence_is_the_derivative_in_a_rows_weight(data, trim, cells, estimate):
    x, y = data[0][:80, :2], data[1][:80]

    def fit(weights):
        derivatives = Derivatives(PairSummer(lay_out_pairs(Points(x, weights, cells)), 2), 0.8, trim)
        if estimate == "instrumental":
            return derivatives.instrumental_slope(y)
        return derivatives.average(y) if estimate == "average" else derivatives.rescaled(derivatives.average(y))

    base = fit(np.ones(80))
    # The plain average's influence leaves out terms that are smaller by a factor of n.
    tolerance = (1e-4 if trim is None else 1 / 80) * np.abs(base.influence).max()
    for row in (0, 17, 55):
        moved = fit(1 + 1e-6 * (np.arange(80) == row))
        assert_allclose((moved.value - base.value) / 1e-6, base.influence[row], atol=tolerance)


def test_an_indefinite_variance_falls_back_to_half_the_classical_one():
    average = PairAverage(np.zeros(2), np.eye(2), np.diag([1.5, 0.2]))
    influence = average.influence @ average.recounting(None, before=2, after=1)
    assert_allclose(sum_of_squares(influence, None), np.diag([0.5, 0.8]), atol=1e-12)
