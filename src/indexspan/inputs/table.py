"""A data frame, or part of a file, as named columns of numbers or labels."""

import datetime
import math
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from numbers import Real
from typing import TYPE_CHECKING, Literal

import numpy as np

from indexspan.errors import InputError
from indexspan.inputs.census import Reading
from indexspan.inputs.columns import Column, Label, Labels, is_missing
from indexspan.inputs.names import Header, fold, shorten
from indexspan.inputs.numerals import SPREADSHEET_ERROR, as_decimals, plain_number, read_numbers
from indexspan.inputs.options import Conventions
from indexspan.numerics.arrays import Floats, Ints

if TYPE_CHECKING:
    import pandas as pd

# What a column is wanted as. "any" leaves it to the column; "decimals" are numbers that will be compared or rounded;
# "ids" are labels exactly as they are spelled.
Use = Literal["any", "numbers", "decimals", "labels", "ids"]
Uses = Sequence[tuple[str, Use]]

_INVISIBLE = " \0\u200b\ufeff"


@dataclass(frozen=True)
class Table:
    """Columns are converted when they are asked for, so a column that no model uses can hold anything.

    A sheet has `readings` for its columns of text. In any other table, text is labels. `floats` holds columns of double
    precision by position, where there are so many that fetching each as a series would be slow.
    """

    header: Header
    n_rows: int
    fetch: Callable[[int], "pd.Series"]
    row_labels: Sequence[object]
    conventions: Conventions = field(default_factory=Conventions)
    readings: Mapping[int, Reading] = field(default_factory=dict)
    floats: Callable[[], Mapping[int, Floats]] = dict

    def place(self, row: int) -> str:
        return f"{self.conventions.row_word} {self.row_labels[int(row)]}"

    def column(self, name: str, use: Use = "any") -> Column:
        position, as_labels = self.header.position(name), use in ("labels", "ids")
        if not as_labels and (numbers := self.floats().get(position)) is not None:
            return self._checked(name, numbers)
        series = self.fetch(position)
        if series.dtype == object and not (len(series) and isinstance(series.iloc[0], str)):
            series = series.infer_objects()
        if series.dtype.kind in "iuf":
            numbers = self._numbers(name, series, use)
            # As floats, very long identifiers would fall together.
            if not (as_labels and (np.abs(numbers) >= 2**53).any()):
                return numbers
            if series.dtype.kind == "f":
                raise InputError(
                    f"column {shorten(name)} holds codes too long to tell apart as numbers; make them text"
                )
        labels = labels_of(name, series, takes_times=as_labels or self.conventions.is_sheet)
        labels = labels.renamed(lambda label: None if self.conventions.is_missing(label) else label)
        if self.conventions.is_sheet:
            return self._from_text(name, labels, use, self.readings.get(position, Reading()))
        has_numbers = any(not isinstance(label, str | bool) for label in labels.values)
        if as_labels or (use == "any" and (labels.ordered or not has_numbers)):
            return labels
        if labels.values and all(isinstance(label, bool) for label in labels.values):
            return labels
        return self._converted(name, labels, [plain_number(label) for label in labels.values], "make it categorical")

    def _numbers(self, name: str, series: "pd.Series", use: Use) -> Floats:
        numbers = series.to_numpy(dtype=np.float64, na_value=np.nan)
        if (stored := getattr(series.dtype, "numpy_dtype", series.dtype)) in (np.float16, np.float32):
            with np.errstate(over="ignore"):
                codes = self.conventions.missing_numbers.astype(stored)
            numbers = np.where(np.isin(numbers, codes), np.nan, numbers)
            if use not in ("any", "numbers"):
                numbers = as_decimals(numbers.astype(np.float32))
        return self._checked(name, numbers)

    def _checked(self, name: str, numbers: Floats) -> Floats:
        if self.conventions.missing:
            numbers = np.where(np.isin(numbers, self.conventions.missing_numbers), np.nan, numbers)
        if (infinite := np.isinf(numbers)).any():
            raise InputError(f"column {shorten(name)} is infinite in {self.place(int(infinite.argmax()))}")
        return numbers

    def _from_text(self, name: str, labels: Labels, use: Use, reading: Reading) -> Column:
        is_numeric = use in ("numbers", "decimals") or (use == "any" and reading.holds_numbers)
        if is_numeric or (reading.holds_truths and use != "ids"):
            labels = labels.renamed(lambda v: None if self.conventions.is_missing(v, among_numbers=True) else v)
        if reading.holds_truths and use != "ids":
            return labels.renamed(lambda label: fold(str(label)) == "true")
        if is_numeric:
            if reading.doubt:
                raise InputError(
                    f"{reading.doubt[0]} in column {shorten(name)}, {reading.doubt[1]}, is ambiguous: its mark may be "
                    "a decimal mark or may separate thousands; name the decimal mark with --decimal . or --decimal ,"
                )
            texts = read_numbers([label if isinstance(label, str) else "" for label in labels.values], reading.decimal)
            values = [
                text if isinstance(label, str) else label for text, label in zip(texts, labels.values, strict=True)
            ]
            return self._converted(name, labels, values, f"list it with --missing, or write C({name[:60]})")
        labels = labels.renamed(str)
        for code, label in enumerate(labels.values):
            if SPREADSHEET_ERROR.fullmatch(str(label)):
                raise InputError(
                    f"column {shorten(name)} has the spreadsheet error {shorten(label)} in "
                    f"{self.place(int((labels.codes == code).argmax()))}; correct it, or list it with --missing"
                )
        if use == "ids":
            return labels
        if reading.clash:
            raise InputError(f"column {shorten(name)} {reading.clash}")
        return labels.renamed(lambda label: reading.spellings.get(str(label), label))

    def _converted(self, name: str, labels: Labels, values: Sequence[object], remedy: str) -> Floats:
        """The column as the `values` of its labels, among which NaN marks a label that is no number."""
        numbers = labels.spread(values, np.nan)
        for row in np.flatnonzero(np.isnan(numbers) & (labels.codes >= 0))[:1]:
            found = f"{self.place(row)} has {shorten(labels.values[labels.codes[row]])}"
            if np.isnan(numbers).all() and not self.conventions.is_sheet:
                raise InputError(f"column {shorten(name)} must be numbers here, but holds text: {found}")
            raise InputError(
                f"column {shorten(name)} should hold plain numbers, but {found}; "
                f"correct it, or {remedy} if it holds categories"
            )
        return self._checked(name, numbers)


