"""`indexspan.save` and `indexspan.load`."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any, get_args

import numpy as np

import indexspan
from indexspan.errors import InputError
from indexspan.estimator import Estimator
from indexspan.inputs.limits import MAX_MODEL_BYTES
from indexspan.inputs.sample import Schema
from indexspan.methods import METHODS, estimator_class
from indexspan.storage.atomic import require_format, write_atomically
from indexspan.storage.codec import MismatchError, decode, encode
from indexspan.storage.migrations import from_format1

FORMAT = "indexspan-model"
FORMAT_VERSION = 2

_Scalar = None | bool | int | float | str
_Option = _Scalar | np.ndarray | list[_Scalar]


def save(model: Estimator[Any], path: str | os.PathLike[str]) -> None:
    """Write a fitted model as JSON, whole or not at all.

    The file keeps the options, the encoding of the columns, and all that `predict` and `summary` need. It does not
    keep the training rows.
    """
    name = type(model).__name__
    if name not in METHODS.values() or type(model) is not estimator_class(name):
        raise InputError(f"save takes one of indexspan's own estimators and then a path, not a {name}")
    require_format(path, ".json")
    schema, result = model._saved_state()
    try:
        options = {option: encode(_plain(value), option) for option, value in model.get_params(deep=False).items()}
    except MismatchError as error:
        raise InputError(f"this model cannot be saved, since its option {error}; use pickle instead") from None
    body = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "written_by": indexspan.__version__,
        "estimator": name,
        "options": options,
        "schema": encode(schema, "schema"),
        "result": encode(result, "result"),
    }
    _rebuild(body)  # What could not be read back is never written.
    entries = {**body, "checksum": _checksum(body)}
    lines = [f"{json.dumps(key)}: {json.dumps(value, ensure_ascii=False)}" for key, value in entries.items()]
    content = ("{\n" + ",\n".join(lines) + "\n}\n").encode(errors="backslashreplace")
    if len(content) > MAX_MODEL_BYTES:
        raise InputError(f"this model is above the {MAX_MODEL_BYTES >> 20:,} MB that load accepts; use pickle instead")
    write_atomically(path, content)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote, in this version or an earlier one. No code in the file is ever run.

    A file that is truncated, edited or of a later format is refused with an `InputError`.
    """
    name = repr(os.fspath(path))
    body = _read_json(Path(path).expanduser(), name)
    version = body.get("version") if isinstance(body, dict) and body.get("format") == FORMAT else None
    if type(version) is not int or version < 1:
        raise InputError(f"{name} is not a model saved by indexspan")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{name} is in the newer format {version}, and this version reads up to format {FORMAT_VERSION}; "
            "upgrade indexspan"
        )
    try:
        if body.pop("checksum", None) != _checksum(body):
            raise MismatchError("its checksum does not match")
        return _rebuild(from_format1(body) if version == 1 else body)
    except (ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"{name} was edited or damaged after it was saved: {str(error)[:200]}") from None


def _plain(option: Any) -> Any:
    """Names in an array or an index are saved as a list."""
    is_names = hasattr(option, "tolist") and not (isinstance(option, np.ndarray) and option.dtype.kind in "biuf")
    return option.tolist() if is_names else option


def _read_json(path: Path, name: str) -> Any:
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_MODEL_BYTES:
                raise InputError(f"{name} is larger than {MAX_MODEL_BYTES >> 20:,} MB, the limit for a saved model")
            start = file.read(64)
            if b"{" not in start:
                return None
            content = start + file.read()
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from None
    try:
        return json.loads(content)
    except (ValueError, RecursionError):
        raise InputError(f"{name} is not complete JSON: it is truncated, damaged, or not a saved model") from None


def _checksum(body: dict[str, Any]) -> str:
    """A digest of the content, which a change of spacing, line ends or the keys' order leaves the same."""
    return "sha256:" + hashlib.sha256(json.dumps(body, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _rebuild(body: dict[str, Any]) -> Estimator[Any]:
    match body:
        case {"estimator": str(name), "options": dict(options), "schema": schema, "result": result} if (
            name in METHODS.values()
        ):
            model = estimator_class(name)()
        case _:
            raise MismatchError("it does not describe an estimator")
    if not options.keys() <= model.get_params(deep=False).keys():
        raise MismatchError(f"it has options that {name} lacks")
    model.set_params(**{option: decode(value, _Option, option) for option, value in options.items()})
    return model._restore_state(decode(schema, Schema, "schema"), decode(result, result_type(type(model)), "result"))


def result_type(estimator: type) -> Any:
    """The class that the estimator names as its result, as in `class Reducer(Estimator[Reduction])`."""
    bases = (base for ancestor in estimator.__mro__ for base in vars(ancestor).get("__orig_bases__", ()))
    return next(argument for base in bases for argument in get_args(base) if isinstance(argument, type))
