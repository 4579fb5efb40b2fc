import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import pytest

from indexspan.numerics.arrays import Floats, Ints
from indexspan.storage.codec import MismatchError, decode, encode


@dataclass(frozen=True)
class Record:
    values: Floats
    positions: Ints
    labels: tuple[float | int | bool | str, ...]
    pair: tuple[str, float]
    rule: Literal["a", "b"] | None = None
    inner: "Record | None" = None


RECORD = Record(np.array([[0.1, np.nan], [-np.inf, 1e-320]]), np.empty((0, 2), int), (1, 1.0, True, "1"), ("x", np.inf))


def through_json(value):
    return json.loads(json.dumps(encode(value, "record"), allow_nan=False))


def test_values_come_back_with_their_types_and_shapes():
    nested = Record(np.zeros(1), np.array([2**62]), (), ("nan", 0.0), "b", RECORD)
    assert repr(decode(through_json(nested), Record, "record")) == repr(nested)


def test_a_field_added_later_takes_its_default():
    data = through_json(RECORD)
    del data["rule"]
    assert decode(data, Record, "record").rule is None


@pytest.mark.parametrize(
    "edit",
    [
        {"rule": "c"},
        {"pair": ["x"]},
        {"pair": ["x", True]},
        {"labels": [None]},
        {"extra": 1},
        {"values": [1.0]},
        {"values": {"type": "array", "of": "float", "shape": [10**12], "values": [1.0]}},
        {"positions": {"type": "array", "of": "int", "shape": [1], "values": [1.5]}},
    ],
)
def test_a_value_of_another_type_is_refused(edit):
    data = through_json(RECORD)
    data |= edit
    with pytest.raises(MismatchError, match="record"):
        decode(data, Record, "record")


@dataclass(frozen=True)
class Circle:
    kind: ClassVar[str] = "round"
    size: float


@dataclass(frozen=True)
class Square:
    kind: ClassVar[str] = "boxy"
    size: float


@dataclass(frozen=True)
class Drawing:
    kind: str
    shapes: Mapping[str, Circle | Square | None]


def test_a_record_is_its_keys_and_a_kind_tells_a_union_apart():
    drawing = Drawing("sketch", {"type": Square(1.0), "kind": Circle(2.0), "": None})
    shapes = {"type": {"kind": "boxy", "size": 1.0}, "kind": {"kind": "round", "size": 2.0}, "": None}
    assert through_json(drawing) == {"kind": "sketch", "shapes": shapes}
    assert decode(through_json(drawing), Drawing, "drawing") == drawing


@pytest.mark.parametrize("shape", [{"size": 1.0}, {"kind": "Circle", "size": 1.0}, {"kind": "round"}, [], 1.0])
def test_a_mapping_checks_its_values(shape):
    with pytest.raises(MismatchError, match=r"drawing.shapes\['a'\]"):
        decode({"kind": "sketch", "shapes": {"a": shape}}, Drawing, "drawing")


def test_a_mapping_has_text_keys_in_sorted_order():
    assert list(decode({"b": 1, "a": 2}, Mapping[str, int], "counts")) == ["a", "b"]
    with pytest.raises(MismatchError, match="counts is a dict"):
        encode({1: 2}, "counts")


@pytest.mark.parametrize("value", [np.ones(2), np.inf, 1, Circle(1.0), RECORD])
def test_a_record_without_a_kind_does_not_take_the_other_members_of_its_union(value):
    assert repr(decode(through_json(value), Record | Circle | float | Floats | int, "value")) == repr(value)


def test_a_union_that_a_file_could_not_settle_is_an_error():
    with pytest.raises(TypeError, match="could not tell apart"):
        decode(through_json(RECORD), Record | Drawing, "value")
