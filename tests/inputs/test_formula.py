import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import indexspan as ix
from indexspan import InputError
from indexspan.inputs.arrays import read_x
from indexspan.inputs.design import Design
from tests.inputs.helpers import people, sample_of


@pytest.fixture
def frame():
    return people().assign(race=np.resize([3, 1, 2, 2, 1], 60), smoker=np.arange(60) % 7 < 3)


@pytest.mark.parametrize(
    "terms",
    [
        "age + np.log(income) + I(age**2) + {income / age}",
        "age * region",
        "age + age:female + C(race)",
        "income + age:region",
        "region * C(race)",
        "region + region:C(race)",
        "(age + income + female)**2",
        "center(age) + scale(log(income))",
        "poly(age, 3)",
        "C(region, contr.treatment('south'))",
    ],
)
def test_columns_are_those_of_formulaic(frame, terms):
    expected = formulaic.model_matrix(terms, frame, context={"np": np}).to_numpy(float)[:, 1:]
    found = sample_of(f"y ~ {terms}", frame).x
    assert found.shape == expected.shape
    gaps = np.abs(found[:, :, None] - expected[:, None, :]).max(axis=0)
    assert gaps.min(axis=0).max() < 1e-10


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("age + age^2", ["age", "age^2"]),
        ("age**2 + I(income**2)", ["age ** 2", "I(income ** 2)"]),
        ("age^2:female + as.factor(female)", ["age^2:female", "female[1]"]),
        ("I(age^2) + I(age**2) + age^2", ["I(age^2)"]),
        ("log(age)^2", ["log(age)^2"]),
        ("region - 1", ["region[north]", "region[south]"]),
        ("0 + region", ["region[north]", "region[south]"]),
        ("C(region, 'south')", ["region[east]", "region[north]"]),
        ("factor(race) + smoker", ["race[2]", "race[3]", "smoker[True]"]),
        (". - region - smoker + C(race)", ["age", "income", "female", "race[2]", "race[3]"]),
        ("I(smoker == False)", ["I(smoker == False)"]),
        ("age..female", ["age", "income", "female"]),
        ("log(age..income)", ["log(age)", "log(income)"]),
        ("inc* + `*male`", ["income", "female"]),
        ("age*income - age", ["income", "age:income"]),
        ("AGE + Q('income')", ["AGE", "income"]),
        ("I(region == 'east')\n + I((age > 30) & (age < 50))", ["I(region == 'east')", "I(age > 30 & age < 50)"]),
    ],
)
def test_column_names(frame, terms, names):
    assert list(sample_of(f"y ~ {terms}", frame).schema.predictors) == names


@pytest.mark.parametrize(
    ("spline", "width"), [("bs(income, df=5)", 5), ("bs(income, degree=2)", 2), ("bs(income, degree=4)", 4)]
)
def test_a_spline_has_the_curves_of_formulaic_and_takes_its_df_from_its_degree(frame, spline, width):
    expected, found = formulaic.model_matrix(spline, frame).to_numpy(float), sample_of(f"y ~ {spline}", frame).x
    assert found.shape[1] == width
    assert np.linalg.matrix_rank(np.column_stack([expected, found]), tol=1e-9) == width + 1


@pytest.mark.parametrize(
    "terms",
    ["age:{}", "age + age:{}", "age * {}", "region:{}", "region + region:{}", "{0} + region:{0}", "{0} + age:{0}"],
)
def test_a_comparison_is_a_factor_in_a_product(frame, terms):
    found = sample_of("y ~ " + terms.format("I(income > 1)"), frame)
    expected = sample_of("y ~ " + terms.format("rich"), frame.assign(rich=frame.income > 1))
    np.testing.assert_array_equal(found.x, expected.x)


def test_true_is_a_value_anywhere(frame):
    x = sample_of("y ~ I(smoker == TRUE & age > 40) + {FALSE != smoker} + C(smoker, TRUE)", frame).x
    np.testing.assert_array_equal(x.T, [frame.smoker & (frame.age > 40), frame.smoker, ~frame.smoker])
    assert sample_of("True ~ age", frame.rename(columns={"y": "True"})).schema.responses == ("True",)


