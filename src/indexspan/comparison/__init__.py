"""Fitted models side by side: whether each predicts better than the plain model, and the table for a paper."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from indexspan.comparison.baseline import Baseline
from indexspan.comparison.coefficients import on_one_scale
from indexspan.comparison.entries import Entry, as_scored, common_family, common_response, read_entries
from indexspan.comparison.errors import Scoring, cross_validate, error_reading, error_table
from indexspan.comparison.folds import assign_folds, independent_units
from indexspan.comparison.tables import effects_side_by_side, side_by_side
from indexspan.errors import InputError, require_choice, require_count, require_seed
from indexspan.families import FAMILIES
from indexspan.inference.estimates import Estimates
from indexspan.models.single_index.model import IndexModel
from indexspan.models.single_index.report import coefficients
from indexspan.present.summary import Summary, Table


@dataclass(frozen=True, repr=False)
class Comparison(Summary):
    """A `Summary` with the tables "errors" and, for index models, "effects", "coefficients" and "linear"."""

    def to_frame(self) -> pd.DataFrame:
        """A row for each model: the columns of the table of errors, then `coef[name]` and `std_error[name]`."""
        frame = self.table("errors").to_frame()
        parts = [pd.DataFrame(self.record.get(key, {})).T.add_prefix(f"{key}[") for key in ("coef", "std_error")]
        return frame.join([part.add_suffix("]") for part in parts if not part.empty])


def compare(
    models: Iterable[Any] | Mapping[str, Any],
    *,
    normalize: str | int | None = None,
    cv: int = 10,
    baseline: bool = True,
    random_state: int | None = 0,
) -> Comparison:
    """Set models of the same response and rows side by side.

    Each model is refitted from scratch on every fold, bandwidths and all. The folds keep clusters together or,
    without clusters, repeated rows, and they do not depend on the order of the rows.

    Parameters
    ----------
    models : list or dict of estimators
        Fitted index models, or models of several responses, whose predictors may differ. A dict's keys name them.
        Any other scikit-learn estimator is refitted on the columns of the first of those.
    normalize : "std", "unit", or a column's name or position, optional
        The scale on which index coefficients are shown, whatever each model's own; "std" by default. A position
        is one in the first index model. It is an error where no model has an index.
    cv : int
        The number of folds.
    baseline : bool
        Whether to add the plain generalised linear model on the first model's columns.
    random_state : int or None
        The seed of the folds.

    Returns
    -------
    Comparison
        Prints and exports like a model's summary, and has `to_frame()`. The error is the family's loss (squared
        error, log loss or Poisson deviance), under the first model's sample weights.
    """
    require_count("cv", cv, 2)
    require_choice("baseline", baseline, (False, True))
    require_seed(random_state)
    entries = read_entries(models)
    own = [entry for entry in entries if entry.is_own]
    first, binary = own[0].sample, any(entry.model._response_kind == "binary" for entry in own)
    y, units, family = common_response(own, binary), independent_units(own), common_family(own)
    folds = assign_folds(own, y, units, cv, random_state)
    indices = [entry for entry in own if isinstance(entry.model, IndexModel)]
    if normalize is not None and not indices:
        raise InputError("normalize applies to single-index models, and none of these models is one")
    on_index, rule = on_one_scale(indices, "std" if normalize is None else normalize) if indices else ({}, "")
    if baseline:
        plain = Baseline(family)
        name = plain.name + " (baseline)" * any(entry.name == plain.name for entry in entries)
        entries.append(Entry(name, plain, replace(first, y=as_scored(first.y, first, binary).reshape(first.y.shape))))

    scoring = Scoring(family, y, np.ones(len(y)) if first.weights is None else first.weights, binary)
    losses, failures = cross_validate(entries, scoring, folds)
    errors = error_table([entry.name for entry in entries], losses, scoring, units, baseline)
    together = ", with clusters kept together" if any(entry.sample.clusters is not None for entry in own) else ""
    responses = ", ".join(first.schema.responses[:8]) + ", …" * (y.shape[1] > 8)
    facts = {
        "Response" + "s" * (y.shape[1] > 1): responses + "".join(f" ({it})" for it in first.schema.classes[1:]),
        "Rows": f"{len(y):,}" + ", weighted" * (first.weights is not None),
        "Cross-validation": f"{cv} folds{together}",
    }
    tables, record = [errors], {"n_rows": len(y), "loss": scoring.name}
    if indices:
        facts["Normalisation"] = rule
        tables += _estimate_tables(entries, on_index, rule, errors)
        record |= {key: _by_model(on_index, part) for key, part in (("coef", "estimate"), ("std_error", "std_error"))}
    warnings = [
        *failures,
        *(handicap for entry in entries for handicap in entry.handicaps),
        *(f"{entry.name}: {warning}" for entry in own for warning in entry.model.summary().warnings),
    ]
    return Comparison("Comparison of models", facts, tables, error_reading(errors, baseline), warnings, record)


def _estimate_tables(
    entries: Sequence[Entry], on_index: Mapping[str, Estimates], rule: str, errors: Table
) -> list[Table]:
    effects, linear, scales = {}, {}, set()
    for entry in entries:
        if isinstance(entry.model, Baseline):
            effects[entry.name] = entry.model.effects(entry.sample)
        elif entry.name in on_index:
            fit, effects[entry.name] = entry.model.result_.fit, entry.model._effects()
            if len(fit.linear_columns):
                linear[entry.name] = coefficients(fit, entry.sample.schema).take(fit.linear_columns)
                scales.add(FAMILIES[fit.link.family].scale or "response's")
    schema = next(entry.sample.schema for entry in entries if entry.name in on_index)
    tables = [
        effects_side_by_side(effects, errors, schema),
        side_by_side("coefficients", "Index coefficients", on_index, errors, schema, [f"{rule[0].upper()}{rule[1:]}."]),
    ]
    if linear:
        note = f"On the {' or the '.join(sorted(scales))} scale."
        tables.append(side_by_side("linear", "Linear coefficients", linear, errors, schema, [note]))
    return tables


def _by_model(estimates: Mapping[str, Estimates], part: str) -> dict[str, dict[str, float]]:
    return {name: dict(zip(it.names, getattr(it, part).tolist(), strict=True)) for name, it in estimates.items()}
