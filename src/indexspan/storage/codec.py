"""Records (frozen dataclasses of arrays, numbers, text, tuples and mappings), to and from JSON values.

A record is an object whose keys are its fields' names. Decoding follows the type annotations of the classes that the
program expects. A `kind` in the file only chooses among the members of a union, so a file can never make the program
import or call anything.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

from indexspan.storage.kinds import kind_of

_NOT_FINITE = ("nan", "inf", "-inf")
_DTYPES: dict[str, tuple[type, tuple[type, ...]]] = {
    "f": (np.float64, (float, int)),
    "i": (np.int64, (int,)),
    "b": (np.bool_, (bool,)),
}
_ELEMENTS = {"f": "float", "i": "int", "u": "int", "b": "bool"}

_hints = cache(get_type_hints)


class MismatchError(ValueError):
    """A value is not of the type that its place calls for."""


def encode(value: Any, where: str) -> Any:
    """The JSON value of `value`. `where` names its place for an error."""
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and not value.ndim):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"type": "float", "value": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in _ELEMENTS:
        cells = value.ravel().tolist()
        if not np.isfinite(value).all():
            cells = [cell if math.isfinite(cell) else str(cell) for cell in cells]
        return {"type": "array", "of": _ELEMENTS[value.dtype.kind], "shape": list(value.shape), "values": cells}
    if isinstance(value, tuple | list | range):
        return [encode(item, where) for item in value]
    if is_dataclass(value) and not isinstance(value, type):
        parts = {field.name: encode(getattr(value, field.name), f"{where}.{field.name}") for field in fields(value)}
        return {"kind": kind} | parts if (kind := kind_of(type(value))) else parts
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: encode(item, f"{where}[{key!r}]") for key, item in value.items()}
    raise MismatchError(f"{where} is a {type(value).__name__}")


def decode(data: Any, hint: Any, where: str) -> Any:
    """The value of type `hint` that `data` encodes."""
    for member in _members(hint):
        if _fits(data, member):
            return _build(data, member, where)
    raise MismatchError(f"{where} is not of the expected type")


def _members(hint: Any) -> list[Any]:
    """The types that a hint allows. Those that would also take another's values come last."""
    hint = getattr(hint, "__value__", hint)  # An alias made by a `type` statement, as NumPy's NDArray may be.
    if get_origin(hint) not in (Union, UnionType):
        return [hint]
    leaves = [leaf for member in get_args(hint) for leaf in _members(member)]
    if sum(map(_takes_any_object, leaves)) > 1:
        raise TypeError(f"a file could not tell apart the members of {hint}; give each record a class variable `kind`")
    return sorted(leaves, key=lambda leaf: (_takes_any_object(leaf), leaf is float))


def _takes_any_object(hint: Any) -> bool:
    return get_origin(hint) in (dict, Mapping) or (_is_record(hint) and not kind_of(hint))


def _is_record(hint: Any) -> bool:
    return isinstance(hint, type) and is_dataclass(hint)


def _fits(data: Any, hint: Any) -> bool:
    origin = get_origin(hint) or hint
    if isinstance(data, dict):
        if origin in (float, np.ndarray):
            return data.get("type") == ("float" if origin is float else "array")
        return _takes_any_object(hint) or (_is_record(hint) and data.get("kind") == kind_of(hint))
    if isinstance(data, list):
        return origin in (tuple, list, Sequence)
    if origin is Literal:
        return any(type(data) is type(choice) and data == choice for choice in get_args(hint))
    return type(data) is origin or (origin is float and type(data) is int)


def _build(data: Any, hint: Any, where: str) -> Any:
    origin, hints = get_origin(hint) or hint, get_args(hint)
    if origin is float and isinstance(data, dict):
        if data.get("value") not in _NOT_FINITE:
            raise MismatchError(f"{where} is not a number")
        return float(data["value"])
    if origin is float:
        return float(data)
    if origin is np.ndarray:
        return _build_array(data, where)
    if origin in (tuple, list, Sequence):
        if origin is not tuple or hints[-1] is Ellipsis:
            hints = hints[:1] * len(data)
        if len(hints) != len(data):
            raise MismatchError(f"{where} has {len(data)} items, not {len(hints)}")
        items = [decode(item, item_hint, where) for item, item_hint in zip(data, hints, strict=True)]
        return items if origin is list else tuple(items)
    if origin in (dict, Mapping):
        # The checksum ignores the order of keys, so the model must not depend on the file's.
        return {key: decode(data[key], hints[1], f"{where}[{key!r}]") for key in sorted(data)}
    return _build_record(data, hint, where) if _is_record(hint) else data


def _build_array(data: dict[str, Any], where: str) -> np.ndarray:
    match data:
        case {"of": "float" | "int" | "bool" as element, "shape": list(shape), "values": list(cells)}:
            dtype, allowed = _DTYPES[element[0]]
            if element == "float":
                cells = [float(cell) if cell in _NOT_FINITE else cell for cell in cells]
            is_shape = all(type(size) is int and size >= 0 for size in shape) and math.prod(shape) == len(cells)
            if is_shape and set(map(type, cells)).issubset(allowed):
                return np.array(cells, dtype=dtype).reshape(shape)
    raise MismatchError(f"{where} is not a whole array")


def _build_record(data: dict[str, Any], record: Any, where: str) -> Any:
    """A key that the file lacks takes its default, which is how a record grows without a new format."""
    parts = {key: part for key, part in data.items() if key != "kind" or not kind_of(record)}
    required = {f.name for f in fields(record) if f.default is MISSING and f.default_factory is MISSING}
    if unknown := parts.keys() - {f.name for f in fields(record)}:
        raise MismatchError(f"{where} has the unknown key {min(unknown)!r}")
    if lacking := required - parts.keys():
        raise MismatchError(f"{where} lacks the key {min(lacking)!r}")
    hints = _hints(record)
    return record(**{key: decode(part, hints[key], f"{where}.{key}") for key, part in parts.items()})
