import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes

import indexspan as ix
from indexspan import ResponseReducer
from indexspan.studies.designs import yoo2021
from tests.reduction.helpers import curved_data

PATIENTS = load_diabetes(as_frame=True, scaled=False).frame
FORMULA = "s1..s6 ~ age + sex + bmi + bp"


def miscoded(rows, columns, value):
    frame = PATIENTS.copy()
    frame.loc[rows, columns] = value
    return frame


@pytest.mark.parametrize(("rows", "value"), [([7], 999), ([7], -1e12), ([7, 20, 300], [250, 999, 9999])])
def test_a_wild_predictor_costs_its_row_and_is_named(rows, value):
    model = ix.fit(FORMULA, miscoded(rows, "bmi", value))
    assert_allclose(model.coef_table(), ix.fit(FORMULA, PATIENTS.drop(rows)).coef_table(), atol=1e-9)
    assert "'bmi' in row 7" in model.summary().warnings[0]


def test_a_wild_response_counts_as_missing():
    model = ix.fit(FORMULA, miscoded([7], "s3", 999))
    assert_allclose(model.coef_table(), ix.fit(FORMULA, miscoded([7], "s3", np.nan)).coef_table(), atol=1e-9)
    assert "'s3' in row 7. They were taken as missing" in model.summary().warnings[0]


@pytest.mark.parametrize("columns", [slice("s1", "s6"), slice(None)])
def test_a_row_of_codes_is_left_out(columns):
    assert_allclose(
        ix.fit(FORMULA, miscoded([7], columns, 9999)).coef_, ix.fit(FORMULA, PATIENTS.drop(7)).coef_, atol=1e-9
    )


@pytest.mark.parametrize(
    ("options", "kept"), [({"trim": 0}, True), ({"method": "psrr"}, True), ({"method": "psrr", "trim": True}, False)]
)
def test_the_published_methods_keep_and_name_wild_rows(options, kept):
    model = ix.fit(FORMULA, miscoded([7], "bmi", 999), basis="linear", **options)
    assert (abs(model.coef_table().loc["s3"].estimate["bmi"]) < 0.1) == kept
    assert ("They were kept" in model.summary().warnings[0]) == kept


def test_real_extremes_are_not_wild():
    rng = np.random.default_rng(0)
    group = np.arange(400)[:, None] < 6
    assert ResponseReducer().fit(group, rng.normal(size=(400, 3)) + group * [80, 0, 0]).result_.wild is None
    x = rng.normal(size=(400, 1)) + 60 * group
    assert ResponseReducer().fit(x, x + rng.normal(size=(400, 3))).result_.wild is None
    skewed = [(rng.normal(size=(500, 2)), rng.lognormal(sigma=1.5, size=(500, 1))) for _ in range(40)]
    steep = [(draw.x, draw.y) for draw in (yoo2021("M3", sigma_x=4, random_state=seed) for seed in range(40))]
    for samples in (skewed, steep):
        assert np.mean([ResponseReducer().fit(x, y).result_.wild is not None for x, y in samples]) <= 0.1


@pytest.mark.parametrize("basis", ["auto", "splines", "kmeans"])
def test_a_saved_model_and_its_summary_hold_no_rows_value(basis, tmp_path):
    x, y, _ = curved_data()
    x[0] = 14, -13, 12, 15
    x += np.random.default_rng(0).normal(size=x.shape)
    model = ResponseReducer(basis=basis).fit(x, y)
    ix.save(model, tmp_path / "model.json")
    numbers = []
    for text in ((tmp_path / "model.json").read_text(), model.summary(effects=True).to_json()):
        json.loads(text, parse_float=lambda number: numbers.append(float(number)))
    private = np.concatenate([x.ravel(), y.ravel(), model.result_.basis.standardise(x).ravel()])
    assert np.abs(np.subtract.outer(private, numbers)).min() > 1e-9
