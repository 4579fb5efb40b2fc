"""Labels are text, and typed data keep their types."""

import datetime
import logging

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from indexspan import InputError
from indexspan.inputs.arrays import read_x
from tests.inputs.helpers import assert_same_fit, measurements, read_file, reduce, sample_of
from tests.least_squares import Regressor


@pytest.fixture
def csv(tmp_path):
    def csv(frame):
        frame.to_csv(tmp_path / "data.csv", index=False)
        return tmp_path / "data.csv"

    return csv


@pytest.mark.parametrize("labels", [["1_12", "11_2"], ["1.1", "1.10", "1.2"], ["7", "007", "7.0"], ["1e2", "100", "x"]])
def test_codes_that_are_equal_as_numbers_are_different_labels(csv, labels):
    frame = measurements(g=labels)
    model = reduce(csv(frame), "a + C(g)")
    assert_same_fit(model, reduce(frame, "a + g"))
    assert sorted(model.schema_.design.factors[1].levels) == sorted(labels)


def test_cluster_labels_are_exact(csv):
    ids = ["abc", "ABC", "Abc", "1.1", "1.10", "01", "1", str(2**60), str(2**60 + 1), "x.", "x", "1_0", "10"]
    assert reduce(csv(measurements(g=ids)), "a + b", clusters="g").schema_.n_clusters == len(ids)


def test_a_merge_and_a_label_read_as_missing_are_named_and_can_be_undone(csv, caplog):
    path = csv(measurements(g=["Male", "Male", "male", "Female", "NA", "Female."]))
    with caplog.at_level(logging.INFO, "indexspan"):
        assert reduce(path).terms_[2:] == ("g[Male]",)
    assert "took 'male' in 'g' as 'Male'" in caplog.text
    assert "took 'NA' in 'g' as missing" in caplog.text
    assert reduce(path, keep=["NA", "male"]).terms_[2:] == ("g[Male]", "g[male]", "g[NA]")


@pytest.mark.parametrize("labels", [["AA", "Aa", "aa", "unknown"], ["a", "A", "b", "B"], ["Co", "CO", "Fe"]])
def test_letter_case_that_may_be_meant_is_queried(csv, labels):
    path = csv(frame := measurements(g=labels))
    with pytest.raises(InputError, match=f"{labels[1]}.*--keep"):
        reduce(path)
    assert_same_fit(reduce(path, keep=labels), reduce(frame))


def test_a_comparison_takes_no_other_label_for_its_own():
    frame = measurements(g=["AA", "Aa", "aa", "South", "south"])
    np.testing.assert_array_equal(sample_of("y ~ I(g == 'Aa')", frame).x[:, 0], frame.g == "Aa")
    with pytest.raises(InputError, match="'South' and 'south'"):
        sample_of("y ~ I(g == 'south')", frame)


@pytest.mark.parametrize("label", ["1.10", "Aa"])
def test_a_new_label_is_not_taken_for_a_level_like_it(label):
    with pytest.raises(InputError, match="did not see"):
        read_x({"g": [label]}, sample_of("y ~ g", measurements(g=["1.1", "AA"])).schema, "")


def test_text_in_a_frame_is_labels_unless_numbers_are_asked_for():
    frame = measurements(g=[str(k) for k in range(30)], h=[f"{k}.5" for k in range(30)])
    assert sample_of("y ~ g", frame).x.shape[1] == 29
    np.testing.assert_array_equal(sample_of("y ~ I(h)", frame).x[:, 0], frame.h.astype(float))
    with pytest.raises(InputError, match="'h' holds numbers as text"):
        sample_of("y ~ h", frame)


def containers(table, tmp_path):
    pq.write_table(table, tmp_path / "data.parquet")
    return [table, pl.from_arrow(table), table.to_pandas(types_mapper=pd.ArrowDtype), tmp_path / "data.parquet"]


def test_long_ids_with_nulls_and_odd_values_in_other_columns(tmp_path):
    table = pa.table(measurements()).append_column("g", pa.array([None, *(2**62 + k for k in range(11))] * 20))
    table = table.append_column("odd", pa.array([[b"\xff"]] * 240))
    for data in containers(table, tmp_path):
        schema = reduce(data, "a + b", clusters="g").schema_
        assert (schema.n_clusters, schema.n_dropped) == (11, 20)


