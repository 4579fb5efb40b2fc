import numpy as np
from numpy.testing import assert_allclose

from tests.inputs.helpers import people, sample_of
from tests.least_squares import Regressor

FRAME = people()


def changes(terms, frame=FRAME):
    return {change.name: change for change in sample_of(f"y ~ {terms}", frame).changes()}


def test_each_variable_moves_all_its_columns():
    found = changes("age + I(age**2) + age:female + C(region)")
    assert list(found) == ["age", "female", "region[north]", "region[south]"]
    age, female, south = found["age"], found["female"], found["region[south]"]
    assert (age.columns, age.before) == ([0, 1, 2], None)
    assert_allclose(age.after.T, [np.ones(60), 2 * FRAME.age, FRAME.female], rtol=1e-8)
    assert female.columns == [2]
    assert_allclose([female.before[:, 0], female.after[:, 0]], [np.zeros(60), FRAME.age])
    assert (south.columns, south.before.tolist(), south.after.tolist()) == ([3, 4], [[0, 0]], [[0, 1]])


def test_derivatives_hold_over_many_orders_of_size():
    frame = FRAME.assign(size=np.logspace(-2, 4, 60), year=2000 + FRAME.income)
    found = changes("log(size) + scale(year) + I(year^3)", frame)
    assert_allclose(found["size"].after[:, 0], 1 / frame["size"], rtol=1e-7)
    assert_allclose(found["year"].after.T, [np.full(60, 1 / frame.year.std()), 3 * frame.year**2], rtol=1e-6)


def test_a_step_is_its_own_effect_and_puts_no_spike_in_the_slope():
    cut = FRAME.age[0]
    found = changes(f"age + I(age > {cut}) + I((age - 30) * (age >= {cut}))")
    assert_allclose(found["age"].after.T, [np.ones(60), FRAME.age >= cut], atol=1e-8)
    step = found[f"I(age > {cut})"]
    assert (step.columns, step.before.tolist(), step.after.tolist()) == ([1], [[0]], [[1]])


def test_an_infinite_derivative_gives_way_to_a_step():
    count = np.arange(60) % 25
    change = changes("sqrt(count)", FRAME.assign(count=count))["count"]
    assert_allclose([change.before[:, 0], change.after[:, 0]], np.sqrt([count, count + 1]))


def test_a_subsample_keeps_its_variables():
    sample = sample_of("y ~ age:income", FRAME).take(np.array([4, 9, 11]))
    assert_allclose(sample.changes()[0].after[:, 0], FRAME.income[[4, 9, 11]], rtol=1e-8)


def test_an_array_has_one_change_for_each_column():
    sample = Regressor()._read_sample(np.column_stack([FRAME.age, FRAME.female + 1]), FRAME.y, None, None)
    age, sex = sample.changes()
    assert (age.name, age.before, age.after.tolist()) == ("x0", None, [[1]])
    assert (sex.columns, sex.before.tolist(), sex.after.tolist()) == ([1], [[1]], [[2]])
