"""Each model's cross-validated loss, the gaps between them, and what they come to."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from indexspan.comparison.entries import Entry, as_scored
from indexspan.errors import InputError, quote_names
from indexspan.families import Family
from indexspan.numerics.arrays import Floats, Ints
from indexspan.present.progress import track
from indexspan.present.summary import Column, Table

# A clear gap is this many standard errors, and at least this share of the error.
_CLEAR_GAP, _LEAST_GAP = 2.0, 0.001
_LOSSES = {"gaussian": "mean squared error", "binomial": "log loss", "poisson": "Poisson deviance"}


@dataclass(frozen=True)
class Scoring:
    """The responses y (n, r), of which some may be missing, and the loss that predictions of them suffer."""

    family: Family
    y: Floats
    weights: Floats
    binary: bool

    @property
    def name(self) -> str:
        return _LOSSES.get(self.family.name, f"{self.family.name} loss")

    @property
    def mean(self) -> Floats:
        return self.weights @ np.nan_to_num(self.y) / (self.weights @ np.isfinite(self.y))

    def losses(self, predictions: Floats) -> Floats:
        """The family's loss and the squared error, (2, n), each averaged over a row's responses."""
        family, y, (low, high) = self.family, self.y, self.family.bounds
        squares = np.nanmean((y - predictions) ** 2, axis=1)
        if not family.scale:
            return np.array([squares, squares])
        # A mean on a bound would make one row's loss infinite, and n rows cannot tell it from this near.
        margin = min(self.mean[0] - low, high - self.mean[0]) / len(y)
        inside = np.clip(predictions[:, 0], low + margin, high - margin)
        if family.name == "binomial":
            return np.array([family.loss(y[:, 0], inside), squares])
        return np.array([family.working(y[:, 0], family.link(inside)).deviance, squares])


def cross_validate(entries: Sequence[Entry], scoring: Scoring, folds: Ints) -> tuple[Floats, list[str]]:
    """Each model's `losses` on held-out rows, (models, 2, n), and why any model has none."""
    losses, failures = np.full((len(entries), 2, len(folds)), np.nan), {}
    predictions, n_folds = np.empty_like(scoring.y), folds.max() + 1
    fits = [(k, fold) for k in range(len(entries)) for fold in range(n_folds)]
    for k, fold in track(fits, len(fits), "Cross-validating"):
        entry, held_out = entries[k], folds == fold
        if k in failures:
            continue
        # scikit-learn refuses data with a plain ValueError, which from our own models would be a fault.
        refusal = InputError if entry.is_own else ValueError
        try:
            predictions[held_out] = as_scored(entry.predict_held_out(held_out), entry.sample, scoring.binary)
        except refusal as error:
            cause = str(error).strip().split("\n")[0].rstrip(".")
            failures[k] = f"{entry.name} has no error, as it could not be fitted to a fold: {cause}."
        else:
            if fold == n_folds - 1:
                losses[k] = scoring.losses(predictions)
    return losses, list(failures.values())


def error_table(names: Sequence[str], losses: Floats, scoring: Scoring, units: Ints, baseline: bool) -> Table:
    """With a `baseline`, it is the last model."""
    shares = scoring.weights / scoring.weights.sum()
    errors, squares = (losses @ shares).T

    def gaps_to(other: int) -> tuple[Floats, Floats]:
        # The same rows score every model, so a gap is far better known than either error.
        gaps = errors - errors[other]
        totals = [np.bincount(units, shares * row) for row in losses[:, 0] - losses[other, 0] - gaps[:, None]]
        std_errors = np.linalg.norm(totals, axis=1) * np.sqrt((units.max() + 1) / units.max())
        std_errors[other] = np.nan
        # Two fits of one model differ by rounding alone.
        is_same = np.abs(losses[:, 0] - losses[other, 0]) @ shares <= 1e-7 * errors
        return np.where(is_same, 0, gaps), std_errors * ~is_same

    null_loss, null_squares = scoring.losses(np.broadcast_to(scoring.mean, scoring.y.shape)) @ shares
    gaps, gap_errors = gaps_to(int(np.argmin(np.nan_to_num(errors, nan=np.inf))))
    columns = [Column("cv_error", scoring.name, errors)]
    if scoring.family.scale:
        columns.append(Column("squared_error", "Brier score" if scoring.binary else "squared error", squares))
    columns += [
        Column("r_squared", "R²", 1 - squares / null_squares, "fixed"),
        Column("gap", "gap to the best", gaps),
        Column("gap_std_error", "std. error", gap_errors),
    ]
    if baseline:
        gaps, gap_errors = gaps_to(-1)
        columns += [
            Column("gain", f"gain on {names[-1]}", 0 - gaps),
            Column("gain_std_error", "std. error", gap_errors),
        ]
    notes = [f"Predicting the overall mean has a {scoring.name} of {null_loss:.4g}."]
    return Table("errors", "Cross-validated error", "model", names, columns, notes)


def _is_clear(frame: pd.DataFrame, key: str) -> pd.Series:
    return frame[key].abs() > np.maximum(_CLEAR_GAP * frame[f"{key}_std_error"], _LEAST_GAP * frame["cv_error"])


def error_reading(errors: Table, baseline: bool) -> list[str]:
    frame = errors.to_frame()
    scored = frame.dropna(subset="cv_error").sort_values("gap", kind="stable")
    if len(scored) < 2:
        return []
    best, rest, sentences = scored.index[0], scored.iloc[1:], []
    if baseline and (plain := frame.index[-1]) in scored.index:
        others = scored.drop(plain)
        sign = np.sign(others["gain"]) * _is_clear(others, "gain")
        for value, verdict in (
            (1, "clearly better than"),
            (0, "neither clearly better nor worse than"),
            (-1, "clearly worse than"),
        ):
            if names := list(others.index[sign == value]):
                sentences.append(
                    f"{quote_names(names)} predict{'s' * (not names[1:])} {verdict} the plain {plain} model."
                )
        if best == plain or len(others) == 1:
            return sentences
        rest = rest.drop(plain)
    clear = _is_clear(rest, "gap")
    sentences.append(f"{best!r} has the lowest cross-validated error.")
    if clear.any():
        sentences.append(f"It predicts clearly better than {quote_names(rest.index[clear])}.")
    if not clear.all():
        sentences.append(f"Its lead over {quote_names(rest.index[~clear])} is slight, or within two standard errors.")
    return sentences
