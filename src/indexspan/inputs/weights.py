"""Checks of the columns that stand beside a model: weights, frequencies, offsets and clusters."""

from collections.abc import Callable
from typing import Any

import numpy as np

from indexspan.errors import InputError
from indexspan.inputs.columns import Column, Labels, choose_levels, find_levels
from indexspan.inputs.frames import is_frame, table_of, table_of_columns
from indexspan.inputs.limits import MAX_TOTAL_FREQUENCY
from indexspan.inputs.table import Use
from indexspan.numerics.arrays import Ints

USES: dict[str, Use] = {"clusters": "ids", "subject": "ids", "occasion": "labels"}


def read_vector(values: Any, option: str, n_rows: int) -> Column:
    """One value for each row, from an array, a list, a series or a frame of one column."""
    if is_frame(values) and len((table := table_of(values)).header.names) == 1:
        values = table.fetch(0)
    if not hasattr(values, "to_numpy"):
        values = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    shape = getattr(values, "shape", None) or (() if isinstance(values, np.ndarray) else (len(values),))
    if shape != (n_rows,):
        raise InputError(f"{option} must have one value for each of the {n_rows:,} rows, but its shape is {shape}")
    if isinstance(values, np.ndarray) and values.dtype.kind == "f" and not np.isinf(values).any():
        return values.astype(np.float64)
    return table_of_columns([option], [values]).column(option, USES.get(option, "numbers"))


def check_beside(column: Column, option: str, place: Callable[[int], str]) -> Any:
    """Clusters as they are, and the others as numbers of the kind that their option takes, or NaN."""
    if option == "clusters":
        return column
    if isinstance(column, Labels):
        column = column.spread(column.values, np.nan)
    if option != "offset" and (negative := column < 0).any():
        raise InputError(f"{option} cannot be negative, as it is in {place(int(negative.argmax()))}")
    if option == "frequencies":
        for row in np.flatnonzero(column % 1 > 0)[:1]:
            raise InputError(
                f"frequencies are whole counts of repeated rows, but {place(row)} has {column[row]}; "
                "give other numbers as weights"
            )
        if np.nansum(column) > MAX_TOTAL_FREQUENCY:
            raise InputError(f"frequencies add up to more than {MAX_TOTAL_FREQUENCY:,}, which is the limit")
    return column


def label_codes(column: Column) -> Ints:
    """Codes 0, 1, … for complete labels, numbered in the labels' order so that the rows' order is of no account."""
    if not isinstance(column, Labels):
        return np.unique(column, return_inverse=True)[1]
    levels = choose_levels(column.counts(), ordered=False)
    return column.spread(find_levels(column.values, levels), -1)


def cluster_codes(column: Column) -> Ints:
    codes = label_codes(column)
    if not codes.any():
        raise InputError("clusters has the same value in every row; there must be at least two clusters")
    return codes
