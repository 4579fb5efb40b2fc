"""The X and y of scikit-learn's interface, as arrays, lists or frames, checked and turned into a `Sample`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from indexspan.errors import InputError, quote_names
from indexspan.inputs.columns import Column, is_missing
from indexspan.inputs.design import Design, Factor, Formula, read_columns
from indexspan.inputs.expressions import Variable
from indexspan.inputs.frames import is_frame, table_of, table_of_columns
from indexspan.inputs.limits import MAX_COLUMNS
from indexspan.inputs.matrices import (
    as_floats,
    frame_numbers,
    has_names,
    name_of,
    numbered,
    refuse_nan,
    require_finite,
    require_same_length,
)
from indexspan.inputs.names import Header, shorten
from indexspan.inputs.plan import Check, total_offset
from indexspan.inputs.responses import is_long, read_responses, read_y
from indexspan.inputs.sample import ResponseKind, Sample, Schema
from indexspan.inputs.scenario import needed_variables
from indexspan.inputs.slips import Slips
from indexspan.inputs.survey import Survey, mark_categories
from indexspan.inputs.table import ReadTable, Rows, Table
from indexspan.inputs.visits import Visits
from indexspan.inputs.weights import check_beside, cluster_codes, read_vector
from indexspan.numerics.arrays import Floats, Ints


def read_sample(
    X: Any,
    y: Any,
    beside: Mapping[str, Any],
    kind: ResponseKind,
    schema: Schema | None,
    model_name: str,
    keeps_missing_responses: bool,
    check: Check,
) -> Sample:
    """Check a fit's arguments. With a `schema`, they are a further part of the data that it was learned from."""
    if y is None:
        raise InputError("this estimator requires y to be passed, but the target y is None")
    predictors: Table | Floats
    if schema is None:
        predictors = table_of(X) if is_frame(X) else _read_matrix(X)
    else:
        predictors = read_x(X, schema, model_name)
        require_finite(predictors, "X", schema.predictors)
    n_rows = predictors.n_rows if isinstance(predictors, Table) else len(predictors)
    numbers = {option: _read_numbers(given, option, n_rows) for option, given in beside.items() if option != "clusters"}
    values, responses, classes = read_responses(y, kind, schema, n_rows, may_be_missing=keeps_missing_responses)
    empty = np.zeros(n_rows, dtype=bool)
    if keeps_missing_responses:
        empty |= np.isnan(values).reshape(n_rows, -1).all(axis=1)
    kept = _usable_rows(empty, numbers)
    if kept is not None:
        values, numbers = values[kept], {option: column[kept] for option, column in numbers.items()}
    variables: dict[str, Column] = {}
    row_numbers = kept
    if isinstance(predictors, Table):
        design, rows = _learn_frame(predictors, kept, numbers.get("frequencies"))
        schema = Schema(design.column_names(), responses, design=design, by_name=has_names(X))
        check(schema)
        x, variables = design.matrix(rows), needed_variables(design, rows.columns)
        row_numbers = rows.numbers
    else:
        x = predictors if kept is None else predictors[kept]
        schema = schema or Schema(numbered("x", x.shape[1]), ())
    names = {option: name_of(given, "" if option == "clusters" else "as given") for option, given in beside.items()}
    frequencies, n_dropped = numbers.get("frequencies"), int(empty.sum())
    schema = replace(
        schema,
        responses=responses,
        classes=classes,
        n_rows=len(x) if frequencies is None else int(frequencies.sum()),
        n_dropped=n_dropped,
        incomplete=responses if n_dropped else (),
        n_weightless=n_rows - n_dropped - len(x),
        weighted_by=names.get("weights", ""),
        counted_by=names.get("frequencies", ""),
        clustered_by=names.get("clusters", ""),
        offset_by=names.get("offset", ""),
        offset_given="offset" in beside,
    )
    clusters = _read_clusters(beside.get("clusters"), n_rows, kept)
    return Sample(
        x, values, schema, numbers.get("weights"), clusters, variables, numbers.get("offset"), frequencies, row_numbers
    )


def read_x(X: Any, schema: Schema, model_name: str) -> Floats:
    """New predictors, encoded like the training rows. A frame's incomplete rows hold NaN."""
    if schema.design:
        return schema.design.matrix(schema.design.read(_as_table(X, schema, model_name)))
    if isinstance(X, Table) or is_frame(X):
        return frame_numbers(_as_table(X, schema, model_name), schema.predictors)
    x = _read_matrix(X)
    _require_width(x.shape[1], schema.predictors, model_name)
    return x


def read_offset(X: Any, offset: Any, schema: Schema, model_name: str) -> Floats | None:
    """The offset of new rows, with NaN where it is missing. `offset` may be one number for all of them."""
    if offset is None and schema.offset_given:
        raise InputError("this model was fitted with an offset given as values, so it needs offset= for these rows too")
    if offset is not None and not schema.offset_given:
        source = f"takes its offset, {schema.offset_by}, from the columns of X" if schema.offset_by else "has no offset"
        raise InputError(f"offset is given, but this model {source}")
    if not schema.offset_by:
        return None
    table = _as_table(X, schema, model_name)
    if offset is not None:
        values = np.full(table.n_rows, offset) if np.isscalar(offset) else offset
        offset = check_beside(read_vector(values, "offset", table.n_rows), "offset", table.place)
    return total_offset(schema, schema.offset_design.read(table), offset) if schema.offset_design else offset


