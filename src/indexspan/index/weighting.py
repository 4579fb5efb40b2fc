"""How the rows enter the estimating equations, and whether weighing them by their errors' spread would help."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import chdtri

from indexspan.families import Family, Gaussian
from indexspan.index.engine import Engine, Equations, Linearised, Predictor
from indexspan.index.evidence import Candidate
from indexspan.index.rows import Rows
from indexspan.inference.sandwich import sum_by
from indexspan.inference.variance import Spread, fit_spread
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.blocks import alone
from indexspan.numerics.fences import Fences

_HAUSMAN_LEVEL = 0.05


@dataclass(frozen=True)
class Weighting:
    """Turns whitened rows into those that the engine fits with `family`.

    A share of conjugate `prior` draws each response towards `mean`. The errors' `spread`, beyond the family's own
    variance, is taken at the `pilot`, and where `precision` is not 0 the rows are weighed
    by that over its square plus a `floor`.
    Responses are winsorised at the `fences`, which widen where the pilot foresees an extreme value.
    """

    family: Family
    prior: float
    mean: float
    pilot: Predictor | None = None
    spread: Spread = field(default_factory=Spread)
    precision: float = 0.0
    floor: float = 0.0
    fences: Fences | None = None

    def __call__(self, rows: Rows) -> Rows:
        y = rows.y
        if self.fences is not None:
            foreseen = np.zeros(1) if self.pilot is None else 5 * (self.family.mean(self.pilot(rows)) - self.mean)
            y = replace(
                self.fences, middle=self.fences.middle + foreseen, reach=self.fences.reach + abs(foreseen)
            ).clip(y)
        if self.prior:
            y = (y + self.prior * self.mean) / (1 + self.prior)
        return replace(
            rows, y=y, precision=self.precision / (self.scale(rows) ** 2 + self.floor) if self.precision else None
        )

    def scale(self, rows: Rows) -> Floats:
        if self.pilot is None or not self.spread.varies:
            return np.ones(len(rows.y))
        return self.spread(self.pilot(rows), rows.x)

    def expected(self, block: Linearised) -> Floats:
        """The variance of each row's score, up to a common factor."""
        rows, mean = block.rows, self.family.mean(block.values)
        spread = (self.scale(rows) * (1 if rows.precision is None else rows.precision)) ** 2
        return rows.w**2 * spread * (self.family.slope(mean) ** 2 / self.family.variance(mean)) + 1e-300

    @property
    def is_clipped(self) -> bool:
        return isinstance(self.family, Gaussian) and bool(self.family.limit < np.inf)


def pearson_residuals(fit: Candidate, family: Family) -> Floats:
    """Standardised by the family's variance and the leverage."""
    mean = family.mean(fit.block.values)
    return (fit.block.rows.y - mean) / np.sqrt(family.variance(mean) * (1 - fit.leverage))


def with_spread(weighting: Weighting, fit: Candidate, units: Ints | None, insist: bool) -> Weighting:
    """The weighting, with the spread of this fit's errors: as far as that is clear, unless the user should `insist`."""
    if weighting.family.dispersion is not None:
        return replace(weighting, pilot=fit.predictor)
    rows, errors = fit.block.rows, pearson_residuals(fit, weighting.family)
    return replace(
        weighting,
        pilot=fit.predictor,
        spread=fit_spread(errors, fit.left_out, rows.x, rows.w, units, np.inf if insist else fit.reliability),
    )


