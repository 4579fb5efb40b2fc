import numpy as np
import pytest
from numpy.testing import assert_allclose

from indexspan import AverageDerivativeRegressor, InputError, SingleIndexRegressor
from indexspan.models.average_derivative.estimation import estimate_derivatives
from indexspan.models.average_derivative.result import DerivativeSettings
from validation.derivative_designs import Design
from validation.harness import sine


@pytest.mark.parametrize("design", [Design("linear", "uniform"), Design("sine"), Design("cubic", "uniform")], ids=str)
def test_the_automatic_direction_is_near_the_best_fixed_bandwidths(design, rng):
    rules = ["auto", *np.array([[0.25], [0.5], [1.0], [16.0]])]
    errors = [
        [
            sine(estimate_derivatives(x, y, DerivativeSettings(bandwidth=rule)).slope.value, design.coef)
            for rule in rules
        ]
        for x, y in (design.draw(rng) for _ in range(60))
    ]
    automatic, *fixed = np.mean(errors, axis=0)
    assert automatic < 1.2 * min(fixed)
    assert max(fixed) > 1.3 * min(fixed)


def test_default_intervals_cover_delta_and_the_slope(rng):
    fits = [
        estimate_derivatives(*Design("linear", correlation=0.5).draw(rng), DerivativeSettings()) for _ in range(200)
    ]
    coef = Design("linear", correlation=0.5).coef
    for part, truth in (("delta", coef / (4 * np.pi * 0.75**0.5)), ("slope", coef)):
        scores = np.array([(getattr(fit, part).value - truth) / getattr(fit, part).std_error for fit in fits])
        assert np.all(np.abs(scores.mean(axis=0)) < 0.35)
        assert np.all(np.abs(scores.std(axis=0) - 1) < 0.15)


def test_the_directions_standard_error_holds_with_little_noise(rng):
    # With little noise the uncorrected error would be mostly the predictors' chance arrangement.
    scores = []
    for _ in range(150):
        x = rng.normal(size=(400, 2))
        slope = estimate_derivatives(
            x, np.maximum(4 * x.sum(axis=1) + rng.normal(size=400), 0), DerivativeSettings()
        ).slope
        scores.append(slope.value @ [1, -1] / np.sqrt([1, -1] @ slope.covariance @ [1, -1]))
    assert 0.8 < np.std(scores) < 1.15


def test_delta_is_precise_where_its_bias_is_seen_to_fall_fast(rng):
    design = Design("probit", p=4)
    deltas = [estimate_derivatives(*design.draw(rng, 4000), DerivativeSettings()).delta for _ in range(5)]
    truth = design.delta()[0]
    assert np.median([delta.std_error[0] for delta in deltas]) < 0.17 * truth
    assert all(abs(delta.value[0] - truth) < 3 * delta.std_error[0] for delta in deltas)


def test_the_pilot_does_not_bend_towards_an_outlier(rng):
    x = rng.exponential(size=(400, 2))
    y = x @ [1, 1] + 0.3 * rng.normal(size=400)
    y[np.argsort(y)[-2]] += 30
    assert sine(estimate_derivatives(x, y, DerivativeSettings()).slope.value, np.ones(2)) < 0.03


def test_a_jump_in_the_density_gets_a_smaller_bandwidth_for_delta(rng):
    smooth, jumping = (
        estimate_derivatives(*Design("linear", law).draw(rng, 2000), DerivativeSettings())
        for law in ("normal", "exponential")
    )
    assert jumping.delta_bandwidth < 0.6 * smooth.delta_bandwidth < smooth.bandwidth


@pytest.mark.parametrize("design", [Design("censored", "exponential", 4), Design("linear", p=10)], ids=str)
def test_bias_in_delta_that_no_bandwidth_removes_widens_its_intervals(design, rng):
    truth = design.delta()[0]
    deltas = [estimate_derivatives(*design.draw(rng), DerivativeSettings()).delta for _ in range(60)]
    assert np.mean([delta.value[0] for delta in deltas]) < 0.7 * truth
    assert np.mean([abs(delta.value[0] - truth) < 1.96 * delta.std_error[0] for delta in deltas]) > 0.88


def test_powell_stoker_is_near_its_optimum_for_normal_predictors(rng):
    # For y = x₁ + x₂ + e the bias is −h² δ, with δ = (1, 1)/4π, and the pairs add 1/(8π² h⁴) to the variance's trace.
    n = 3000
    x = rng.normal(size=(n, 2))
    model = AverageDerivativeRegressor(bandwidth="powell-stoker").fit(x, x.sum(axis=1) + rng.normal(size=n))
    assert_allclose(model.bandwidth_, (2 / (n * (n - 1))) ** (1 / 8), rtol=0.2)


def test_the_papers_rule_is_least_squares_bandwidth_plus_an_offset(data):
    least_squares = SingleIndexRegressor(kernel="gaussian4", degree=0, weighting="equal", trim=0, normalize="unit")
    model = AverageDerivativeRegressor(kernel="gaussian4", bandwidth="cv", bandwidth_offset=0.2).fit(*data)
    assert_allclose(model.bandwidth_, least_squares.fit(*data).bandwidth_ + 0.2)
    with pytest.raises(InputError, match="bandwidth_offset must be above"):
        model.set_params(bandwidth_offset=-50).fit(*data)


def test_the_path_agrees_with_separate_fits_and_shows_the_shrinkage(rng):
    x = rng.normal(size=(1500, 2))
    y = x @ [1, -1] + rng.normal(size=1500)
    path = AverageDerivativeRegressor(bandwidth=0.5).fit(x, y).bandwidth_path([1.0, 0.5, 1e-5])
    assert path["bandwidth"].tolist() == [0.5, 0.5, 1, 1]
    wide = path[path["bandwidth"] == 1]
    separate = AverageDerivativeRegressor(bandwidth=wide["width"]).fit(x, y)
    assert_allclose(wide["delta"], separate.delta_)
    assert_allclose(wide[["coef", "coef_std_error"]], separate.coef_table()[["estimate", "std_error"]])
    assert_allclose(path["shrinkage"], 1 / (1 + path["bandwidth"] ** 2 / 2), rtol=0.03)


def test_the_path_is_drawn_over_the_chosen_bandwidths(data):
    import matplotlib.pyplot as plt

    model = AverageDerivativeRegressor(normalize=0).fit(*data)
    path = model.bandwidth_path().query("predictor == 'x1'")
    widths = path["width"]
    assert path["coef"][np.isclose(widths, model.bandwidth_[1])].item() == pytest.approx(model.coef_[1])
    assert path["delta"][np.isclose(widths, model.delta_bandwidth_[1])].item() == pytest.approx(model.delta_[1])
    figure = model.plot_bandwidth_path()
    assert len(figure.axes) == 4
    assert max(len(line.get_xdata()) for line in figure.axes[0].lines) == len(widths)
    plt.close(figure)
