"""The usual table of several models: a column each, with standard errors in brackets."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from indexspan.errors import quote_names
from indexspan.inference.effects import Effects
from indexspan.inference.estimates import Estimates
from indexspan.inputs.sample import Schema
from indexspan.models.single_index.report import outcome
from indexspan.present.cells import STAR_LEVELS
from indexspan.present.summary import Column, Table


def side_by_side(
    key: str, title: str, models: Mapping[str, Estimates], errors: Table, schema: Schema, notes: Sequence[str]
) -> Table:
    """A blank marks what a model does not have."""
    labels = list(dict.fromkeys(label for found in models.values() for label in found.names))
    columns = []
    for name, found in models.items():
        parts = (found.estimate, found.std_error, found.p_value)
        estimate, std_error, p_value = (pd.Series(it, found.names).reindex(labels).to_numpy() for it in parts)
        columns.append(Column(name, name, estimate, errors=std_error, p_values=p_value))
    loss, scores = errors.columns[0].heading, errors.to_frame().loc[list(models)]
    foot = {
        "Rows": np.full(len(models), float(schema.n_rows)),
        f"Cross-validated {loss}": scores["cv_error"].to_numpy(),
    }
    kind = f"Standard errors, in {schema.n_clusters:,} clusters," if schema.n_clusters else "Robust standard errors"
    stars = ", ".join(f"{'*' * count} p < {level}" for count, level in enumerate(STAR_LEVELS, start=1))
    if any(np.isnan(found.std_error).any() for found in models.values()):
        notes = ["None is given where the data cannot support one.", *notes]
    return Table(key, title, "", labels, columns, [f"{kind} are in brackets. {stars}.", *notes], foot)


def effects_side_by_side(models: Mapping[str, Effects], errors: Table, schema: Schema) -> Table:
    """A row holds effects of one step, which its label gives unless it is a unit in every model."""
    steps: dict[str, set[float]] = {}
    for found in models.values():
        for name, step in _steps(found):
            steps.setdefault(name, set()).add(step)

    def label(name: str, step: float) -> str:
        return f"{name} (+{step:g})" if step and steps[name] != {1} else name

    labelled = {name: replace(it, names=tuple(label(*pair) for pair in _steps(it))) for name, it in models.items()}
    by_one = [name for name, sizes in steps.items() if sizes == {1} and not name.endswith("]")]
    notes = [f"Effects are derivatives, but for {quote_names(by_one, most=30)} the change from a rise of 1."] * bool(
        by_one
    )
    notes += dict.fromkeys(note for found in models.values() for note in found.notes)
    return side_by_side("effects", f"Average marginal effects on {outcome(schema)}", labelled, errors, schema, notes)


def _steps(effects: Effects) -> list[tuple[str, float]]:
    assert effects.steps is not None
    return list(zip(effects.names, effects.steps.tolist(), strict=True))
