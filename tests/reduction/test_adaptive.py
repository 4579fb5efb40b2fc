import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from indexspan import InputError, ResponseReducer
from indexspan.models.reduction.fit import adaptive_span
from indexspan.models.reduction.repeated_measures import pattern_evidence
from indexspan.models.reduction.spectrum import LOG_VARIANCE_RANGE, Spectrum
from indexspan.studies.designs import yoo2021
from tests.reduction.helpers import curved_data, projector, span_error
from validation.reduction import errors
from validation.reduction_designs import Design, covariance, rotation


def mean_errors(design, replicates=40):
    rng = np.random.default_rng(0)
    return np.mean([errors(design, rng) for _ in range(replicates)], axis=0)


@pytest.mark.parametrize(
    ("model", "options", "most"),
    [("M2", {"sigma": 4}, 1.5), ("M1", {"sigma": 0.1}, 1.5), ("M4", {}, 0.75), ("M3", {"sigma_x": 4}, 1.5)],
)
def test_error_against_psrr_on_the_papers_designs(model, options, most):
    ours, psrr, _ = mean_errors(lambda random_state: yoo2021(model, random_state=random_state, **options))
    assert ours < most * psrr


@pytest.mark.parametrize("structure", ["general blocks", "serial", "unequal variances"])
def test_error_against_the_better_of_psrr_and_upfrr(structure):
    rng = np.random.default_rng(0)
    axes = rotation(rng, 8)
    ours, *published = mean_errors(Design(100, axes[:, :2], np.eye(5, 2), covariance(structure, rng, axes, 2, 8 / 9)))
    assert ours < 1.25 * min(published)


def test_the_choices_are_reported():
    draw = yoo2021("M4", n=400, sigma0=3)
    model = ResponseReducer().fit(draw.x, draw.y)
    assert (model.n_components_, model.selected_, model.terms_[5:]) == (2, "spherical blocks", ("x0 × x1",))
    reading = " ".join(model.summary().reading)
    assert "spherical blocks" in reading
    assert "'x0 × x1'" in reading
    assert_allclose(projector(model.components_), projector(adaptive_span(draw.x, draw.y, 2).components), atol=1e-12)
    assert ResponseReducer().fit(*curved_data(2000)[:2]).selected_ == "unstructured"


def test_a_given_dimension_finds_curvature_in_one_predictor():
    rng = np.random.default_rng(0)
    x, truth = rng.normal(size=(200, 1)), rotation(rng, 6)[:2]
    y = np.hstack([x, x**2]) @ truth + rng.normal(size=(200, 6))
    assert span_error(ResponseReducer(n_components=2).fit(x, y).components_, truth) < 0.03


@pytest.mark.parametrize("score_noise", [0, 4])
def test_more_responses_than_rows(score_noise):
    rng = np.random.default_rng(0)
    x, truth = rng.normal(size=(40, 3)), rotation(rng, 90)[:2]
    y = (6 * x[:, :2] + score_noise * rng.normal(size=(40, 2))) @ truth + rng.normal(size=(40, 90))
    model = ResponseReducer().fit(x, y)
    assert model.n_components_ == 2
    assert span_error(model.components_, truth) < 0.05
    assert np.isfinite(model.coef_table().std_error).all()
    for method in ("psrr", "pfrr", "upfrr", "yoo-cook", "envelope"):
        with pytest.raises(InputError, match=r"need 94 rows.*method='adaptive'"):
            ResponseReducer(method=method).fit(x, y)


@pytest.mark.parametrize("ratio", [1e3, 1e6, 1e12])
def test_responses_in_very_different_units_are_all_predicted(ratio):
    x, y, _ = curved_data(400)
    units = np.geomspace(1, ratio, 5)
    alike = ResponseReducer().fit(x, y).predict(x)
    assert np.abs(ResponseReducer().fit(x, y * units).predict(x) / units - alike).mean() < 0.05


def test_the_evidence_of_one_variance_is_its_integral():
    n, variance = 200, 2.5

    def likelihood(log_variance):
        return np.exp(-n / 2 * (log_variance + variance / np.exp(log_variance) - np.log(variance) - 1))

    expected = np.log(integrate.quad(likelihood, -2, 4)[0] / LOG_VARIANCE_RANGE) - n / 2 * (np.log(variance) + 1)
    assert Spectrum.of_eigenvalues(np.array([[variance]]), n).evidence[0] == pytest.approx(expected, abs=0.1)


