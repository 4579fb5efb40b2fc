import numpy as np
import pytest

from indexspan import InputError
from indexspan.inputs.hypotheses import read_hypothesis
from tests.inputs.helpers import people, sample_of

SCHEMA = sample_of(
    "y ~ age + age^2 + log(income) + region + `net-pay`", people().assign(**{"net-pay": np.arange(60)})
).schema
AGE, SQUARE, LOG, NORTH, SOUTH, PAY = np.eye(6)


@pytest.mark.parametrize(
    ("text", "rows", "values"),
    [
        ("age = -1", [AGE], [-1]),
        ("age == 1e-3", [AGE], [0.001]),
        ("age = -log(income)", [AGE + LOG], [0]),
        ("2 age - 3*age^2 + 1 = (net-pay - 4) / 2", [2 * AGE - 3 * SQUARE - PAY / 2], [-3]),
        ("I(age**2) = - -.5; `net-pay` = 2", [SQUARE, PAY], [0.5, 2]),
        ("region[north] = region[south] = 0", [NORTH - SOUTH, SOUTH], [0, 0]),
        ("region = 0", [NORTH, SOUTH], [0, 0]),
        ("region[north] - region[south]", [NORTH - SOUTH], [0]),
        (["age = 1", "net-pay"], [AGE, PAY], [1, 0]),
        ("net-pay", [PAY], [0]),
    ],
)
def test_ordinary_hypotheses(text, rows, values):
    found = read_hypothesis(text, 0, SCHEMA)
    np.testing.assert_allclose(found[0], rows)
    np.testing.assert_allclose(found[1], values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("age * age = 1", "multiplies"),
        ("1 / age = 1", "divides by a coefficient"),
        ("age / 0 = 1", "divides by zero"),
        ("age =", "missing"),
        ("(age = 1", "brackets"),
        ("age >= 1", "holds '>'"),
        ("agee = 1", "did you mean 'age'"),
        ("age = 1, age = 2", "contradict"),
    ],
)
def test_what_is_not_linear_is_named(text, message):
    with pytest.raises(InputError, match=message):
        read_hypothesis(text, 0, SCHEMA)
