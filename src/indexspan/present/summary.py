"""A fit's summary as data. One object feeds the terminal, the notebook, LaTeX, Markdown, JSON and the report."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from indexspan.errors import require_choice
from indexspan.inference.estimates import Estimates
from indexspan.numerics.arrays import Floats
from indexspan.present import latex, markdown, records, terminal, webpage

if TYPE_CHECKING:
    import pandas as pd

Style = Literal["number", "fixed", "statistic", "count", "p_value", "percent", "step", "text"]


@dataclass(frozen=True)
class Column:
    """`key` names the column in frames and JSON, `heading` in print.

    A "number" keeps at least three significant digits at any scale. Values without units read better as "fixed"
    (three decimals: loadings, correlations) or "statistic" (two). A "percent" holds a share of 1, and a "step" of 0
    is a slope. Any `errors` are printed in brackets under the values, which have stars for their `p_values`.
    """

    key: str
    heading: str
    values: Sequence[float] | Sequence[str] | Floats
    style: Style = "number"
    errors: Floats | None = None
    p_values: Floats | None = None


@dataclass(frozen=True, repr=False)
class Table:
    """Labelled rows under `title`; `key` names the table in JSON. NaN prints as a blank.

    In print, the `foot` adds rows with a number for each column, and the `notes` go below.
    """

    key: str
    title: str
    label_heading: str
    labels: Sequence[str]
    columns: Sequence[Column]
    notes: Sequence[str] = ()
    foot: Mapping[str, Floats] = field(default_factory=dict)

    @classmethod
    def of_estimates(cls, key: str, title: str, estimates: Estimates, level: float = 0.95) -> "Table":
        lower, upper = estimates.interval(level)
        columns = (
            Column("estimate", "estimate", estimates.estimate),
            Column("std_error", "std. error", estimates.std_error),
            Column("z", "z", estimates.z, "statistic"),
            Column("p_value", "p", estimates.p_value, "p_value"),
            Column("lower", f"{100 * level:g}% lower", lower),
            Column("upper", f"{100 * level:g}% upper", upper),
        )
        return cls(key, title, "", estimates.names, columns)

    def __repr__(self) -> str:
        return terminal.render_table(self)

    def _repr_html_(self) -> str:
        return webpage.render("table", table=self)

    def to_html(self) -> str:
        """A fragment of HTML with its own style."""
        return self._repr_html_()

    def to_markdown(self) -> str:
        """A pipe table under its title."""
        return markdown.render_table(self)

    def to_latex(self) -> str:
        """A `table` environment for the booktabs package."""
        return latex.render_table(self)

    def to_frame(self) -> "pd.DataFrame":
        """The unrounded values, with the labels as the index and the columns' keys as names."""
        import pandas as pd

        index = pd.Index(self.labels, name=self.label_heading or None)
        return pd.DataFrame(records.values_by_key(self), index=index)


@dataclass(frozen=True, repr=False)
class Summary:
    """What a fit found.

    `facts` are short labelled values for the heading, `reading` is the result in plain sentences, `warnings`
    are reasons to distrust it, and `record` holds the machine-readable headline values of `to_dict`.
    """

    title: str
    facts: Mapping[str, str]
    tables: Sequence[Table]
    reading: Sequence[str] = ()
    warnings: Sequence[str] = ()
    record: Mapping[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        return terminal.render_summary(self)

    def _repr_html_(self) -> str:
        return webpage.render("summary", summary=self)

    def table(self, key: str) -> Table:
        """The table with this key, to print or export on its own."""
        tables = {table.key: table for table in self.tables}
        require_choice("key", key, tables)
        return tables[key]

    def to_dict(self) -> dict[str, Any]:
        """The keys of `record`, then `title`, `facts`, `tables`, `notes`, `reading` and `warnings`, as plain types.

        Values are unrounded, and those that are not finite are None. `tables` maps each table's key to its rows.
        """
        return records.summary_record(self)

    def to_json(self) -> str:
        """`to_dict` as strict JSON."""
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)

    def to_html(self) -> str:
        """The whole summary as a fragment of HTML with its own style."""
        return self._repr_html_()

    def to_markdown(self) -> str:
        """The whole summary as Markdown with pipe tables."""
        return markdown.render_summary(self)

    def to_latex(self) -> str:
        """The whole summary as LaTeX, to include in a document that loads the booktabs package."""
        return latex.render_summary(self)
