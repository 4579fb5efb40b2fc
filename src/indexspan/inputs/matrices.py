"""Checks that arrays of predictors, responses and weights have in common."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from sklearn.utils import check_array

from indexspan.errors import InputError
from indexspan.inputs.expressions import Variable, numbers_of
from indexspan.inputs.frames import as_pandas
from indexspan.inputs.names import shorten
from indexspan.inputs.table import Table
from indexspan.numerics.arrays import Floats

# A model keeps its training rows. Small arrays are copied, so that later edits by the caller cannot reach it.
_COPY_BELOW = 100_000


def as_floats(values: Any, what: str) -> Floats:
    """A writable C-order float64 array; a large one that is already so is not copied."""
    if type(values) is not np.ndarray or values.dtype != np.float64 or not values.size:
        values = as_pandas(values, what)
        if getattr(getattr(values, "dtype", None), "kind", "") in ("m", "M"):
            raise InputError(f"{what} holds {values.dtype} values; turn them into real numbers first")
        if isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(np.float64), np.nan)
        try:
            values = check_array(values, dtype=np.float64, ensure_all_finite=False, ensure_2d=False)
        except ValueError as error:
            raise InputError(f"{what} is not an array of numbers: {str(error).splitlines()[0]}") from None
    must_copy = values.size < _COPY_BELOW or not values.flags.behaved
    return np.array(values, order="C", copy=True if must_copy else None)


def require_finite(values: Floats, what: str, names: Sequence[str] = ()) -> None:
    # One pass with no temporary array settles it, unless the sum overflows.
    if np.isfinite(np.einsum("i->", values.ravel())) or np.isfinite(values).all():
        return
    row, *column = place = tuple(np.argwhere(~np.isfinite(values))[0])
    where = f"row {row}" + "".join(f", column {shorten(names[j]) if names else j}" for j in column)
    if np.isnan(values[place]):
        refuse_nan(what, where)
    raise InputError(f"{what} contains infinity in {where}")


def refuse_nan(what: str, where: str) -> NoReturn:
    raise InputError(f"{what} contains NaN in {where}; indexspan.fit drops incomplete rows, but fit(X, y) does not")


def require_same_length(n_rows: int, n_responses: int) -> None:
    if n_rows != n_responses:
        raise InputError(f"X has {n_rows:,} rows but y has {n_responses:,}: inconsistent numbers of samples")


def frame_numbers(table: Table, names: Sequence[str]) -> Floats:
    matrix = np.empty((table.n_rows, len(names)))
    for j, name in enumerate(names):
        matrix[:, j] = numbers_of(Variable(name), {name: table.column(name, "numbers")})
    return matrix


def has_names(frame: Any) -> bool:
    return all(isinstance(name, str) for name in getattr(frame, "column_names", getattr(frame, "columns", frame)))


def name_of(values: Any, default: str) -> str:
    name = getattr(values, "name", None)
    return name if isinstance(name, str) and name else default


def numbered(letter: str, n_columns: int) -> tuple[str, ...]:
    """Names for columns that have none."""
    return tuple(f"{letter}{j}" for j in range(n_columns))
