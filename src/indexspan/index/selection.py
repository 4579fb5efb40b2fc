"""The choices made on a subsample: the family's scale, the link's curvature, and the weighting of the rows."""

from dataclasses import dataclass, replace

import numpy as np

from indexspan.families import Family, Gaussian, Poisson
from indexspan.index.engine import Engine, Predictor
from indexspan.index.evidence import Candidate, choose_link
from indexspan.index.options import IndexOptions
from indexspan.index.preparation import Response
from indexspan.index.rows import Rows
from indexspan.index.weighting import Weighting, pearson_residuals, reweigh, with_spread
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.blocks import alone

# The prior for the power of the mean that the variance follows, which lies between a Poisson's and a gamma's.
_POWER, _POWER_SPREAD, _HIGHEST_POWER = 1.5, 0.35, 1.9
# The share by which a log-linear mean may predict worse than a line, for the sake of its better weights.
_MOST_EXCESS = 0.6


@dataclass(frozen=True)
class Choice:
    """A fit to the subsample, and how its rows entered it. `line` is the generalised linear model on its scale."""

    weighting: Weighting
    engine: Engine
    fit: Candidate
    line: Candidate

    @property
    def is_fragile(self) -> bool:
        """Whether the link curves enough to matter, on a gain that a fifth fewer rows might not have shown."""
        if self.fit.predictor.is_straight:
            return False
        rows, family = self.line.block.rows, self.engine.family
        line, curve = (
            rows.w @ family.working(rows.y, it.block.values).deviance + 1e-300 for it in (self.line, self.fit)
        )
        gain = np.log(line / curve)
        return bool(0.1 < gain < 12 * (len(self.fit.predictor.direction) + 5) / len(self.fit.leverage))


def fit_line(engine: Engine, direction: Floats) -> Candidate:
    """The generalised linear model, from a flat start along `direction`."""
    rows, family = engine.blocks.blocks[0], engine.family
    mean = np.array([np.average(rows.y, weights=rows.w)])
    intercept = family.link(mean)[0] - (0 if rows.offset is None else rows.offset.mean())
    slope, linear = 1e-6 * rows.y.std() / family.slope(mean)[0], np.zeros(rows.x.shape[1] - len(direction))
    return Candidate.fit(engine, Predictor.line(direction, linear, intercept, slope))


@dataclass(frozen=True)
class Selector:
    """Chooses for whitened `rows`, independent between `units`, which are a subsample of `n_rows`.

    `direction` is the global search's or, unless it may `turn`, the only one.
    """

    rows: Rows
    units: Ints | None
    response: Response
    n_rows: int
    options: IndexOptions
    direction: Floats
    turn: bool = True

    def choose(self) -> Choice:
        options = self.options
        choice = self._curve(self._line(options.family or Gaussian()))
        # Beside a linear part or an offset, the scale would change what those numbers mean.
        is_free = options.family is None and not options.linear and self.rows.offset is None
        if is_free and self.response.low >= 0:
            choice = self._on_better_scale(choice)
        insist = options.weighting == "efficient"
        weighting, fit = with_spread(choice.weighting, choice.fit, self.units, insist), choice.fit
        # On the log scale the family's power has already followed the mean.
        is_settled = bool(weighting.family.scale) and weighting.spread.by_index is None
        if insist or (options.weighting == "auto" and not is_settled):
            may_clip = options.kernel is None or options.kernel.refine
            weighting, fit = reweigh(choice.engine, weighting, fit, self.units, insist=insist, may_clip=may_clip)
        engine = replace(choice.engine, blocks=alone(fit.block.rows), family=weighting.family)
        return Choice(weighting, engine, fit, choice.line)

    def rechoose_link(self, choice: Choice) -> Predictor:
        """The line or the curve for these rows, which already have the scale and the weights of an earlier `choice`."""
        engine = replace(choice.engine, blocks=alone(self.rows))
        line = fit_line(engine, self.direction)
        return self._curve(Choice(choice.weighting, engine, line, line)).fit.predictor

    def _line(self, family: Family) -> Choice:
        response = self.response
        prior = family.prior_rows(response.mean, response.variance) * (self.rows.x.shape[1] + 1) / self.n_rows
        weighting = Weighting(family, prior, response.mean, fences=response.fences if response.wild else None)
        engine = Engine(alone(weighting(self.rows)), family, self.options.monotone, self.turn)
        line = fit_line(engine, self.direction)
        return Choice(weighting, engine, line, line)

    def _log_line(self) -> Choice:
        """The log-linear model, with the power of the mean that its errors' variance follows."""
        first = self._line(Poisson(_POWER if self.options.weighting != "equal" else 1.0))
        if self.options.weighting == "equal":
            return first
        fit, w = first.fit, self.rows.w
        logs = np.clip(fit.left_out, *np.quantile(fit.block.values, [0.01, 0.99]))
        sizes = np.abs(pearson_residuals(fit, first.engine.family))
        logs, sizes = logs - w @ logs / w.sum(), np.minimum(sizes / (sizes.mean() or 1), 6)
        precision = fit.reliability / (4 * sizes.var() + 1e-12)
        shift = 2 * precision * (w @ (logs * sizes)) / (precision * (w @ logs**2) + _POWER_SPREAD**-2)
        family = Poisson(float(np.clip(_POWER + shift, 1.001, _HIGHEST_POWER)))
        engine = replace(first.engine, family=family)
        line = Candidate.fit(engine, fit.predictor)
        return Choice(replace(first.weighting, family=family), engine, line, line)

    def _curve(self, choice: Choice) -> Choice:
        starts = [line := choice.line.predictor]
        if abs(self.direction @ line.direction) < 0.95:
            trend = self.direction @ line.direction
            direction = self.direction * (1 if trend >= 0 else -1)
            starts.append(Predictor.line(direction, line.linear, line.coef[0], line.coef[1] * abs(trend)))
        return replace(choice, fit=choose_link(choice.engine, choice.line, starts, self.units))

    def _on_better_scale(self, plain: Choice) -> Choice:
        """The log scale is for errors that grow with the mean.

        A log-linear mean then stands unless a line predicts clearly or much better. A curved one must predict best.
        """
        rises = _spread_rises(plain.line, plain.engine.family)
        if not rises and plain.fit is plain.line:
            return plain
        logged = self._log_line()
        if not (rises or any(_spread_rises(it.fit, it.engine.family) for it in (plain, logged))):
            return plain
        logged, y = self._curve(logged), plain.line.block.rows.y
        rival = plain.line if logged.fit is logged.line else plain.fit
        errors = y - np.exp(np.minimum(logged.fit.left_out, np.log(2 * y.max()))), y - np.maximum(rival.left_out, 0)
        own, other = (self.rows.w * error**2 for error in errors)
        noise = np.linalg.norm(own - other)
        allowed = 2 * noise if logged.fit is logged.line else -noise / 2
        if plain.fit is plain.line:
            allowed = min(allowed, _MOST_EXCESS * other.sum())
        return logged if own.sum() - other.sum() < allowed else plain


def _spread_rises(fit: Candidate, family: Family) -> bool:
    """Whether there is any sign that the errors grow with the mean."""
    sizes = np.abs(fit.block.rows.y - family.mean(fit.block.values)) / np.sqrt(1 - fit.leverage)
    sizes, ranks = np.minimum(sizes, 4 * sizes.mean()), np.argsort(np.argsort(fit.left_out))
    statistic = (ranks - ranks.mean()) @ sizes / (ranks.std() * sizes.std() * np.sqrt(len(sizes)) + 1e-300)
    return bool(statistic * np.sqrt(fit.reliability) > 1.5)