def test_shrinkage_flattens_noise_and_keeps_a_spike():
    sample = stats.wishart(100, np.diag([1.0] * 19 + [30.0]), seed=0).rvs() / 100
    values = Spectrum.of_eigenvalues(np.linalg.eigvalsh(sample)[None], 100).values[0]
    assert_allclose(values[:-1], 1, atol=0.15)
    assert values[-1] == pytest.approx(np.linalg.eigvalsh(sample)[-1])


def test_a_smooth_effect_on_growth_curves_is_not_taken_for_a_block():
    """The effect has a level, which the curves' own levels blur. Blocks would remove it, and claim precision."""
    ages = np.linspace(0, 1, 25)
    effect, rng, levels = 1 + 3 * ages**4, np.random.default_rng(0), []
    root = np.linalg.cholesky(9 + np.exp(-(np.subtract.outer(ages, ages) ** 2) / 0.2) + 1e-3 * np.eye(25))
    for _ in range(20):
        x = np.arange(90)[:, None] % 2
        y = x * effect + rng.normal(size=(90, 25)) @ root.T
        levels.append(ResponseReducer().fit(x, y).coef_.mean())
    assert np.mean(levels) == pytest.approx(effect.mean(), abs=0.4)


@pytest.mark.parametrize("structure", ["serial", "exchangeable"])
def test_a_pattern_is_seen_in_any_order(structure):
    rng = np.random.default_rng(0)
    axes, order = rotation(rng, 8), rng.permutation(8)

    def gain(matrix):
        correlations = np.corrcoef(rng.multivariate_normal(np.zeros(8), matrix, 100).T)
        found = pattern_evidence(correlations, 99)
        assert pattern_evidence(correlations[np.ix_(order, order)], 99) == pytest.approx(found)
        return found - Spectrum.of_eigenvalues(np.linalg.eigvalsh(correlations)[None], 99).evidence[0]

    assert gain(covariance(structure, rng, axes, 2, 0.9)) > gain(covariance("general blocks", rng, axes, 2, 0.9)) + 10


def test_a_mean_among_the_leading_components_is_found_among_many_responses():
    rng = np.random.default_rng(0)
    span = rotation(rng, 30)[:, :1]
    design = Design(100, span, np.eye(5, 1), np.eye(30) + 3 * span @ span.T)
    draws = [design(rng) for _ in range(40)]
    found = {
        m: [ResponseReducer(method=m).fit(d.x, d.y).n_components_ == 1 for d in draws] for m in ("adaptive", "upfrr")
    }
    assert np.mean(found["adaptive"]) > 0.7 > np.mean(found["upfrr"])


@pytest.mark.parametrize("seed", range(3))
def test_ten_times_as_many_responses_as_rows_do_not_pass_for_blocks(seed):
    rng = np.random.default_rng(seed)
    axes = rotation(rng, 300)
    draw = Design(30, axes[:, :2], 7 * np.eye(5, 2), covariance("exchangeable", rng, axes, 2, 1))(rng)
    model = ResponseReducer(n_components=2).fit(draw.x, draw.y)
    leading = np.linalg.svd(draw.y - draw.y.mean(axis=0), full_matrices=False)[2][:2]
    assert span_error(model.components_, draw.truth) < 0.6 * span_error(leading, draw.truth)


def test_a_term_without_effect_on_smooth_spectra_is_covered():
    covered, grid = [], np.linspace(0, 1, 100)
    for seed in range(60):
        rng = np.random.default_rng(seed)
        peaks = np.exp(-(((grid - rng.uniform(0, 1, (14, 1))) / rng.uniform(0.02, 0.15, (14, 1))) ** 2))
        x, amounts = rng.standard_normal((30, 3)), rng.standard_normal((30, 12)) * 0.7 ** np.arange(12)
        y = np.hstack([x[:, :2], amounts]) @ peaks + 0.01 * rng.standard_normal((30, 100))
        table = ResponseReducer(n_components=2, basis="linear").fit(x, y).coef_table().xs("x2", level="term")
        covered.append(np.mean((table.lower < 0) & (table.upper > 0)))
    assert np.mean(covered) > 0.9
