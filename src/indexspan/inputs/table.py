"""Any data frame, or part of a file, as named columns of numbers or labels."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from indexspan.errors import InputError
from indexspan.inputs.columns import Column, Label, Labels, is_missing
from indexspan.inputs.names import Header, fold, shorten
from indexspan.inputs.numerals import MISSING_WORDS, SPREADSHEET_ERROR, looks_numeric, read_numbers
from indexspan.numerics.arrays import Floats, Ints

if TYPE_CHECKING:
    import pandas as pd

# In a frame, text such as "1", "2", "3" was made text on purpose. With more values than this, it was not.
_MOST_CODES = 20


@dataclass(frozen=True)
class Conventions:
    """How a table's text is to be read, and what a message calls one of its rows.

    `decimal` is the mark that the user named; `usual_decimal` is the one that most of the table's numbers have.
    """

    from_file: bool = False
    decimal: str | None = None
    usual_decimal: str = "."
    missing: tuple[str, ...] = ()
    row_word: str = "row"

    def __post_init__(self) -> None:
        for code in self.missing:
            is_list = "," in code and np.isfinite(read_numbers([part.strip() for part in code.split(",")], ".")).all()
            if is_list and (self.usual_decimal == "." or np.isnan(read_numbers([code], ",")[0])):
                raise InputError(
                    f"missing has {shorten(code)} as one code; for several, repeat --missing or give a list"
                )


@dataclass(frozen=True)
class Table:
    """Columns are converted when they are asked for, so a column that no model uses can hold anything."""

    header: Header
    n_rows: int
    fetch: Callable[[int], "pd.Series"]
    row_labels: Sequence[object]
    conventions: Conventions = field(default_factory=Conventions)

    def place(self, row: int) -> str:
        return f"{self.conventions.row_word} {self.row_labels[int(row)]}"

    def column(self, name: str, *, as_text: bool = False) -> Column:
        """A column's numbers or labels. Text that is meant as numbers is converted, unless `as_text` is set."""
        from pandas.api import types

        series = self.fetch(self.header.position(name))
        if series.dtype == object:
            series = series.infer_objects()
        if types.is_any_real_numeric_dtype(series.dtype):
            numbers = self._checked(name, series.to_numpy(dtype=np.float64, na_value=np.nan))
            # As floats, very long identifiers would fall together.
            if not (as_text and (np.abs(numbers) >= 2**53).any()):
                return numbers
            if series.dtype.kind == "f":
                raise InputError(
                    f"column {shorten(name)} holds codes too long to tell apart as numbers; make them text"
                )
        if series.dtype.kind in "cmM" and not as_text:
            raise InputError(f"column {shorten(name)} holds {series.dtype} values; turn them into real numbers first")
        labels = self._labels(name, series)
        column = labels if as_text or labels.ordered else self._numbers_if_meant(name, labels)
        if isinstance(column, Labels) and self.conventions.from_file:
            self._refuse_error_cells(name, column)
        return column

    def _refuse_error_cells(self, name: str, labels: Labels) -> None:
        for code, label in enumerate(labels.values):
            if isinstance(label, str) and SPREADSHEET_ERROR.fullmatch(label) and (rows := labels.codes == code).any():
                raise InputError(
                    f"column {shorten(name)} has the spreadsheet error {shorten(label)} in "
                    f"{self.place(int(rows.argmax()))}; correct it, or list it with --missing"
                )

    def _checked(self, name: str, numbers: Floats) -> Floats:
        if self.conventions.missing:
            codes = read_numbers(self.conventions.missing, self.conventions.usual_decimal)
            numbers = np.where(np.isin(numbers, codes), np.nan, numbers)
        if (infinite := np.isinf(numbers)).any():
            raise InputError(f"column {shorten(name)} is infinite in {self.place(int(infinite.argmax()))}")
        return numbers

    def _labels(self, name: str, series: "pd.Series") -> Labels:
        import pandas as pd

        ordered = isinstance(series.dtype, pd.CategoricalDtype)
        try:
            codes, uniques = (series.cat.codes.to_numpy(), series.cat.categories) if ordered else pd.factorize(series)
        except (TypeError, NotImplementedError):
            raise InputError(f"column {shorten(name)} holds values that are neither numbers nor text") from None
        values = [_tidy(value) for value in uniques.tolist()]
        blanks = self._missing_words() if self.conventions.from_file else {""}
        kept = [value for value in dict.fromkeys(values) if not (isinstance(value, str) and fold(value) in blanks)]
        position = {value: code for code, value in enumerate(kept)}
        recoded = np.array([*(position.get(value, -1) for value in values), -1], dtype=np.int64)
        return Labels(recoded[codes], tuple(kept), ordered)

    def _missing_words(self) -> set[str]:
        return {fold(word) for word in (*MISSING_WORDS, *self.conventions.missing)}

    def _numbers_if_meant(self, name: str, labels: Labels) -> Column:
        """Numbers if half of the distinct labels, or nearly all the rows, look like numbers; then all must be."""
        if labels.values and all(isinstance(value, bool) for value in labels.values):
            return labels
        texts = {code: value for code, value in enumerate(labels.values) if isinstance(value, str)}
        blanks = self._missing_words()
        words = {code: text for code, text in texts.items() if fold(text) not in blanks}
        is_word = np.zeros(len(labels.values), dtype=bool)
        is_word[list(words)] = [not looks_numeric(text) for text in words.values()]
        n_typed = len(labels.values) - len(texts)
        if 2 * is_word.sum() > n_typed + len(words) and is_word[labels.codes[labels.codes >= 0]].mean() > 0.2:
            return labels
        are_codes = 0 < len(texts) <= _MOST_CODES and not n_typed and all(text.isdecimal() for text in texts.values())
        if are_codes and not self.conventions.from_file:
            return labels
        numbers = np.array([np.nan if isinstance(value, str) else float(value) for value in labels.values])
        numbers[list(words)] = self._read_words(name, labels, words)
        return self._checked(name, labels.spread(numbers, np.nan))

    def _read_words(self, name: str, labels: Labels, words: Mapping[int, str]) -> Floats:
        def locate(flags: np.ndarray) -> tuple[str, str]:
            code = list(words)[int(flags.argmax())]
            return shorten(words[code]), self.place(int((labels.codes == code).argmax()))

        usual = self.conventions.usual_decimal
        other = "," if usual == "." else "."
        is_open = self.conventions.decimal is None and any(other in text for text in words.values())
        readings = [read_numbers(list(words.values()), mark) for mark in usual + other * is_open]
        readings.sort(key=lambda numbers: np.isnan(numbers).sum())
        best = readings[0]
        if np.isnan(best).any():
            text, place = locate(np.isnan(best))
            remedy = f"list it with --missing, or write C({name[:60]})"
            raise InputError(
                f"column {shorten(name)} should hold plain numbers, but {place} has {text}; correct it, "
                f"{remedy if self.conventions.from_file else 'or make the column categorical'} if it holds categories"
            )
        if not np.isnan(readings[-1]).any() and (differs := readings[-1] != best).any():
            text, place = locate(differs)
            remedy = "say which with --decimal . or --decimal ," if self.conventions.from_file else "convert it first"
            raise InputError(
                f"{text} in column {shorten(name)}, {place}, is ambiguous: "
                f"its mark may be a decimal mark or may separate thousands; {remedy}"
            )
        return best


