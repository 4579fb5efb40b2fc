"""Offsets, frequencies, missing responses and long data."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import indexspan as ix
from indexspan.inputs.formula import parse_formula
from indexspan.inputs.frames import table_of
from indexspan.inputs.long import read_long
from indexspan.inputs.partitions import delayed_from_arrays, delayed_from_formula
from indexspan.inputs.plan import read_parts, read_table
from indexspan.inputs.request import Request
from tests.inputs.helpers import people, sample_of
from tests.least_squares import MultipleRegressor, Regressor

FRAME = people(120).assign(z=lambda d: d.y * d.age + np.cos(np.arange(120)), n=np.arange(120) % 4)
X = FRAME[["age", "region"]]


class WithOffset(Regressor):
    _takes_offset = True


class WithGaps(MultipleRegressor):
    _takes_missing_responses = _takes_frequencies = True

    def _estimate(self, sample):
        return None


def test_offsets_add_up_and_are_rebuilt_from_new_rows():
    frame = FRAME[["y", "age", "income", "n"]].assign(income=FRAME.income.where(FRAME.index != 3))
    model = WithOffset()._fit_sample(sample_of("y ~ . + offset(log(income)) + offset(n)", frame))
    expected = np.log(frame.income) + frame.n
    assert (model.schema_.predictors, model.schema_.variables) == (("age",), ("age", "income", "n"))
    assert model.summary().facts["Offset"] == "log(income) + n"
    assert_allclose(model._sample.offset, expected.dropna())
    assert_allclose(model._sample.take(np.array([5, 0])).offset, expected[[6, 0]])
    assert_allclose(model._read_offset(frame), expected)
    assert_allclose(model._read_complete_rows(frame, None).offset, expected.dropna())
    with pytest.raises(ix.InputError, match="from the columns of X"):
        model._read_offset(frame, 1.0)


def test_an_offset_given_as_values_is_needed_again():
    model = WithOffset().fit(X, FRAME.y, FRAME.n, offset=-FRAME.income)
    assert_allclose(model._sample.offset, -FRAME.income[FRAME.n > 0])
    assert_array_equal(model._read_offset(X[:2], [1, 2]), [1, 2])
    assert_array_equal(model._read_offset(X[:2], 0), [0, 0])
    with pytest.raises(ix.InputError, match="needs offset="):
        model._read_offset(X)
    with pytest.raises(ix.InputError, match="has no offset"):
        WithOffset().fit(X, FRAME.y)._read_offset(X, 0)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y + z ~ age + offset(n)", {}, "takes no offset"),
        ("y + z ~ age", {"offset": "n"}, "takes no offset"),
        ("y ~ age * offset(n)", {}, "a term of its own"),
        ("y ~ age + log(offset(n))", {}, "must stand outermost"),
        ("y ~ age + offset(scale(n))", {}, "depend on the other rows"),
        ("y ~ offset(n)", {}, "no predictor"),
        ("y ~ age", {"frequencies": "income"}, "whole counts of repeated rows, but row 0"),
        ("y ~ age", {"frequencies": np.full(120, 10**9), "method": "wade"}, "above the limit"),
        ("y ~ age", {"subject": "n"}, "both subject and occasion"),
        ("y ~ age", {"subject": "n", "occasion": "age", "method": "sls"}, "takes one"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(ix.InputError, match=message):
        ix.fit(formula, FRAME, **options)


@pytest.mark.parametrize("right", ["scale(age) + region", "poly(income, 3) + center(age)", "bs(income, df=5)"])
def test_frequencies_are_repeated_rows(right):
    counted = Regressor()._fit_sample(sample_of(f"y ~ {right}", FRAME, frequencies="n", weights="age"))
    repeated = Regressor()._fit_sample(sample_of(f"y ~ {right}", FRAME.loc[FRAME.index.repeat(FRAME.n)], weights="age"))
    assert_allclose(counted.result_.slopes, repeated.result_.slopes)
    assert counted.schema_.n_rows == FRAME.n.sum()


def test_frequencies_on_arrays_and_on_dask():
    repeated, lazy = FRAME.loc[FRAME.index.repeat(FRAME.n)], dd.from_pandas(FRAME, npartitions=3)
    options = {"method": "upfrr", "n_components": 1}
    expected = ix.fit("y + z ~ age + region", repeated, **options)
    for model in (
        ix.fit("y + z ~ age + region", lazy, frequencies="n", **options),
        ix.ResponseReducer(**options).fit(X, FRAME[["y", "z"]], frequencies=FRAME.n),
        ix.ResponseReducer(**options).fit(lazy[list(X)], lazy[["y", "z"]], frequencies=lazy.n),
    ):
        assert_allclose(model.dimension_tests_.statistic, expected.dimension_tests_.statistic)


def test_rows_with_some_responses_are_kept_on_every_path():
    frame = FRAME.assign(y=FRAME.y.where(FRAME.index % 3 > 0), z=FRAME.z.where(FRAME.index % 5 > 0))
    expected = frame[["y", "z"]].dropna(how="all")
    lazy, table = dd.from_pandas(frame, npartitions=4), table_of(frame)
    request = Request(parse_formula("y + z ~ age + region", table.header), keeps_missing_responses=True)
    for samples in (
        [read_table(request, table, None)],
        [WithGaps().fit(X, frame[["y", "z"]])._sample],
        list(read_parts(request, lambda: (table_of(frame[k : k + 30]) for k in range(0, 120, 30)))),
        dask.compute(*delayed_from_formula(request, lazy, None)[1]),
        dask.compute(*delayed_from_arrays(lazy[list(X)], lazy[["y", "z"]], {}, "multiple", True)),
    ):
        assert_array_equal(np.concatenate([sample.y for sample in samples]), expected)
        assert sum(sample.schema.n_dropped for sample in samples) == 8
    with pytest.raises(ix.InputError, match="'z' is missing in every row"):
        WithGaps().fit(X, frame[["y", "z"]].assign(z=np.nan))


WIDE = FRAME.assign(**{"day 2": np.exp(FRAME.y), "day 10": np.exp(FRAME.z / 50), "day 1": FRAME.income}, who=range(120))
DAYS = ["day 1", "day 2", "day 10"]
LONG = WIDE.melt(["who", "age", "region", "n"], DAYS, "day", "size").sample(frac=1, random_state=0)
VISITS = {"subject": "who", "occasion": "day"}


def test_long_data_give_the_fit_of_the_wide(tmp_path):
    options = {"method": "upfrr", "n_components": 2, "clusters": "age"}
    wide = ix.fit("log(`day 1`) + log(`day 2`) + log(`day 10`) ~ age + region", WIDE, **options)
    LONG.to_csv(tmp_path / "long.csv", index=False)
    for data in (LONG, tmp_path / "long.csv"):
        model = ix.fit("log(size) ~ age + . - n", data, **VISITS, **options)
        assert (model.schema_.occasions, model.schema_.responses[2]) == (tuple(DAYS), "log(size)[day 10]")
        assert_allclose(model.predict(X), wide.predict(X))
        assert_allclose(model.transform_y(LONG), wide.transform_y(WIDE))
        assert_allclose(model._read_complete_rows(LONG, None).x, wide._sample.x)
        assert_allclose(model._read_complete_rows(LONG, LONG["size"]).y, wide._sample.y)


def test_missed_visits_are_missing_responses_and_any_visit_may_give_a_predictor():
    long = LONG[(LONG.who != 4) | (LONG.day != "day 2")]
    table = table_of(long.assign(age=long.age.where(long.day == "day 10")))
    sample = read_long(Request(parse_formula("size ~ age", table.header), VISITS, True), table)
    assert_array_equal(sample.x[:, 0], WIDE.age)
    assert np.argwhere(np.isnan(sample.y)).tolist() == [[4, 1]]


@pytest.mark.parametrize(
    ("long", "options", "message"),
    [
        (pd.concat([LONG, LONG[(LONG.who == 7) & (LONG.day == "day 2")]]), {}, "who '7' has two rows for day 'day 2'"),
        (LONG.assign(age=LONG.age + (LONG.index == 125)), {}, "'age' changes within who '5'"),
        (LONG, {"weights": "size"}, "'size' changes within who"),
        (LONG, {"clusters": "day"}, "'day' changes within who"),
        (LONG[LONG.day == "day 1"], {}, "from 2 to"),
    ],
)
def test_faults_in_long_data_are_located(long, options, message):
    with pytest.raises(ix.InputError, match=message):
        ix.fit("size ~ age", long, **VISITS, **options)


def test_score_reads_the_responses_as_the_fit_did():
    model = MultipleRegressor()._fit_sample(sample_of("y + log(income) ~ age + region", FRAME))
    y = np.column_stack([FRAME.y, np.log(FRAME.income)])
    expected = np.mean(1 - ((y - model.predict(X)) ** 2).mean(axis=0) / y.var(axis=0))
    assert_allclose([model.score(FRAME), model.score(X, FRAME[["income", "y"]]), model.score(X, y)], expected)
