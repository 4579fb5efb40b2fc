"""Opening a data file of any supported format, by its extension."""

import os
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import IO, Any

import numpy as np
import pandas as pd

from indexspan.errors import InputError
from indexspan.inputs.delimited import open_delimited
from indexspan.inputs.limits import MAX_TITLE_ROWS
from indexspan.inputs.margins import records_in
from indexspan.inputs.names import Header, fold, shorten, suggest
from indexspan.inputs.source import (
    FileOptions,
    Source,
    count_matches,
    find_header,
    header_text,
    reading,
    rows_in_a_part,
)
from indexspan.inputs.table import Conventions
from indexspan.numerics.arrays import Floats


@contextmanager
def open_data(
    path: str | os.PathLike[str], wanted: Collection[str], options: FileOptions, *, keep_all: bool = False
) -> Iterator[Source]:
    """Open a file, or standard input for "-". The `wanted` column names tell which row is the header.

    `keep_all` keeps the empty rows and totals of a spreadsheet, so that results line up with its rows.
    """
    name = describe_path(path)
    with ExitStack() as stack:
        with reading(name):
            raw = sys.stdin.buffer if path == "-" else stack.enter_context(Path(path).expanduser().open("rb"))
        suffix = Path(path).suffix.lower()
        if suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
            yield _open_workbook(raw, name, wanted, options, keep_all)
        elif suffix in (".parquet", ".pq"):
            yield _open_parquet(raw, name, options)
        elif suffix in (".dta", ".sav", ".zsav"):
            yield _open_statistical(Path(path).expanduser(), name, options)
        elif suffix in (".rds", ".rda", ".rdata", ".sas7bdat", ".zip", ".json", ".feather", ".xz", ".bz2"):
            raise InputError(f"{suffix} files are not read; save the data as CSV, xlsx, Parquet, Stata or SPSS")
        else:
            if path == "-" or not raw.seekable():
                pipe, raw = raw, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, raw)
            yield open_delimited(raw, name, wanted, options, keep_all)


def describe_path(path: str | os.PathLike[str]) -> str:
    return "standard input" if path == "-" else shorten(os.fspath(path), 200)