def test_each_argument_of_cbind_is_one_response(frame):
    y = sample_of("cbind(y, income - y, age + y, fem*) ~ race", frame).y
    np.testing.assert_array_equal(y.T, [frame.y, frame.income - frame.y, frame.age + frame.y, frame.female])


def test_successes_and_failures_are_not_taken_for_two_responses(frame):
    for left, options in [("race, age", {}), ("race, age - race", {}), ("race, age", {"family": "binomial"})]:
        with pytest.raises(InputError, match="not successes and failures"):
            ix.fit(f"cbind({left}) ~ income", frame, **options)
    with pytest.warns(UserWarning, match="not successes and failures"):
        ix.fit("cbind(race, age) ~ income", frame, "upfrr")
    assert sample_of("cbind(race, y) ~ income", frame).y.shape == (60, 2)


def test_a_response_keeps_its_declared_order(frame):
    frame["status"] = pd.Categorical(np.where(frame.y > 0, "case", "control"), ["unused", "control", "case"])
    sample = sample_of("status ~ age", frame)
    assert sample.schema.classes == ("control", "case")
    np.testing.assert_array_equal(sample.y, frame.y > 0)
    assert sample_of("C(status, 'case') ~ age", frame).schema.classes == ("case", "control")


def test_a_limit_on_the_predictors_is_checked_before_the_matrix_is_built(frame, monkeypatch):
    monkeypatch.setattr(ix.SingleIndexRegressor, "_most_predictors", 2)
    monkeypatch.delattr(Design, "matrix")
    with pytest.raises(InputError, match="at most 2 predictors, not 3"):
        ix.fit("y ~ age + region", frame)
    with pytest.raises(InputError, match="at most 2 predictors, not 3"):
        ix.SingleIndexRegressor().fit(frame[["age", "region"]], frame.y)


def test_a_caret_squares(frame):
    np.testing.assert_array_equal(
        sample_of("y ~ age^2 + I(2 * age^2 + 1)", frame).x.T, [frame.age**2, 2 * frame.age**2 + 1]
    )


def test_comparisons_bind_more_tightly_than_and_and_or(frame):
    frame = frame.replace("east", "east and west")
    terms = (
        "I(female & age > 40) + I(age < 30 || region == 'east and west' && female) + I((smoker | female) & race > 1)"
    )
    sample, female = sample_of(f"y ~ {terms}", frame), frame.female == 1
    expected = [
        female & (frame.age > 40),
        (frame.age < 30) | ((frame.region == "east and west") & female),
        (frame.smoker | female) & (frame.race > 1),
    ]
    np.testing.assert_array_equal(sample.x.T, expected)
    assert sample.schema.predictors[1] == "I(age < 30 | (region == 'east and west' & female))"


def test_a_bare_interaction_of_categories_has_full_rank_beside_a_constant(frame):
    x = sample_of("y ~ region:C(race)", frame).x
    assert np.linalg.matrix_rank(np.column_stack([x, np.ones(len(x))])) == x.shape[1] + 1 == 9


def test_names_may_be_korean_or_hold_spaces_dots_and_signs(frame):
    names = {"age": "나이", "income": "net income", "female": "weight.0", "race": "dose (mg/kg)", "y": "2020"}
    sample = sample_of("`2020` ~ 나이 + log(net income) + sqrt(weight.0) + `dose (mg/kg)`", frame.rename(columns=names))
    assert sample.schema.predictors == ("나이", "log(net income)", "sqrt(weight.0)", "dose (mg/kg)")
    np.testing.assert_allclose(sample.x.T, [frame.age, np.log(frame.income), frame.female, frame.race])


def test_wide_responses():
    frame = pd.DataFrame(
        np.random.default_rng(0).normal(size=(9, 1501)), columns=["x", *(f"w.{j}" for j in range(1500))]
    )
    for left in ("w.0..w.1499", "w.0:w.1499", "cbind(w.0, w.1..w.1499)", "w.*", ".", " + ".join(frame.columns[1:])):
        np.testing.assert_array_equal(sample_of(f"{left} ~ x", frame).y, frame.iloc[:, 1:])


