"""Refusals, warnings and the summary's words."""

import numpy as np
import pandas as pd
import pytest

import indexspan as ix
from tests.single_index.samples import BETA, warned


@pytest.fixture
def frame(data):
    return pd.DataFrame(data[0], columns=list("abcde")).assign(y=data[1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "box"}, "kernel must be one of"),
        ({"degree": 2}, "degree must be one of"),
        ({"bandwidth": -1}, "bandwidth must be a number above 0"),
        ({"bandwidth": 1e-9}, "too narrow"),
        ({"trim": 0.7}, "trim must be a number"),
        ({"weighting": "best"}, "weighting must be one of"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"random_state": -1}, "random_state"),
        ({"normalize": "z"}, "not a predictor"),
        ({"normalize": "a", "linear": "a"}, "is linear"),
        ({"linear": list("abcde")}, "none for the index"),
    ],
    ids=str,
)
def test_bad_options_are_named(frame, options, message):
    with pytest.raises(ix.InputError, match=message):
        ix.SingleIndexRegressor(**options).fit(frame[list("abcde")], frame.y)


def test_unidentifiable_data_are_refused_by_name(frame):
    model = ix.SingleIndexRegressor()
    with pytest.raises(ix.InputError, match="every predictor is constant: 'one'"):
        model.fit(frame[[]].assign(one=1e8), frame.y)
    with pytest.raises(ix.InputError, match="response is constant"):
        model.fit(frame[list("ab")], 0 * frame.y)
    with pytest.raises(ix.InputError, match="at least 8 rows"):
        model.fit(frame[list("abcde")][:7], frame.y[:7])


def test_warnings_name_the_cause(frame, rng):
    assert not warned(ix.fit("y ~ a + b + c + d + e", frame))
    assert "normalised on 'c'" in warned(ix.fit("y ~ a + b + c + d + e", frame, normalize="c"))
    assert "is continuous ('a' and 'b'" in warned(ix.fit("y ~ a + b", frame.assign(a=frame.a > 0, b=frame.b > 0) * 1))
    assert "No clear signal" in warned(ix.fit("y ~ a + b + c", frame.assign(y=rng.standard_normal(300))))
    split = frame.assign(c=1.0 * (frame.c > 0), y=frame.a + frame.b + 15 * (frame.c > 0) + frame.e / 4)
    assert "'c' splits the index" in warned(ix.fit("y ~ a + b + c", split))
    assert "lower limit" in warned(ix.fit("y ~ a", frame.assign(y=np.sign(np.sin(4 * frame.a)) + frame.a)))
    assert "given bandwidth" in warned(ix.fit("y ~ a + b", frame, bandwidth=0.005))
    assert "only 6 clusters" in warned(ix.fit("y ~ a + b", frame, clusters=np.arange(300) % 6))


@pytest.mark.parametrize(
    ("link", "words"), [(np.tanh, "rises along"), (np.abs, "falls, then rises"), (np.cos, "rises, then falls")]
)
def test_the_summary_reads_the_link_and_the_coefficients(data, rng, link, words):
    x = data[0]
    summary = ix.SingleIndexRegressor().fit(x, link(x @ BETA) + 0.1 * rng.standard_normal(300)).summary()
    assert words in summary.reading[0]
    assert "falls with 'x1'" in summary.reading[1]
    assert "starts reached this direction" in summary.facts["Search"]


def test_the_summary_adds_effects_and_tests_when_asked(frame):
    model = ix.fit("y ~ a + b + c + d + e", frame)
    summary = model.summary(effects=True, tests=True)
    pd.testing.assert_frame_equal(summary.table("effects").to_frame(), model.marginal_effects())
    assert "A linear model is rejected" in str(summary)


@pytest.mark.parametrize("binary", [False, True])
def test_the_plots_hold_the_tables_numbers(frame, binary):
    model = ix.fit("y ~ a + b + c + d + e", frame.assign(y=frame.y > 0) if binary else frame)
    panels = model.panels()
    assert list(panels) == ["link", "residuals", "coefficients", "effects"]
    np.testing.assert_array_equal(panels["link"].lines[0].band[1], model.link_table().band_upper)
    np.testing.assert_allclose(panels["coefficients"].estimate, model.coef_ * frame[list("abcde")].std(ddof=0))
    assert abs(panels["residuals"].points[1].mean()) < 0.03


def test_a_dummy_beside_a_tied_column_does_not_split_the_index(rng):
    x = np.column_stack([rng.integers(0, 12, 600), rng.integers(0, 2, 600)])
    assert "splits" not in warned(ix.SingleIndexRegressor().fit(x, x @ [1, 2.5] + rng.standard_normal(600)))
