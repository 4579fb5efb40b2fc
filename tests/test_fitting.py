import logging

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import indexspan as ix
from indexspan import fitting
from indexspan.inputs import delimited, plan, typed_files
from indexspan.inputs.partitions import delayed_from_arrays
from tests.inputs.helpers import people

FRAME = people(300).assign(works=lambda frame: np.where(frame.y + np.sin(np.arange(300)) > 0, "yes", "no"))
X = FRAME[["age", "income"]]


@pytest.mark.parametrize(
    ("left", "method", "expected"),
    [
        ("y", None, "sls"),
        ("works", None, "klein-spady"),
        ("I(y > 0.3 * female)", None, "klein-spady"),
        ("female", "sls", "sls"),
        ("y", "wade", "wade"),
        ("y + female", None, "adaptive"),
        ("y + female", "upfrr", "upfrr"),
    ],
)
def test_the_method_follows_from_the_response(left, method, expected):
    record = ix.fit(f"{left} ~ age + income", FRAME, method).summary().to_dict()
    assert (record["method"], record["n_rows"]) == (expected, 300)


def test_a_formula_gives_the_fit_of_the_arrays():
    model = ix.fit("y ~ age + log(income)", FRAME, weights="age", clusters="age", linear="region")
    x = np.column_stack([FRAME.age, np.log(FRAME.income), FRAME.region == "north", FRAME.region == "south"])
    direct = ix.SingleIndexRegressor(linear=[2, 3]).fit(x, FRAME.y, FRAME.age, clusters=FRAME.age)
    assert_array_equal(model.coef_table(), direct.coef_table())
    assert_array_equal(model.predict(FRAME), direct.predict(x))
    assert model.summary().facts["Formula"] == "y ~ age + log(income) + region"


def test_a_linear_term_that_the_formula_holds_is_not_added_again():
    model = ix.fit("y ~ age + income + C(female)", FRAME, linear=["female"])
    assert model.schema_.predictors == ("age", "income", "female[1]")
    assert model.schema_.formula == "y ~ age + income + C(female)"


def test_linear_terms_may_be_written_as_in_a_formula():
    assert ix.fit("y ~ age + income", FRAME, linear="female*region").linear == ["female", "region", "female:region"]
    assert len(ix.fit("y ~ age + income", FRAME, linear=["fem*", "region"]).linear_coef_) == 3


def test_a_variance_is_an_inverse_weight_and_no_predictor():
    frame = FRAME[["y", "age", "income"]].assign(noise=1.0 + FRAME.female)
    expected = ix.fit("y ~ age + income", frame, sample_weight=1 / frame.noise.to_numpy())
    assert_array_equal(ix.fit("y ~ .", frame, variance="noise").coef_, expected.coef_)


def test_rows_without_a_weight_or_a_cluster_are_dropped_and_counted():
    weights, clusters = [None, 0, 0, *[1] * 297], [*FRAME.age[:299], None]
    facts = ix.fit("y ~ age + income", FRAME, weights=weights, clusters=clusters).summary().facts
    assert facts["Rows"] == "296 (2 incomplete dropped, 2 of weight zero left out)"


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ age", {"method": "ols"}, "method must be one of"),
        ("y ~ age", {"n_components": 1}, "'sls' has no option 'n_components'"),
        ("y ~ age", {"bandwith": 1}, "did you mean 'bandwidth'"),
        ("works ~ age", {"weighting": "equal"}, "'klein-spady' has no option 'weighting'"),
        ("y ~ age", {"method": "wade", "variance": "age"}, "variance applies to the method 'sls'"),
        ("y ~ age", {"variance": "female"}, "above zero"),
        ("y ~ age", {"weights": "age", "sample_weight": "age"}, "only one of"),
        ("y ~ age", {"weights": "y"}, "cannot be negative"),
        ("y ~ age", {"clusters": "regoin"}, "did you mean 'region'"),
        ("y ~ age", {"sep": ";"}, "sep does not apply to a data frame"),
        ("y + income ~ age", {"method": "sls"}, "takes one response"),
        ("works ~ age", {"method": "sls"}, "'works' holds text"),
        ("y ~ age", {"method": "klein-spady"}, "must have two labels"),
    ],
)
def test_no_option_is_ignored(formula, options, message):
    with pytest.raises(ix.InputError, match=message):
        ix.fit(formula, FRAME, **options)


def test_a_failure_after_losing_most_rows_says_where_they_went():
    with pytest.raises(ix.InputError, match="299 rows were dropped for missing 'income'"):
        ix.fit("y ~ age + income", FRAME.assign(income=FRAME.income.where(FRAME.index == 3)))


