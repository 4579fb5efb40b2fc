"""CSV and TSV files, as people and spreadsheets save them."""

import csv
import gzip
import io
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from typing import IO, cast

import pandas as pd

from indexspan.errors import InputError
from indexspan.inputs.limits import MAX_TITLE_ROWS
from indexspan.inputs.margins import records_in
from indexspan.inputs.names import Header
from indexspan.inputs.numerals import MISSING_WORDS, looks_numeric, usual_decimal_mark
from indexspan.inputs.source import FileOptions, Source, find_header, header_text, reading, rows_in_a_part
from indexspan.inputs.table import Conventions

_ENCODINGS = ["utf_8", "utf_16", "cp949", "cp1252"]
_SEPARATORS = ",;\t|"
_SEPARATOR_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
_SAMPLE_BYTES = 1 << 22
_SAMPLE_CELLS = 10_000
_ADVICE = " (if the file was misread, see --encoding, --sep and --skip)"


@dataclass(frozen=True)
class _Layout:
    """`data_start` is the number of lines down to the end of the header, and `n_fields` the most in a first row."""

    sep: str
    decimal: str
    names: list[str]
    data_start: int
    n_fields: int


def open_delimited(raw: IO[bytes], name: str, wanted: Collection[str], options: FileOptions, keep_all: bool) -> Source:
    """Find a seekable file's encoding, separator, header and decimal mark."""
    options.require_only(("encoding", "sep", "decimal", "skip", "missing", "fill"), "a text file")
    raw.seek(0)
    binary = cast(IO[bytes], gzip.GzipFile(fileobj=raw)) if raw.read(2) == b"\x1f\x8b" else raw
    raw.seek(0)
    with reading(name):
        encoding = options.encoding or _find_encoding(binary, name)
    with _text(binary, encoding, name, options.skip or 0) as text:
        layout = _find_layout(text, wanted, options)
    remarks = [encoding.replace("_", "-"), _SEPARATOR_NAMES.get(layout.sep, repr(layout.sep))]
    remarks += ["decimal commas"] * (layout.decimal == ",")
    remarks += [f"header in line {layout.data_start}"] * (layout.data_start > 1)
    # In a file of one column, a blank line is the only way to write a missing value.
    row_word = "data row" if keep_all and len(layout.names) > 1 else "line"
    conventions = Conventions(True, options.decimal, layout.decimal, options.missing, row_word)

    n_needed = max((place for place, column in enumerate(layout.names, 1) if column), default=1)
    is_checked = bool(options.fill)

    def frames(positions: list[int]) -> Iterator[pd.DataFrame]:
        nonlocal is_checked
        may_be_short = False
        with _text(binary, encoding, name, layout.data_start) as text:
            for frame in records_in(_parse(text, layout, conventions), row_word, remarks, keep_all=keep_all):
                may_be_short = may_be_short or frame[n_needed - 1].hasnans
                yield frame[positions]
        # pandas pads a short row, so only a count of the fields tells it from one whose last value is missing.
        if may_be_short and not is_checked:
            with _text(binary, encoding, name, layout.data_start) as text:
                _refuse_short_rows(text, layout, n_needed)
            is_checked = True

    return Source(Header(layout.names, _ADVICE), frames, conventions, remarks)


