"""A saved model and a JSON summary hold no individual's value."""

import json

import numpy as np
import pandas as pd
import pytest

import indexspan as ix

N = 601  # Odd, so that a median is someone's value.
_A, _B, _C, _E, _F = np.random.default_rng(0).normal(size=(5, N))
FRAME = pd.DataFrame({"a": 50 + 9 * _A, "b": np.exp(_B), "c": _C, "y": 20 + np.tanh(_A + _C) + _E / 3, "z": _A + _F})
FRAME.loc[7, ["a", "b", "c"]] = 987.654321, 123.456789, -45.678912
FRAME["event"] = _A + _E > 0

FITS = {
    "sls": ("y ~ a + b + c", {}),
    "sls-kernel": ("y ~ a + b + c", {"kernel": "gaussian", "trim": 0.02, "linear": "b"}),
    "klein-spady": ("event ~ a + b + c", {}),
    "wade": ("y ~ a + b + c", {"method": "wade"}),
    "reduced-index": ("y + z ~ a + b + c", {"method": "reduced-index"}),
    "reduced-index-adjusted": ("y + z ~ a + c", {"method": "reduced-index", "adjust": "b"}),
    "adaptive": ("y + z ~ a + b + c", {}),
    "envelope": ("y + z ~ a + b + c", {"method": "envelope"}),
    **{basis: ("y + z ~ a + b + c", {"basis": basis}) for basis in ("quadratic", "exponentials", "splines", "kmeans")},
}


_CELLS = FRAME.drop(columns="event")
# A standardised value is the value, to anyone who has the mean and the standard deviation.
VALUES = np.sort([_CELLS, *((_CELLS - _CELLS.mean()) / _CELLS.std(ddof=ddof) for ddof in (0, 1))], axis=None)


def values_in(data, place=""):
    """The places in some JSON that hold one of the table's values, to eleven digits."""
    if isinstance(data, dict):
        return {found for key, item in data.items() for found in values_in(item, f"{place}.{key}")}
    if isinstance(data, list):
        return {found for item in data for found in values_in(item, place)}
    if type(data) is not float:
        return set()
    low, high = np.searchsorted(VALUES, [data - 1e-11 * abs(data), data + 1e-11 * abs(data)])
    return {place} if high > low else set()


def saved(model, folder):
    ix.save(model, folder / "model.json")
    return json.loads((folder / "model.json").read_text(encoding="utf-8"))


def test_what_a_formula_learns_is_no_ones_value(tmp_path):
    model = ix.fit("scale(y) + center(z) ~ bs(a, df=4) + bs(b, degree=1, df=2) + poly(c, 2)", FRAME)
    assert not values_in(saved(model, tmp_path)["schema"])


@pytest.mark.parametrize("name", FITS)
def test_no_estimator_saves_or_reports_anyones_value(tmp_path, name):
    formula, options = FITS[name]
    model = ix.fit(formula, FRAME, **options)
    assert not values_in({"file": saved(model, tmp_path), "summary": json.loads(model.summary().to_json())})
