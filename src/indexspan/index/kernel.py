"""The papers' kernel link: the minimum of the leave-one-out criterion, or the root of its efficient score.

With s_i = (g′(v_i) (z_i − E[z|v_i]), linear columns − their means given v_i), that root solves Σ w_i s_i e_i = 0,
which is the criterion's first-order condition without the noise that differentiating the smoother adds to it.
"""

from dataclasses import dataclass, replace

import numpy as np

from indexspan.families import Family, Gaussian
from indexspan.index.criterion import Criterion, Loss, bernoulli_loss, narrowest_bandwidth, squared_error
from indexspan.index.engine import Predictor, inverse_root
from indexspan.index.normalisation import Bandwidth
from indexspan.index.options import KernelOptions
from indexspan.index.rows import Rows
from indexspan.index.search import search_bandwidth
from indexspan.numerics.arrays import Floats
from indexspan.numerics.blocks import Blocks, alone
from indexspan.numerics.curve import Curve
from indexspan.numerics.kernel_sums import Grid, merge, spread
from indexspan.numerics.smoother import Smoother

SCORE_SMOOTHER = Smoother(2, ridge=8.0)
_LONGEST_STEP = 0.3
_MOST_STEPS = 40
# The charge for wiggles picks the right dip in the criterion, but lands on its wide side.
_UNDERSMOOTHING = 0.85


@dataclass(frozen=True)
class Targets:
    """Values (n, k) to be smoothed on an `index` with `weights`."""

    index: Floats
    values: Floats
    weights: Floats


def smooth(blocks: Blocks[Targets], smoother: Smoother, bandwidth: float, per_node: int = 2) -> tuple[Curve, Floats]:
    """A curve for each column of the values, and the equivalent kernels at the knots."""

    def spread_block(block: Targets) -> tuple[Grid, float, float] | None:
        if not len(block.index):
            return None
        values = np.column_stack([block.weights, block.values * block.weights[:, None]])
        return spread(block.index / bandwidth, values), block.index.min(), block.index.max()

    grids, lows, highs = zip(*filter(None, blocks.map(spread_block)), strict=True)
    return smoother.tabulate(merge(grids), bandwidth, (min(lows), max(highs)), per_node)


@dataclass(frozen=True)
class KernelFit:
    """A predictor whose link is one tabulated curve, at a `bandwidth` in standard deviations of the index."""

    predictor: Predictor
    bandwidth: float
    converged: bool = True

    def with_link(self, link: Curve) -> "KernelFit":
        return replace(self, predictor=replace(self.predictor, basis=link, coef=np.ones(1), penalty=0.0))


