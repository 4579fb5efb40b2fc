"""Models saved by each format's release give the figures that they gave then."""

import json
import lzma

import numpy as np
import pytest

import indexspan as ix
from tests.storage.figures import plain, questions
from tests.storage.fixtures import FOLDER, read_rows

SAVED = sorted(FOLDER.glob("format*/*.model.xz"))


def differences(found, expected, where):
    """Where `found` departs from `expected`. It may have further keys, such as new columns or tables."""
    if isinstance(expected, dict) and isinstance(found, dict):
        for key, item in expected.items():
            yield from differences(found[key], item, f"{where}.{key}") if key in found else [f"{where} lacks {key}"]
    elif isinstance(expected, list) and isinstance(found, list) and len(found) == len(expected):
        # Rounding error is relative to the largest of a column, not to an entry that happens to be near zero.
        floor = 1e-11 * max((abs(item) for item in expected if isinstance(item, float)), default=0)
        for k, (one, other) in enumerate(zip(found, expected, strict=True)):
            if not (isinstance(one, float) and isinstance(other, float) and abs(one - other) <= floor):
                yield from differences(one, other, f"{where}[{k}]")
    elif isinstance(expected, float) and isinstance(found, float):
        # A statistic in the billions comes from a covariance so near singular that rounding sets its later digits.
        digits = 1e-15 * expected if where.endswith("statistic") else 0
        if not np.isclose(found, expected, rtol=max(1e-8, digits), atol=1e-13):
            yield f"{where} is {found}, not {expected}"
    elif found != expected:
        yield f"{where} is {found!r:.80}, not {expected!r:.80}"


@pytest.mark.parametrize("saved", SAVED, ids=lambda path: f"{path.parent.name}/{path.name.split('.')[0]}")
def test_a_saved_model_gives_its_figures_also_when_saved_again(saved, tmp_path):
    expected = json.loads(lzma.decompress(saved.with_suffix("").with_suffix(".figures.xz").read_bytes()))
    assert {"predict", "coef_", "summary"} <= expected.keys()
    path = tmp_path / "model.json"
    path.write_bytes(lzma.decompress(saved.read_bytes()))
    for stage in ("loaded", "saved again"):
        model = ix.load(path)
        asked = questions(model, read_rows(saved.parent))
        wrong = [next(differences(plain(asked[name]()), value, name), None) for name, value in expected.items()]
        assert not any(wrong), "\n".join([stage, *filter(None, wrong)])
        ix.save(model, path)


@pytest.mark.parametrize("found", [{}, {"a": [1.0]}, {"a": [1.0, None]}, {"a": [1.0, 2.0000001]}, {"a": None}])
def test_the_comparison_sees_a_difference(found):
    assert list(differences(found, {"a": [1.0, 2.0]}, "table"))
