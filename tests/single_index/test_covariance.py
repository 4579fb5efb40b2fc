"""The covariance against a slow oracle, which knows only the fit's point, knots and penalty.

The oracle has SciPy's spline, numerical derivatives, and whole hat matrices. Each correction is also removed from it
in turn, to show that the comparison would notice.
"""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import linalg, stats
from scipy.interpolate import CubicSpline
from scipy.special import expit

import indexspan as ix
from indexspan.index import evidence, spline_fit

CORRECTIONS = {
    "line": ["leverage", "moderation", "looseness"],
    "curve": ["leverage", "moderation", "penalty", "smoothing bias"],
    "faint curve": ["blur"],
    "weighted curve": ["leverage", "moderation"],
    "clustered line": ["leverage", "moderation", "correlation"],
    "clustered curve": ["leverage", "correlation"],
    "binary": ["leverage", "moderation", "looseness"],
    "counts": ["leverage", "moderation"],
}


@dataclass
class Case:
    model: object
    x: np.ndarray
    y: np.ndarray
    w: np.ndarray
    clusters: np.ndarray | None


def fit(kind):
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((120, 4)), rng.uniform(0.3, 3, 120) if kind.startswith("weighted") else np.ones(120)
    x[:, 3] = np.arange(120) < 6
    index, noise = x[:, 0] - 0.7 * x[:, 1], rng.standard_t(6, 120)
    clusters = np.sort(rng.integers(15, size=120)) if kind.startswith("clustered") else None
    noise = noise if clusters is None else noise + rng.standard_normal(15)[clusters]
    model, y = ix.SingleIndexRegressor(weighting="equal"), 2 * np.cos(1.5 * index) + 0.4 * noise
    if kind == "binary":
        model, y = ix.SingleIndexClassifier(), 1.0 * (rng.random(120) < expit(index + 2 * x[:, 3] - 1.5))
    elif kind == "counts":
        model, y = ix.SingleIndexRegressor(family="poisson"), rng.poisson(np.exp(index / 2) * rng.gamma(2, 0.5, 120))
    elif kind == "faint curve":
        y = 2 * np.cos(1.5 * index) + 1.1 * noise
    elif kind.endswith("line"):
        y = 0.4 * index + noise
    return Case(model.fit(x, y, w, clusters=clusters), x, y, w / w.mean(), clusters)


