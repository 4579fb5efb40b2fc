"""One table gives one fit: as any frame, in each file format, in parts, and on Dask after a shuffle."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest

import indexspan as ix
from indexspan import fitting
from indexspan.inputs import delimited, typed_files
from tests.inputs.helpers import assert_same_fit, measurements, reduce

LABELS = [
    ["01", "02", "48"],
    ["1.1", "1.10", "1.2"],
    ["1_12", "11_2", "2_1"],
    ["NA", "EU", "AS"],
    ["AA", "Aa", "aa"],
    ["TRUE", "FALSE", "UNSURE"],
    ["Genève", "서울", "a, b"],
    [*map(str, range(25))],
]
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "txt.gz": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=","),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "parquet": lambda frame, path: frame.to_parquet(path, row_group_size=50),
    "folder": lambda frame, path: dd.from_pandas(frame, npartitions=3).to_parquet(path),
    "dta": lambda frame, path: frame.fillna({"g": ""}).to_stata(path, write_index=False, version=118),
    "sav": lambda frame, path: pyreadstat.write_sav(frame.fillna({"g": ""}), str(path)),
}


@pytest.fixture
def in_parts(monkeypatch):
    def in_parts(n_rows):
        monkeypatch.setattr(fitting, "CELLS_IN_MEMORY", 100)
        for reader in (delimited, typed_files):
            monkeypatch.setattr(reader, "rows_in_a_part", lambda width: n_rows)

    return in_parts


@pytest.mark.parametrize("seed", range(len(LABELS)))
def test_one_table_gives_one_fit(tmp_path, in_parts, seed):
    random = np.random.default_rng(seed)
    # The labels come in runs, so that no part has them all.
    frame = measurements(
        seed=seed,
        g=np.array(LABELS[seed])[np.sort(random.integers(len(LABELS[seed]), size=240))],
        k=random.choice([1.0, 2.0, 10.0], 240),
        w=random.uniform(0.5, 2, 240).round(2),
    )
    frame = frame.mask((random.random(frame.shape) < 0.02) & ~frame.columns.isin(["y", "z"]))
    right, options = "a + I(b > 0.2):a + scale(b) + C(g) + C(k)", {"weights": "w"}
    expected = reduce(frame, right, **options)
    lazy = dd.from_pandas(frame, npartitions=4).shuffle("a").repartition(npartitions=7)
    for data in (pl.from_pandas(frame), pa.table(frame), lazy):
        assert_same_fit(reduce(data, right, **options), expected)
    for suffix, write in WRITERS.items():
        write(frame, tmp_path / f"data.{suffix}")
    for _ in range(2):
        for suffix in WRITERS:
            keep = {"keep": "NA"} if suffix in ("csv", "txt.gz", "xlsx") else {}
            assert_same_fit(reduce(tmp_path / f"data.{suffix}", right, **options, **keep), expected)
        in_parts(int(random.integers(20, 90)))


@pytest.mark.parametrize(
    ("early", "late"),
    [
        (["TRUE", "FALSE"], ["UNSURE"]),
        (["1", "02"], ["x", "y", "z"]),
        (["male", "Female"], ["Male"]),
        (["987", "12"], ["1 234,5"]),
        (["1,234", "2,5"], ["3,125"]),
        (["3,125", "1,234"], ["1,234.5"]),
        (["", ""], ["yes", "no"]),
    ],
)
def test_a_column_is_read_alike_whichever_end_comes_first(tmp_path, in_parts, monkeypatch, early, late):
    frame = measurements(g=[*np.resize(early, 100), *np.resize(late, 140)])
    frame.sample(frac=1, random_state=0).to_csv(tmp_path / "mixed.csv", index=False)
    expected = reduce(tmp_path / "mixed.csv")
    in_parts(30)
    for rows in (frame, frame[::-1]):
        rows.to_csv(tmp_path / "sorted.csv", index=False)
        for cells in (100, 10**6):
            monkeypatch.setattr(fitting, "CELLS_IN_MEMORY", cells)
            assert_same_fit(reduce(tmp_path / "sorted.csv"), expected)


def test_an_identifier_is_judged_on_all_the_partitions():
    frame = measurements(subject=np.arange(30), case=np.arange(240))
    lazy = dd.from_pandas(frame, npartitions=8)
    assert_same_fit(reduce(lazy, "a + subject"), reduce(frame, "a + subject"))
    with pytest.raises(ix.InputError, match="identifier"):
        reduce(lazy, "a + case")


STEPS = {
    "merge": lambda lazy: lazy.merge(lazy[["key"]].sample(frac=1, random_state=0), on="key"),
    "sort": lambda lazy: lazy.sort_values("g"),
    "set_index": lambda lazy: lazy.set_index("g"),
    "repartition": lambda lazy: lazy.shuffle("g").repartition(npartitions=11),
    "own function": lambda lazy: lazy.map_partitions(lambda part: part.sample(frac=1)),
}


@pytest.mark.parametrize("step", STEPS)
def test_dask_keeps_each_row_with_its_own_responses_and_weight(step):
    frame = measurements(600, key=np.arange(600), g=np.arange(20), w=np.linspace(0.5, 2, 7))
    lazy = STEPS[step](dd.from_pandas(frame, npartitions=6))
    found, expected = (
        ix.ResponseReducer(method="upfrr", n_components=2).fit(data[["a", "b"]], data[["y", "z"]], data.w)
        for data in (lazy, frame)
    )
    assert_same_fit(found, expected)


def test_dask_collections_from_separate_shuffles_are_refused():
    with dask.config.set({"dataframe.shuffle.method": "disk"}):
        lazy = dd.from_pandas(measurements(g=np.arange(20)), npartitions=4).sort_values("g")
        with pytest.raises(ix.InputError, match="separate Dask shuffles"):
            ix.ResponseReducer().fit(lazy[["a", "b"]].values, lazy[["y", "z"]].values)


@pytest.mark.parametrize("step", ["merge", "sort", "set_index"])
def test_x_and_y_are_persisted_together_after_a_shuffle(step):
    frame = measurements(key=np.arange(240), g=np.arange(20))
    lazy = STEPS[step](dd.from_pandas(frame, npartitions=4))
    model, kept = ix.ResponseReducer(method="upfrr", n_components=2), lazy.persist()
    with pytest.raises(ix.InputError, match="separate Dask shuffles"):
        model.fit(lazy[["a", "b"]].persist(), lazy[["y", "z"]].persist())
    for X, y in (dask.persist(lazy[["a", "b"]], lazy[["y", "z"]]), (kept[["a", "b"]].values, kept[["y", "z"]].values)):
        np.testing.assert_allclose(model.fit(X, y).coef_, reduce(frame, "a + b").coef_, atol=1e-8)


def test_a_declared_order_of_levels_is_kept_everywhere(tmp_path):
    frame = measurements(g=["mid", "high", "low"]).astype({"g": pd.CategoricalDtype(["low", "mid", "high"])})
    frame.to_parquet(tmp_path / "data.parquet", row_group_size=1)
    for data in (frame, pa.table(frame), tmp_path / "data.parquet", dd.from_pandas(frame, npartitions=3)):
        assert reduce(data).terms_[2:] == ("g[mid]", "g[high]")