def test_a_stray_label_in_a_binary_response_is_located():
    with pytest.raises(ix.InputError, match="'yse' is in row 17"):
        ix.fit("works ~ age", FRAME.assign(works=FRAME.works.mask(FRAME.index == 17, "yse")))


def awkward_parts():
    """Parts of 50 rows: the first and the last have no complete row, and a baseline level first appears late."""
    frame = people(400).assign(z=lambda frame: frame.y * frame.age + np.cos(np.arange(400)), w=np.arange(400) % 4)
    frame.loc[300:330, "region"] = "central"
    frame.loc[:49, "region"] = frame.loc[350:, "y"] = None
    return frame


WIDE = "y + z + log(income) ~ scale(age) * region + C(female)"


def assert_same_reduction(found, expected):
    assert found.schema_.predictors == expected.schema_.predictors
    assert found.summary().facts["Rows"] == expected.summary().facts["Rows"]
    assert_allclose(found.components_, expected.components_, atol=1e-9)
    assert_allclose(found.coef_, expected.coef_, atol=1e-9)


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "parquet"])
def test_a_big_file_is_reduced_in_parts_to_the_same_result(tmp_path, monkeypatch, caplog, suffix):
    frame, path = awkward_parts(), tmp_path / f"big.{suffix}"
    (frame.to_parquet if suffix == "parquet" else frame.to_csv)(path)
    monkeypatch.setattr(fitting, "CELLS_IN_MEMORY", 500)
    monkeypatch.setattr(plan, "_SAMPLE_CELLS", 200)
    for reader in (delimited, typed_files):
        monkeypatch.setattr(reader, "rows_in_a_part", lambda width: 50)
    with caplog.at_level(logging.INFO, "indexspan"):
        assert_same_reduction(ix.fit(WIDE, path, weights="w"), ix.fit(WIDE, frame, weights="w"))
        assert "Read 400 rows" in caplog.text
        assert "in parts" in caplog.text
        caplog.clear()
        assert ix.fit("y + z ~ age", path, basis="splines").schema_.n_rows == 400
        assert "in parts" not in caplog.text


def test_a_dask_frame_gives_the_same_result():
    frame = awkward_parts()
    found = ix.fit(WIDE, dd.from_pandas(frame, npartitions=8), weights="w")
    assert_same_reduction(found, ix.fit(WIDE, frame, weights="w"))


def test_partitions_agree_on_levels_and_classes():
    frame = FRAME.sort_values(["works", "region"], ignore_index=True)
    parts = dd.from_pandas(frame, npartitions=10)
    samples = dask.compute(*delayed_from_arrays(parts[["age", "region"]], parts.works, {}, "binary"))
    assert {sample.schema.classes for sample in samples} == {("no", "yes")}
    assert_array_equal(np.concatenate([sample.y for sample in samples]), frame.works == "yes")
    assert_array_equal(np.concatenate([sample.x[:, 2] for sample in samples]), frame.region == "south")


def test_dask_arrays_are_divided_alike_and_checked():
    x, y = X.to_numpy(), FRAME.y.to_numpy()
    samples = dask.compute(*delayed_from_arrays(da.from_array(x, (70, 1)), da.from_array(y, 45), {}, "numeric"))
    assert_array_equal(np.concatenate([sample.x for sample in samples]), x)
    assert_array_equal(np.concatenate([sample.y for sample in samples]), y)
    with pytest.raises(ix.InputError, match="NaN in column 'x1'"):
        dask.compute(
            *delayed_from_arrays(da.from_array(np.where(x < 0.5, np.nan, x), 70), da.from_array(y), {}, "numeric")
        )


@pytest.mark.parametrize("option", ["weights", "clusters"])
def test_a_series_in_another_order_than_its_frame_is_refused(option):
    with pytest.raises(ix.InputError, match=f"{option} has the data's row labels in another order"):
        ix.fit("y ~ age + income", FRAME.sort_values("y"), **{option: FRAME.age})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": "region"}, "did you mean 'clusters'"),
        ({"weight": "age"}, "did you mean 'weights'"),
        ({"seed": 1}, "did you mean 'random_state'"),
        ({"clusters": ["region", "female"]}, "not a list of names"),
    ],
)
def test_likely_slips_in_the_options_are_named(options, message):
    with pytest.raises(ix.InputError, match=message):
        ix.fit("y ~ age + income", FRAME, **options)


def test_a_linear_term_is_found_however_it_is_written():
    model = ix.fit("y ~ age + income", FRAME, linear=["I((age > 40) & (female == 1))", "{female / age}"])
    assert list(model.summary().table("linear").labels) == ["I(age > 40 & female == 1)", "female / age"]