def labels_of(name: str, series: "pd.Series", *, takes_times: bool) -> Labels:
    """A series as labels, with no stray spaces. None of them is yet taken for a missing value."""
    import pandas as pd

    ordered = isinstance(series.dtype, pd.CategoricalDtype)
    try:
        codes, uniques = (series.cat.codes.to_numpy(), series.cat.categories) if ordered else pd.factorize(series)
    except (TypeError, NotImplementedError):
        raise InputError(f"column {shorten(name)} holds values that are neither numbers nor text") from None

    def tidy(value: object) -> Label:
        if isinstance(value, str):
            return unicodedata.normalize("NFC", value.strip().strip(_INVISIBLE))
        if isinstance(value, bool | np.bool_):
            return bool(value)
        if isinstance(value, Real | Decimal):
            number = float(value) if abs(value) < 1e308 else math.inf  # type: ignore[operator]
            return int(value) if number.is_integer() else number  # type: ignore[arg-type]
        if isinstance(value, bytes):
            try:
                return tidy(value.decode())
            except UnicodeError:
                raise InputError(f"column {shorten(name)} holds bytes that are not UTF-8; decode them first") from None
        if isinstance(value, datetime.date | datetime.time | datetime.timedelta | complex) and not (
            takes_times or ordered
        ):
            kind = type(value).__name__ if series.dtype == object else series.dtype
            raise InputError(f"column {shorten(name)} holds {kind} values; turn them into real numbers first")
        return str(value)

    return Labels(codes.astype(np.int64), tuple(uniques.tolist()), ordered).renamed(tidy)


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
        return cls(Header(list(columns)), len(rows), table.fetch, labels, table.conventions, columns=columns)

    def column(self, name: str, use: Use = "any") -> Column:
        return self.columns[name]
