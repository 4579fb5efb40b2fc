import logging

import numpy as np
import pandas as pd
import pytest

from indexspan import InputError
from indexspan.inputs import delimited
from indexspan.inputs.totals import Totals
from tests.inputs.helpers import assert_same_fit, measurements, reduce


def sums_of(frame, label):
    return frame.drop(columns="g").sum().to_frame().T.assign(g=label)


@pytest.fixture(params=[100_000, 70], ids=["one part", "many parts"])
def write(request, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "rows_in_a_part", lambda width: request.param)
    monkeypatch.setattr("indexspan.inputs.totals._N_CARRIED", 110)

    def write(*frames, **options):
        pd.concat(frames)[frames[0].columns].round(3).to_csv(tmp_path / "data.csv", index=False, **options)
        return tmp_path / "data.csv"

    return write


@pytest.mark.parametrize("shift", [0, 10])
@pytest.mark.parametrize(("at_top", "at_end"), [(False, True), (True, False), (True, True)])
def test_a_grand_total_in_any_language_is_left_out_and_named(write, caplog, shift, at_top, at_end):
    frame = (measurements(420) + shift).assign(g=np.resize(["north", "south"], 420))
    total = sums_of(frame, "Итого")
    path = write(*[total] * at_top, frame, *[total] * at_end, sep=";", decimal=",")
    with caplog.at_level(logging.INFO, "indexspan"):
        assert_same_fit(reduce(path), reduce(frame))
    assert f"left out the column sums in line {422 + at_top if at_end else 2}" in caplog.text


@pytest.mark.parametrize("sizes", [[20] * 12, [3, 1, 5, 2, 9] * 12, [200, 40]])
@pytest.mark.parametrize("is_below", [True, False])
def test_subtotals_are_refused_by_their_line(write, sizes, is_below):
    frame = measurements(g=np.repeat(np.arange(len(sizes)), sizes))
    pairs = [[part, sums_of(part, g)][:: 1 if is_below else -1] for g, part in frame.groupby("g")]
    path = write(*(piece for pair in pairs for piece in pair))
    with pytest.raises(InputError, match="is the sum of") as caught:
        reduce(path, "a + b")
    ends = np.cumsum(np.add(sizes, 1)) + 1
    assert int(str(caught.value).split()[1]) in (ends if is_below else ends - sizes)
    assert reduce(path, "a + b", keep_totals=True).schema_.n_rows == 240 + len(sizes)


def test_a_workbook_with_a_total(tmp_path):
    frame = measurements(g=["north", "south"])
    pd.concat([frame, sums_of(frame, "合計")]).to_excel(tmp_path / "data.xlsx", index=False)
    assert_same_fit(reduce(tmp_path / "data.xlsx"), reduce(frame))


@pytest.mark.parametrize("n_rows", [8, 300])
def test_rows_that_add_up_by_chance_are_data(n_rows):
    random = np.random.default_rng(n_rows)
    for _ in range(15):
        counts = random.poisson(2, (n_rows, 2))
        for values in (
            counts,
            np.column_stack([counts[:, 0] * factor for factor in (1, 0.37, 2, 100 / 7, 1000)]),
            random.binomial(1, 0.1, (n_rows, 30)),
            random.geometric(0.3, (n_rows, 3)) * 250,
            np.diff(random.integers(0, 9, (n_rows + 1, 2)), axis=0),
        ):
            totals = Totals(values.shape[1])
            totals.add(values.T.astype(float), np.arange(n_rows))
            assert not totals.edges() + totals.subtotals


def series(n_rows, first, second):
    values = [first, second]
    while len(values) < n_rows:
        values.append(values[-1] + values[-2])
    return values


RANDOM = np.random.default_rng(0)
TIMES, RATES = np.resize([1, 2, 3], 600), RANDOM.uniform(1, 9, 200).round(2).repeat(3)
PATTERNS = {
    "Fibonacci": [series(50, 1, 1), series(50, 2, 1)],
    "Fibonacci, downwards": [series(50, 1, 1)[::-1], np.arange(50)],
    "doubling": [2.0 ** np.arange(60), 3 * 2.0 ** np.arange(60) + RANDOM.normal(size=60)],
    "halving": [1000 / 2.0 ** np.arange(60), np.arange(60)],
    "cumulative": [RATES, RATES.cumsum(), TIMES.cumsum()],
    "a rate times a time": [TIMES, TIMES * RATES],
    "items that agree": RANDOM.integers(1, 6, 1200) + (RANDOM.random((20, 1200)) < 0.05),
}


@pytest.mark.parametrize("pattern", PATTERNS)
def test_rows_that_add_up_by_design_are_data(pattern):
    columns = np.array(PATTERNS[pattern], dtype=float)
    totals = Totals(len(columns))
    totals.add(columns, np.arange(columns.shape[1]))
    assert not totals.edges() + totals.subtotals


def test_a_total_that_is_repeated_is_still_found(write):
    frame = (measurements() + 10).assign(g="north")
    with pytest.raises(InputError, match="line 242 is the sum of"):
        reduce(write(frame, sums_of(frame, "north, razem"), sums_of(frame, "Razem")), "a + b")


@pytest.mark.parametrize("is_below", [True, False])
def test_subtotals_of_runs_longer_than_a_part(write, is_below):
    frame = measurements(1500) + 3
    pairs = [
        [part, sums_of(part, "")][:: 1 if is_below else -1]
        for part in (frame[start : start + 500].assign(g="north") for start in (0, 500, 1000))
    ]
    with pytest.raises(InputError, match="is the sum of"):
        reduce(write(*(piece for pair in pairs for piece in pair)), "a + b")
