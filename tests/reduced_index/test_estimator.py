import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import indexspan as ix
from indexspan.studies.designs import yoo2021
from validation.harness import sine
from validation.reduced_index import real_data, ridges


def fit(x, y, *weights, clusters=None, **options):
    return ix.ReducedIndexRegressor(**options).fit(x, y, *weights, clusters=clusters)


@pytest.fixture(scope="module")
def draw():
    return yoo2021("M3", n=600, random_state=3)


@pytest.fixture(scope="module")
def model(draw):
    return fit(draw.x, draw.y)


def test_finds_both_indices_and_which_is_curved(model):
    curved, straight = np.argsort(~model.curved_)
    assert model.curved_.tolist().count(True) == 1
    assert sine(model.coef_[curved], np.array([0, 0, 1, 0, 0])) < 0.15
    assert sine(model.coef_[straight], np.array([1, 1, 0, 0, 0])) < 0.15
    assert_allclose(model.components_[[straight, curved]], yoo2021("M3").truth, atol=0.12)


def test_normalisation_and_scores(model, draw):
    assert_allclose(np.std(draw.x @ model.coef_.T, axis=0), 1)
    assert_allclose(np.linalg.norm(model.components_, axis=1), 1)
    assert_allclose(model.weights_ @ model.components_.T, np.eye(2), atol=1e-10)
    assert_allclose(model.predict(draw.x).mean(axis=0), draw.y.mean(axis=0), atol=1e-10)
    assert model.shares_.sum() == pytest.approx(1)
    for k, score in enumerate(model.transform_y(model.predict(draw.x)).T):
        link, index = model.link_table().loc[k + 1], draw.x @ model.coef_[k]
        inside = (index > link["index"].min()) & (index < link["index"].max())
        assert_allclose(np.interp(index, link["index"], link["link"])[inside], score[inside], atol=0.02)


def test_finds_a_basis_that_is_not_orthogonal():
    rng = np.random.default_rng(0)
    x, loadings = rng.standard_normal((3000, 4)), np.array([[0.8, 0.6, 0, 0], [0.8, 0, 0.6, 0]])
    links = np.column_stack([3 * np.tanh(2 * x[:, 0]), 2 * np.tanh(2 * (x[:, 1] + x[:, 0] / 2))])
    found = fit(x, links @ loadings + 0.5 * rng.standard_normal((3000, 4)))
    assert_allclose(found.components_, loadings, atol=0.05)
    assert sine(found.coef_[1], np.array([0.5, 1, 0, 0])) < 0.06


def test_straight_links_give_reduced_rank_regression():
    x, y, new_x, *_ = ridges(["line", "line"], 4000, 5, 6, np.random.default_rng(1), serial=0.5)
    found = fit(x, y)
    centred, y_centred = x - x.mean(axis=0), y - y.mean(axis=0)
    slopes = np.linalg.lstsq(centred, y_centred)[0]
    root = np.linalg.cholesky(np.cov(y_centred - centred @ slopes, rowvar=False))
    axes = np.linalg.svd(centred @ slopes @ np.linalg.inv(root).T, full_matrices=False)[2][:2]
    slopes = slopes @ np.linalg.inv(root).T @ axes.T @ axes @ root.T
    assert_allclose(found.predict(new_x), y.mean(axis=0) + (new_x - x.mean(axis=0)) @ slopes, atol=2e-3)
    assert_allclose(found.predict(1e3 * new_x[:2]), (1e3 * new_x[:2]) @ slopes, atol=3)
    assert "only their span is identified" in " ".join(found.summary().reading)


def test_noise_has_no_components(tmp_path):
    rng = np.random.default_rng(2)
    x, y = rng.standard_normal((2, 200, 4))
    found = fit(x, y)
    assert found.coef_.shape == found.components_.shape == (0, 4)
    assert_allclose(found.predict(x[:2]), [y.mean(axis=0)] * 2)
    assert "their means" in found.summary().reading[0]
    assert list(found.panels()) == ["means"]
    assert found.coef_table()["std_error"].empty
    assert found.link_table()["link"].empty
    assert not found.marginal_effects()["estimate"].any()
    ix.save(found, tmp_path / "model.json")
    assert_allclose(ix.load(tmp_path / "model.json").predict(x), found.predict(x))


def test_errors_shared_by_clusters_are_not_a_component():
    rng = np.random.default_rng(3)
    clusters = np.repeat(np.arange(60), 10)
    x, y = rng.standard_normal((2, 60, 3))[:, clusters] + 0.2 * rng.standard_normal((2, 600, 3))
    assert fit(x, y).n_components_ > 0
    assert fit(x, y, clusters=clusters).n_components_ == 0


