"""The y of scikit-learn's interface: numbers, several columns of numbers, or any two labels."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning

from indexspan.errors import InputError, quote_names
from indexspan.inputs.columns import Label, find_levels
from indexspan.inputs.frames import as_pandas, is_frame, table_of, table_of_columns
from indexspan.inputs.limits import MAX_RESPONSES
from indexspan.inputs.matrices import (
    as_floats,
    frame_numbers,
    has_names,
    name_of,
    numbered,
    require_finite,
    require_same_length,
)
from indexspan.inputs.names import shorten
from indexspan.inputs.sample import ResponseKind, Schema
from indexspan.inputs.visits import Visits
from indexspan.numerics.arrays import Floats


def read_responses(
    y: Any, kind: ResponseKind, schema: Schema | None, n_rows: int, *, may_be_missing: bool
) -> tuple[Floats, tuple[str, ...], tuple[Label, ...]]:
    """The responses' values, their names and, for a binary one, its two labels."""
    table = table_of(y) if is_frame(y) else None
    names = table.header.names if table and has_names(y) else (name_of(y, "y"),)
    classes: tuple[Label, ...] = ()
    if schema:
        values, names, classes = read_y(y, schema, kind), schema.responses, schema.classes
    elif kind == "binary":
        labels = _read_labels(y)
        classes = _two_classes(labels)
        values = _encode_classes(labels, classes)
    else:
        values = _read_numbers(frame_numbers(table, table.header.names) if table else y, kind)
        if kind == "multiple" and ((table is None and names == ("y",)) or len(names) != values.shape[1]):
            names = numbered("y", values.shape[1])
    require_same_length(n_rows, len(values))
    require_finite(np.where(np.isnan(values), 0, values) if may_be_missing else values, "y", names)
    return values, names, classes


def read_y(y: Any, schema: Schema, kind: ResponseKind) -> Floats:
    """New responses, shaped and encoded like the training ones, with NaN where they are missing."""
    design = schema.response_design
    if design and schema.occasions:
        if is_long(y, schema):
            table = schema.with_codes(table_of(y))
            visits = Visits.of(table, schema.subject_by, schema.occasion_by)
            return visits.widen(design.matrix(design.read(table))[:, 0], schema.occasion_by, schema.occasions)
        if is_frame(y) and all(str(label) in table_of(y).header for label in schema.occasions):
            y = frame_numbers(table_of(y), list(map(str, schema.occasions)))
        design = None
    # The formula's own columns still need its transforms; any other values are taken as the responses themselves.
    if design and ((is_frame(y) and has_names(y)) or design.variables == (name_of(y, ""),)):
        table = table_of(y) if is_frame(y) else table_of_columns(design.variables, [y])
        values = design.matrix(design.read(schema.with_codes(table)))
        return values if kind == "multiple" else values[:, 0]
    if kind == "binary":
        return _encode_classes(_read_labels(y), schema.classes)
    if is_frame(y):
        table, names = table_of(y), schema.responses
        is_default = names in (("y",), numbered("y", len(names)))
        by_name = has_names(y) and (not is_default or all(name in table.header for name in names))
        y = frame_numbers(table, names if by_name else table.header.names)
    values = _read_numbers(y, kind)
    if kind == "multiple" and values.shape[1] != len(schema.responses):
        raise InputError(f"y has {values.shape[1]} columns, but the model has {len(schema.responses)} responses")
    return values


def is_long(data: Any, schema: Schema) -> bool:
    """Whether a model of long data is given long data again, and not one row for each subject."""
    return bool(schema.occasions) and is_frame(data) and schema.occasion_by in table_of(data).header


def _one_column(values: np.ndarray) -> np.ndarray:
    if values.ndim == 2 and values.shape[1] == 1:
        message = "A column-vector y was passed when a 1d array was expected. It is read as one."
        warnings.warn(message, DataConversionWarning, stacklevel=2)
        return values[:, 0]
    if values.ndim != 1:
        raise InputError(f"y must be one column, not of shape {values.shape}; ResponseReducer takes several responses")
    return values


def _read_numbers(y: Any, kind: ResponseKind) -> Floats:
    values = as_floats(y, "y")
    if kind != "multiple":
        return _one_column(values)
    if values.ndim not in (1, 2) or values[0].size > MAX_RESPONSES:
        raise InputError(f"y must have rows and at most {MAX_RESPONSES:,} columns, not the shape {values.shape}")
    return values.reshape(len(values), -1)


def _read_labels(y: Any) -> np.ndarray:
    if is_frame(y) and len((table := table_of(y)).header.names) == 1:
        y = table.fetch(0)
    labels = _one_column(np.asarray(as_pandas(y, "y")))
    if labels.dtype.kind not in "biufOUT":
        raise InputError(f"Unknown label type: y holds {labels.dtype} values")
    return labels


def _missing_labels(labels: np.ndarray) -> np.ndarray:
    if labels.dtype != object:
        return labels != labels
    import pandas as pd

    return pd.isna(labels)


def _two_classes(labels: np.ndarray) -> tuple[Label, ...]:
    try:
        classes = [np.asarray(label).item() for label in np.unique(labels[~_missing_labels(labels)])[:1000]]
    except (TypeError, ValueError):
        raise InputError("Unknown label type: y mixes numbers and text") from None
    if not all(isinstance(label, Label) and label not in (np.inf, -np.inf) for label in classes):
        raise InputError("Unknown label type: y must hold text or finite numbers")
    if len(classes) < 2:
        raise InputError(f"y has only one class, {quote_names(classes) or 'missing'}, and two are needed")
    if len(classes) > 2:
        found = "continuous" if any(isinstance(c, float) and not c.is_integer() for c in classes) else "multiclass"
        raise InputError(f"Only binary classification is supported. y is {found}: {quote_names(classes[:3])}, …")
    return tuple(classes)


def _encode_classes(labels: np.ndarray, classes: Sequence[Label]) -> Floats:
    present = ~_missing_labels(labels)
    distinct, inverse = np.unique(labels[present], return_inverse=True)
    codes = find_levels(distinct.tolist(), classes)
    if (codes < 0).any():
        raise InputError(f"y holds {shorten(distinct[codes.argmin()])}, but the classes are {quote_names(classes)}")
    values = np.full(len(labels), np.nan)
    values[present] = codes[inverse]
    return values


def read_scores(scores: Any, count: int) -> Floats:
    """Scores (m, `count`) that are to be mapped back to the responses."""
    values = np.asarray(scores)
    if values.dtype.kind not in "biuf" or values.ndim != 2 or values.shape[1] != count:
        raise InputError(f"scores must be numbers of shape (m, {count}), not {values.shape}")
    return values
