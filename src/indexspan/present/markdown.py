"""Summaries as Markdown with pipe tables."""

import html
import re
from typing import TYPE_CHECKING

from indexspan.present.cells import Cells, printable, table_cells

if TYPE_CHECKING:
    from indexspan.present.summary import Summary, Table

# An underscore inside a word and a tilde between spaces mean nothing, so `wind_speed ~ x` stays easy to read.
_MARKUP = re.compile(r"[\\`*\[\]|$#]|(?<![^\W_])_|_(?![^\W_])|(?<! )~|~(?! )")
_LIST_MARK = re.compile(r"^( *\d*)([-+.)])(?= |$)")


def render_summary(summary: "Summary") -> str:
    sections = [
        f"## {_escape(summary.title)}",
        "\n".join(f"- **{_escape(label)}:** {_escape(value)}" for label, value in summary.facts.items()),
        *map(render_table, summary.tables),
        "\n".join(f"- {_escape(sentence)}" for sentence in summary.reading),
        *(f"> **Warning:** {_escape(warning)}" for warning in summary.warnings),
    ]
    return "\n\n".join(filter(None, sections))


def render_table(table: "Table") -> str:
    columns = map(_column, table_cells(table))
    rows = (f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))
    return "\n".join([f"**{_escape(table.title)}**", "", *rows, *(f"\n{_escape(note)}" for note in table.notes)])


def _column(cells: Cells) -> list[str]:
    values = (
        [value.replace("*", r"\*") for value in cells.values]
        if cells.numeric
        else [_escape(value) for value in cells.values]
    )
    escaped = Cells(_escape(cells.heading), values, cells.numeric)
    heading, *rows = escaped.padded()
    dashes = "-" * max(1, escaped.width - 1)
    return [heading, f"{dashes}:" if cells.numeric else f":{dashes}", *rows]


def _escape(text: str) -> str:
    inline = _MARKUP.sub(r"\\\g<0>", html.escape(printable(text), quote=False))
    return _LIST_MARK.sub(r"\1\\\2", inline)
