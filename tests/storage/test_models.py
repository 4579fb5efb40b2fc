import json
import os
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import indexspan as ix
from indexspan.methods import METHODS
from indexspan.storage import models, report
from indexspan.storage.atomic import write_atomically
from tests.least_squares import Regressor
from tests.storage import fixtures

NAMES = list(dict.fromkeys(METHODS.values()))
RELEASED = sorted(fixtures.FOLDER.glob("format1/*.json"))
fitted = cache(fixtures.fit)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.json"
    ix.save(fitted("SingleIndexRegressor"), path)
    return path.read_text(encoding="utf-8")


def signed(body):
    """An edit by someone who also recomputes the checksum."""
    body = {key: value for key, value in body.items() if key != "checksum"}
    return json.dumps({**body, "checksum": models._checksum(body)})


@pytest.mark.parametrize("name", NAMES)
def test_a_loaded_model_is_the_saved_one(name, path):
    model, frame = fitted(name), fixtures.patients()
    ix.save(model, path)
    loaded = ix.load(path)
    assert type(loaded) is type(model)
    assert loaded.get_params() == model.get_params()
    assert loaded.schema_ == model.schema_
    assert_allclose(fixtures.figures(loaded), fixtures.figures(model), rtol=1e-12)
    assert loaded.summary().to_dict() == model.summary().to_dict()
    assert set() < loaded.panels().keys() <= loaded.panels(frame).keys() == model.panels().keys()


@pytest.mark.parametrize("saved", RELEASED, ids=lambda path: path.stem)
def test_a_released_model_of_real_data_opens(saved):
    model = ix.load(saved)
    assert_allclose(fixtures.figures(model), json.loads(saved.with_suffix(".predictions").read_text()), rtol=1e-8)
    assert "442" in str(model.summary())


@pytest.mark.parametrize("method", ["sls", "wade", "adaptive"])
def test_no_training_rows_are_saved(method, path):
    random = np.random.default_rng(0)
    data = dict(zip("abcyz", random.normal(size=(5, 3000)), strict=True))
    data["y"] += data["a"]
    left = "y + z" if method == "adaptive" else "y"
    ix.save(ix.fit(f"{left} ~ scale(a) + b + c", data, method), path)
    content = path.read_text()
    assert len(content) < 100_000
    assert sum(repr(value) in content for column in data.values() for value in column[:300].tolist()) <= 2


def test_a_model_of_arrays_keeps_its_labels_and_options(path):
    frame = fixtures.patients()
    x = frame[["bmi", "bp", "sex"]].to_numpy()
    model = ix.SingleIndexClassifier(linear=np.array([2]), bandwidth=np.float64(0.8)).fit(x, frame.target > 140)
    ix.save(model, path)
    assert ix.load(path).predict(x).tolist() == model.predict(x).tolist()
    assert ix.load(path).classes_.dtype == bool


def test_a_loaded_model_writes_a_report_with_its_effects(text, path):
    path.write_text(text, encoding="utf-8")
    report(ix.load(path), path.with_suffix(".html"), X=fixtures.patients())
    assert "Average marginal effects" in path.with_suffix(".html").read_text(encoding="utf-8")


def test_reformatting_is_no_edit(text, path):
    path.write_text(json.dumps(json.loads(text), indent=4, sort_keys=True), encoding="utf-8-sig", newline="\r\n")
    assert_allclose(ix.load(path).coef_, fitted("SingleIndexRegressor").coef_)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "truncated"),
        (lambda text: text.replace("0.", "1.", 2), "edited or damaged.*checksum"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "newer format 3.*upgrade"),
        (lambda text: signed({**json.loads(text), "version": 0}), "not a model"),
        (lambda text: "", "not a model"),
        (lambda text: "a,b\n1,2\n", "not a model"),
        (lambda text: '{"method": "sls"}', "not a model"),
        (lambda text: '{"a":' * 100_000, "not complete JSON"),
        (lambda text: signed(json.loads(text.replace('"log"', '"eval"'))), "cannot call 'eval'"),
        (lambda text: signed({**json.loads(text), "estimator": "fit"}), "does not describe an estimator"),
        (
            lambda text: signed(json.loads(text.replace('"kind": "column"', '"kind": "Popen"'))),
            "not of the expected type",
        ),
    ],
)
def test_a_damaged_file_is_refused(text, path, damage, message):
    path.write_text(damage(text), encoding="utf-8")
    with pytest.raises(ix.InputError, match=message):
        ix.load(path)


