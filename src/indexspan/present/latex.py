"""Summaries as LaTeX with booktabs rules."""

import re
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING

from indexspan.present.cells import Cells, printable, split_wide, table_cells, total_width

if TYPE_CHECKING:
    from indexspan.present.summary import Summary, Table

# In characters: the text of the standard article class, and a page with margins of an inch.
_TEXT_WIDTH, _PAGE_WIDTH = 68, 96
_PAGE_ROWS = 38

_SYMBOLS = (
    "αalpha βbeta γgamma δdelta εvarepsilon ζzeta ηeta θtheta ιiota κkappa λlambda μmu νnu ξxi πpi ρrho σsigma τtau "
    "υupsilon φvarphi χchi ψpsi ωomega ΓGamma ΔDelta ΘTheta ΛLambda ΠPi ΣSigma ΦPhi ΨPsi ΩOmega "
    "×times ±pm ≤leq ≥geq ≠neq ≈approx ∞infty ·cdot →rightarrow √surd ~sim"
)
_MATHEMATICS = (
    {entry[0]: f"\\{entry[1:]}" for entry in _SYMBOLS.split()}
    | {sign: f"_{digit}" for digit, sign in enumerate("₀₁₂₃₄₅₆₇₈₉")}
    | {sign: f"^{digit}" for digit, sign in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")}
    | {"−": "-", "′": "'"}
)
_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "#$%&_{}"}
    | {sign: f"${{{command}}}$" for sign, command in _MATHEMATICS.items()}
    # At the start of a row, a bare bracket or star would be read as an argument of the line break before it.
    | {sign: f"{{{sign}}}" for sign in "[]*`"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", '"': r"\texttt{\char34}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def render_summary(summary: "Summary") -> str:
    sections = [
        rf"\subsection*{{{_escape(summary.title)}}}",
        "\\\\\n".join(rf"\textbf{{{_escape(label)}:}} {_escape(value)}" for label, value in summary.facts.items()),
        *(rf"\medskip\noindent {_escape(sentence)}" for sentence in summary.reading),
        *(rf"\medskip\noindent\textbf{{Warning:}} {_escape(warning)}" for warning in summary.warnings),
        *(part for table in summary.tables for part in _floats(table)),
    ]
    return _with_packages("\n\n".join(filter(None, sections)))


def render_table(table: "Table") -> str:
    return _with_packages("\n\n".join(_floats(table)))


def _with_packages(body: str) -> str:
    korean = any(unicodedata.name(letter, "").startswith("HANGUL") for letter in set(body))
    return f"% Needs \\usepackage{{booktabs{',kotex' if korean else ''}}}\n{body}\n"


def _floats(table: "Table") -> list[str]:
    """One float, or several where the table is wider or longer than a page."""
    columns = table_cells(table)
    tabulars = [
        _tabular(block, slice(start, start + _PAGE_ROWS), len(table.foot))
        for block in split_wide(columns, _PAGE_WIDTH)
        for start in range(0, max(1, len(columns[0].values)), _PAGE_ROWS)
    ]
    if table.notes:
        notes = " ".join(map(_escape, table.notes))
        tabulars[-1] += f"\n\n\\smallskip\\parbox{{\\linewidth}}{{\\footnotesize {notes}}}"
    title = _escape(table.title)
    return [
        f"\\begin{{table}}[!htbp]\n\\centering\n\\caption{{{title}{' (continued)' if place else ''}}}\n"
        f"\\smallskip\\small\n{tabular}\n\\end{{table}}"
        for place, tabular in enumerate(tabulars)
    ]


def _tabular(columns: Sequence[Cells], rows: slice, n_foot: int) -> str:
    escaped = [
        Cells(_escape(cells.heading), [*map(_number if cells.numeric else _escape, cells.values[rows])], cells.numeric)
        for cells in columns
    ]
    heading, *body = (" & ".join(row) + r" \\" for row in zip(*(cells.padded() for cells in escaped), strict=True))
    if n_foot and 0 < (place := len(columns[0].values) - n_foot - rows.start) < len(body):
        body.insert(place, r"\midrule")
    alignment = "".join("r" if cells.numeric else "l" for cells in columns)
    lines = [r"\toprule", heading, r"\midrule", *body, r"\bottomrule"]
    tabular = "\n".join([rf"\begin{{tabular}}{{{alignment}}}", *lines, r"\end{tabular}"])
    # The box keeps a wide table centred, reaching equally into both margins.
    return tabular if total_width(columns) <= _TEXT_WIDTH else f"\\makebox[\\linewidth]{{%\n{tabular}}}"


def _number(cell: str) -> str:
    """
    >>> print(_number("-1.250e-09"))
    $-1.250 \\times 10^{-9}$
    """
    powered = re.sub(r"e([-+]\d+)", lambda match: rf" \times 10^{{{int(match[1])}}}", cell)
    spelt = powered.replace("%", r"\%").replace(",", "{,}").replace("inf", r"\infty").replace("<", "{<}")
    # Stars hang into the gap, so that the digits stay in line.
    number, stars = spelt.rstrip("*"), "*" * cell.count("*")
    return (
        cell
        if cell.isalpha() and cell != "inf"
        else f"${number}$" * bool(cell) + rf"\rlap{{$^{{{stars}}}$}}" * bool(stars)
    )


def _escape(text: str) -> str:
    return re.sub("-(?=-)", "-{}", printable(text).translate(_ESCAPES))
