"""Summaries as plain Python values that strict JSON can hold."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from indexspan.present.summary import Summary, Table


def summary_record(summary: "Summary") -> dict[str, Any]:
    sections = {
        "title": summary.title,
        "facts": summary.facts,
        "tables": {table.key: _rows(table) for table in summary.tables},
        "notes": {table.key: table.notes for table in summary.tables if table.notes},
        "reading": summary.reading,
        "warnings": summary.warnings,
    }
    return _plain({**summary.record, **sections})


def values_by_key(table: "Table") -> dict[str, Any]:
    """Each column's values, followed by any standard errors that are printed under them."""
    found: dict[str, Any] = {}
    for column in table.columns:
        found[column.key] = column.values
        if column.errors is not None:
            found[f"{column.key}_std_error"] = column.errors
    return found


def _rows(table: "Table") -> list[dict[str, Any]]:
    columns = values_by_key(table).items()
    return [{"label": label, **{key: it[row] for key, it in columns}} for row, label in enumerate(table.labels)]


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