def reweigh(
    engine: Engine, plain: Weighting, pilot: Candidate, units: Ints | None, *, insist: bool, may_clip: bool
) -> tuple[Weighting, Candidate]:
    """Weigh the rows by their precision, and clip heavy tails, if that helps or if the user should `insist`."""
    rows, trial, fit = pilot.block.rows, plain, pilot
    huber = None
    # Errors at a floor of the response, such as zero, are skewed whatever they look like together.
    if may_clip and not insist and isinstance(plain.family, Gaussian) and np.mean(rows.y == rows.y.min()) < 0.05:
        huber = _huber(pearson_residuals(pilot, plain.family) / plain.scale(rows), pilot.leverage.mean())
    # Twice, since the first spread is that of a fit that the noisiest rows have pulled about.
    for is_second in (False, True) if plain.spread.varies else (False,) * bool(huber):
        trial = with_spread(plain, fit, units, insist) if is_second else plain
        # No row is known to be more precise than its fitted mean is.
        variances, information = trial.scale(rows) ** 2, pilot.block.working.information
        floor = float(2 * fit.leverage @ variances / len(variances)) * trial.spread.varies
        inverse = 1 / (variances + floor)
        level = float(information.sum() / (information @ inverse))
        family = plain.family if huber is None else replace(huber, limit=huber.limit * np.sqrt(level))
        trial = replace(trial, family=family, precision=level * trial.spread.varies, floor=floor)
        weighed = replace(engine, blocks=alone(replace(rows, precision=level * inverse)), family=family)
        fit = Candidate.fit(weighed, fit.predictor)
    if fit is pilot or not (insist or _improves(engine, weighed, fit, units)):
        return plain, pilot
    return trial, fit


def _huber(standardised: Floats, leverage: float) -> Gaussian | None:
    """Huber's loss, if the errors' tails are heavy enough to repay it. With any skew it would not estimate the mean."""
    errors = standardised - np.median(standardised)
    limit = 2.0 * float(np.median(np.abs(errors)))
    if not limit > 0:
        return None
    _, clipped, slopes = Gaussian(limit).working(errors, 0 * errors)
    inside, excess = float(slopes.mean()), np.clip(errors - np.clip(errors, -limit, limit), -limit, limit)
    repays = np.var(errors) > (1.2 + 2 * leverage) * np.var(clipped) / inside**2
    return Gaussian(limit, inside) if repays and abs(excess.sum()) < 2 * np.linalg.norm(excess) else None


def _improves(plain: Engine, weighed: Engine, fit: Candidate, units: Ints | None) -> bool:
    """Whether the weighted fit is more precise, and passes Hausman's test of estimating what the plain one does.

    Where the model is not quite right, other weights give another average, and users expect the plain one. The
    linear part is tested by itself too, since a treatment's effect is the likeliest to vary.
    """
    predictor = fit.predictor
    block = Linearised.at(predictor, plain.family, plain.blocks.blocks[0])
    root, weighed_root = (
        plain.root(predictor, Equations(*block.sums())),
        weighed.root(predictor, fit.solution.equations),
    )
    score = block.working.score @ block.design
    score[predictor.n_columns + 2 :] -= predictor.penalty * predictor.coef[2:]
    # Each row's influence on either fit, in coordinates where the plain fit has unit information.
    before = block.design @ root * (block.working.score / np.sqrt(1 - fit.leverage))[:, None]
    after = block.design @ (weighed_root @ np.linalg.solve(root, weighed_root).T)
    after *= (fit.block.working.score / np.sqrt(1 - fit.leverage))[:, None]
    if units is not None:
        before, after = sum_by(units, before), sum_by(units, after)
    gap, differences = score @ root, after - before
    linear = np.linalg.qr(root[len(predictor.direction) : predictor.n_columns].T)[0]
    return bool(np.sum(after**2) < 0.95 * np.sum(before**2)) and all(
        _is_chance(gap @ axes, differences @ axes) for axes in (np.eye(len(gap)), linear) if axes.size
    )


def _is_chance(gap: Floats, influence: Floats) -> bool:
    """Whether a squared length is within Satterthwaite's χ² for a sum of these independent rows."""
    covariance = influence.T @ influence
    total = covariance.trace() + 1e-300
    freedom = max(total**2 / (np.sum(covariance**2) + 1e-300), 1)
    return bool(gap @ gap / total * freedom < chdtri(freedom, _HAUSMAN_LEVEL))
