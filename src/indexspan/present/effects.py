"""Marginal effects and adjusted predictions as a table, a sentence and plots."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from indexspan.errors import quote_names
from indexspan.inference.effects import Effects
from indexspan.present.panels import Chart, Intervals, Line
from indexspan.present.summary import Column, Style, Table

if TYPE_CHECKING:
    import pandas as pd

_PRINTED: dict[str, tuple[str, Style]] = {
    "estimate": ("estimate", "number"),
    "std_error": ("std. error", "number"),
    "z": ("z", "statistic"),
    "p_value": ("p", "p_value"),
    "lower": ("95% lower", "number"),
    "upper": ("95% upper", "number"),
    "step": ("step", "step"),
}


def effects_table(effects: Effects, notes: tuple[str, ...] = ()) -> Table:
    table = Table.of_estimates("effects", "Average marginal effects", effects)
    if effects.steps is None:
        return table
    key = ["A slope is a derivative, per unit. Any other effect is that of the step shown."] * bool(effects.steps.any())
    columns = [*table.columns, Column("step", "step", effects.steps, "step")]
    return replace(table, columns=columns, notes=(*key, *effects.notes, *notes))


def margins_table(frame: "pd.DataFrame", title: str) -> Table:
    """A frame of marginal effects or adjusted predictions at the level 95%, with its index spelt out."""
    first, *others = (
        (name or "", [f"{it:.6g}" if isinstance(it, float) else str(it) for it in frame.index.get_level_values(k)])
        for k, name in enumerate(frame.index.names)
    )
    columns = [Column(name, name, labels, "text") for name, labels in others]
    for key, values in frame.items():
        heading, style = _PRINTED[str(key)]
        columns.append(Column(str(key), heading, values.to_numpy(), style))
    return Table("margins", title, *first, columns)


def effects_reading(effects: Effects, outcome: str) -> list[str]:
    """Only what the table of effects shows."""
    p_value, names = effects.p_value, effects.names
    clear = [int(k) for k in np.argsort(-np.abs(np.nan_to_num(effects.z)), kind="stable") if p_value[k] < 0.05]
    if not clear:
        return ["No average marginal effect is significant at 5%."] * bool(np.isfinite(p_value).any())
    moves = ", and ".join(
        f"{verb} with {quote_names(listed)}"
        for verb, sign in (("rises", 1), ("falls", -1))
        if (listed := [names[k] for k in clear if sign * effects.estimate[k] > 0])
    )
    k, (lower, upper) = clear[0], effects.interval(0.95)
    step = None if effects.steps is None else effects.steps[k]
    size = "" if step is None or names[k].endswith("]") else f" for a step of {step:g}" if step else " per unit"
    sentences = [
        f"On average, and with the other variables held fixed, {outcome} {moves}.",
        f"The clearest effect is that of {names[k]!r}: {_rounded(effects.estimate[k])}{size} "
        f"(95% interval {_rounded(lower[k])} to {_rounded(upper[k])}).",
    ]
    if unclear := [name for name, p in zip(names, p_value, strict=True) if p >= 0.05]:
        sentences.append(f"The average effect is not significant at 5% for {quote_names(unclear)}.")
    return sentences


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:#.3g}"


def effect_intervals(effects: Effects, label: str) -> Intervals:
    """All in the response's units: a slope is shown for about one standard deviation of its variable."""
    assert effects.steps is not None
    assert effects.spans is not None
    spans = np.array([float(f"{span:.2g}") for span in effects.spans])
    names = [
        name if name.endswith("]") else f"{name} (+{step or span:,.10g})"
        for name, step, span in zip(effects.names, effects.steps, spans, strict=True)
    ]
    lower, upper = effects.interval(0.95)
    title, x_label = "Average marginal effects, with 95% intervals", f"change in {label} for the step shown"
    return Intervals(title, x_label, names, effects.estimate * spans, (lower * spans, upper * spans))


def prediction_chart(frame: "pd.DataFrame", label: str, are_levels: bool) -> Chart:
    """Along the first level of the frame's index, with a line for each combination of the others."""
    variable, *others = frame.index.names
    values = frame.index.unique(0)
    parts = frame.groupby(level=others if others[1:] else others[0], sort=False) if others else [((), frame)]
    lines = []
    for key, part in parts:
        along = part.index.get_level_values(0)
        name = ", ".join(
            f"{it} = " * (it != "response") + str(value)
            for it, value in zip(others, key if isinstance(key, tuple) else [key], strict=True)
        )
        x = values.get_indexer(along) if are_levels else along.to_numpy(float)
        band = part["lower"].to_numpy(), part["upper"].to_numpy()
        lines.append(Line(x * 1.0, part["estimate"].to_numpy(), name, band, markers=are_levels, joined=not are_levels))
    ticks = [str(value) for value in values] if are_levels else None
    # A legend avoids lines but not bars, so it is given room above them.
    low, high = frame["lower"].min(), frame["upper"].max()
    room = (low - 0.05 * (high - low), high + (0.05 + 0.13 * len(lines)) * (high - low))
    y_range = room if are_levels and others and low < high else None
    return Chart(
        "Adjusted predictions, with 95% intervals", str(variable), label, lines, x_ticks=ticks, y_range=y_range
    )
