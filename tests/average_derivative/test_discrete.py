import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import indexspan as ix
from indexspan.models.average_derivative.cells import code_cells, find_discrete, horizontal_shifts


def test_horizontal_shifts_recover_the_distance_between_curves(rng):
    index, dummies = rng.uniform(-3, 3, 2000), 1.0 * (rng.random((2000, 2)) < 0.5)
    y = np.tanh(index + dummies @ [0.8, -0.5])
    shifts, overlap = horizontal_shifts(index, dummies, code_cells(dummies), y, np.ones(2000))
    assert_allclose(shifts, [0.8, -0.5], atol=0.03)
    assert overlap


def test_categories_beside_continuous_predictors(rng):
    frame = pd.DataFrame(
        {"group": rng.choice(list("abc"), 3000), "u": rng.normal(size=3000), "v": rng.normal(size=3000)}
    )
    frame["u"] += frame["group"] == "b"
    index = frame["u"] - 0.5 * frame["v"] + frame["group"].map({"a": 0, "b": -0.7, "c": 1.0})
    frame["y"] = np.exp(index / 2) + 0.3 * rng.normal(size=3000)
    model = ix.fit("y ~ u + group + v", frame, method="wade", normalize="u")
    table = model.coef_table()
    assert np.all(np.abs(table["estimate"] - [1, -0.7, 1, -0.5]) <= 3 * table["std_error"])
    assert table["std_error"].max() < 0.05
    assert_allclose(model.slope_ / model.slope_[0], model.coef_)
    assert "3 cells" in model.summary().facts["Discrete"]
    assert not model.summary().warnings


def test_the_dummys_standard_error_matches_its_spread(rng):
    scores = []
    for _ in range(120):
        x = rng.normal(size=(300, 3))
        x[:, 2] = x[:, 0] + rng.normal(size=300) > 0
        y = np.tanh(x @ [1, 0.5, -0.8]) + 0.3 * rng.normal(size=300)
        model = ix.AverageDerivativeRegressor(normalize=0, bandwidth=1.0).fit(x, y)
        scores.append((model.coef_[2] + 0.8) / model.cov_[2, 2] ** 0.5)
    assert abs(np.mean(scores)) < 0.4
    assert 0.8 < np.std(scores) < 1.2


def test_few_valued_columns_are_discrete_only_while_the_cells_stay_large(rng):
    x = np.column_stack([rng.normal(size=400), rng.integers(2, size=400), rng.integers(4, size=400)])
    assert find_discrete(x) == [1, 2]
    assert find_discrete(x[:60]) == [1]
    assert find_discrete(x[:, 1:]) == []


def test_the_option_overrides_the_choice_of_discrete_columns(rng):
    x = np.column_stack([rng.normal(size=400), rng.integers(8, size=400), rng.integers(2, size=400)])
    y = x @ [1, 0.1, 0.2] + rng.normal(size=400)
    for discrete, expected in (("auto", [2]), ([1], [1]), (None, [])):
        model = ix.AverageDerivativeRegressor(discrete=discrete).fit(x, y)
        assert np.flatnonzero(model.bandwidth_ == 0).tolist() == expected


def test_no_continuous_predictor_is_refused(rng):
    with pytest.raises(ix.InputError, match="need a continuous predictor"):
        ix.AverageDerivativeRegressor().fit(rng.integers(2, size=(300, 2)), rng.normal(size=300))


@pytest.mark.parametrize("bandwidth", ["auto", 1.0])
def test_a_small_cell_and_a_column_that_is_fixed_within_cells_are_shifts(rng, bandwidth):
    u, rare, level = rng.normal(size=300), np.arange(300) < 9, rng.integers(4, size=300)
    x, truth = np.column_stack([u, rare, level, level**2]), [1, 2, -0.5, 0.2]
    model = ix.AverageDerivativeRegressor(bandwidth=bandwidth, discrete=[1, 2], normalize=0)
    table = model.fit(x, x @ truth + 0.3 * rng.normal(size=300)).coef_table()
    assert np.all(np.abs(table["estimate"] - truth) <= 3 * table["std_error"])
    assert table["std_error"].max() < 0.2
    assert not model.bandwidth_[1:].any()


def test_curves_that_share_no_heights_are_reported(data):
    x, y = data
    group = np.arange(300) % 2
    model = ix.AverageDerivativeRegressor().fit(np.column_stack([x, group]), y + 9 * group)
    assert any("'x3' share too few heights" in warning for warning in model.summary().warnings)
