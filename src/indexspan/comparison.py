"""Fitted models side by side: their coefficients on one scale, and their cross-validated errors."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from indexspan.errors import InputError, quote_names, require_count, require_seed
from indexspan.estimator import Estimator
from indexspan.index.normalisation import Normalisation
from indexspan.index.preparation import prepare
from indexspan.index.rows import in_blocks
from indexspan.inference.estimates import Estimates
from indexspan.inputs.sample import Sample
from indexspan.models.single_index.model import IndexModel
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.fingerprints import fingerprints
from indexspan.numerics.pair_layout import shuffle_by_content
from indexspan.present.progress import track
from indexspan.present.summary import Column, Summary, Table

_CLEAR_GAP = 2.0


@dataclass(frozen=True, repr=False)
class Comparison(Summary):
    """A `Summary` with the tables "errors" and, for index models, "coefficients"."""

    def to_frame(self) -> pd.DataFrame:
        """A row for each model: the columns of the table of errors, then `coef[name]` and `std_error[name]`."""
        frame = self.table("errors").to_frame()
        parts = [pd.DataFrame(self.record.get(key, {})).T.add_prefix(f"{key}[") for key in ("coef", "std_error")]
        return frame.join([part.add_suffix("]") for part in parts if not part.empty])


@dataclass(frozen=True)
class _Entry:
    name: str
    model: Estimator[Any]
    sample: Sample


def compare(
    models: Iterable[Any] | Mapping[str, Any],
    *,
    normalize: str | int | None = None,
    cv: int = 10,
    random_state: int | None = 0,
) -> Comparison:
    """Set models of the same response and rows side by side.

    Each model is refitted from scratch on every fold, bandwidths and all. The folds keep clusters together or,
    without clusters, repeated rows, and they do not depend on the order of the rows.

    Parameters
    ----------
    models : list or dict of fitted estimators
        Index models, or models of several responses. A dict's keys name them. Their predictors may differ.
    normalize : "std", "unit", or a column's name or position, optional
        The scale on which index coefficients are shown, whatever each model's own; "std" by default. A position
        is one in the first index model. It is an error where no model has an index.
    cv : int
        The number of folds.
    random_state : int or None
        The seed of the folds.

    Returns
    -------
    Comparison
        Prints and exports like a model's summary, and has `to_frame()`. The error is the mean squared error (for
        a binary response, the Brier score), under the first model's sample weights.
    """
    require_count("cv", cv, 2)
    require_seed(random_state)
    entries = _read_entries(models)
    y, units = _common_response(entries), _independent_units(entries)
    folds = _assign_folds(entries, y, units, cv, random_state)
    first = entries[0].sample
    indices = [entry for entry in entries if isinstance(entry.model, IndexModel)]
    if normalize is not None and not indices:
        raise InputError("normalize applies to single-index models, and none of these models is one")
    coefficients, rule = _on_one_scale(indices, "std" if normalize is None else normalize) if indices else ({}, "")
    weights = np.ones(len(y)) if first.weights is None else first.weights
    losses, failures = _cross_validate(entries, y, folds)
    errors = _error_table([entry.name for entry in entries], losses, y, weights / weights.sum(), units)

    together = ", with clusters kept together" if any(entry.sample.clusters is not None for entry in entries) else ""
    facts = {
        "Response" + "s" * (y.shape[1] > 1): ", ".join(first.schema.responses[:8]) + ", …" * (y.shape[1] > 8),
        "Rows": f"{len(y):,}" + ", weighted" * (first.weights is not None),
        "Cross-validation": f"{cv} folds{together}",
    }
    tables, record = [errors], {"n_rows": len(y)}
    if coefficients:
        facts["Normalisation"] = rule
        tables.insert(0, _coefficient_table(coefficients))
        record |= _coefficient_record(coefficients)
    own = [f"{entry.name}: {warning}" for entry in entries for warning in entry.model.summary().warnings]
    return Comparison("Comparison of models", facts, tables, _reading(errors), [*failures, *own], record)


def _read_entries(models: Any) -> list[_Entry]:
    if isinstance(models, Estimator | str) or not isinstance(models, Iterable):
        raise InputError(f"compare takes a list or a dict of fitted models, not a {type(models).__name__}")
    listed = list(models.values() if isinstance(models, Mapping) else models)
    if not listed:
        raise InputError("compare needs at least one model")
    if strangers := [type(model).__name__ for model in listed if not isinstance(model, Estimator)]:
        raise InputError(f"compare takes indexspan's own estimators, not {quote_names(strangers)}")
    samples = [model.training_sample("a comparison") for model in listed]
    names = (
        [str(key) for key in models] if isinstance(models, Mapping) else [m.summary().record["method"] for m in listed]
    )
    names = [name + f" ({names[:k].count(name) + 1})" * (names.count(name) > 1) for k, name in enumerate(names)]
    return [_Entry(*parts) for parts in zip(names, listed, samples, strict=True)]


def _common_response(entries: Sequence[_Entry]) -> Floats:
    """The responses (n, r). Beside a classifier, a regressor's two values are recoded as 0 and 1."""
    binary = any(entry.model.response_kind == "binary" for entry in entries)
    first, *others = (_as_scored(entry.sample.y, entry.sample, binary) for entry in entries)
    for entry, y in zip(entries[1:], others, strict=True):
        pair = f"{entries[0].name!r} and {entry.name!r}"
        if len(y) != len(first):
            raise InputError(
                f"{pair} were fitted to {len(first):,} and {len(y):,} rows; fit both to the same complete rows"
            )
        if not np.array_equal(y, first):
            raise InputError(f"{pair} were fitted to different responses, or to rows in different orders")
    return first


