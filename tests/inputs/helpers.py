"""Data and shortcuts that the tests of the input layer share."""

import numpy as np
import pandas as pd

import indexspan as ix
from indexspan.inputs.files import open_data
from indexspan.inputs.formula import mentioned_names, parse_formula
from indexspan.inputs.frames import table_of
from indexspan.inputs.options import FileOptions
from indexspan.inputs.plan import read_table
from indexspan.inputs.request import Request


def people(n=60, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.integers(20, 70, n),
            "income": random.lognormal(0, 0.5, n).round(4),
            "female": np.arange(n) % 2,
            "region": np.resize(["south", "east", "north"], n),
        }
    )
    frame["y"] = (np.tanh((frame.age - 45) / 20 + frame.income - 1) + 0.1 * random.normal(size=n)).round(5)
    return frame


def measurements(n=240, seed=0, **columns):
    """Two predictors and two responses to three decimals, and `columns` whose values are repeated to fill the rows."""
    a, b, e, f = np.random.default_rng(seed).normal(size=(4, n))
    frame = pd.DataFrame({"a": a, "b": b, "y": a - b + e, "z": 2 * b + f}).round(3)
    return frame.assign(**{name: np.resize(values, n) for name, values in columns.items()})


def sample_of(formula, data, kind=None, **beside):
    table = table_of(data)
    return read_table(Request(parse_formula(formula, table.header), beside), table, kind)


def read_file(formula, path, **options):
    with open_data(path, mentioned_names(formula), FileOptions(**options)) as source:
        request = Request(parse_formula(formula, source.header))
        return read_table(request, source.whole(request.uses), None)


def reduce(data, right="a + b + g", **options):
    return ix.fit(f"y + z ~ {right}", data, "upfrr", n_components=2, **options)


def assert_same_fit(found, expected):
    np.testing.assert_equal(found.terms_, expected.terms_)
    np.testing.assert_equal(*((model.schema_.n_rows, model.schema_.n_dropped) for model in (found, expected)))
    np.testing.assert_allclose(found.coef_, expected.coef_, atol=1e-8)


def assert_same_sample(found, expected):
    np.testing.assert_allclose(found.x, expected.x, rtol=1e-13)
    np.testing.assert_allclose(found.y, expected.y, rtol=1e-13)
    assert found.schema.predictors == expected.schema.predictors
    assert found.schema.n_dropped == expected.schema.n_dropped