def _optional(module: str, extra: str, what: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError:
        raise InputError(f"reading {what} needs an extra: pip install 'indexspan[{extra}]'") from None


def _open_workbook(raw: IO[bytes], name: str, wanted: Collection[str], options: FileOptions, keep_all: bool) -> Source:
    options.require_only(("decimal", "skip", "sheet", "missing"), "a workbook")
    calamine = _optional("python_calamine", "excel", "workbooks")
    skip = options.skip or 0
    with reading(name):
        book = calamine.CalamineWorkbook.from_filelike(raw)
        open_sheet = lru_cache(1)(partial(book.get_sheet_by_name, load_merged_cells=False))

        def cells(sheet: str, n_rows: int | None = None) -> list[list[Any]]:
            return open_sheet(sheet).to_python(skip_empty_area=False, nrows=n_rows)[skip:]

        # A hidden sheet is often an old copy, so it is read only if no visible one has the columns.
        in_order = sorted(book.sheets_metadata, key=lambda sheet: sheet.visible != calamine.SheetVisibleEnum.Visible)
        sheets = [s.name for s in in_order if options.sheet is None or fold(s.name) == fold(str(options.sheet))]
        if not sheets:
            raise InputError(
                f"there is no sheet {shorten(options.sheet)}; {suggest(str(options.sheet), book.sheet_names)}"
            )
        n_searched = MAX_TITLE_ROWS + 1 if options.skip is None else 1
        tops = {sheet: [list(map(header_text, row)) for row in cells(sheet, skip + n_searched)] for sheet in sheets}
        sheet = max(sheets, key=lambda sheet: max((count_matches(row, wanted) for row in tops[sheet]), default=-1))
        position = find_header(tops[sheet], wanted)
        names = tops[sheet][position]
        frame = pd.DataFrame(cells(sheet)[position + 1 :], columns=range(len(names)), dtype=object)
    frame.index += skip + position + 2
    frame = frame.mask(frame == "").infer_objects()
    remarks = [f"sheet {shorten(sheet)}"] + [f"header in row {skip + position + 1}"] * (skip + position > 0)

    def frames(positions: list[int]) -> Iterator[pd.DataFrame]:
        return (part[positions] for part in records_in(iter([frame]), "row", remarks, keep_all=keep_all))

    header = Header(names, f" in sheet {shorten(sheet)} (if the file was misread, see --sheet and --skip)")
    return Source(header, frames, Conventions(True, options.decimal, options.decimal or ".", options.missing), remarks)


def _open_parquet(raw: IO[bytes], name: str, options: FileOptions) -> Source:
    options.require_only(("missing",), "a Parquet file")
    parquet = _optional("pyarrow.parquet", "parquet", "Parquet files")
    with reading(name):
        # With a buffer, a large row group is read as it is needed and not all at once.
        file = parquet.ParquetFile(raw, buffer_size=1 << 16, pre_buffer=False)
        names = file.schema_arrow.names

    def frames(positions: list[int]) -> Iterator[pd.DataFrame]:
        start = 1
        with reading(name):
            size = rows_in_a_part(len(positions))
            for batch in file.iter_batches(size, columns=[names[j] for j in positions], use_threads=False):
                frame = pd.DataFrame({j: batch.column(names[j]).to_pandas() for j in positions})
                frame.index += start
                start += len(frame)
                yield frame

    header = Header(["" if column.startswith("__index_level_") else column for column in names])
    return Source(header, frames, Conventions(from_file=True, missing=options.missing), ["Parquet"])


def _open_statistical(path: Path, name: str, options: FileOptions) -> Source:
    """Stata and SPSS. Values stay the numbers that they are in those programs, whatever labels they carry."""
    kind = "Stata" if path.suffix.lower() == ".dta" else "SPSS"
    options.require_only(("encoding", "missing"), f"{kind} files")
    with reading(f"{name} as {kind} data"):
        if kind == "Stata":
            frame = _read_stata(path, options.encoding)
        else:
            frame = _optional("pyreadstat", "spss", "SPSS files").read_sav(str(path), encoding=options.encoding)[0]
    header = Header(list(map(str, frame.columns)))
    frame = frame.set_axis(range(frame.shape[1]), axis="columns").set_axis(pd.RangeIndex(1, len(frame) + 1))
    conventions = Conventions(from_file=True, missing=options.missing)

    def frames(positions: list[int]) -> Iterator[pd.DataFrame]:
        columns = {j: _as_typed(frame[j].to_numpy()) if frame[j].dtype == np.float32 else frame[j] for j in positions}
        yield pd.DataFrame(columns, frame.index)

    return Source(header, frames, conventions, [kind])


def _read_stata(path: Path, encoding: str | None) -> pd.DataFrame:
    frame = pd.read_stata(path, convert_categoricals=False, convert_dates=False)
    if encoding is None:
        return frame

    # Files from before Stata 14 do not name their encoding, and pandas takes it for Latin-1.
    def recode(text: str) -> str:
        return text.encode("latin-1").decode(encoding)

    try:
        texts = {name: column.map(recode) for name, column in frame.items() if column.dtype.kind == "O"}
        return frame.assign(**texts).rename(columns=recode)
    except UnicodeError:
        raise InputError(f"the text is not in {encoding}; files from Stata 14 onwards need no --encoding") from None


def _as_typed(stored: np.ndarray) -> Floats:
    """Stata's single-precision numbers as the decimals that they stand for, so that a stored 0.2 is not above 0.2.

    >>> _as_typed(np.float32([0.2, 99.9, 0, np.nan, 1 / 3])).tolist()
    [0.2, 99.9, 0.0, nan, 0.3333333432674408]
    """
    exact = stored.astype(np.float64)
    with np.errstate(all="ignore"):
        scale = 10.0 ** np.clip(5 - np.floor(np.log10(np.abs(exact))), 0, 22)
        short = np.rint(exact * scale) / scale
        return np.where(short.astype(np.float32) == stored, short, exact)