@dataclass(frozen=True)
class Rows:
    """Some rows of a table, with the columns that a model uses. `positions` is None for all the rows."""

    columns: Mapping[str, Column]
    table: Table
    positions: Ints | None = None

    def __len__(self) -> int:
        return self.table.n_rows if self.positions is None else len(self.positions)

    def place(self, row: int) -> str:
        return self.table.place(row if self.positions is None else self.positions[row])

    @property
    def numbers(self) -> Ints | None:
        """The rows' labels where those are whole numbers, and otherwise `positions`."""
        if isinstance(self.table.row_labels, range):
            return self.positions
        labels = np.asarray(self.table.row_labels)
        if labels.dtype.kind not in "iu":
            return self.positions
        return (labels if self.positions is None else labels[self.positions]).astype(np.int64)

    def take(self, kept: Ints) -> "Rows":
        columns = {name: column[kept] for name, column in self.columns.items()}
        return Rows(columns, self.table, kept if self.positions is None else self.positions[kept])

    def complete(self, names: Iterable[str]) -> np.ndarray:
        """Whether each row has a value in all of these columns."""
        missing = np.zeros(len(self), dtype=bool)
        for name in names:
            missing |= is_missing(self.columns[name])
        return ~missing


@dataclass(frozen=True)
class ReadTable(Table):
    """Rows whose columns are already read, in the place of a table."""

    columns: Mapping[str, Column] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: Rows) -> "ReadTable":
        table, columns = rows.table, rows.columns
        labels = table.row_labels if rows.positions is None else np.asarray(table.row_labels)[rows.positions].tolist()
        return cls(Header(list(columns)), len(rows), table.fetch, labels, table.conventions, columns)

    def column(self, name: str, *, as_text: bool = False) -> Column:
        return self.columns[name]


def _tidy(value: object) -> Label:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, Real | Decimal):
        return int(value) if float(value).is_integer() else float(value)  # type: ignore[arg-type]
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return unicodedata.normalize("NFC", text.strip())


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
        return Table(Header(list(map(str, data.columns))), len(data), lambda j: data.iloc[:, j], data.index)
    import narwhals as nw

    frame = nw.from_native(data, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        is_lazy = isinstance(nw.from_native(data, pass_through=True), nw.LazyFrame)
        found = "a lazy one; compute or collect it first" if is_lazy else type(data).__name__
        raise InputError(f"the data must be a pandas, polars or pyarrow frame, not {found}")
    return Table(Header(frame.columns), len(frame), lambda j: _to_series(frame[:, j]), range(len(frame)))


def table_of_columns(names: Sequence[str], columns: Sequence[Any]) -> Table:
    """Name some one-dimensional arrays or series of one length."""
    import narwhals as nw
    import pandas as pd

    def fetch(position: int) -> "pd.Series":
        if isinstance(columns[position], pd.Series):
            return columns[position]
        series = nw.from_native(columns[position], series_only=True, pass_through=True)
        return _to_series(series) if isinstance(series, nw.Series) else pd.Series(series)

    return Table(Header(names), len(columns[0]), fetch, range(len(columns[0])))


def _to_series(series: Any) -> "pd.Series":
    """Convert a narwhals series without pyarrow, which polars users need not have."""
    import narwhals as nw
    import pandas as pd

    if series.dtype.is_numeric():
        return pd.Series((series if series.dtype.is_integer() else series.cast(nw.Float64)).to_numpy(), copy=False)
    if series.dtype in (nw.String, nw.Categorical, nw.Enum):
        text = series.cast(nw.String)
        values = (
            list(series.dtype.categories) if series.dtype == nw.Enum else sorted(text.drop_nulls().unique().to_list())
        )
        if values:
            codes = text.fill_null(values[0]).replace_strict(values, range(len(values)), return_dtype=nw.Int64)
            coded = pd.Categorical.from_codes(np.where(text.is_null().to_numpy(), -1, codes.to_numpy()), values)
            return pd.Series(coded.astype(object) if series.dtype == nw.String else coded)
    return pd.Series(series.to_numpy())
