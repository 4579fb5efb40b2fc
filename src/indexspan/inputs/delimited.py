"""CSV and TSV files, as people and spreadsheets save them."""

import csv
import gzip
import io
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice, zip_longest
from typing import IO, cast

import pandas as pd

from indexspan.errors import InputError
from indexspan.inputs.census import Marks
from indexspan.inputs.encodings import find_encoding
from indexspan.inputs.fields import count_fields, is_regular
from indexspan.inputs.limits import MAX_TITLE_ROWS
from indexspan.inputs.names import Header
from indexspan.inputs.numerals import MISSING_WORDS, looks_numeric, shown_decimal_mark
from indexspan.inputs.options import Conventions, FileOptions
from indexspan.inputs.sheets import Sheet, find_header, header_text
from indexspan.inputs.source import Source, reading, rows_in_a_part

_SEPARATORS = ",;\t|"
_SEPARATOR_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
_BLOCK_BYTES = 1 << 20
_SAMPLE_CELLS = 10_000
_ADVICE = " (if the file was misread, see --encoding, --sep and --skip)"


@dataclass(frozen=True)
class _Layout:
    """`data_start` is the number of lines down to the end of the header, and `sample` the first rows below it."""

    sep: str
    names: list[str]
    data_start: int
    sample: list[list[str]]


def open_delimited(
    raw: IO[bytes], name: str, wanted: Collection[str], options: FileOptions, earlier: FileOptions | None
) -> Source:
    """Find a seekable file's encoding, separator, header and decimal mark."""
    raw.seek(0)
    binary = cast(IO[bytes], gzip.GzipFile(fileobj=raw)) if raw.read(2) == b"\x1f\x8b" else raw
    raw.seek(0)
    with reading(name):
        blocks = iter(lambda: binary.read(_BLOCK_BYTES) + binary.readline(_BLOCK_BYTES), b"")
        encoding = options.encoding or find_encoding(blocks, wanted, name, earlier.encoding if earlier else None)
    with _text(binary, encoding, name, options.skip or 0) as text:
        layout = _find_layout(text, wanted, options)
    shown = shown_decimal_mark(islice(chain(*layout.sample), _SAMPLE_CELLS))
    named = options.decimal or (earlier.decimal if earlier and shown in (None, earlier.decimal) else None)
    is_guess = not (options.encoding or encoding.startswith("utf"))
    remarks = [
        encoding.replace("_", "-") + " by its looks" * is_guess,
        _SEPARATOR_NAMES.get(layout.sep, repr(layout.sep)),
    ]
    remarks += ["decimal commas"] * ((named or shown) == ",")
    remarks += [f"header in line {layout.data_start}"] * (layout.data_start > 1)
    # In a file of one column, a blank line is the only way to write a missing value.
    row_word = "data row" if earlier and len(layout.names) > 1 else "line"
    conventions = Conventions(True, named or shown or ".", options.missing, options.keep, row_word)

    @cache
    def n_fields() -> int:
        with _text(binary, encoding, name, layout.data_start) as text:
            if layout.names[-1] and is_regular(text, layout.sep, len(layout.names)):
                return len(layout.names)
        with _text(binary, encoding, name, layout.data_start) as text:
            return count_fields(text, layout.sep, layout.names, layout.data_start, fill=bool(options.fill))

    def frames(as_text: list[int]) -> Iterator[pd.DataFrame]:
        width = n_fields()
        with _text(binary, encoding, name, layout.data_start) as text:
            yield from _parse(text, layout, width, conventions, named or shown, as_text)

    words = {j for row in layout.sample[:20] for j, cell in enumerate(row) if _is_word(cell.strip(), conventions)}
    decimals = [
        {cell.strip().partition(shown)[2] for cell in column if cell.strip()[-1:].isdigit()} if shown else set()
        for column in zip_longest(*layout.sample, fillvalue="")
    ]
    settled = frozenset(j for j, seen in enumerate(decimals) if any(len(digits) not in (0, 3) for digits in seen))
    round_thousands = {j for j, seen in enumerate(decimals) if seen == {"", "000"}}
    return Sheet(
        Header(layout.names, _ADVICE),
        frames,
        conventions,
        remarks,
        marks=Marks(bool(named), bool(shown and not named), layout.sep == ";", settled),
        text=words | round_thousands,
        keep_all=earlier is not None,
        keep_totals=bool(options.keep_totals),
    )


def _is_word(cell: str, conventions: Conventions) -> bool:
    return cell[:1].isalpha() and not conventions.is_missing(cell) and cell.lower() != "inf"


def _find_layout(text: IO[str], wanted: Collection[str], options: FileOptions) -> _Layout:
    lines = text.readlines(_BLOCK_BYTES)
    n_searched = MAX_TITLE_ROWS + 1 if options.skip is None else 1 + _count_blank(lines)
    sep = _find_separator(lines, n_searched, wanted) if options.sep is None else _check_separator(options.sep)
    reader = csv.reader(chain(lines, text), delimiter=sep, skipinitialspace=True)
    records = [(reader.line_num, row) for row in islice(reader, min(n_searched, len(lines)))]
    position = find_header([row for _, row in records], wanted)
    n_lines, names = records[position]
    below = [row for _, row in records[position + 1 :]] + list(islice(reader, _SAMPLE_CELLS // max(len(names), 1) + 2))
    return _Layout(sep, list(map(header_text, names)), (options.skip or 0) + n_lines, below)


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


def _parse(
    text: IO[str], layout: _Layout, n_fields: int, conventions: Conventions, decimal: str | None, as_text: list[int]
) -> Iterator[pd.DataFrame]:
    """The rows in parts, labelled as messages name them: by line, or by their count if blank lines are skipped."""
    # The commonest words only, for speed. Any other makes its column text, which is read just as well.
    words = (*MISSING_WORDS, *conventions.missing)
    blanks = [word for word in words if not re.fullmatch(r"\.[a-z]", word) and not looks_numeric(word)]
    texts = {position for position in as_text if position < n_fields}
    with pd.read_csv(
        text,
        sep=r"\s+" if layout.sep == " " else layout.sep,
        # While the mark is unknown, a cell that has one stays text.
        decimal=decimal or "\x01",
        header=None,
        names=range(n_fields),
        index_col=False,
        dtype=dict.fromkeys(texts, object),
        na_values={position: [""] if position in texts else blanks for position in range(n_fields)}
        if texts
        else blanks,
        keep_default_na=False,
        skipinitialspace=True,
        skip_blank_lines=conventions.row_word != "line",
        low_memory=False,
        chunksize=rows_in_a_part(n_fields),
    ) as reader:
        for frame in reader:
            frame.index += layout.data_start + 1 if conventions.row_word == "line" else 1
            yield frame.iloc[:, : len(layout.names)]