def _find_layout(text: IO[str], wanted: Collection[str], options: FileOptions) -> _Layout:
    lines = text.readlines(_SAMPLE_BYTES // 4)
    n_searched = MAX_TITLE_ROWS + 1 if options.skip is None else 1 + _count_blank(lines)
    sep = _find_separator(lines, n_searched, wanted) if options.sep is None else _check_separator(options.sep)
    reader = csv.reader(chain(lines, text), delimiter=sep, skipinitialspace=True)
    records = [(reader.line_num, row) for row in islice(reader, min(n_searched, len(lines)))]
    position = find_header([row for _, row in records], wanted)
    n_lines, names = records[position]
    below = [row for _, row in records[position + 1 :]] + list(islice(reader, _SAMPLE_CELLS // max(len(names), 1) + 2))
    decimal = options.decimal or usual_decimal_mark(islice(chain(*below), _SAMPLE_CELLS), sep)
    n_fields = max(map(len, [names, *below]))
    return _Layout(sep, decimal, list(map(header_text, names)), (options.skip or 0) + n_lines, n_fields)


def _find_encoding(binary: IO[bytes], name: str) -> str:
    from charset_normalizer import from_bytes

    sample = binary.read(_SAMPLE_BYTES)
    if len(sample) == _SAMPLE_BYTES:
        # End the sample between characters: at a line's end, and on an even byte for UTF-16.
        sample = sample[: (sample.rfind(b"\n") + 1 or len(sample)) // 2 * 2]
    # A table of numbers looks like noise to the decoder, so no reading is ruled out for its looks.
    readings = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=100)
    if not readings:
        raise InputError(f"{name} is not text in UTF-8, UTF-16, cp949 or cp1252; name its encoding with --encoding")
    return min(readings, key=lambda reading: reading.encoding != "utf_8").encoding


@contextmanager
def _text(binary: IO[bytes], encoding: str, name: str, skip: int) -> Iterator[io.TextIOWrapper]:
    """The file as text from below its first `skip` lines, with any kind of line end and no byte-order mark."""
    with reading(name):
        binary.seek(0)
        text = io.TextIOWrapper(binary, encoding=encoding)
        try:
            if text.read(1) != "\ufeff":
                text.seek(0)
            for _ in islice(iter(text.readline, ""), skip):
                pass
            yield text
        except UnicodeError:
            raise InputError(
                f"{name} is not all in the encoding {encoding}; name the right one with --encoding"
            ) from None
        finally:
            if not text.closed:
                text.detach()


def _count_blank(lines: list[str]) -> int:
    return next((count for count, line in enumerate(lines) if line.strip()), 0)


def _check_separator(sep: str) -> str:
    sep = {"\\t": "\t", "tab": "\t", "space": " "}.get(sep, sep)
    if not isinstance(sep, str) or len(sep) != 1 or not sep.isascii() or sep in '"\r\n':
        raise InputError(f"sep must be one character, 'tab' or 'space', not {sep!r}")
    return sep


def _find_separator(lines: list[str], n_searched: int, wanted: Collection[str]) -> str:
    """Sniff the header and the rows just below it, since the titles above them follow no pattern."""
    pieces = re.compile(f'[{_SEPARATORS}"]')
    rows = [pieces.split(line) for line in lines[:n_searched]]
    start = find_header(rows, [piece for name in wanted for piece in pieces.split(name) if piece.strip()])
    # Quoted text says nothing about the separator, and can make the sniffer very slow.
    unquoted = re.sub(r'"[^"]*"|\'', "x", "".join(lines[start : start + 100]))
    header, *_ = sample = list(filter(str.strip, unquoted.split("\n")))
    candidates = "".join(mark for mark in _SEPARATORS if mark in header)
    if len(candidates) < 2:
        return candidates or "\t"  # A file of one column may still hold decimal commas.
    try:
        return csv.Sniffer().sniff("\n".join(sample), candidates).delimiter
    except csv.Error:
        raise InputError(
            "cannot tell what separates the columns, since the first rows differ in length; name it with --sep"
        ) from None


def _refuse_short_rows(text: IO[str], layout: _Layout, n_needed: int) -> None:
    """A row of nothing but a note is let through: no fit finds it complete."""
    lines = (" ".join(line.split()) for line in text) if layout.sep == " " else text
    reader = csv.reader(lines, delimiter=layout.sep, skipinitialspace=True)
    for row in reader:
        if len(row) < n_needed and any(map(str.strip, row)) and (len(row) > 1 or looks_numeric(row[0].strip())):
            raise InputError(
                f"line {layout.data_start + reader.line_num} has only {len(row)} of the header's {n_needed} fields; "
                "it may lack a separator or be cut off; if short rows only lack their last values, give --fill"
            )


def _refuse_swallowed_rows(frame: pd.DataFrame, layout: _Layout, row_word: str) -> None:
    """Tabs are often written with no quoting, and then a ditto mark opens a value that runs on through other rows."""
    for _, column in frame.items():
        if column.dtype.kind == "O":
            spanning = column[column.astype(str).str.contains("\n", regex=False, na=False)]
            for row, cell in spanning.items():
                if cell.count(layout.sep) >= len(layout.names) - 1 > 0:
                    raise InputError(f"a quote mark in {row_word} {row} is not closed, and takes in the row below it")


def _parse(text: IO[str], layout: _Layout, conventions: Conventions) -> Iterator[pd.DataFrame]:
    """The rows in parts, labelled as messages name them: by line, or by their count if blank lines are skipped."""
    width, sep, row_word = len(layout.names), layout.sep, conventions.row_word
    first_row = layout.data_start + 1 if row_word == "line" else 1

    def refuse(place: str) -> InputError:
        return InputError(
            f"{place} has more fields than the header's {width}; "
            f"put quotes around any value that holds {sep!r}, give a column of row names a heading, "
            "or see --sep and --skip"
        )

    # Spare columns take separators at the end of a line, and show up a row that is too long.
    try:
        with pd.read_csv(
            text,
            sep=r"\s+" if sep == " " else sep,
            decimal=conventions.usual_decimal,
            header=None,
            names=range(layout.n_fields + 1),
            index_col=False,
            na_values=[*MISSING_WORDS, *conventions.missing],
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=row_word != "line",
            low_memory=False,
            chunksize=rows_in_a_part(layout.n_fields),
        ) as reader:
            for frame in reader:
                frame.index += first_row
                if (spilled := frame.iloc[:, width:].first_valid_index()) is not None:
                    raise refuse(f"{row_word} {spilled}")
                if sep == "\t":
                    _refuse_swallowed_rows(frame, layout, row_word)
                yield frame.iloc[:, :width]
    except pd.errors.ParserError as error:
        if found := re.search(r"fields in line (\d+)", str(error)):
            raise refuse(f"line {int(found[1]) + layout.data_start}") from None
        if found := re.search(r"inside string starting at row (\d+)", str(error)):
            line = int(found[1]) + layout.data_start + 1
            raise InputError(f"cannot read the file: a quote mark in or after line {line} is not closed") from None
        raise