@pytest.mark.parametrize(
    "values",
    [
        [datetime.timedelta(days=1), datetime.timedelta(days=2)],
        [datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)],
        [datetime.time(1), datetime.time(2)],
        [[1], [2]],
        [{"k": 1}, {"k": 2}],
        [b"\xff", b"\xfe"],
    ],
)
def test_a_column_of_another_type_gets_one_line(tmp_path, values):
    for data in containers(pa.table(measurements()).append_column("g", pa.array(values * 120)), tmp_path):
        with pytest.raises(InputError, match="column 'g' holds"):
            reduce(data)


@pytest.mark.parametrize("dtype", [pl.Int128, pl.Decimal(20, 0), pl.Object])
def test_unusual_numbers_of_polars(dtype):
    frame = measurements(g=[1, 5, 2])
    assert_same_fit(reduce(pl.from_pandas(frame).with_columns(pl.Series("g", list(frame.g), dtype))), reduce(frame))


def test_a_response_of_an_unusual_type():
    frame = measurements()
    assert Regressor().fit(frame[["a"]], pl.Series(range(240), dtype=pl.Int128))._sample.y[-1] == 239
    for series in (pd.Series, pl.Series):
        with pytest.raises(InputError, match="y holds timedelta"):
            Regressor().fit(frame[["a"]], series([datetime.timedelta(days) for days in range(240)]))


def test_a_workbooks_truths_are_labels(tmp_path):
    (frame := measurements(g=[True, False, False])).to_excel(tmp_path / "data.xlsx", index=False)
    assert_same_fit(reduce(tmp_path / "data.xlsx"), reduce(frame))


def test_single_precision_numbers_are_those_that_were_typed(tmp_path):
    frame = measurements(g=[0.1, 0.2, 0.3, -999.9])
    right = "a + I(g > 0.2)"
    for data in containers(pa.table(frame.astype({"g": np.float32})), tmp_path):
        assert_same_fit(reduce(data, right), reduce(frame, right))
    assert_same_fit(reduce(data, right, missing=-999.9), reduce(frame.replace(-999.9, np.nan), right))
    assert reduce(data, missing=-999.9).schema_.n_dropped == 60


def test_a_missing_code_in_half_precision(tmp_path):
    measurements(g=np.float16([0.1, 0.2, 0.3, -99.9])).to_parquet(tmp_path / "data.parquet")
    assert reduce(tmp_path / "data.parquet", missing=-99.9).schema_.n_dropped == 60


def test_a_stored_index_is_no_part_of_the_dot(tmp_path):
    frame = measurements(firm=np.arange(8) * 1.5).set_index("firm")
    frame.to_parquet(tmp_path / "data.parquet")
    for data in (pa.table(frame), tmp_path / "data.parquet"):
        assert_same_fit(reduce(data, "."), reduce(frame, "."))
    assert reduce(data, ".", clusters="firm").schema_.n_clusters == 8


def test_a_parquet_folder_gives_the_columns_in_its_subfolders_names(tmp_path):
    frame = measurements(g=["01", "02", "10"], year=[2019, 2020, 2022, 2023])
    frame.to_parquet(tmp_path / "data", partition_cols=["g", "year"])
    assert_same_fit(reduce(tmp_path / "data", "."), reduce(frame, "."))


def test_a_cell_that_is_not_utf8_in_an_unused_column_of_a_stata_file(tmp_path):
    path = tmp_path / "data.dta"
    measurements(note=["@@", "ok"]).to_stata(path, version=118, write_index=False)
    path.write_bytes(path.read_bytes().replace(b"@@", b"\xe9\xe9"))
    assert len(read_file("y ~ a", path).x) == 240
    with pytest.raises(InputError, match="utf-8"):
        read_file("y ~ note", path)


def test_a_kept_label_is_still_missing_among_numbers(tmp_path):
    frame = measurements(g=["NA", "EU"], b=[1, np.nan, 5])
    frame.to_csv(tmp_path / "data.csv", index=False, na_rep="NA")
    assert_same_fit(reduce(tmp_path / "data.csv", keep="NA"), reduce(frame))
    assert_same_fit(reduce(tmp_path / "data.csv", keep="NA", decimal=".", clusters="a"), reduce(frame, clusters="a"))