_VALUES = st.sampled_from([None, True, -1, 0, 10**400, 0.5, "", "nan", "array", [], [[]], {}, {"type": "float"}])


@pytest.mark.parametrize("released", [None, *RELEASED], ids=lambda path: path.stem if path else "today")
@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 40), min_size=1, max_size=12), _VALUES)
def test_any_signed_edit_loads_or_is_refused(text, tmp_path_factory, released, route, value):
    body = parent = json.loads(released.read_bytes() if released else text)
    estimator = body["estimator"]
    key = "result" if route[0] % 3 == 0 else "schema" if route[0] % 3 == 1 else list(body)[route[0] % len(body)]
    for turn in route[1:]:
        if isinstance(parent[key], dict | list) and parent[key]:
            parent = parent[key]
            keys = list(parent) if isinstance(parent, dict) else range(len(parent))
            key = "fields" if "fields" in keys and turn % 8 else keys[turn % len(keys)]
    parent[key] = value
    path = tmp_path_factory.getbasetemp() / "edited.json"
    path.write_text(signed(body))
    try:
        outcome = type(ix.load(path)).__name__ == estimator
    except ix.InputError as error:
        outcome = "\n" not in str(error)
    assert outcome


def test_what_cannot_be_saved_is_named(path):
    frame = fixtures.patients()
    with pytest.raises(ix.InputError, match="own estimators"):
        ix.save(Regressor().fit(frame[["bmi"]], frame.target), path)
    with pytest.raises(ix.InputError, match="linear is a set"):
        ix.save(ix.fit("s1 + s2 ~ age", frame).set_params(linear={"age"}), path)
    with pytest.raises(ix.InputError, match="folder does not exist"):
        ix.save(fitted("ResponseReducer"), path / "model.json")
    assert not path.exists()


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_an_interrupted_write_leaves_the_earlier_file(path, monkeypatch, failure):
    def fail(_):
        raise failure

    path.write_text("earlier")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises((KeyboardInterrupt, ix.InputError)):
        write_atomically(path, "later")
    assert [(file, file.read_text()) for file in path.parent.iterdir()] == [(path, "earlier")]


def test_a_write_keeps_a_link_and_private_permissions(path):
    path.write_text("earlier")
    path.chmod(0o600)
    link = Path(path.parent, "link.json")
    link.symlink_to(path)
    write_atomically(link, "later")
    assert (link.is_symlink(), path.read_text(), path.stat().st_mode & 0o777) == (True, "later", 0o600)


@pytest.mark.parametrize(("write", "name"), [(ix.save, "data.csv"), (report, "model.json"), (report, "paper.PDF")])
def test_a_file_of_another_format_is_not_overwritten(tmp_path, write, name):
    (tmp_path / name).write_text("precious")
    with pytest.raises(ix.InputError, match="the content is"):
        write(fitted("SingleIndexRegressor"), tmp_path / name)
    assert (tmp_path / name).read_text() == "precious"


def test_a_model_too_large_to_load_is_not_saved(path, monkeypatch):
    monkeypatch.setattr(models, "MAX_MODEL_BYTES", 1000)
    with pytest.raises(ix.InputError, match="that load accepts"):
        ix.save(fitted("SingleIndexRegressor"), path)
    assert not path.exists()


def test_a_part_that_the_summary_lacks_is_refused(tmp_path):
    with pytest.raises(ix.InputError, match="tests does not apply"):
        report(fitted("ResponseReducer"), tmp_path / "report.html", tests=True)


@pytest.mark.parametrize(("name", "in_rows"), [("ReducedIndexRegressor", True), ("ResponseReducer", False)])
def test_a_reduced_index_report_has_a_row_of_plots_for_each_component(tmp_path, name, in_rows):
    report(fitted(name), tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert ('class="plots rows"' in page and "repeat(3, 1fr)" in page) == in_rows
