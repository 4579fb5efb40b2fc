"""Families, offsets and monotone links, against statsmodels and known truths."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit

import indexspan as ix
from indexspan.families import Binomial, Gaussian, Poisson
from tests.single_index.samples import BETA, warned
from validation.harness import sine


@pytest.mark.parametrize("family", [Gaussian(), Gaussian(0.3, 0.7), Poisson(), Poisson(1.6), Binomial()], ids=repr)
def test_the_score_and_information_are_derivatives_of_the_deviance(family, rng):
    y, predictor, precision = rng.random(50) * (np.arange(50) > 5), rng.standard_normal(50), rng.uniform(0.5, 2, 50)
    below, at, above = (family.working(y, predictor + step, precision) for step in (-1e-5, 0, 1e-5))
    np.testing.assert_allclose(at.score, (below.deviance - above.deviance) / 4e-5, rtol=1e-6)
    np.testing.assert_allclose(at.information, (below.score - above.score) / 2e-5, rtol=1e-6)
    assert family.working(y[6:], family.link(y[6:])).deviance == pytest.approx(0, abs=1e-12)


@pytest.fixture
def visits(rng):
    frame = pd.DataFrame(rng.standard_normal((3000, 3)), columns=list("abc"))
    frame = frame.assign(treated=rng.integers(2, size=3000), days=rng.uniform(1, 30, 3000))
    predictor = 0.5 * frame.a - 0.3 * frame.b + 0.4 * frame.treated - 2 + np.log(frame.days)
    counts = rng.poisson(np.exp(predictor) * rng.gamma(2, 0.5, 3000))
    return frame.assign(
        poisson=counts,
        binomial=rng.binomial(8, expit(predictor)) / 8,
        gaussian=predictor + rng.standard_normal(3000),
    )


@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial"])
def test_a_straight_link_is_the_generalised_linear_model(visits, family):
    model = ix.fit(f"{family} ~ a + b + c + offset(log(days))", visits, family=family, linear="treated")
    columns, link = ["a", "b", "c", "treated"], getattr(sm.families, family.title())()
    glm = sm.GLM(visits[family], sm.add_constant(visits[columns]), link, offset=np.log(visits.days)).fit(cov_type="HC0")
    row = model.coef_table().loc["treated"]
    assert abs(row.estimate - glm.params.treated) < 0.05 * glm.bse.treated
    assert row.std_error == pytest.approx(glm.bse.treated, rel=0.02)
    assert sine(model.coef_[:3], glm.params[columns[:3]].to_numpy()) < 1e-3
    np.testing.assert_allclose(model.predict(visits), glm.fittedvalues, rtol=0.01, atol=1e-3)
    assert model.test_linearity().p_value > 0.01


def test_an_offset_is_the_same_from_a_formula_arrays_dask_and_a_file(visits, tmp_path):
    model, x = ix.fit("poisson ~ a + b + offset(log(days))", visits, family="poisson"), visits[["a", "b"]].to_numpy()
    arrays = ix.SingleIndexRegressor(family="poisson").fit(x, visits.poisson, offset=np.log(visits.days))
    np.testing.assert_allclose(arrays.predict(x, offset=np.log(visits.days)), model.predict(visits))
    parts = ix.fit("poisson ~ a + b + offset(log(days))", dd.from_pandas(visits, npartitions=3), family="poisson")
    np.testing.assert_allclose(parts.coef_table(), model.coef_table(), rtol=1e-4, atol=1e-12)
    ix.save(model, tmp_path / "model.json")
    doubled = ix.load(tmp_path / "model.json").predict(visits.assign(days=2 * visits.days))
    np.testing.assert_allclose(doubled, 2 * model.predict(visits))


def test_an_offset_without_a_family_adds_to_the_mean_and_a_log_is_queried(visits):
    model = ix.fit("gaussian ~ a + b + offset(log(days))", visits)
    moved = ix.fit("y ~ a + b", visits.assign(y=visits.gaussian - np.log(visits.days)))
    np.testing.assert_allclose(model.predict(visits), moved.predict(visits) + np.log(visits.days), atol=1e-6)
    assert "family='poisson'" in warned(model)


@pytest.mark.parametrize("options", [{}, {"kernel": "gaussian"}], ids=str)
def test_a_wavy_rate_is_found_beside_an_exposure(rng, options):
    x, offset = rng.standard_normal((2000, 6)), rng.standard_normal(2000)
    rate = np.exp(np.cos(2 * x[:, :5] @ BETA) + 0.5 * x[:, 5])
    model = ix.SingleIndexRegressor(family="poisson", linear=[5], **options)
    model.fit(x, rng.poisson(rate * np.exp(offset)), offset=offset)
    assert sine(model.coef_[:5], BETA) < 0.04
    assert model.linear_coef_[0] == pytest.approx(0.5, abs=0.04)
    assert np.median(np.abs(model.predict(x, offset=0 * offset) / rate - 1)) < 0.06


def test_the_classifier_takes_an_offset(rng):
    x, offset = rng.standard_normal((2000, 5)), rng.standard_normal(2000)
    y = rng.random(2000) < expit(x @ BETA + offset)
    glm = sm.GLM(y, sm.add_constant(x), sm.families.Binomial(), offset=offset).fit()
    model = ix.SingleIndexClassifier().fit(x, y, offset=offset)
    np.testing.assert_allclose(model.predict_proba(x, offset=offset)[:, 1], glm.fittedvalues, atol=0.005)


def test_the_linear_part_keeps_the_responses_units_without_a_family(rng):
    x = np.column_stack([rng.standard_normal((5000, 5)), rng.integers(2, size=5000)])
    model = ix.SingleIndexRegressor(linear=[5]).fit(x, rng.poisson(np.exp(1 + x[:, :5] @ BETA / 2) + 2 * x[:, 5]))
    assert model.linear_coef_[0] == pytest.approx(2, abs=0.15)


@pytest.mark.parametrize(
    ("options", "shift", "message"),
    [
        ({"family": "gamma"}, 0, "family must be one of"),
        ({"family": "poisson"}, -1, "not negative, but one value is -"),
        ({"family": "binomial"}, 1, "from 0 to 1, but one value is 1."),
        ({"family": "poisson", "degree": 0}, 0, "set refine=True"),
        ({"monotone": True, "bandwidth": 1}, 0, "needs the default link"),
        ({"monotone": "yes"}, 0, "monotone must be one of"),
    ],
    ids=str,
)
def test_what_a_family_cannot_take_is_named(data, options, shift, message):
    with pytest.raises(ix.InputError, match=message):
        ix.SingleIndexRegressor(**options).fit(data[0], expit(data[1]) + shift)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("binary", [False, True])
def test_a_monotone_link_never_falls(rng, sign, binary):
    x = rng.standard_normal((1500, 5))
    y = sign * (x @ BETA + np.sin(3 * x @ BETA)) + 0.5 * rng.standard_normal(1500)
    estimator, y = (ix.SingleIndexClassifier, y > 0.5) if binary else (ix.SingleIndexRegressor, y)
    free, rising = (estimator(monotone=monotone).fit(x, y) for monotone in (False, True))
    path = np.outer(np.linspace(-6, 6, 2001), rising.coef_)
    steps = [np.diff(getattr(model, "decision_function", model.predict)(path)).min() for model in (free, rising)]
    assert steps[0] < -1e-3 < -1e-9 < steps[1]
    assert sine(rising.coef_, BETA) < 0.1
    assert np.sign(rising.coef_ @ BETA) == sign


def test_a_monotone_link_is_the_free_one_where_that_rises(rng):
    x = rng.uniform(-2, 2, (1000, 5))
    y = x @ BETA + np.tanh(2 * x @ BETA) + 0.3 * rng.standard_normal(1000)
    free, rising = (ix.SingleIndexRegressor(monotone=monotone).fit(x, y) for monotone in (False, True))
    np.testing.assert_allclose(rising.predict(x), free.predict(x), atol=1e-6)
