"""The plain generalised linear model, which any other has to beat."""

from dataclasses import dataclass

import numpy as np

from indexspan.families import Family
from indexspan.inference.effects import Effects, ends_of
from indexspan.inference.estimates import Estimates
from indexspan.inference.sandwich import Sandwich, Scores, effective_units
from indexspan.inputs.cases import Variables
from indexspan.inputs.sample import Sample
from indexspan.margins import described
from indexspan.numerics.arrays import Floats

_NAMES = {"gaussian": "linear", "binomial": "logit", "poisson": "Poisson"}
_MOST_STEPS, _MOST_HALVINGS = 30, 30


@dataclass(frozen=True)
class _Design:
    """An intercept and the whitened predictors, less any direction in which they do not vary."""

    centre: Floats
    matrix: Floats

    @classmethod
    def of(cls, x: Floats) -> "_Design":
        centre, scales = x.mean(axis=0), np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), np.inf)
        standard = (x - centre) / scales
        variances, axes = np.linalg.eigh(standard.T @ standard / len(x))
        kept = variances > 1e-12 * variances[-1]
        return cls(centre, axes[:, kept] / np.sqrt(variances[kept]) / scales[:, None])

    def __call__(self, x: Floats) -> Floats:
        return np.column_stack([np.ones(len(x)), (x - self.centre) @ self.matrix])


@dataclass(frozen=True)
class Baseline:
    family: Family

    @property
    def name(self) -> str:
        return _NAMES.get(self.family.name, self.family.name)

    def predict(self, train: Sample, test: Sample) -> Floats:
        """The means (m, r). Each response is fitted to the rows that have it."""
        y, (weights, offset) = train.y.reshape(len(train.y), -1), _beside(train)
        design = _Design.of(train.x)
        z = design(train.x)
        if y.shape[1] > 1 and np.isfinite(y).all():
            return design(test.x) @ np.linalg.lstsq((z.T * weights) @ z, (z.T * weights) @ y)[0]
        coef = [self._solve(z, np.nan_to_num(one), weights * np.isfinite(one), offset) for one in y.T]
        return self.family.mean(design(test.x) @ np.transpose(coef) + _beside(test)[1][:, None])

    def effects(self, sample: Sample) -> Effects:
        """The average marginal effects, with the sandwich's standard errors."""
        family, design, (weights, offset) = self.family, _Design.of(sample.x), _beside(sample)
        z, variables = design(sample.x), Variables(sample)
        coef, moves = self._solve(z, sample.y, weights, offset), variables.moves()
        shares, rows, scales = weights / weights.sum(), np.arange(len(z)), sample.x.std(axis=0)
        effects, gradients = np.zeros((len(z), len(moves))), np.zeros((len(coef), len(moves)))
        for k, move in enumerate(moves):
            for end in ends_of(move.change(variables.observed), sample.x, rows, scales):
                moved = design(end.moved(sample.x))
                mean = family.mean(moved @ coef + offset + end.shift)
                effects[:, k] += end.factor * mean
                gradients[:, k] += (shares * end.factor * family.slope(mean)) @ moved
        _, score, information = (weights * part for part in family.working(sample.y, z @ coef + offset))
        values, axes = np.linalg.eigh((z.T * information) @ z)
        sandwich = Sandwich(axes / np.sqrt(np.maximum(values, 1e-14 * values[-1])), power=0.5, kurtosis=1.0)
        scores, estimate = Scores(z, score, information, weights * information, sample.clusters), shares @ effects
        covariance, *sums = sandwich.contrast_sums(scores, gradients, shares[:, None] * (effects - estimate))
        names = [move.name for move in moves]
        found = Estimates.supported(names, estimate, covariance.diagonal(), effective_units(*sums))
        return described(found, moves, variables)

    def _solve(self, z: Floats, y: Floats, weights: Floats, offset: Floats) -> Floats:
        """Newton's method, with a step halved until it lowers the deviance."""
        coef = np.zeros(z.shape[1])
        coef[:1] = self.family.link(np.average(y, weights=weights, keepdims=True)) - np.average(offset, weights=weights)
        deviance, score, information = self.family.working(y, z @ coef + offset)
        for _ in range(_MOST_STEPS):
            before = weights @ deviance
            step = np.linalg.lstsq((z.T * (weights * information)) @ z, (weights * score) @ z)[0]
            for halving in range(_MOST_HALVINGS):
                trial = coef + step / 2**halving
                deviance, score, information = self.family.working(y, z @ trial + offset)
                if weights @ deviance <= before:
                    break
            coef = trial
            if before - weights @ deviance <= 1e-9 * before:
                break
        return coef


def _beside(sample: Sample) -> tuple[Floats, Floats]:
    ones = np.ones(len(sample.x))
    return ones if sample.weights is None else sample.weights, 0 * ones if sample.offset is None else sample.offset