def test_order_and_units_do_not_matter(model, draw):
    rows, units, y_units = np.random.default_rng(0).permutation(600), np.logspace(-5, 5, 5), np.logspace(3, -3, 4)
    x = (draw.x * units + 7)[:, ::-1]
    other = fit(x[rows], (draw.y * y_units - 5)[rows])
    assert_allclose((other.predict(x) + 5) / y_units, model.predict(draw.x), atol=0.02)
    assert_allclose(other.coef_[:, ::-1] * units, model.coef_, atol=0.005)


def test_weights_take_effect(model, draw):
    noise = np.random.default_rng(0).standard_normal((200, 9))
    x, y = np.vstack([draw.x, noise[:, :5]]), np.vstack([draw.y, 3 * noise[:, :4]])
    assert_allclose(fit(x, y, np.repeat([2.5, 0], [600, 200])).coef_, model.coef_, atol=1e-8)
    assert_allclose(fit(x, y, np.repeat([1, 1e-4], [600, 200])).coef_, model.coef_, atol=0.03)


def test_repeated_rows_and_a_far_row_change_little(model, draw):
    assert_allclose(fit(np.tile(draw.x, (2, 1)), np.tile(draw.y, (2, 1))).coef_, model.coef_, atol=0.03)
    found = fit(np.vstack([draw.x, [1e6, 0, 0, 0, 0]]), np.vstack([draw.y, np.zeros(4)]))
    assert_allclose(found.coef_, model.coef_, atol=0.01)
    assert found.summary().facts["Trimmed"].startswith("1 row")


def test_a_constant_or_derived_response_is_predicted(draw):
    y = np.column_stack([draw.y, np.full(600, 5.0), 100 - draw.y.sum(axis=1)])
    found = fit(draw.x, y)
    predicted = found.predict(draw.x)
    assert found.n_components_ == 2
    assert_allclose(predicted[:, 4], 5)
    assert_allclose(predicted[:, :4].sum(axis=1) + predicted[:, 5], 100)
    assert np.isfinite(found.loadings_table().std_error).all()


def test_more_responses_than_rows():
    x, y, new_x, mean, _ = ridges(["square"], 80, 3, 150, np.random.default_rng(4), size=6)
    assert np.mean((fit(x, y).predict(new_x) - mean) ** 2) < 0.15 * mean.var(axis=0).mean()


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_given_number_is_kept(draw, count):
    assert fit(draw.x, draw.y, n_components=count).n_components_ == count


