"""The training rows seen through a finished fit, for the inference that is computed on demand."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from indexspan.index.engine import Engine
from indexspan.index.estimation import Outcome
from indexspan.index.evidence import Penalties, bend
from indexspan.index.fitted import Fitted
from indexspan.index.rows import Rows, block_positions
from indexspan.inference.effects import Change, average_changes
from indexspan.inference.estimates import Estimates
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.blocks import Blocks, InMemory, alone

# The degrees of freedom, beyond a line's, of the stiffest link whose intervals need not assume it straight.
_LEAST_BENDS = 3.0


@dataclass(frozen=True)
class Training:
    """`raw` holds all the rows in the user's units, with clusters for groups if there are any.

    `given_influence` (n, p) holds the rows' shares of the error in `coef`, where the engine did not find it.
    """

    outcome: Outcome
    raw: Rows
    n_jobs: int | None
    given_influence: Floats | None = None

    @property
    def fitted(self) -> Fitted:
        return self.outcome.fitted

    @cached_property
    def positions(self) -> Blocks[Ints]:
        """The rows that were not trimmed, in blocks."""
        kept = np.flatnonzero(self.fitted.trimming.keep(self.raw, self.fitted.whitening))
        clusters = self.raw.group[kept] if self.fitted.clustered else None
        return InMemory(
            [kept[rows] for rows in block_positions((len(kept), self.raw.x.shape[1]), clusters)], self.n_jobs
        )

    @cached_property
    def blocks(self) -> Blocks[Rows]:
        """Those rows as the engine fitted them."""
        return self.positions.derive(
            lambda rows: self.fitted.weighting(self.fitted.whitening.whiten(self.raw.take(rows)))
        )

    @cached_property
    def flexible(self) -> Fitted:
        """The fit with a link rough enough for its bias to be small beside its noise, and the direction as known."""
        engine, predictor = Engine(self.blocks, self.fitted.weighting.family, turn=False), self.fitted.predictor
        start = bend(predictor, Rows.join(self.blocks.blocks)) if predictor.is_straight else predictor
        equations = engine.equations(start)
        if (penalties := Penalties(start, equations)).can_bend:
            penalty = min(penalties.allowing(_LEAST_BENDS), predictor.penalty / 4 or np.inf)
            return self.fitted.held(engine, engine.solve(replace(start, penalty=penalty), 0.1, equations))
        return self.fitted.held(engine, engine.solve(predictor, 0.1))

    def marginal_effects(self, changes: Sequence[Change]) -> Estimates:
        """With errors from the link, the coefficients and the sampling of the predictors."""
        outcome, fitted, raw = self.outcome, self.fitted, self.raw
        spline = outcome.record if outcome.kernel is None else outcome.kernel.reference
        family, weight = fitted.weighting.family, sum(self.positions.map(lambda rows: raw.w[rows].sum()))

        def measure(rows: Ints) -> tuple[Floats, Floats, Floats]:
            part = raw.take(rows)

            def predict(x: Floats, shares: Floats) -> tuple[Floats, Floats]:
                values, design = fitted.predictor.tangent(fitted.whitening.whiten(replace(part, x=x)))
                mean = family.mean(values)
                inside = np.clip(mean, *spline.link.bounds)
                return inside, (shares * family.slope(mean) * (inside == mean)) @ design

            def predict_kernel(x: Floats, _: Floats) -> tuple[Floats, Floats]:
                return outcome.record.mean(x, part.offset), np.zeros(0)

            shares, at = part.w / weight, (part.x, rows, changes, spline.scales)
            effects, gradients = average_changes(predict, shares, *at)
            reported = effects if outcome.kernel is None else average_changes(predict_kernel, shares, *at)[0]
            return effects, gradients, shares @ np.hstack([effects, reported])

        effects, gradients, totals = zip(*self.positions.map(measure), strict=True)
        gradient, (estimate, reported) = np.sum(gradients, axis=0), np.split(np.sum(totals, axis=0), 2)
        own = [
            (raw.w[rows] / weight)[:, None] * (each - estimate)
            for rows, each in zip(self.positions.blocks, effects, strict=True)
        ]
        if self.given_influence is not None:
            turning = self._through_direction(gradient)
            own = [
                each + self.given_influence[rows] @ turning
                for rows, each in zip(self.positions.blocks, own, strict=True)
            ]
        parts: Blocks[tuple[Rows, Floats]] = InMemory(list(zip(self.blocks.blocks, own, strict=True)), self.n_jobs)
        covariance, n_units = fitted.contrast_covariance(parts, gradient)
        if self.given_influence is not None:
            n_units = np.array([spline.n_units[change.columns].min() for change in changes])
        for k, change in enumerate(changes):
            if np.isin(change.columns, outcome.one_outcome).any() and change.before is not None:
                n_units[k] = 1.0
        variances = np.diag(covariance) + (reported - estimate) ** 2
        return Estimates.supported([change.name for change in changes], reported, variances, n_units)

    def _through_direction(self, gradient: Floats) -> Floats:
        """The derivative in `coef`, (p, k), of figures with this `gradient` in the parameters, the link refitted."""
        fitted, record = self.fitted, self.outcome.record
        direction, root = fitted.predictor.direction, fitted.sandwich.root[len(fitted.predictor.direction) :]
        n_index = len(direction)
        turning = gradient[:n_index] - fitted.information[:n_index, n_index:] @ root @ (root.T @ gradient[n_index:])
        whitening = np.linalg.pinv(fitted.whitening.parts[0] * record.scales[:, None]) * record.scales
        return whitening.T @ turning / (direction @ whitening @ record.coef)

    def resample(self, multipliers: Floats) -> Floats:
        """`coef + linear_coef`, refitted with the rows' weights multiplied and the link as smooth as it was."""
        outcome, fitted, record = self.outcome, self.fitted, self.outcome.record
        rows = Rows.join(self.blocks.blocks)
        blocks = alone(replace(rows, w=rows.w * multipliers[np.concatenate(self.positions.blocks)]))
        if outcome.kernel is None:
            before, after = fitted.predictor, fitted.engine(blocks).solve(fitted.predictor, 0.1).predictor
            growth = 1 + outcome.looseness * float(fitted.amplitude()[before.n_columns :] @ (after.coef - before.coef))
        else:
            before, after = (
                outcome.kernel.fit.predictor,
                outcome.kernel.engine.finish(blocks, outcome.kernel.fit, 0.1).predictor,
            )
            growth = 1.0
        to_index, to_linear = fitted.whitening.parts
        normalisation, index = outcome.normalisation, to_index @ after.direction
        index = normalisation.apply(index, float(np.sign(record.fixed @ to_index @ before.direction)))
        draw, estimate = index * growth + to_linear @ after.linear, record.coef + record.linear_coef
        # Reweighted residuals are too small by the share of the rows that the fit has used up.
        spare = max(1 - (before.n_columns + fitted.link_freedom) / len(rows.y), 0.1)
        return estimate + (draw - estimate) / np.sqrt(spare)
