"""Checking that a text file's rows have the same fields, since pandas pads a short row without a word."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import IO

from indexspan.errors import InputError
from indexspan.inputs.numerals import looks_numeric

_QUOTED = re.compile(rb'"[^"\n]*"')
_END = "\ufffe"  # No text holds this character.


def is_regular(text: IO[str], sep: str, width: int) -> bool:
    """A quick look: whether every line plainly has `width` fields."""
    line = (sep * (width - 1) + "\n").encode()
    others = bytes(set(range(256)).difference(b'"', line))
    while block := text.read(1 << 20) + text.readline():
        marks = (block.strip("\n") + "\n").encode().translate(None, others)
        if (marks := _QUOTED.sub(b"", marks.replace(b'""', b""))) != line * (len(marks) // len(line)):
            return False
    return sep != " "


def count_fields(text: IO[str], sep: str, names: list[str], n_above: int, *, fill: bool) -> int:
    """The most fields in a row, after refusing any whose values may have shifted."""
    n_named = max((place for place, name in enumerate(names, 1) if name), default=1)
    lengths: Counter[int] = Counter()
    first_lines: dict[int, int] = {}
    spilling: dict[int, int] = {}
    ends_blank, longest = False, len(names)
    for line, row in _rows(text, sep, n_above, len(names)):
        longest = max(longest, len(row))
        # A row of nothing but a note is let through: no fit finds it complete.
        if not any(map(str.strip, row)) or (len(row) == 1 < n_named and not looks_numeric(row[0].strip())):
            continue
        if len(row) < n_named and not fill:
            raise InputError(
                f"line {line} has only {len(row)} of the header's {n_named} fields; it may lack a separator or be "
                "cut off; if short rows only lack their last values, give --fill"
            )
        if any(map(str.strip, row[len(names) :])):
            raise _too_long(line, f"the header's {len(names)}", sep)
        lengths[len(row)] += 1
        first_lines.setdefault(len(row), line)
        if any(map(str.strip, row[n_named:])):
            spilling.setdefault(len(row), line)
        ends_blank = ends_blank or (len(row) >= n_named and not row[n_named - 1].strip())
    # Where the last value may be blank, a blank extra field is as likely to be that value as a stray separator.
    usual = max(lengths, key=lengths.__getitem__, default=0)
    doubtful = [line for length, line in (first_lines if ends_blank else spilling).items() if length > usual]
    if doubtful and not fill:
        raise _too_long(min(doubtful), f"the {usual} of most rows (see --fill)", sep)
    return longest


def _too_long(line: int, than: str, sep: str) -> InputError:
    return InputError(
        f"line {line} has more fields than {than}; put quotes around any value that holds {sep!r}, "
        "give a column of row names a heading, or see --sep and --skip"
    )


def _rows(text: IO[str], sep: str, n_above: int, width: int) -> Iterator[tuple[int, list[str]]]:
    """Each row with its first line. A stray quote mark opens a value that runs on through other rows."""
    lines = (" ".join(line.split()) + "\n" for line in text) if sep == " " else text
    reader = csv.reader(chain(lines, [_END]), delimiter=sep, skipinitialspace=True)
    line = n_above + 1
    try:
        for row in reader:
            if row == [_END]:
                return
            if n_above + reader.line_num > line:
                if row[-1].endswith(_END):
                    break
                if any(_takes_in_rows(cell, sep, width) for cell in row if "\n" in cell):
                    raise InputError(f"a quote mark in line {line} is not closed, and takes in the row below it")
            yield line, row
            line = n_above + reader.line_num + 1
    except csv.Error:
        pass
    raise InputError(f"cannot read the file: a quote mark in or after line {line} is not closed")


def _takes_in_rows(cell: str, sep: str, width: int) -> bool:
    """Notes hold commas but seldom tabs, so between commas only a whole row inside a cell gives it away."""
    if sep == "\t":
        return cell.count(sep) >= width - 1 > 0
    return sep != " " and width > 2 and any(line.count(sep) == width - 1 for line in cell.split("\n")[1:-1])
