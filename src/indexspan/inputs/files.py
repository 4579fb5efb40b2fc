"""Opening a data file of any supported format, by its extension."""

import os
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any

import pandas as pd

from indexspan.errors import InputError
from indexspan.inputs.census import Marks
from indexspan.inputs.delimited import open_delimited
from indexspan.inputs.limits import MAX_TITLE_ROWS
from indexspan.inputs.names import Header, fold, shorten, suggest
from indexspan.inputs.options import Conventions, FileOptions
from indexspan.inputs.sheets import Sheet, count_matches, find_header, header_text
from indexspan.inputs.source import Source, reading
from indexspan.inputs.typed_files import open_parquet, open_spss, open_stata, optional

_SHEET_OPTIONS = ("decimal", "skip", "missing", "keep", "keep_totals")
_OPTIONS = {
    "a text file": (*_SHEET_OPTIONS, "encoding", "sep", "fill"),
    "a workbook": (*_SHEET_OPTIONS, "sheet"),
    "a Parquet file": ("missing",),
    "Stata files": ("encoding", "missing"),
    "SPSS files": ("encoding", "missing"),
}
_FORMATS = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "a workbook"),
    **dict.fromkeys((".parquet", ".pq"), "a Parquet file"),
    **dict.fromkeys((".sav", ".zsav"), "SPSS files"),
    ".dta": "Stata files",
}
_NOT_READ = (".rds", ".rda", ".rdata", ".sas7bdat", ".zip", ".json", ".feather", ".xz", ".bz2")


@contextmanager
def open_data(
    path: str | os.PathLike[str], wanted: Collection[str], options: FileOptions, earlier: FileOptions | None = None
) -> Iterator[Source]:
    """Open a file, or standard input for "-". The `wanted` column names tell which row is the header.

    `earlier` are the options of a model's training file, when this one is to be predicted. Its codes and labels always
    count, and its layout where that finds the columns. All rows are then kept, so that results line up with them.
    """
    name, file = describe_path(path), Path(path).expanduser()
    if (suffix := file.suffix.lower()) in _NOT_READ:
        raise InputError(f"{suffix} files are not read; save the data as CSV, xlsx, Parquet, Stata or SPSS")
    kind = "a Parquet file" if path != "-" and os.path.isdir(file) else _FORMATS.get(suffix, "a text file")  # noqa: PTH112
    options.require_only(_OPTIONS[kind], kind)
    if earlier:
        options = replace(options, missing=earlier.missing + options.missing, keep=earlier.keep + options.keep)
    with ExitStack() as stack:
        if kind == "a Parquet file":
            yield open_parquet(file, name, options)
        elif kind == "SPSS files":
            yield open_spss(file, name, options)
        elif kind == "Stata files":
            yield open_stata(file, name, wanted, options, earlier or FileOptions())
        else:
            if path == "-" and sys.stdin is None:
                raise InputError("cannot read standard input: it is closed")
            with reading(name):
                raw = sys.stdin.buffer if path == "-" else stack.enter_context(file.open("rb"))
            if path == "-" or not raw.seekable():
                pipe, raw = raw, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, raw)
            yield _open_sheet(
                _open_workbook if kind == "a workbook" else open_delimited, raw, name, wanted, options, earlier
            )


def _open_sheet(
    opener: Any, raw: IO[bytes], name: str, wanted: Collection[str], options: FileOptions, earlier: FileOptions | None
) -> Source:
    layout = {
        key: getattr(earlier, key, None) for key in ("sep", "skip", "sheet", "fill") if getattr(options, key) is None
    }
    for tried in (layout, layout | {"skip": options.skip}) if any(layout.values()) else ():
        with suppress(InputError):
            source = opener(raw, name, wanted, replace(options, **tried), earlier)
            if all(column in source.header for column in wanted):
                return source
    return opener(raw, name, wanted, options, earlier)


def describe_path(path: str | os.PathLike[str]) -> str:
    return "standard input" if path == "-" else shorten(os.fspath(path), 200)


def _open_workbook(
    raw: IO[bytes], name: str, wanted: Collection[str], options: FileOptions, earlier: FileOptions | None
) -> Source:
    calamine = optional("python_calamine", "excel", "workbooks")
    raw.seek(0)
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
    header = Header(names, f" in sheet {shorten(sheet)} (if the file was misread, see --sheet and --skip)")
    decimal = options.decimal or (earlier and earlier.decimal)
    conventions = Conventions(True, decimal or ".", options.missing, options.keep)
    marks, keep_all, keep_totals = Marks(bool(options.decimal)), earlier is not None, bool(options.keep_totals)
    return Sheet(
        header, lambda _: iter([frame]), conventions, remarks, marks=marks, keep_all=keep_all, keep_totals=keep_totals
    )