def read_new_rows(
    X: Any, y: Any, weights: Any, schema: Schema, kind: ResponseKind
) -> tuple[Any, Floats, Floats | None]:
    """X with one row for each row of responses, the responses, and the weights: long data become one row a subject."""
    if not is_long(X, schema) or not (is_long(y, schema) or np.ndim(y) == 1):
        values = read_y(y, schema, kind)
        return X, values, None if weights is None else _read_numbers(weights, "weights", len(values))
    assert schema.design
    assert schema.response_design
    table = schema.with_codes(table_of(X))
    visits = Visits.of(table, schema.subject_by, schema.occasion_by)
    one_visit = read_y(y, replace(schema, occasions=(), responses=schema.responses[:1]), "numeric")
    require_same_length(table.n_rows, len(one_visit))
    columns = {name: visits.collapse(column, name) for name, column in schema.design.read(table).columns.items()}
    if weights is not None:
        weights = visits.collapse(_read_numbers(weights, "weights", table.n_rows), "sample_weight")
    return (
        ReadTable.of(visits.by_subject(columns)),
        visits.widen(one_visit, schema.occasion_by, schema.occasions),
        weights,
    )


def read_complete_rows(
    X: Any, y: Floats, offset: Any, schema: Schema, model_name: str, keeps_missing_responses: bool
) -> Sample:
    """New rows for a fitted model to look at, less the incomplete ones."""
    x, offsets = read_x(X, schema, model_name), read_offset(X, offset, schema, model_name)
    require_same_length(len(x), len(y))
    design = schema.design
    variables = needed_variables(design, design.read(_as_table(X, schema, model_name)).columns) if design else {}
    seen = np.isfinite(y).reshape(len(y), -1)
    complete = np.isfinite(x).all(axis=1) & (seen.any(axis=1) if keeps_missing_responses else seen.all(axis=1))
    if offsets is not None:
        complete &= np.isfinite(offsets)
    if not complete.any():
        raise InputError("X and y have no complete row")
    return Sample(x, y, schema, variables=variables, offset=offsets).take(np.flatnonzero(complete))


def _as_table(X: Any, schema: Schema, model_name: str) -> Table:
    """New predictors under the training names, in which the training file's codes still mean a missing value."""
    return X if isinstance(X, Table) else schema.with_codes(_named(X, schema, model_name))


def _named(X: Any, schema: Schema, model_name: str) -> Table:
    """Matched by name where both have names, and else by position."""
    names = schema.variables
    if is_frame(X) or isinstance(X, dict):
        table = table_of(X)
        if schema.by_name and has_names(X):
            return table
        _require_width(len(table.header.names), names, model_name)
        return replace(table, header=Header(names))
    array = X if isinstance(X, np.ndarray) else np.array(X, dtype=object)
    if array.ndim != 2:
        raise InputError(f"X must be a frame, or an array with the columns {quote_names(names)}. Reshape your data")
    _require_width(array.shape[1], names, model_name)
    return table_of_columns(names, list(np.asarray(array).T))


def _require_width(width: int, names: Sequence[str], model_name: str) -> None:
    if width != len(names):
        raise InputError(f"X has {width} features, but {model_name} is expecting {len(names)} features as input")


def _read_matrix(X: Any) -> Floats:
    x = as_floats(X, "X")
    if x.ndim != 2:
        raise InputError(f"X must have rows and columns, not the shape {x.shape}. Reshape your data")
    if x.shape[1] > MAX_COLUMNS:
        raise InputError(f"X has {x.shape[1]:,} columns, above the limit of {MAX_COLUMNS:,}")
    require_finite(x, "X")
    return x


def _learn_frame(table: Table, kept: Ints | None, frequencies: Floats | None) -> tuple[Design, Rows]:
    if not 0 < len(table.header.names) <= MAX_COLUMNS or not table.n_rows:
        shape = (table.n_rows, len(table.header.names))
        raise InputError(f"X must have some rows and from 1 to {MAX_COLUMNS:,} columns, not the shape {shape}")
    factors = [Factor(name, Variable(name)) for name in table.header.names]
    rows = Rows(read_columns(factors, table), table)
    for name, column in rows.columns.items():
        if (missing := is_missing(column)).any():
            refuse_nan("X", f"{rows.place(int(missing.argmax()))}, column {shorten(name)}")
    rows = rows if kept is None else rows.take(kept)
    terms = mark_categories(tuple((factor,) for factor in factors), rows)
    Slips(Formula("", (), terms), rows).refuse()
    return Survey(terms, rows, frequencies).design(), rows


def _read_numbers(given: Any, option: str, n_rows: int) -> Floats:
    name = "sample_weight" if option == "weights" else option
    values = check_beside(read_vector(given, name, n_rows), name, "row {}".format)
    require_finite(values, name)
    return values.copy()


def _usable_rows(empty: np.ndarray, numbers: Mapping[str, Floats]) -> Ints | None:
    """The rows with a response and some weight, or None where that is all of them."""
    used = ~empty
    if len(used) and not used.any():
        raise InputError("y contains NaN in every row")
    for option, name in (("weights", "sample_weight"), ("frequencies", "frequencies")):
        if option in numbers and not (used := used & (numbers[option] > 0)).any():
            raise InputError(f"{name} is zero in every row")
    return None if used.all() else np.flatnonzero(used)


def _read_clusters(clusters: Any, n_rows: int, kept: Ints | None) -> Ints | None:
    if clusters is None:
        return None
    column = read_vector(clusters, "clusters", n_rows)
    if (missing := is_missing(column)).any():
        raise InputError(f"clusters is missing in row {missing.argmax()}")
    return cluster_codes(column if kept is None else column[kept])