def test_one_predictor_can_carry_two_curves():
    rng = np.random.default_rng(5)
    x = rng.uniform(-2, 2, (400, 1))
    mean = np.column_stack([np.sin(2 * x), x**2, x**2 - np.sin(2 * x)])
    found = fit(x, mean + 0.2 * rng.standard_normal((400, 3)))
    assert found.n_components_ == 2
    assert np.std(found.predict(x) - mean) < 0.05
    assert "same index" in found.summary().warnings[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 5}, "at most 4"),
        ({"n_components": np.arange(2)}, "whole number"),
        ({"n_components": "bic"}, "whole number"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_bad_options(draw, options, message):
    with pytest.raises(ix.InputError, match=message):
        fit(draw.x, draw.y, **options)


def test_a_dummy_cannot_carry_two_components(draw):
    with pytest.raises(ix.InputError, match="cannot carry 2"):
        fit((draw.x[:, :1] > 0).astype(float), draw.y, n_components=2)


@pytest.mark.parametrize("n", [600, 30_000])
def test_standard_errors_match_the_known_ones(n):
    """For one straight component with unit errors, a zero coefficient's error is 1 / (slope √n)."""
    rng = np.random.default_rng(6)
    x = rng.standard_normal((n, 4))
    found = fit(x, np.outer(x[:, 0], [1.2, 1.6, 0]) + rng.standard_normal((n, 3)))
    assert_allclose(found.coef_table().std_error[1:], 1 / (2 * np.sqrt(n)), rtol=0.2)
    assert_allclose(found.loadings_table().std_error[1, "y2"], 1 / (2 * np.sqrt(n)), rtol=0.2)
    table = found.bootstrap(100).loc[1].loc["index"].iloc[1:]
    assert_allclose(table.upper - table.lower, 1.96 / np.sqrt(n), rtol=0.35)


def test_prediction_intervals_cover(model):
    new = yoo2021("M3", n=5000, random_state=4)
    limits = model.predict_interval(new.x, 0.9)
    assert np.mean((limits[..., 0] < new.y) & (new.y < limits[..., 1])) == pytest.approx(0.9, abs=0.02)


def test_a_formula_fit_has_a_row_of_plots_for_each_component(draw):
    frame = pd.DataFrame(np.hstack([draw.x, draw.y]), columns=list("abcdewxyz"))
    found = ix.fit("w + x + y + z ~ .", frame, "reduced-index")
    assert list(found.panels()) == [f"{part}_{k}" for k in (1, 2) for part in ("loadings", "index", "link")]
    assert np.isnan(found.predict(frame.assign(a=np.nan).head(1))).all()
    assert np.shape(found.summary().to_dict()["components"]) == (2, 4)


def test_components_of_real_data_do_not_grow_by_cancelling():
    _, x, y = next(real_data())
    y = y / y.std(axis=0)
    found = fit(x, y)
    assert found.curved_.any()
    assert found.transform_y(found.predict(x)).var(axis=0).sum() < 3 * y.var(axis=0).sum()


@pytest.mark.parametrize("seed", range(6))
def test_the_smoothers_bias_is_not_a_straight_component(seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((400, 4))
    y = np.outer(np.sin(x[:, 0] + x[:, 1]), [1, 2, 3]) + 0.3 * rng.standard_normal((400, 3))
    assert fit(x, y).curved_.tolist() == [True]


@pytest.mark.parametrize("seed", [8, 22])
def test_a_curve_is_found_beside_a_line_without_noise(seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((400, 4))
    y = np.column_stack([x @ [0.7, 0.7, 0, 0], x[:, 2] ** 2]) @ rng.standard_normal((2, 5))
    assert np.std(fit(x, y).predict(x) - y) < 0.02 * y.std()


def test_scores_map_back_to_the_responses(model, draw):
    predicted = model.predict(draw.x)
    assert_allclose(model.inverse_transform_y(model.transform_y(predicted)), predicted, atol=1e-9)


def test_few_clusters_get_a_warning(draw):
    assert "only 6 clusters" in fit(draw.x, draw.y, clusters=np.arange(600) % 6, n_components=1).summary().warnings[-1]


def test_marginal_effects_are_average_changes_in_the_prediction():
    rng = np.random.default_rng(7)
    frame = pd.DataFrame({"a": rng.normal(size=400), "b": rng.uniform(1, 4, 400), "g": rng.choice(["u", "v"], 400)})
    signal = np.tanh(frame.a + np.log(frame.b) - (frame.g == "v"))
    frame[["y", "z"]] = np.outer(signal, [1, -2]) + 0.3 * rng.standard_normal((400, 2))
    weights = rng.uniform(0.5, 2, 400)
    found = ix.fit("y + z ~ a + log(b) + g", frame, "reduced-index", weights=weights)
    effects = found.marginal_effects()["estimate"].unstack()
    for name, high, low, step in (("b", frame.b + 1e-5, frame.b - 1e-5, 2e-5), ("g[v]", "v", "u", 1)):
        change = found.predict(frame.assign(**{name[0]: high})) - found.predict(frame.assign(**{name[0]: low}))
        assert_allclose(effects[name], np.average(change, axis=0, weights=weights) / step, rtol=1e-5)


@pytest.mark.parametrize("n", [600, 30_000])
def test_marginal_effects_of_a_full_rank_linear_model_have_least_squares_errors(n):
    rng = np.random.default_rng(8)
    x, errors = rng.standard_normal((2, n, 2))
    assert_allclose(fit(x, x + errors).marginal_effects()["std_error"], 1 / np.sqrt(n), rtol=0.2)


@pytest.mark.parametrize("links", [["wave", "line", "square"], ["exponential", "sigmoid"]])
@pytest.mark.parametrize("seed", range(3))
def test_little_noise_neither_hides_nor_splits_a_component(links, seed):
    x, y, _, _, coef = ridges(links, 400, 5, 6, np.random.default_rng(seed), size=50)
    found = fit(x, y)
    assert found.n_components_ == len(links)
    assert max(min(sine(truth, row) for row in found.coef_) for truth in coef) < 0.05


def test_the_link_is_drawn_through_the_models_own_scores(model, draw):
    index, score = model.panels()["link_2"].points
    assert_allclose(index, draw.x @ model.coef_[1], atol=1e-12)
    assert_allclose(score, model.transform_y(draw.y)[:, 1])