def test_new_rows_use_the_training_state(frame):
    sample = sample_of("y ~ scale(age):region + poly(income, 2) + bs(center(age), df=4) + C(race)", frame)
    np.testing.assert_allclose(read_x(frame.iloc[[7, 3]], sample.schema, ""), sample.x[[7, 3]], atol=1e-13)


def test_incomplete_rows_are_dropped_and_counted_before_anything_is_learned(frame):
    frame = frame.astype({"age": float})
    frame.loc[0, ["age", "region"]] = np.nan, "west"
    frame.loc[1, "region"] = None
    frame.loc[2, "race"] = np.nan
    sample = sample_of("y ~ center(age) + region", frame)
    assert (sample.schema.n_rows, sample.schema.n_dropped) == (58, 2)
    assert sample.schema.predictors == ("center(age)", "region[north]", "region[south]")
    assert abs(sample.x[:, 0].mean()) < 1e-12


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ agee", "no column 'agee'; did you mean 'age'"),
        ("y ~ i.race", r"write C\(race\)$"),
        ("y ~ L.age", "a lag or a difference of age"),
        ("y ~ age2", r"write age\^2$"),
        ("y ~ log_income", r"write log\(income\)$"),
        ("y ~ c.age#c.income", "write a product"),
        ("y ~ lag(age)", "add such a column"),
        ("y age", "one '~'"),
        ("y ~ age ~ income", "one '~'"),
        ("~ age", "no column on the left"),
        ("y ~ 1", "no column on the right"),
        ("y ~ age +", "cannot read"),
        ("y ~ log(age", "cannot read"),
        ("y ~ age | income", "cannot read"),
        ("y ~ age / income", r"inside I\("),
        ("y ~ 2 * age", "not a column"),
        ("y ~ (age - 1)^2", r"inside I\("),
        ("y ~ (1 + age):income", r"inside I\("),
        ("y - 1 ~ age", r"inside I\("),
        ("y ~ (age:income)^2", r"inside I\("),
        ("y ~ age^(1/2)", r"inside I\("),
        ("y ~ age + age*age", "multiplies 'age' by itself"),
        ("y ~ age:age", "multiplies 'age' by itself"),
        ("y ~ I(30 < age < 50)", "join them with &"),
        ("y ~ C(race, levels=3)", "no argument 'levels'"),
        ("y ~ age - income", "removes 'income'"),
        ("age*income ~ y", "first..last"),
        ("y ~ poly(age, 2, raw=TRUE)", "takes a column, degree and nothing else"),
        ("y ~ y + age", "both sides"),
        (". ~ .", "only one side"),
        ("y ~ female..age", "comes after"),
        ("y ~ z*", "no column matches"),
        ("y ~ log(female)", r"log\(female\) is undefined or infinite in row 0"),
        ("y ~ log(region)", "holds text"),
        ("y ~ lgo(age)", "did you mean 'log'"),
        ("y ~ log(age, 2)", "takes 1 argument"),
        ("y ~ poly(female, 3)", "4 distinct"),
        ("y ~ poly(age, 1000)", "from 1 to 30"),
        ("y ~ log(poly(age, 2))", "outermost"),
        ("y ~ C(region, 'west')", "no level 'west'"),
        ("y ~ I(region == 'wset')", "never 'wset'"),
        ("y ~ C(income)", "identifier"),
        ("region ~ age", "numbers or have two labels"),
        ("region + y ~ age", "holds text"),
        ("y ~ " + "(" * 5000 + "age" + "*income)" * 5000, "nested"),
        ("y ~ I(" + "-" * 3000 + "age)", "nested|cannot read"),
        ("y ~ " + "age + " * 10_000, "longer than"),
        ("y ~ " + "*".join(f"I(age + {k})" for k in range(40)), "5,000 terms"),
        ("y ~ (" + "+".join(f"I(age + {k})" for k in range(40)) + ")^30", "5,000 terms"),
        ("y ~ poly(age, 20):poly(income, 20):bs(income, df=20)", "limit of 5,000"),
    ],
    ids=lambda value: value[:30],
)
def test_mistakes_are_named(frame, formula, message):
    with pytest.raises(InputError, match=message):
        sample_of(formula, frame)


