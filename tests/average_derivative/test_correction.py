"""The default direction, whose smoothing bias is taken out."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from indexspan import AverageDerivativeRegressor
from indexspan.models.average_derivative.correction import NewtonStep
from indexspan.models.average_derivative.estimation import estimate_derivatives
from indexspan.models.average_derivative.result import DerivativeSettings
from validation.derivative_designs import Design
from validation.harness import sine


@pytest.mark.parametrize("link", ["censored", "exponential"])
def test_a_jump_in_the_density_leaves_no_bias_in_the_direction(link, rng):
    design, scores = Design(link, "exponential", 3), []
    contrast = np.array([design.coef[2], 0, -design.coef[0]])
    for _ in range(100):
        x, y = design.draw(rng, 600)
        slopes = [estimate_derivatives(x, y, DerivativeSettings(bandwidth=rule)).slope for rule in ("auto", np.ones(1))]
        scores.append([slope.value @ contrast / np.sqrt(contrast @ slope.covariance @ contrast) for slope in slopes])
    automatic, uncorrected = np.transpose(scores)
    assert abs(automatic.mean()) < 0.3
    assert 0.8 < automatic.std() < 1.2
    assert abs(uncorrected.mean()) > 1.5


def test_the_error_stays_with_the_standard_error_in_a_large_sample(rng):
    design = Design("censored", "exponential", 4)
    x, y = design.draw(rng, 50_000)
    model = AverageDerivativeRegressor(max_pairs=5e6).fit(x, y)
    errors = np.sqrt(np.diag(model.cov_))
    assert errors.max() < 0.008
    assert np.all(np.abs(model.coef_ - design.coef / (x @ design.coef).std()) < 3 * errors)
    assert float(model.summary().facts["Bias removed"].split()[0]) > 10
    assert not model.summary().warnings


def test_without_noise_the_direction_is_all_but_exact(rng):
    x, coef = rng.exponential(size=(1000, 3)), np.array([1, 0.8, -0.6])
    assert sine(AverageDerivativeRegressor().fit(x, np.tanh(x @ coef - 1)).coef_, coef) < 1e-3


def test_the_bootstrap_and_the_marginal_effects_use_the_corrected_direction(rng):
    x, y = Design("censored", "exponential", 3).draw(rng, 1500)
    model = AverageDerivativeRegressor(n_jobs=1).fit(x, y)
    table, errors = model.bootstrap(200), np.sqrt(np.diag(model.cov_))
    assert_allclose(table["std_error"], errors, rtol=0.2)
    assert np.all(np.abs((table["lower"] + table["upper"]) / 2 - model.coef_) < 0.6 * errors)
    influence = model._training_with_influence("a test").given_influence
    jacobian = model._outcome.normalisation.jacobian(model.slope_)
    assert_allclose(influence.T @ influence, jacobian @ model.slope_cov_ @ jacobian.T, rtol=1e-6)


def test_the_classical_variance_is_larger_for_the_same_direction(rng):
    # With few pairs and a narrow kernel, single pairs add much of the variance.
    x, y = Design("sine", p=3).draw(rng, 2000)
    default, classical = (
        AverageDerivativeRegressor(cov_type=kind, max_pairs=5e4).fit(x, y) for kind in ("small-bandwidth", "classical")
    )
    assert_allclose(classical.coef_, default.coef_)
    assert 1.05 < np.trace(classical.cov_) / np.trace(default.cov_) < 2


def test_a_slope_that_is_unsure_of_its_length_does_not_blur_a_clear_direction(rng):
    design = Design("sine")
    models = [AverageDerivativeRegressor(normalize="unit").fit(*design.draw(rng)) for _ in range(30)]
    spread = np.std([model.coef_[0] for model in models])
    assert np.mean([model.cov_[0, 0] ** 0.5 for model in models]) == pytest.approx(spread, rel=0.3)


def test_a_steep_tail_does_not_hide_the_signal(rng):
    samples = (Design("exponential", "lognormal", 3, 0.5).draw(rng) for _ in range(30))
    assert all(estimate_derivatives(x, y, DerivativeSettings()).signal.p_value < 0.01 for x, y in samples)


def newton_step(x, y, **beside):
    differentiator = AverageDerivativeRegressor().fit(x, y, **beside)._fitted_differentiator("a test")
    instrument = differentiator.differentiate(1.0, 2).slope_instrument()
    return differentiator.pilot(), instrument


def test_the_levers_are_the_slopes_derivatives_in_the_responses(data, rng):
    x, y = np.column_stack([data[0], rng.integers(2, size=300)]), data[1]
    pilot, instrument = newton_step(x, y, sample_weight=rng.uniform(0.5, 2, 300))
    step, noise = NewtonStep(pilot, instrument), rng.normal(size=300)
    moved = NewtonStep(replace(pilot, rows=replace(pilot.rows, y=pilot.rows.y + noise)), instrument)
    assert not pilot.predictor.is_straight
    assert_allclose(moved.slope[0] - step.slope[0], noise @ step.residuals(step.slope[1]).levers, atol=1e-9)


@pytest.mark.parametrize("clusters", [None, np.arange(120) % 12])
def test_left_out_residuals_are_those_of_refits(rng, clusters):
    x = rng.normal(size=(120, 3))
    pilot, _ = newton_step(
        x, x @ [1, 1, 0] + rng.normal(size=120), sample_weight=rng.uniform(0.5, 2, 120), clusters=clusters
    )
    rows = pilot.rows
    # With the predictors for instruments, the step is penalised least squares.
    step = NewtonStep(pilot, rows.x * rows.w[:, None])
    left_out, units = step.residuals(step.turning).left_out, np.arange(120) if clusters is None else rows.group
    bends = pilot.spare.evaluate(pilot.predictor.index(rows))[0][:, 2:]
    regressors = np.column_stack([np.ones(120), rows.x, bends])
    penalty = np.diag(np.r_[np.zeros(4), np.full(bends.shape[1], pilot.penalty)])
    assert pilot.predictor.is_straight
    for left in range(8):
        weighted = regressors.T * rows.w * (units != left)
        refit = regressors @ np.linalg.solve(weighted @ regressors + penalty, weighted @ rows.y)
        assert_allclose(left_out[units == left], (rows.y - refit)[units == left], atol=1e-3)