def oracle(case, without=None):
    """The covariance of `coef_`, each coefficient's effective units, and the variance of each row's predictor."""
    model, x, w, (n, p) = case.model, case.x, case.w, case.x.shape
    chosen, record = model._outcome.fitted.predictor, model.result_.fit
    centred = x - w @ x / n
    metric, sign = (
        (centred.T * w) @ centred / n,
        np.sign(model._outcome.fitted.whitening.matrix @ chosen.direction @ model.coef_),
    )
    knots = np.sort(sign * chosen.basis.knots)
    turns = linalg.null_space((metric @ model.coef_)[None])

    def direction(theta):
        beta = model.coef_ + turns @ theta[: p - 1]
        return beta / np.sqrt(beta @ metric @ beta)

    def predictor(theta):
        spline, index = CubicSpline(knots, theta[p - 1 :], bc_type="natural"), centred @ direction(theta)
        inside = np.clip(index, knots[0], knots[-1])
        return spline(inside) + spline(inside, 1) * (index - inside)

    def derivative(function):
        return np.transpose(
            [(function(point + step) - function(point - step)) / 2e-6 for step in 1e-6 * np.eye(len(point))]
        )

    point = np.append(np.zeros(p - 1), record.link.curve(knots))
    design, eta = derivative(predictor), predictor(point)
    mean = {"gaussian": eta, "poisson": np.exp(eta), "binomial": expit(eta)}[record.link.family]
    variance = {"gaussian": 1 + 0 * eta, "poisson": mean, "binomial": mean * (1 - mean)}[record.link.family]
    prior, is_binary = model._outcome.fitted.weighting.prior, record.link.family == "binomial"
    information, score = w * variance, w * ((case.y + prior * w @ case.y / n) / (1 + prior) - mean)

    bends = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")(knots[1:-1], 2)
    roughness = linalg.block_diag(
        np.zeros((p - 1, p - 1)), chosen.penalty * (bends.T * (knots[2:] - knots[:-2]) / 2) @ bends
    )
    bread = np.linalg.inv((design.T * information) @ design + roughness * (without != "penalty"))
    roots = np.sqrt(information)
    hat = (design * roots[:, None]) @ bread @ (design.T * roots)
    leverage, power = hat.diagonal(), (0.5 if chosen.is_straight else 1) * (without != "leverage")

    # The spread is the fit's own, and enters only the model of the variance.
    weighting = model._outcome.fitted.weighting
    expected = w**2 * variance * weighting.scale(model._training("").blocks.blocks[0]) ** 2
    squares = score**2 / (1 - leverage)
    dispersion = 1 if is_binary else squares.sum() / expected.sum()
    ratios, rate, expected = squares / expected, case.y.mean(), dispersion * expected
    kurtosis = 1 / (rate * (1 - rate)) - 3 if is_binary else np.mean(ratios**2) / np.mean(ratios) ** 2
    doubt = (
        (leverage if is_binary else np.maximum(leverage - leverage.mean(), 0))
        * (kurtosis - 1)
        * (without != "moderation")
    )
    share, together = doubt / (1 + doubt), np.eye(n)
    if case.clusters is None:
        own, modelled = (
            score**2 / (1 - leverage) ** (2 * power),
            expected / np.maximum(1 - leverage, 0.5) ** max(2 * power - 1, 0),
        )
        errors = np.diag(own + share * (modelled - own if is_binary else np.maximum(modelled - own, 0)))
        same = together
    else:
        same = case.clusters[:, None] == case.clusters
        corrected = roots * (linalg.fractional_matrix_power(np.eye(n) - hat * same, -power).real @ (score / roots))
        errors, pairs = np.outer(corrected, corrected) * same + np.diag(share**2 * expected), same - together
        correlation = np.clip(score @ pairs @ score / (expected**0.5 @ pairs @ expected**0.5), 0, 1)
        together = together + pairs * correlation * (without != "correlation")
    link, index = CubicSpline(knots, point[p - 1 :], bc_type="natural"), np.clip(centred @ model.coef_, *knots[[0, -1]])
    blur = expected.sum() / information.sum() * bread[: p - 1, : p - 1].ravel() @ (turns.T @ metric @ turns).ravel()
    blur *= information @ link(index, 2) ** 2 / (information @ link(index, 1) ** 2) * (without != "blur")
    stretch = np.eye(len(point))
    stretch[:, : p - 1] += (np.sqrt(1 + blur) - 1) * bread[:, : p - 1] @ np.linalg.inv(bread[: p - 1, : p - 1])
    covariance = stretch @ bread @ design.T @ errors @ design @ bread @ stretch.T
    covariance += dispersion * bread @ roughness @ bread * (without != "smoothing bias")

    def log_height(theta):
        heights = predictor(np.append(point[: p - 1], theta[p - 1 :]))
        return np.log(np.cov(heights, aweights=information)) / 2

    turning, growth = derivative(direction), derivative(log_height)
    loose = min(np.sqrt(stats.chi2.isf(0.001, p) * growth @ covariance @ growth), 1) * (without != "looseness")
    jacobian = turning + loose * np.outer(model.coef_, growth)
    levers = (turning + np.outer(model.coef_, growth)) @ bread @ design.T * np.sqrt(expected)
    shares = np.array([np.unique(same, axis=0) @ (lever * (together @ lever)) for lever in levers])
    units = shares.sum(axis=1) ** 2 / np.sum(shares**2, axis=1)
    return jacobian @ covariance @ jacobian.T, units, np.sum(design @ covariance * design, axis=1)


def largest_gap(case, expected):
    record, scales = case.model.result_.fit, np.sqrt(expected[0].diagonal())
    gaps = (case.model.cov_ - expected[0]) / np.outer(scales, scales), record.n_units / expected[1] - 1
    return max(*(np.abs(gap).max() for gap in gaps), np.abs(record.predictor_variance(case.x) / expected[2] - 1).max())


@pytest.fixture(params=CORRECTIONS)
def kind(request, monkeypatch):
    # Solved exactly, so that the fit's equations are those at its point.
    monkeypatch.setattr(spline_fit, "_TOLERANCE", 1e-6)
    monkeypatch.setattr(evidence, "ROUGH", 1e-5)
    return request.param


def test_the_covariance_is_the_oracles_and_each_correction_counts(kind):
    case = fit(kind)
    assert case.model._outcome.fitted.predictor.is_straight == ("curve" not in kind)
    assert largest_gap(case, oracle(case)) < 2e-3
    for correction in CORRECTIONS[kind]:
        assert largest_gap(case, oracle(case, without=correction)) > 0.01, correction


def test_p_values_are_students_on_the_effective_units():
    model = fit("line").model
    table, units = model.coef_table(), model.result_.fit.n_units
    np.testing.assert_allclose(
        table.p_value, 2 * stats.t.sf(np.abs(model.coef_) / np.sqrt(model.cov_.diagonal()), units - 1)
    )
    assert units[3] == pytest.approx(6, abs=1)


def test_a_kernel_fit_adds_its_gap_from_the_default():
    case = fit("curve")
    kernel = ix.SingleIndexRegressor(degree=0).fit(case.x, case.y)
    gap = kernel.coef_ - case.model.coef_
    assert np.abs(gap).max() > 0.01
    np.testing.assert_allclose(kernel.cov_, case.model.cov_ + np.outer(gap, gap), rtol=1e-6, atol=1e-12)