def _as_scored(values: Floats, sample: Sample, binary: bool) -> Floats:
    return ((values - sample.y.min()) / np.ptp(sample.y) if binary else values).reshape(len(values), -1)


def _independent_units(entries: Sequence[_Entry]) -> Ints:
    """A code for each row: its cluster or, without clusters, one that it shares with any exact copies."""
    clustered = [(entry.name, entry.sample.clusters) for entry in entries if entry.sample.clusters is not None]
    if not clustered:
        rows = np.column_stack([entries[0].sample.y, *(entry.sample.x for entry in entries)])
        return np.unique(fingerprints(rows), return_inverse=True)[1]
    (first_name, first), *others = clustered
    for name, clusters in others:
        if not np.array_equal(pd.factorize(clusters)[0], pd.factorize(first)[0]):
            raise InputError(f"{first_name!r} and {name!r} have different clusters, so no folds suit both")
    return first


def _assign_folds(entries: Sequence[_Entry], y: Floats, units: Ints, cv: int, seed: int | None) -> Ints:
    if cv > units.max() + 1:
        raise InputError(f"cv={cv} asks for more folds than the {units.max() + 1} clusters or distinct rows")
    rows = np.column_stack([y, *(entry.sample.x for entry in entries)])
    spreads = rows.std(axis=0)
    order = shuffle_by_content((rows - rows.mean(axis=0)) / np.where(spreads > 0, spreads, 1), seed)
    folds = np.empty_like(units)
    folds[order] = pd.factorize(units[order])[0] % cv
    return folds


def _cross_validate(entries: Sequence[_Entry], y: Floats, folds: Ints) -> tuple[Floats, list[str]]:
    """Each model's held-out squared error in each row, and why any model has none."""
    binary = any(entry.model.response_kind == "binary" for entry in entries)
    losses, failures = np.empty((len(entries), len(y))), {}
    fits = [(k, fold) for k in range(len(entries)) for fold in range(folds.max() + 1)]
    for k, fold in track(fits, len(fits), "Cross-validating"):
        entry, held_out = entries[k], folds == fold
        if k in failures:
            continue
        try:
            predictions = _as_scored(_predict_held_out(entry, held_out), entry.sample, binary)
            losses[k, held_out] = np.mean((y[held_out] - predictions) ** 2, axis=1)
        except InputError as error:
            losses[k], failures[k] = np.nan, f"{entry.name} has no error, as it could not be fitted to a fold: {error}."
    return losses, list(failures.values())


def _predict_held_out(entry: _Entry, held_out: np.ndarray) -> Floats:
    model = clone(entry.model).fit_sample(entry.sample.take(np.flatnonzero(~held_out)))
    x, offset = entry.sample.x[held_out], entry.sample.offset
    if isinstance(model, IndexModel):
        return model.result_.fit.mean(x, None if offset is None else offset[held_out])
    # The held-out rows are encoded already, so the model is told to expect a plain array.
    model.restore_state(replace(model.schema_, design=None, by_name=False), model.result_)
    return model.predict(x)


