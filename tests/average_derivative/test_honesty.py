"""Where a fit is likeliest to lie: little signal, many predictors, and columns that say next to nothing."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import cross_val_predict, cross_val_score

import indexspan as ix
from indexspan import AverageDerivativeRegressor
from validation.grid_designs import Cell

RULES = [{}, {"bandwidth": 1.0}, {"bandwidth": 1.0, "rescale": "density"}]


def p_values(model):
    slopes = next(table for table in model.summary().tables if table.key == "slopes").to_frame()
    tables = (model.coef_table(), model.marginal_effects(), slopes, model.delta_table())
    return np.array([table["p_value"] for table in tables])


@pytest.mark.parametrize(
    "cell", [Cell("skewed", 300, 40, 0.1), Cell("count", 200, 20, 0.4), Cell("1% events", 400, 20, 0)], ids=str
)
def test_useless_predictors_are_seldom_significant(cell, rng):
    fits = (AverageDerivativeRegressor().fit(*cell.draw(rng)[:2]) for _ in range(20))
    rejected = np.mean([p_values(model)[:, cell.active :] < 0.05 for model in fits], axis=(0, 2))
    assert rejected.max() < 0.08


@pytest.mark.parametrize("options", [{}, {"bandwidth": 1.5}], ids=str)
def test_the_printed_fit_is_that_of_refitting_the_direction_too(rng, options):
    gaps = []
    for _ in range(12):
        x, y, _ = Cell("Gaussian", 100, 25, 0.4).draw(rng)
        model = AverageDerivativeRegressor(**options)
        errors = y - cross_val_predict(model, x, y, cv=5)
        gaps.append(model.fit(x, y).summary().record["r_squared"] - (1 - np.mean(errors**2) / y.var()))
    # The fit to the same rows is about 0.5 too high.
    assert abs(np.mean(gaps)) < 0.08


@pytest.mark.parametrize("options", [*RULES, {"bandwidth": [1, 1, 1, 1]}], ids=str)
def test_constant_and_collinear_columns_are_left_out_and_named(data, options):
    x, y = data
    wide = pd.DataFrame({"flat": 3.0, "a": x[:, 0], "b": x[:, 1], "sum": x[:, 0] + x[:, 1], "c": x[:, 2]})
    model = AverageDerivativeRegressor(**options).fit(wide, y)
    narrow = AverageDerivativeRegressor(**options | {"bandwidth": 1.0} if options else {}).fit(x, y)
    assert_allclose(p_values(model)[:, [1, 2, 4]], p_values(narrow), atol=1e-6)
    assert np.isnan(p_values(model)[[0, 2, 3]][:, [0, 3]]).all()
    assert_allclose(model.predict(wide), narrow.predict(x), atol=1e-6)
    assert {"Left out as constant: 'flat'.", "Left out as collinear with the others: 'sum'."} <= {
        *model.summary().warnings
    }
    assert "Discrete" not in model.summary().facts
    assert model.bootstrap(10)["std_error"].isna().tolist() == [True, False, False, True, False]
    assert np.isfinite(model.bandwidth_path([1.0])["coef"]).all()
    with pytest.raises(ix.InputError, match="normalize names 'sum'"):
        model.set_params(normalize="sum").fit(wide, y)


@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_rare_dummy_does_not_stop_a_cross_validation(data, count):
    x, y = data
    x = np.column_stack([x, rare := np.arange(300) < count, rare * x[:, 0]])
    assert np.median(cross_val_score(AverageDerivativeRegressor(), x, y, error_score="raise")) > 0.6


@pytest.mark.parametrize("options", RULES, ids=str)
@pytest.mark.parametrize("unit", ["row", "cluster"])
def test_a_coefficient_that_rests_on_one_unit_has_no_interval_and_is_named(data, options, unit):
    x, y = data
    clusters = np.arange(300) // 10 if unit == "cluster" else None
    x = np.column_stack([x, np.arange(300) < (10 if unit == "cluster" else 1)])
    model = AverageDerivativeRegressor(**options).fit(x, y, clusters=clusters)
    assert np.isnan(p_values(model)).all(axis=0).tolist() == [False, False, False, True]
    assert any(f"'x3': the estimate rests on a single {unit}" in warning for warning in model.summary().warnings)


def test_a_level_with_one_outcome_has_no_interval_and_is_named(data):
    flagged = np.arange(300) < 30
    model = AverageDerivativeRegressor().fit(np.column_stack([data[0], flagged]), (data[1] > 0.3) | flagged)
    assert np.isnan(p_values(model)[:, 3]).all()
    assert any("'x3': one of the levels" in warning for warning in model.summary().warnings)


@pytest.mark.parametrize("options", [{}, {"max_pairs": 9000}], ids=str)
def test_a_tiny_change_of_weight_changes_little(rng, options):
    x = rng.normal(size=(600, 3))
    y = x @ [1, 1, 0] + np.exp(x[:, 0]) * rng.normal(size=600)
    one, other = (AverageDerivativeRegressor(**options).fit(x, y, np.r_[first, np.ones(599)]) for first in (1, 1.01))
    for table in ("coef_table", "delta_table"):
        before, after = (getattr(model, table)()[["estimate", "std_error"]] for model in (one, other))
        assert np.all(np.abs(after - before).to_numpy() < 0.01 * before[["std_error"]].to_numpy())
