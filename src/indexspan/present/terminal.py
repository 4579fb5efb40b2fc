"""Summaries as aligned plain text."""

import shutil
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from rich.cells import cell_len

from indexspan.present.cells import GAP, Cells, printable, split_wide, table_cells, wrap

if TYPE_CHECKING:
    from indexspan.present.summary import Summary, Table

_PROSE_WIDTH, _WIDTH_OFF_SCREEN, _LEAST_ROOM = 100, 120, 30


def render_summary(summary: "Summary") -> str:
    title = printable(summary.title)
    sections = [
        "\n".join([title, "=" * cell_len(title), *_facts(summary.facts)]),
        *map(render_table, summary.tables),
        "\n".join(_paragraph("- ", sentence) for sentence in summary.reading),
        "\n".join(_paragraph("Warning: ", warning) for warning in summary.warnings),
    ]
    return "\n\n".join(filter(None, sections))


def render_table(table: "Table") -> str:
    blocks = split_wide([column.on_points() for column in table_cells(table)], _screen_width())
    notes = [_paragraph("", note) for note in table.notes]
    return "\n".join([_paragraph("", table.title), "\n\n".join(_block(it, len(table.foot)) for it in blocks), *notes])


def _block(columns: Sequence[Cells], n_foot: int) -> str:
    heading, *rows = ((" " * GAP).join(row) for row in zip(*(column.padded() for column in columns), strict=True))
    if n_foot:
        rows.insert(-n_foot, "-" * cell_len(heading))
    return "\n".join(line.rstrip() for line in [heading, "-" * cell_len(heading), *rows])


def _facts(facts: Mapping[str, str]) -> list[str]:
    _, *labels = Cells("", [printable(label) for label in facts], numeric=False).padded()
    return [_paragraph(label + " " * GAP, value) for label, value in zip(labels, facts.values(), strict=True)]


def _paragraph(lead: str, text: str) -> str:
    indent = cell_len(lead)
    room = max(_LEAST_ROOM, min(_screen_width(), _PROSE_WIDTH) - indent)
    return lead + f"\n{' ' * indent}".join(wrap(text, room))


def _screen_width() -> int:
    return max(60, shutil.get_terminal_size((_WIDTH_OFF_SCREEN, 0)).columns)