def _error_table(names: Sequence[str], losses: Floats, y: Floats, shares: Floats, units: Ints) -> Table:
    errors = losses @ shares
    best = np.argmin(np.nan_to_num(errors, nan=np.inf))
    gaps = errors - errors[best]
    # The same rows score every model, so a gap is far better known than either error.
    totals = [np.bincount(units, shares * (loss - losses[best] - gap)) for loss, gap in zip(losses, gaps, strict=True)]
    gap_errors = np.linalg.norm(totals, axis=1) * np.sqrt((units.max() + 1) / units.max())
    gap_errors[best] = np.nan
    columns = (
        Column("cv_error", "mean squared error", errors),
        Column("r_squared", "R²", 1 - errors / np.mean(shares @ (y - shares @ y) ** 2), "fixed"),
        Column("gap", "gap to the best", gaps),
        Column("gap_std_error", "std. error", gap_errors),
    )
    return Table("errors", "Cross-validated error", "model", names, columns)


def _reading(errors: Table) -> list[str]:
    scored = errors.to_frame().dropna(subset="cv_error").sort_values("gap", kind="stable")
    if len(scored) < 2:
        return []
    best, rest = scored.index[0], scored.iloc[1:]
    clear = rest["gap"] > _CLEAR_GAP * rest["gap_std_error"]
    sentences = [f"{best!r} has the lowest cross-validated error."]
    if clear.any():
        sentences.append(f"It predicts clearly better than {quote_names(rest.index[clear])}.")
    if not clear.all():
        sentences.append(f"Its lead over {quote_names(rest.index[~clear])} is within two standard errors.")
    return sentences


def _on_one_scale(entries: Sequence[_Entry], normalize: str | int) -> tuple[dict[str, Estimates], str]:
    """Each model's index coefficients, normalised alike and pointing the same way, and the rule in words."""
    coefficients, reference = {}, None
    if not isinstance(normalize, str):
        normalize = entries[0].sample.schema.predictors[_normalising_column(entries[0], normalize)]
    for entry in entries:
        sample, fit, schema = entry.sample, entry.model.result_.fit, entry.sample.schema
        rule = normalize if normalize in ("std", "unit") else _normalising_column(entry, normalize)
        covariance = prepare(in_blocks(sample.x, sample.y, sample.weights, None, 1), schema.predictors).covariance
        index = sample.x @ entry.model._outcome.oriented
        reference = index - np.median(index) if reference is None else reference
        sign = 1 if np.sign(reference) @ np.sign(index - np.median(index)) >= 0 else -1
        coef, variances = entry.model._outcome.renormalised(Normalisation.named(rule, covariance), sign)
        found = Estimates.supported(schema.predictors, coef, variances, fit.n_units)
        coefficients[entry.name] = found.take(fit.index_columns)
    words = {"std": "each index has unit standard deviation", "unit": "the coefficients have unit length"}
    return coefficients, words[rule] if isinstance(rule, str) else f"the coefficient of {schema.predictors[rule]} is 1"


def _normalising_column(entry: _Entry, normalize: str | int) -> int:
    positions = entry.sample.schema.positions(normalize, f'normalize ("std", "unit" or a column of {entry.name!r})')
    if len(positions) != 1 or positions[0] not in entry.model.result_.fit.index_columns:
        raise InputError(f"normalize={normalize!r} is not one column of the index of {entry.name!r}")
    return positions[0]


def _coefficient_record(coefficients: Mapping[str, Estimates]) -> dict[str, Any]:
    def by_model(part: str) -> dict[str, dict[str, float]]:
        return {
            name: dict(zip(found.names, getattr(found, part).tolist(), strict=True))
            for name, found in coefficients.items()
        }

    return {"coef": by_model("estimate"), "std_error": by_model("std_error")}


def _coefficient_table(coefficients: Mapping[str, Estimates]) -> Table:
    """A blank marks a predictor that is not in a model's index."""
    labels = list(dict.fromkeys(label for found in coefficients.values() for label in found.names))
    columns = []
    for name, found in coefficients.items():
        estimate, std_error = (
            pd.Series(values, found.names).reindex(labels).to_numpy() for values in (found.estimate, found.std_error)
        )
        columns += [Column(name, name, estimate), Column(f"{name}_std_error", "std. error", std_error)]
    return Table("coefficients", "Index coefficients", "", labels, columns)
