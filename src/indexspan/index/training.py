"""The training rows seen through a finished fit, for the inference that is computed on demand."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from indexspan.errors import InputError
from indexspan.index.effects import Block
from indexspan.index.engine import Engine, Predictor
from indexspan.index.evidence import Penalties, bend
from indexspan.index.fitted import Fitted
from indexspan.index.outcome import Outcome
from indexspan.index.record import IndexFit
from indexspan.index.rows import Rows, block_positions
from indexspan.inference.bootstrap import Refit
from indexspan.inference.effects import row_effects
from indexspan.inference.estimates import Estimates
from indexspan.inputs.cases import Case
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

    def measure(self, case: Case) -> Estimates:
        """The case's averages, with errors from the link, the coefficients and the sampling of the predictors."""
        outcome, changes = self.outcome, case.changes
        shares = self._shares(case.weights)

        def measure(rows: Ints) -> tuple[Floats, Floats, Floats]:
            effects, gradients = Block(self.fitted, self.fitted.predictor, self._spline, case, rows).effects(
                shares[rows]
            )
            totals = shares[rows] @ effects
            return effects, gradients, np.append(totals, self._as_predicted(case, rows, shares[rows], totals))

        effects, gradients, totals = zip(*self.positions.map(measure), strict=True)
        gradient, (estimate, reported) = np.sum(gradients, axis=0), np.split(np.sum(totals, axis=0), 2)
        own = [
            shares[rows, None] * (each - estimate) for rows, each in zip(self.positions.blocks, effects, strict=True)
        ]
        if self.given_influence is not None:
            turning = self._through_direction(gradient)
            own = [
                each + self.given_influence[rows] @ turning
                for rows, each in zip(self.positions.blocks, own, strict=True)
            ]
        parts: Blocks[tuple[Rows, Floats]] = InMemory(list(zip(self.blocks.blocks, own, strict=True)), self.n_jobs)
        covariance, n_units = self.fitted.contrast_covariance(parts, gradient)
        variances = np.diag(covariance) + (reported - estimate) ** 2
        for k, change in enumerate(changes):
            moved = np.array(change.columns, dtype=int)[(change.after != _or_zero(change.before)).any(axis=0)]
            used = np.setdiff1d(moved, self._spline.omitted)
            if self.given_influence is not None and len(used):
                n_units[k] = self._spline.n_units[used].min()
            if change.before is not None and np.isin(used, outcome.one_outcome).any():
                n_units[k] = 1.0
            if change.columns and not len(used):
                variances[k] = np.nan
        return Estimates.supported([change.name for change in changes], reported, variances, n_units)

    @property
    def _spline(self) -> IndexFit:
        return self.outcome.record if self.outcome.kernel is None else self.outcome.kernel.reference

    def _shares(self, weights: Floats) -> Floats:
        if not (total := sum(weights[rows].sum() for rows in self.positions.blocks)):
            raise InputError("every row of one of the groups was trimmed from the fit")
        return weights / total

    def _as_predicted(self, case: Case, rows: Ints, shares: Floats, totals: Floats) -> Floats:
        """The `totals` by `predict` itself, where that is a kernel link or may be tapered beyond the data."""
        record, is_observed = self.outcome.record, case.x is self.raw.x
        return np.array(
            [
                shares @ row_effects(record.mean, case, change, rows, record.scales)[:, 0]
                if self.outcome.kernel or (record.link.tapered and (change.before is not None or not is_observed))
                else total
                for change, total in zip(case.changes, totals, strict=True)
            ]
        )

    def resample_case(self, case: Case, coefficients: Refit | None, multipliers: Floats) -> Floats:
        """The case's averages, refitted under multiplied weights: along the direction of `coefficients`, if given."""
        fitted, record, start = self.fitted, self.outcome.record, self.fitted.predictor
        if coefficients is not None:
            to_index = fitted.whitening.parts[0] * record.scales[:, None]
            before, after = (
                np.linalg.lstsq(to_index, it * record.scales)[0] for it in (record.coef, coefficients(multipliers))
            )
            start = replace(start, direction=after / np.linalg.norm(after) * np.sign(before @ start.direction))
        predictor = fitted.engine(self._reweighted(multipliers)).solve(start, 0.1).predictor
        return self.averages(replace(case, weights=case.weights * multipliers), predictor)

    def averages(self, case: Case, predictor: Predictor) -> Floats:
        shares = self._shares(case.weights)
        blocks = (
            (Block(self.fitted, predictor, self._spline, case, rows), shares[rows]) for rows in self.positions.blocks
        )
        return np.sum([weights @ block.effects(weights)[0] for block, weights in blocks], axis=0)

    @property
    def spare(self) -> float:
        """Reweighted residuals are too small by the share of the rows that the fit has used up."""
        used = self.fitted.predictor.n_columns + self.fitted.link_freedom
        return max(1 - used / sum(map(len, self.positions.blocks)), 0.1)

    def _reweighted(self, multipliers: Floats) -> Blocks[Rows]:
        rows = Rows.join(self.blocks.blocks)
        return alone(replace(rows, w=rows.w * multipliers[np.concatenate(self.positions.blocks)]))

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
        blocks = self._reweighted(multipliers)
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
        return estimate + (draw - estimate) / np.sqrt(self.spare)


def _or_zero(values: Floats | None) -> Floats | float:
    return 0.0 if values is None else values
