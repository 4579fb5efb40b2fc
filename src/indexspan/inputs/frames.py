"""pandas, polars and pyarrow frames as tables, each column with the type that it declares."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from indexspan.errors import InputError
from indexspan.inputs.names import Header, shorten
from indexspan.inputs.table import Table
from indexspan.numerics.arrays import Floats

if TYPE_CHECKING:
    import pandas as pd


def is_frame(data: object) -> bool:
    return hasattr(data, "columns") and not isinstance(data, np.ndarray)


def table_of(data: Any) -> Table:
    """Wrap a pandas, polars or pyarrow frame, or a mapping from names to columns, without copying it."""
    import pandas as pd

    if isinstance(data, Mapping):
        try:
            data = pd.DataFrame(data)
        except ValueError as error:
            raise InputError(f"the data's columns do not make a table: {error}") from None
    if isinstance(data, pd.DataFrame):
        header = Header(list(map(str, data.columns)))
        return Table(header, len(data), lambda j: data.iloc[:, j], data.index, floats=cache(partial(_floats, data)))
    import narwhals as nw

    frame = nw.from_native(data, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        is_lazy = isinstance(nw.from_native(data, pass_through=True), nw.LazyFrame)
        found = "a lazy one; compute or collect it first" if is_lazy else type(data).__name__
        raise InputError(f"the data must be a pandas, polars or pyarrow frame, not {found}")
    header = arrow_header(data.schema) if frame.implementation.is_pyarrow() else Header(frame.columns)
    return Table(header, len(frame), lambda j: _to_series(frame[:, j], header.names[j]), range(len(frame)))


def _floats(frame: "pd.DataFrame") -> dict[int, Floats]:
    if frame.shape[1] <= len(frame):
        return {}
    positions = np.flatnonzero(frame.dtypes == np.float64)
    return dict(zip(positions.tolist(), frame.iloc[:, positions].to_numpy().T, strict=True))


def table_of_columns(names: Sequence[str], columns: Sequence[Any]) -> Table:
    """Name some one-dimensional arrays or series of one length."""
    import narwhals as nw
    import pandas as pd

    def fetch(position: int) -> "pd.Series":
        if isinstance(columns[position], pd.Series):
            return columns[position]
        series = nw.from_native(columns[position], series_only=True, pass_through=True)
        return _to_series(series, names[position]) if isinstance(series, nw.Series) else pd.Series(series)

    return Table(Header(names), len(columns[0]), fetch, range(len(columns[0])))


def as_pandas(values: Any, name: str) -> Any:
    """A polars series as one of pandas, since NumPy lacks some of its types. Anything else is left as it is."""
    return (
        table_of_columns([name], [values]).fetch(0) if hasattr(values, "is_nan") and hasattr(values, "name") else values
    )


def arrow_header(schema: Any) -> Header:
    """The index that pandas stored among the columns can be named, but is no part of `.`."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    return Header(schema.names, unlisted=[name for name in index if isinstance(name, str)])


def from_arrow(array: Any) -> "pd.Series":
    """An Arrow column. Whole numbers with nulls would otherwise become floats, and long ones lose digits."""
    import pandas as pd
    import pyarrow as pa

    return array.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}.get)


def _to_series(series: Any, name: str) -> "pd.Series":
    """Convert a narwhals series. That of polars needs no pyarrow, which its users need not have."""
    import narwhals as nw
    import pandas as pd

    from indexspan.inputs.source import reading

    if series.implementation.is_pyarrow():
        with reading(f"column {shorten(name)}"):
            return from_arrow(series.to_native())
    dtype = series.dtype
    is_int = dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)
    if dtype.is_float() or dtype.is_temporal() or (is_int and not series.null_count()):
        return pd.Series(series.to_numpy(), copy=False)
    if is_int:
        return pd.Series(pd.arrays.IntegerArray(series.fill_null(0).to_numpy(), series.is_null().to_numpy()))
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        text = series.cast(nw.String)
        values = list(dtype.categories) if dtype == nw.Enum else sorted(text.drop_nulls().unique().to_list())
        if values:
            codes = text.fill_null(values[0]).replace_strict(values, range(len(values)), return_dtype=nw.Int64)
            coded = pd.Categorical.from_codes(np.where(text.is_null().to_numpy(), -1, codes.to_numpy()), values)
            return pd.Series(coded if dtype == nw.Enum else coded.astype(object))
    if dtype.is_nested():
        raise InputError(f"column {shorten(name)} holds values that are neither numbers nor text")
    return pd.Series(series.to_list(), dtype=object).infer_objects()