@pytest.mark.parametrize(
    "code",
    [
        "open('{path}', 'w')",
        "I(__import__('pathlib').Path('{path}').touch())",
        "np.save('{path}', age)",
        "{{age.to_csv('{path}')}}",
        "I([open('{path}', 'w') for age in 'a'])",
        "I((lambda: open('{path}', 'w'))())",
        "C(region, open('{path}', 'w'))",
        "poly(age, open('{path}', 'w'))",
        'I(f\'{{open("{path}", "w")}}\')',
    ],
)
def test_no_code_is_run(frame, tmp_path, code):
    with pytest.raises(InputError):
        sample_of("y ~ age + " + code.format(path=tmp_path / "made"), frame)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("column", [np.arange(60), [f"p{k}" for k in range(60)]])
def test_an_identifier_is_refused(frame, column):
    frame["patient_id"] = column
    with pytest.raises(InputError, match=r"'patient_id'.*identifier"):
        sample_of("y ~ .", frame)
    assert "patient_id" not in sample_of("y ~ . - patient_id", frame).schema.predictors


def test_a_trend_is_no_identifier(frame):
    assert sample_of("y ~ year + I(id)", frame.assign(year=np.arange(1960, 2020), id=np.arange(60))).x.shape == (60, 2)


def test_too_many_levels_are_refused():
    frame = pd.DataFrame({"y": np.arange(4000.0), "firm": [f"f{k % 1001}" for k in range(4000)]})
    with pytest.raises(InputError, match="more than 1,000 levels"):
        sample_of("y ~ firm", frame)


def test_positions(frame):
    schema = sample_of("y ~ age + age^2 + C(race) + region:income", frame).schema
    assert schema.positions("race", "linear") == schema.positions("C(race)", "linear") == [2, 3]
    assert schema.positions(["I(age**2)", "race[3]", 0], "linear") == [1, 3, 0]
    assert schema.positions("income:region", "linear") == [4, 5, 6]
    with pytest.raises(InputError, match=r"linear names 'rase'.*did you mean 'race'"):
        schema.positions("rase", "linear")
    with pytest.raises(InputError, match="from 0 to 6"):
        schema.positions(7, "linear")


_NAMES = st.sampled_from(
    ["age", "income", "region", "female", "smoker", ".", "a*", "age..female", "1", "0", "2", "'east'"]
)
_CALLS = st.sampled_from(["log", "I", "C", "poly", "bs", "scale", "center", "sqrt", "exp", "floor", "", "-"])
_SIGNS = st.sampled_from(["+", "-", "*", ":", "^", "/", ">", "==", ",", "&"])
_TREES = st.recursive(
    _NAMES,
    lambda inner: st.builds("{}({})".format, _CALLS, inner) | st.builds("{} {} {}".format, inner, _SIGNS, inner),
    max_leaves=5,
)
_NOISE = st.lists(_NAMES | _CALLS | _SIGNS | st.sampled_from("()[]{}`'\"~|=. ") | st.characters(), max_size=8).map(
    "".join
)
_FRAME = people(30).assign(smoker=np.arange(30) % 3 == 0)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.just("y") | _TREES, _TREES | _NOISE)
def test_any_formula_gives_a_finite_sample_or_one_line(left, right):
    try:
        sample = sample_of(f"{left} ~ {right}", _FRAME)
    except InputError as error:
        outcome = "\n" not in str(error)
    else:
        changes = sample.changes()
        outcome = np.isfinite(sample.x).all() and np.isfinite(sample.y).all() and changes
        assert sample.x.shape == (30, len(sample.schema.predictors))
    assert outcome