@dataclass(frozen=True)
class KernelEngine:
    """Fits to `n_rows` whitened rows, whose response has this `mean` and `variance`."""

    family: Family
    options: KernelOptions
    given: Bandwidth | None
    clustered: bool
    n_rows: int
    mean: float
    variance: float
    n_jobs: int | None

    def tune(self, rows: Rows, direction: Floats, linear: Floats) -> KernelFit:
        """A first estimate and its bandwidth from a subsample, with the bandwidth narrowed for all the rows."""
        blocks, count = alone(rows), rows.groups(self.clustered).count
        bandwidth = self.given.in_deviations(direction) if self.given else search_bandwidth(count)
        fit = self.flat_start(blocks, direction, linear, bandwidth)
        if not self.given:
            fit = self._rechoose(rows, fit) if self._is_linear else replace(fit, bandwidth=2 * bandwidth)
        fit = self._solve(blocks, fit, 0.3, self.options.refine)
        if self.given:
            return fit
        fit, growth = self._rechoose(rows, fit), self.n_rows / len(rows.y)
        return replace(fit, bandwidth=max(fit.bandwidth * growth**-0.2, narrowest_bandwidth(round(count * growth))))

    def flat_start(self, blocks: Blocks[Rows], direction: Floats, linear: Floats, bandwidth: float) -> KernelFit:
        """With a wide local line for a link."""
        predictor = Predictor.line(direction, linear, 0.0, 0.0)

        def targets(rows: Rows) -> Targets:
            beside = predictor.beside(rows)
            y = rows.y - beside if self._is_linear else rows.y / (1 if self._is_binary else np.exp(beside))
            return Targets(predictor.index(rows), y[:, None], rows.w)

        link = smooth(blocks.derive(targets), Smoother(1), max(bandwidth, 0.5))[0]
        low, high = self.family.bounds
        return KernelFit(predictor, bandwidth).with_link(
            self._on_scale(link, min(self.mean - low, high - self.mean) / 10)
        )

    def finish(self, blocks: Blocks[Rows], fit: KernelFit, tolerance: float = 0.02) -> KernelFit:
        """The estimate, with the user's smoother and the user's weights alone for its link."""
        if not self.options.refine:
            for _ in range(2 if len(fit.predictor.linear) else 0):
                fit = self._solve(blocks, self._minimise(blocks, fit, tolerance), tolerance, turn=False)
            fit = self._minimise(blocks, fit, tolerance)
        fit = self._solve(blocks, fit, tolerance, self.options.refine)
        plain = self._plain()
        targets = blocks.derive(
            lambda rows: plain._targets(fit, replace(rows, precision=None), self._smooths_response)[0]
        )
        link = smooth(targets, self.options.smoother, fit.bandwidth, per_node=12)[0]
        return fit.with_link(self._on_scale(link, 0.5 / self.n_rows) if self._smooths_response else self._bounded(link))

    def criterion_at(self, fit: KernelFit, rows: Rows) -> float:
        """The leave-one-out criterion on rows in memory."""
        plain, rows = self._plain(), replace(rows, precision=None)
        value = plain._criterion(fit, rows, self._smooths_response).value(fit.predictor.index(rows), fit.bandwidth)
        return value * self.variance if self._is_linear else value

    @property
    def _is_linear(self) -> bool:
        return not self.family.scale

    @property
    def _is_binary(self) -> bool:
        return self.family.bounds[1] < np.inf

    @property
    def _smooths_response(self) -> bool:
        """Klein and Spady's own criterion smooths the 0s and 1s themselves."""
        return not (self.options.refine or self._is_linear)

    def _plain(self) -> "KernelEngine":
        return replace(self, family=Gaussian() if self._is_linear else self.family)

    def _on_scale(self, means: Curve, margin: float) -> Curve:
        """A curve of means as one of predictors, kept a `margin` from the family's bounds."""
        if self._is_linear:
            return means
        inside = means.clip(self.family.bounds[0] + margin, self.family.bounds[1] - margin)
        return replace(
            inside, values=self.family.link(inside.values), slopes=inside.slopes / self.family.slope(inside.values)
        )

    def _bounded(self, link: Curve) -> Curve:
        margin = 0.5 / self.n_rows * (1 if self._is_binary else self.mean)
        return link if self._is_linear else link.clip(*self.family.link(np.add(self.family.bounds, [margin, -margin])))

    def _targets(self, fit: KernelFit, rows: Rows, raw: bool = False) -> tuple[Targets, Floats]:
        """The working response with weights that average about 1, and the rows' information on the same scale."""
        index = fit.predictor.index(rows)
        if raw:
            return Targets(index, rows.y[:, None], rows.w), rows.w
        link, precision = fit.predictor.link(index), 1.0 if rows.precision is None else rows.precision
        _, score, information = self.family.working(rows.y, link + fit.predictor.beside(rows), precision)
        mean = np.array([self.mean])
        typical = self.family.slope(mean) ** 2 / self.family.variance(mean)
        # Rows far in a tail keep a share of the typical information, which steadies the local fits there.
        weights = (
            information if self._is_linear else np.maximum(information, np.clip(40 / self.n_rows, 0.002, 0.1) * typical)
        )
        return Targets(
            index, (link + score / weights)[:, None], rows.w * weights / typical
        ), rows.w * information / typical

    def _criterion(self, fit: KernelFit, rows: Rows, raw: bool = False) -> Criterion:
        targets, family, beside = self._targets(fit, rows, raw)[0], self.family, fit.predictor.beside(rows)
        response, shares = targets.values[:, 0], rows.w / rows.w.sum()

        def on_scale(fitted: Floats) -> tuple[float, Floats]:
            margin, mean = 0.5 / len(rows.y), family.mean(fitted + beside)
            mean = np.clip(mean, margin, 1 - margin) if self._is_binary else mean
            loss = (
                family.loss(rows.y, mean) if self._is_binary else family.working(rows.y, fitted + beside).deviance / 2
            )
            return float(shares @ loss), shares * (mean - rows.y)

        loss: Loss = bernoulli_loss(rows.y, rows.w) if raw else on_scale
        if self._is_linear:
            response = (response - self.mean) / np.sqrt(self.variance)
            loss = squared_error(response, targets.weights)
        groups = rows.groups(self.clustered)
        return Criterion(response, targets.weights, groups, self.options.smoother, loss, self.n_jobs)

    def _rechoose(self, rows: Rows, fit: KernelFit) -> KernelFit:
        criterion = self._criterion(fit, rows)
        chosen = _UNDERSMOOTHING * criterion.choose_bandwidth(fit.predictor.index(rows), fit.bandwidth)
        return replace(fit, bandwidth=max(chosen, narrowest_bandwidth(criterion.groups.count)))

    def _minimise(self, blocks: Blocks[Rows], fit: KernelFit, tolerance: float) -> KernelFit:
        rows, start = Rows.join(blocks.blocks), fit.predictor.direction
        criterion, z = self._criterion(fit, rows, self._smooths_response), np.ascontiguousarray(rows.x[:, : len(start)])
        tolerance = tolerance**2 / (10 * len(z))
        if self.given is None:
            found = criterion.minimise_jointly(z, start, min(fit.bandwidth, 1.0), tolerance)
        else:
            found = criterion.descend(z, start, self.given.value, tolerance, self.given.metric)
        return KernelFit(replace(fit.predictor, direction=found.direction), found.bandwidth)

    def _solve(self, blocks: Blocks[Rows], fit: KernelFit, tolerance: float, turn: bool) -> KernelFit:
        """Newton's method, to within about `tolerance` standard errors of the root."""
        last_step, pace = np.zeros(fit.predictor.n_columns), 1.0
        for _ in range(_MOST_STEPS):
            curves, step, length = self._newton_step(blocks, fit, turn)
            # What is left of the last step shows whether it fell short or overshot.
            if square := last_step @ last_step:
                pace = float(np.clip(pace / max(float(1 - step @ last_step / square), 0.5), 0.1, 1.6))
            turned = pace * float(np.linalg.norm(step[: len(fit.predictor.direction)]))
            fit, last_step = self._moved(fit, curves, step * pace * _LONGEST_STEP / max(_LONGEST_STEP, turned)), step
            if length < 3 * tolerance:
                break
        return replace(fit, converged=length < 1)

    def _newton_step(self, blocks: Blocks[Rows], fit: KernelFit, turn: bool) -> tuple[Curve, Floats, float]:
        """The link and the predictors' means along the index, a step, and its length with the link's in errors."""
        direction = fit.predictor.direction

        def linearise(rows: Rows) -> tuple[Targets, Floats]:
            targets, information = self._targets(fit, rows)
            return replace(targets, values=np.hstack([targets.values, rows.x])), information

        linearised = blocks.derive(linearise)
        # The quadratic has less bias than the link's smoother, and spends that on a wider window.
        bandwidth = min(max(1.9 * fit.bandwidth, 0.015), 5.0)
        curves = smooth(linearised.derive(lambda block: block[0]), SCORE_SMOOTHER, bandwidth)[0]

        def accumulate(block: tuple[Targets, Floats]) -> tuple[Floats, ...]:
            targets, information = block
            heights, slopes = curves.evaluate(targets.index)
            residuals, scores = targets.values[:, 0] - heights[:, 0], targets.values[:, 1:] - heights[:, 1:]
            scores[:, : len(direction)] *= slopes[:, None]
            drift = information @ (heights[:, 0] - fit.predictor.link(targets.index)) ** 2 * (self.family != Gaussian())
            weighted = targets.weights * residuals
            return scores.T @ (scores * information[:, None]), weighted @ scores, weighted @ residuals, drift

        jacobian, score, squares, drift = linearised.total(accumulate)
        n_index = len(direction)
        axes = np.eye(len(score))[:, 0 if turn else n_index :]
        if turn:
            axes[:n_index, :n_index] = np.linalg.svd(direction[None])[2].T
            axes = axes[:, 1:]
        reduced = axes.T @ jacobian @ axes
        root = axes @ inverse_root(reduced + np.diag(1e-12 * reduced.diagonal() + 1e-200)) if axes.size else axes
        gain = np.sum((score @ root) ** 2) + drift / max(self.n_rows / 100, 4)
        return curves, root @ (score @ root), float(np.sqrt(gain / (squares / self.n_rows + 1e-24 * self.variance)))

    def _moved(self, fit: KernelFit, curves: Curve, step: Floats) -> KernelFit:
        n_index = len(fit.predictor.direction)
        direction, shift = fit.predictor.direction + step[:n_index], step[n_index:]
        direction /= np.linalg.norm(direction)
        # The link gives up whatever part of the linear step is a function of the index.
        link = curves.combine(np.concatenate([[1.0], np.zeros(n_index), -shift]))
        if not self._is_linear:
            # Newton's method overshoots where a few rows contradict a nearly certain fit.
            before = fit.predictor.link(link.knots)[:, None]
            link = self._bounded(link.clip(before - 2, before + 2))
        predictor = replace(fit.predictor, direction=direction, linear=fit.predictor.linear + shift)
        return KernelFit(predictor, self.given.in_deviations(direction) if self.given else fit.bandwidth).with_link(
            link
        )
