"""Folds that keep clusters, or copies of a row, together, and that do not depend on the order of the rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from indexspan.comparison.entries import Entry
from indexspan.errors import InputError
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.fingerprints import fingerprints
from indexspan.numerics.pair_layout import shuffle_by_content


def independent_units(entries: Sequence[Entry]) -> Ints:
    """A code for each row: its cluster or, without clusters, one that it shares with any exact copies."""
    clustered = [(entry.name, entry.sample.clusters) for entry in entries if entry.sample.clusters is not None]
    if not clustered:
        rows = np.column_stack([np.nan_to_num(entries[0].sample.y), *(entry.sample.x for entry in entries)])
        return np.unique(fingerprints(rows), return_inverse=True)[1]
    (first_name, first), *others = clustered
    for name, clusters in others:
        if not np.array_equal(pd.factorize(clusters)[0], pd.factorize(first)[0]):
            raise InputError(f"{first_name!r} and {name!r} have different clusters, so no folds suit both")
    return first


def assign_folds(entries: Sequence[Entry], y: Floats, units: Ints, cv: int, seed: int | None) -> Ints:
    if cv > units.max() + 1:
        raise InputError(f"cv={cv} asks for more folds than the {units.max() + 1} clusters or distinct rows")
    rows = np.column_stack([np.nan_to_num(y), *(entry.sample.x for entry in entries)])
    spreads = rows.std(axis=0)
    order = shuffle_by_content((rows - rows.mean(axis=0)) / np.where(spreads > 0, spreads, 1), seed)
    folds = np.empty_like(units)
    folds[order] = pd.factorize(units[order])[0] % cv
    return folds
