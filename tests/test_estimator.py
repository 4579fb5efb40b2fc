import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

from indexspan import InputError
from tests.inputs.helpers import people, sample_of
from tests.least_squares import Classifier, MultipleRegressor, Regressor

FRAME = people().assign(smoker=np.arange(60) % 7 < 3)
X, Y = FRAME.drop(columns="y"), FRAME.y
MATRIX = np.column_stack([X.age, X.income, X.female, X.region == "north", X.region == "south", X.smoker])
EXPECTED = Regressor().fit(MATRIX, Y).predict(MATRIX)

FRAMES = {
    "pandas": lambda frame: frame,
    "pandas, nullable": lambda frame: frame.convert_dtypes(),
    "pandas, arrow": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "pandas, objects": lambda frame: frame.astype(object),
    "pandas, categorical": lambda frame: frame.astype({"region": "category"}),
    "polars": pl.from_pandas,
    "polars, NaN": lambda frame: pl.from_pandas(frame, nan_to_null=False),
    "polars, categorical": lambda frame: pl.from_pandas(frame).cast({"region": pl.Categorical}),
    "pyarrow": pa.Table.from_pandas,
    "pyarrow, dictionary": lambda frame: pa.Table.from_pandas(frame.astype({"region": "category"})),
}


@parametrize_with_checks([Regressor(), MultipleRegressor()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", FRAMES)
def test_frames_are_encoded_and_matched_by_name(kind):
    convert = FRAMES[kind]
    model = Regressor().fit(convert(X), convert(FRAME)["y"])
    assert model.schema_.predictors == ("age", "income", "female", "region[north]", "region[south]", "smoker[True]")
    assert (model.n_features_in_, list(model.feature_names_in_)) == (5, list(X))
    assert_allclose(model.predict(convert(FRAME.iloc[:, ::-1])), EXPECTED)


@pytest.mark.parametrize("kind", FRAMES)
def test_incomplete_rows_keep_their_place_in_predictions(kind):
    holed = X.astype({"smoker": object})
    holed.loc[1, "income"] = holed.loc[2, "region"] = holed.loc[3, "smoker"] = None
    expected = np.where(np.isin(np.arange(60), [1, 2, 3]), np.nan, EXPECTED)
    assert_allclose(Regressor().fit(X, Y).predict(FRAMES[kind](holed)), expected)
    assert sample_of("y ~ .", FRAMES[kind](holed.assign(y=Y))).schema.n_dropped == 3


def test_a_declared_order_of_levels_sets_the_baseline():
    order = ["south", "unused", "north", "east"]
    for frame in (X.astype({"region": pd.CategoricalDtype(order)}), pl.from_pandas(X).cast({"region": pl.Enum(order)})):
        assert Regressor().fit(frame, Y).schema_.predictors[3:5] == ("region[north]", "region[east]")


def test_unnamed_columns_are_matched_by_position():
    assert_allclose(Regressor().fit(X, Y).predict(X.to_numpy().tolist()), EXPECTED)
    assert_allclose(Regressor().fit(MATRIX, Y).predict(pd.DataFrame(MATRIX, columns=list("abcdef"))), EXPECTED)
    model = Regressor().fit(pd.DataFrame(MATRIX), Y)
    assert not hasattr(model, "feature_names_in_")
    assert_allclose(model.predict(MATRIX), EXPECTED)


def test_prediction_names_what_is_wrong():
    model = Regressor().fit(X, Y)
    with pytest.raises(InputError, match="'region' is 'west' in row 0, a level that the fit did not see"):
        model.predict(X.assign(region="west"))
    with pytest.raises(InputError, match="no column 'income'; did you mean 'incomes'"):
        model.predict(X.rename(columns={"income": "incomes"}))
    with pytest.raises(NotFittedError):
        Regressor().summary()


def test_a_large_array_is_not_copied_and_a_small_one_is_safe_from_later_edits():
    large = np.random.default_rng(0).normal(size=(50_000, 3))
    assert Regressor().fit(large, large[:, 0])._sample.x is large
    assert not np.shares_memory(Regressor().fit(large[:50], large[:50, 0])._sample.x, large)


def test_rows_of_weight_zero_are_left_out_with_their_levels_and_clusters():
    weights = np.where(X.region == "north", 0, X.income)
    model = Regressor().fit(X, Y, weights, clusters=X.region)
    kept = weights > 0
    assert_allclose(model.result_.slopes, Regressor().fit(X[kept], Y[kept], weights[kept]).result_.slopes)
    summary = model.summary()
    assert summary.facts["Rows"] == "40 (20 of weight zero left out)"
    assert summary.facts["Clusters"] == "2 (region)"
    assert summary.record == {"method": "ols", "n_rows": 40, "n_dropped": 0, "n_clusters": 2}


def test_long_whole_numbers_are_distinct_clusters():
    assert Regressor().fit(X, Y, clusters=10**18 + np.arange(60) // 3).schema_.n_clusters == 20


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": X.assign(income=X.income.where(X.index != 4))}, "NaN in row 4, column 'income'"),
        ({"X": np.where(np.arange(6) == 2, np.inf, MATRIX)}, "infinity in row 0, column 2"),
        ({"X": X.assign(when=pd.Timestamp("2020-01-01"))}, "'when' holds datetime"),
        ({"X": X.assign(income=[*X.income[:59], "none"])}, "row 59 has 'none'"),
        ({"X": X.to_numpy()}, "not an array of numbers"),
        ({"X": np.ones((60, 5001))}, "limit of 5,000"),
        ({"y": Y[:59]}, "60 rows but y has 59"),
        ({"y": X.region}, "y is not an array of numbers"),
        ({"y": MATRIX}, "ResponseReducer"),
        ({"sample_weight": -X.income}, "negative"),
        ({"sample_weight": [1, 2]}, "one value for each of the 60 rows"),
        ({"sample_weight": X.region}, "must be numbers"),
        ({"sample_weight": [None, *X.age[1:]]}, "NaN in row 0"),
        ({"clusters": [None, *X.region[1:]]}, "missing in row 0"),
        ({"clusters": np.ones(60)}, "two clusters"),
        ({"clusters": "region"}, "one value for each"),
    ],
)
def test_a_failed_fit_names_its_cause_and_keeps_the_earlier_one(arguments, message):
    model = Regressor().fit(X, Y)
    with pytest.raises(InputError, match=message):
        model.fit(**{"X": X, "y": Y, **arguments})
    assert_allclose(model.predict(X), EXPECTED)


@pytest.mark.parametrize("labels", [("no", "yes"), (False, True), (-1, 1), (0.5, 2.5)])
@pytest.mark.parametrize("container", [list, np.array, pd.Series, pl.Series])
def test_any_two_labels(labels, container):
    y = container([labels[int(value > 0)] for value in Y])
    model = Classifier().fit(X, y)
    assert model.schema_.classes == labels
    assert type(model.schema_.classes[0]) is type(labels[0])
    assert_array_equal(model._sample.y, Y > 0)


def test_several_responses_are_matched_by_name():
    model = MultipleRegressor().fit(X[["region"]], FRAME[["y", "income"]])
    assert_array_equal(model._read_y(FRAME), FRAME[["y", "income"]])


def test_later_rows_are_encoded_by_the_first_rows_schema():
    model = MultipleRegressor().fit(X, FRAME[["y"]])
    later = model._read_sample(X.iloc[[2, 5], ::-1], FRAME.iloc[[2, 5]], None, None, model.schema_)
    assert_array_equal(later.x, MATRIX[[2, 5]])
    assert model.schema_.joined(later.schema).n_rows == 62


def test_a_model_without_rows_plots_the_rows_it_is_given():
    model = Regressor()._restore_state(
        *Regressor()._fit_sample(sample_of("exp(y) ~ age + region", FRAME))._saved_state()
    )
    assert list(model.panels()) == ["slopes"]
    with pytest.raises(InputError, match="give X and y"):
        model.plot("fit")
    holed = FRAME.assign(y=Y.where(Y.index > 0))
    assert_allclose(model.panels(holed)["fit"].points[1], np.exp(Y[1:]))
    assert_allclose(model.panels(X, Y)["fit"].points[1], np.exp(Y))
    assert len(model.plot("fit", X=FRAME).axes) == 1
    with pytest.raises(InputError, match="kind must be one of 'slopes', 'fit'"):
        model.plot("link", X=FRAME)
