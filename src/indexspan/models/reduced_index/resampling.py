"""Refits: on folds, for the held-out R², and under new weights, for the bootstrap."""

from dataclasses import dataclass, replace

import numpy as np

from indexspan.index.validation import assign_folds
from indexspan.models.reduced_index.backfitting import Precisions, Terms, backfit
from indexspan.models.reduced_index.data import Data
from indexspan.models.reduced_index.estimation import Mean, fit_mean
from indexspan.models.reduced_index.recording import ReducedTraining
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.parallel import map_threads, serial_blas

_RESAMPLED_ROWS, _LEAST_UNITS = 5000, 500
# In standard errors.
_TOLERANCE = 0.4


@serial_blas
def held_out_r_squared(training: ReducedTraining, random_state: int | None, n_jobs: int | None) -> Floats:
    """Each response's R² in five folds, with every choice made again.

    On a subsample, what holding out adds to the fit's own error is taken to fall as 1 / n.
    """
    fit, varies = training.fit, training.y_scale > 0
    data, bounds = (
        fit.data.take(fit.chosen),
        (training.bounds - training.y_mean) / np.where(varies, training.y_scale, 1),
    )
    folds = assign_folds(len(data.w), data.units)

    def squares(fold: int) -> Floats:
        rest, held = data.take(np.flatnonzero(folds != fold)), np.flatnonzero(folds == fold)
        level = rest.mean(rest.y)
        mean = fit_mean(replace(rest, y=rest.y - level), np.arange(len(rest.w)), fit.count, random_state, 1).mean
        return data.w[held] @ (data.y[held] - np.clip(level + mean(data.take(held)), *bounds)) ** 2 / len(data.w)

    held_out = np.sum(map_threads(squares, range(folds.max() + 1), n_jobs), axis=0)
    errors, size = fit.data.y - np.clip(fit.data.y - fit.residuals, *bounds), len(data.w)
    added = (held_out - data.mean(errors[fit.chosen] ** 2)) * (1 if data.clustered else 2 * size / (size + len(errors)))
    return np.where(varies, 1 - fit.data.mean(errors**2) - added, 0)


@dataclass(frozen=True)
class Refitter:
    """Refits reweighted rows from where the fit ended, with its terms, penalties, metric and precisions.

    Many rows need not all be refitted. Each of the `data` was drawn with its `chance`, so its weight varies less.
    """

    training: ReducedTraining
    data: Data
    chance: Floats
    terms: Terms
    precisions: Precisions

    @classmethod
    def of(cls, training: ReducedTraining, random_state: int | None) -> "Refitter":
        fit, data = training.fit, training.fit.data
        units = np.unique(data.group, return_inverse=True)[1] if data.clustered else np.arange(len(data.w))
        share = max(_RESAMPLED_ROWS / len(units), _LEAST_UNITS / (units.max() + 1))
        # Units of high leverage are likelier, so that a rare level is kept.
        leverage = np.bincount(units, data.w * (1 + np.sum(data.z**2, axis=1) + np.sum(data.adjusted**2, axis=1)))
        chance = np.minimum(share * np.maximum(leverage / leverage.mean(), 1), 1)
        rows = np.flatnonzero((np.random.default_rng(random_state).random(len(chance)) < chance)[units])
        chance, data = chance[units[rows]], data.take(rows)
        data = replace(data, w=data.w / chance / np.mean(data.w / chance))
        precisions = [None if it is None else it[rows] for it in fit.precisions]
        terms = tuple(replace(term, penalty=term.penalty * len(rows) / len(units)) for term in fit.terms)
        return cls(training, data, chance, backfit(data.in_metric(fit.metric), terms, 0.1, precisions)[0], precisions)

    @property
    def units(self) -> Ints:
        return (
            np.unique(self.data.group, return_inverse=True)[1] if self.data.clustered else np.arange(len(self.chance))
        )

    def __call__(self, multipliers: Floats) -> Floats:
        """For each component in turn, its loading, its coefficients and its share."""
        weights = self.data.w * (1 + np.sqrt(self.chance) * (multipliers - 1))
        data, tolerance = replace(self.data, w=weights / weights.mean()), _TOLERANCE * np.sqrt(self.chance.min())
        terms = backfit(data.in_metric(self.training.fit.metric), self.terms, tolerance, self.precisions)[0]
        parts = self.training.components(data, Mean.of(data, terms, self.training.fit.kept))
        return np.array([[*part.loading, *part.coef, part.share] for part in parts]).ravel()
