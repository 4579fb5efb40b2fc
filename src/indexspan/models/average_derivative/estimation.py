"""From rows to average derivatives, their rescalings and their errors, in the user's units."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from indexspan.errors import InputError
from indexspan.index.preparation import Prepared, prepare
from indexspan.index.rows import Rows
from indexspan.models.average_derivative import bandwidth as rules
from indexspan.models.average_derivative.correction import Pilot
from indexspan.models.average_derivative.derivatives import Derivatives, NoPairsError, PairAverage, unit
from indexspan.models.average_derivative.design import make_design
from indexspan.models.average_derivative.propagation import Estimate, bias_ratio, corrected, with_discrete
from indexspan.models.average_derivative.result import DerivativeFit, Settings
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.blocks import InMemory
from indexspan.numerics.pair_layout import Points, lay_out_pairs
from indexspan.numerics.pair_sums import PairSummer

__all__ = ["Problem", "Settings", "estimate_derivatives"]

# By default all pairs are summed up to 14,000 rows when a rule has to try many bandwidths, and up to 100,000 at
# a given one. Beyond that the time grows at most in proportion to the rows.
_PAIRS_FOR_RULES, _PAIRS_WHEN_GIVEN, _PAIRS_PER_ROW = 1e8, 5e9, 256
# With more predictors a fourth-order product kernel adds more noise and time than it takes away bias.
_MOST_FOR_FOURTH_ORDER = 8
# The automatic rule looks at about this many distinct bandwidths, and favours one where the slope seems large.
_LOOKS = 3
_NULL = "δ is zero"
# δ has the units of a density in all the predictors. Beyond this, its variance would leave the range of floats.
_LARGEST_LOG = 320


def estimate_derivatives(
    x: Floats, y: Floats, settings: Settings, weights: Floats | None = None, clusters: Ints | None = None
) -> DerivativeFit:
    """The whole calculation for plain arrays x (n, p) and y (n,), without a link, on one thread.

    >>> x = np.random.default_rng(0).normal(size=(200, 2))
    >>> estimate_derivatives(x, x @ [1.0, -2.0], Settings(order=4, bandwidth=np.array([0.5]))).slope.value.round(9)
    array([ 1., -2.])
    """
    names = [f"x{j}" for j in range(x.shape[1])]
    rows = Rows.of(np.ascontiguousarray(x), y, weights, clusters)
    return Problem(rows, clusters is not None, prepare(InMemory([rows]), names), names, settings, 1).solve()


class Problem:
    """One sample with its settings, ready to be differentiated at any working bandwidth."""

    def __init__(
        self,
        rows: Rows,
        clustered: bool,
        prepared: Prepared,
        names: Sequence[str],
        settings: Settings,
        n_jobs: int | None,
    ) -> None:
        self.settings, self._n_jobs = settings, n_jobs
        given = None if isinstance(settings.bandwidth, str) else settings.bandwidth
        self.design = make_design(rows, clustered, prepared, names, settings.discrete, given, settings.seed)
        most = max(_PAIRS_FOR_RULES if given is None else _PAIRS_WHEN_GIVEN, _PAIRS_PER_ROW * len(rows.y))
        self._max_pairs = most if settings.max_pairs is None else settings.max_pairs

    def solve(self) -> DerivativeFit:
        given = self.design.given_bandwidth
        try:
            if given is not None:
                return self._solve_at(self.differentiate(given, self.settings.order or 2))
            summer = self._summer(self.design.points, self.settings.order or 2)
            if self.settings.bandwidth == "auto":
                return self._solve_automatically(summer)
            bandwidth = rules.powell_stoker(self.design, summer, self.settings.trim)
            return self._solve_at(Derivatives(summer, bandwidth, self.settings.trim))
        except NoPairsError:
            cause = "the bandwidth is too small" if given else "the rows, cells or clusters are too few"
            raise InputError(f"{cause}: too few pairs of rows are within reach of each other to give a slope") from None

    def differentiate(self, bandwidth: float, order: int, points: Points | None = None) -> Derivatives:
        """The sums over the design's rows, or over the same rows as `points` reweights them."""
        # A rule's pairs serve every bandwidth that it tries, so only a given bandwidth can shape the choice of pairs.
        reach = math.inf if self.design.given_bandwidth is None else bandwidth
        summer = self._summer(points or self.design.points, order, reach)
        return Derivatives(summer, bandwidth, self.settings.trim)

    def leading(self, derivatives: Derivatives) -> PairAverage:
        """The rescaling that gives the index."""
        if self.settings.instrumental:
            return derivatives.instrumental_slope(self.design.y)
        return derivatives.rescaled(derivatives.average(self.design.y, keep_for_slopes=True))

    def pilot(self) -> Pilot | None:
        """What corrects the instrumental-variable slope. Only the automatic rule has one."""
        if not isinstance(self.settings.bandwidth, str) or self.settings.bandwidth != "auto":
            return None
        summer = self._summer(self.design.points, self.settings.order or 2)
        return rules.choose_for_direction(self.design, summer, self.settings.trim)[1]

    def influence(self, bandwidth: float, order: int) -> Floats:
        """Each row's share (n, p) of that rescaling's error, in the user's units and order."""
        derivatives = self.differentiate(bandwidth, order)
        if self.settings.instrumental:
            leading = self._slopes(derivatives, self.pilot())[1]
        else:
            leading = self._estimate(self.leading(derivatives))
        (extended,), _ = with_discrete([leading], leading, self.design)
        return self.design.in_given_order(extended.influence @ self.design.to_user().T)

    def ladder(self) -> list[float]:
        """Working bandwidths, widest first, down to where few pairs remain."""
        summer = self._summer(self.design.points, self.settings.order or 2)
        return rules.ladder_for_delta(self.design, summer, self.settings.trim)

    def along(self, bandwidths: Sequence[float], order: int, delta_order: int) -> list[DerivativeFit]:
        """The fits at those of these working bandwidths that leave enough pairs, with a kernel order for each use."""
        fits, pilot = [], self.pilot()
        for bandwidth in bandwidths:
            try:
                for_delta = self.differentiate(bandwidth, delta_order)
                for_slope = for_delta if order == delta_order else self.differentiate(bandwidth, order)
                fits.append(self._solve_at(for_delta, for_slope, pilot))
            except NoPairsError:
                continue
        return fits

    def _summer(self, points: Points, order: int, bandwidth: float = math.inf) -> PairSummer:
        return PairSummer(lay_out_pairs(points, self._max_pairs, bandwidth), order, self._n_jobs)

    def _estimate(self, average: PairAverage, from_residuals: bool = False) -> Estimate:
        leverage = self.design.leverage() if from_residuals else None
        return Estimate.of(average, self.design.points.clusters, self.settings.small_bandwidth, leverage)

    def _solve_at(
        self, for_delta: Derivatives, for_slope: Derivatives | None = None, pilot: Pilot | None = None
    ) -> DerivativeFit:
        delta, for_slope = for_delta.average(self.design.y, keep_for_slopes=True), for_slope or for_delta
        return self._assemble(for_delta, delta, for_slope, self._slopes(for_slope, pilot)[1])

    def _slopes(self, derivatives: Derivatives, pilot: Pilot | None) -> tuple[Estimate, Estimate]:
        """The instrumental-variable slope, before and after any `pilot` has corrected it."""
        correction = pilot.correct(derivatives.slope_instrument()) if pilot else None
        average = derivatives.instrumental_slope(self.design.y)
        raw = self._estimate(average, from_residuals=True)
        if correction is None:
            return raw, raw
        if not self.settings.small_bandwidth:
            widening = average.recounting(raw.clusters, before=1, after=2)
            correction = replace(correction, influence=correction.influence @ widening)
        return raw, corrected(raw, correction)

    def _solve_automatically(self, summer: PairSummer) -> DerivativeFit:
        design, trim = self.design, self.settings.trim
        for_slope, pilot = rules.choose_for_direction(design, summer, trim)
        raw, slope = self._slopes(for_slope, pilot)
        signal, removed, link, direction = raw.test_zero(_NULL), bias_ratio(raw, slope), pilot.link, pilot.direction
        # Each holds an array the size of the data.
        del raw, pilot
        if self.settings.order is None and trim is None and len(design.continuous) <= _MOST_FOR_FOURTH_ORDER:
            summer = summer.with_order(4)
        chosen = rules.choose_for_delta(design, summer, trim, direction, link.fitted)
        return replace(
            self._assemble(chosen.derivatives, chosen.delta, for_slope, slope, chosen.excess_bias),
            signal=replace(signal, p_value=min(1.0, _LOOKS * signal.p_value)),
            bias_ratio=removed if self.settings.instrumental else 0.0,
            delta_bias_ratio=chosen.bias_ratio,
        )

    def _assemble(
        self,
        for_delta: Derivatives,
        average: PairAverage,
        for_slope: Derivatives,
        slope: Estimate,
        delta_bias: float = 0.0,
    ) -> DerivativeFit:
        """`delta_bias` is in standard errors. Smoothing shrinks δ̂, so that bias lies along the slope."""
        design, weighted, to_user = self.design, self.settings.trim is None, self.design.to_user()
        rescaled, direction = self._estimate(for_delta.rescaled(average)), unit(slope.value)
        leading, for_leading = (slope, for_slope) if self.settings.instrumental else (rescaled, for_delta)
        parts, overlap = with_discrete([self._estimate(average), rescaled, slope], leading, design)
        error = math.sqrt(parts[0].mapped(np.pad(direction, (0, len(design.discrete)))[None]).covariance.item())
        bias = delta_bias * error * parts[2].value / (np.linalg.norm(slope.value) or 1.0)
        log_scale = for_delta.log_scale + np.linalg.slogdet(design.matrix)[1] * weighted
        scale = math.exp(log_scale) if abs(log_scale) < _LARGEST_LOG else math.nan
        return DerivativeFit(
            delta=parts[0].to_vector(to_user, scale, bias),
            density_slope=parts[1].to_vector(to_user),
            slope=parts[2].to_vector(to_user),
            mean_density=for_delta.mean_weight() * scale if weighted else math.nan,
            shrinkage=float(direction @ for_delta.response_matrix() @ direction / for_delta.mean_weight()),
            bandwidth=for_leading.bandwidth,
            delta_bandwidth=for_delta.bandwidth,
            widths=design.widths_of_all(),
            order=for_leading.order,
            delta_order=for_delta.order,
            signal=slope.test_zero(_NULL),
            n_cells=1 if design.points.cells is None else int(design.points.cells.max()) + 1,
            overlap=overlap,
            pair_fraction=for_delta.layout.pair_fraction,
        )
