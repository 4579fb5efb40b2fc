"""From rows to average derivatives, their rescalings and their errors, in the user's units."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from indexspan.errors import InputError
from indexspan.index.preparation import Prepared, prepare
from indexspan.index.rows import Rows
from indexspan.inference.estimates import HypothesisTest
from indexspan.models.average_derivative import bandwidth as rules
from indexspan.models.average_derivative.coordinates import make_coordinates
from indexspan.models.average_derivative.derivatives import Derivatives, NoPairsError, PairAverage, unit
from indexspan.models.average_derivative.pilot import Pilot
from indexspan.models.average_derivative.propagation import (
    IndexEstimate,
    LinearEstimate,
    bias_ratio,
    corrected,
    with_shifts,
)
from indexspan.models.average_derivative.result import DerivativeFit, DerivativeSettings
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.blocks import InMemory
from indexspan.numerics.pair_layout import Points, lay_out_pairs
from indexspan.numerics.pair_sums import PairSummer

# By default all pairs are summed up to 14,000 rows when a rule has to try many bandwidths, and up to 100,000 at
# a given one. Beyond that the time grows at most in proportion to the rows.
_PAIRS_FOR_RULES, _PAIRS_WHEN_GIVEN, _PAIRS_PER_ROW = 1e8, 5e9, 256
# With more predictors a fourth-order product kernel adds more noise and time than it takes away bias.
_MOST_FOR_FOURTH_ORDER = 8
# The automatic rule looks at about this many distinct bandwidths, and favours one where the slope seems large.
_LOOKS = 3
# Short of this p-value a narrower kernel has a look too, since under a wide one a steep tail can swamp the slope.
_CLEAR = 1e-4
_NULL = "δ is zero"
# δ has the units of a density in all the predictors. Beyond this, its variance would leave the range of floats.
_LARGEST_LOG = 320


def estimate_derivatives(
    x: Floats, y: Floats, settings: DerivativeSettings, weights: Floats | None = None, clusters: Ints | None = None
) -> DerivativeFit:
    """The whole calculation for plain arrays x (n, p) and y (n,), without a link, on one thread.

    >>> x = np.random.default_rng(0).normal(size=(200, 2))
    >>> settings = DerivativeSettings(order=4, bandwidth=np.array([0.5]))
    >>> estimate_derivatives(x, x @ [1.0, -2.0], settings).slope.value.round(9)
    array([ 1., -2.])
    """
    names = [f"x{j}" for j in range(x.shape[1])]
    rows = Rows.of(np.ascontiguousarray(x), y, weights, clusters)
    return Differentiator(rows, clusters is not None, prepare(InMemory([rows]), names), names, settings, 1).solve()[0]


class Differentiator:
    """One sample with its settings, ready to be differentiated at any working bandwidth."""

    def __init__(
        self,
        rows: Rows,
        clustered: bool,
        prepared: Prepared,
        names: Sequence[str],
        settings: DerivativeSettings,
        n_jobs: int | None,
    ) -> None:
        self.settings, self._rows, self._n_jobs = settings, rows, n_jobs
        given = None if isinstance(settings.bandwidth, str) else settings.bandwidth
        self.coordinates = make_coordinates(rows, clustered, prepared, names, settings.discrete, given, settings.seed)
        most = max(_PAIRS_FOR_RULES if given is None else _PAIRS_WHEN_GIVEN, _PAIRS_PER_ROW * len(rows.y))
        self._max_pairs = most if settings.max_pairs is None else settings.max_pairs

    def solve(self) -> tuple[DerivativeFit, IndexEstimate]:
        given = self.coordinates.given_bandwidth
        try:
            if given is not None:
                return self._solve_at(self.differentiate(given, self.settings.order or 2))
            summer = self._summer(self.coordinates.points, self.settings.order or 2)
            if self.settings.bandwidth == "auto":
                return self._solve_automatically(summer)
            bandwidth = rules.powell_stoker(self.coordinates, summer, self.settings.trim)
            return self._solve_at(Derivatives(summer, bandwidth, self.settings.trim))
        except NoPairsError:
            cause = "the bandwidth is too small" if given else "the rows, cells or clusters are too few"
            raise InputError(f"{cause}: too few pairs of rows are within reach of each other to give a slope") from None

    def first_rows(self, count: int) -> Rows:
        """In the shuffled order, and in the user's units."""
        return self._rows.take(self.coordinates.order[:count])

    def differentiate(self, bandwidth: float, order: int, points: Points | None = None) -> Derivatives:
        """The sums over the coordinates's rows, or over the same rows as `points` reweights them."""
        # A rule's pairs serve every bandwidth that it tries, so only a given bandwidth can shape the choice of pairs.
        reach = math.inf if self.coordinates.given_bandwidth is None else bandwidth
        summer = self._summer(points or self.coordinates.points, order, reach)
        return Derivatives(summer, bandwidth, self.settings.trim)

    def leading(self, derivatives: Derivatives) -> PairAverage:
        """The rescaling that gives the index."""
        if self.settings.instrumental:
            return derivatives.instrumental_slope(self.coordinates.y)
        return derivatives.rescaled(derivatives.average(self.coordinates.y, keep_for_slopes=True))

    def pilot(self) -> Pilot | None:
        """What corrects the instrumental-variable slope. Only the automatic rule has one."""
        if not isinstance(self.settings.bandwidth, str) or self.settings.bandwidth != "auto":
            return None
        summer = self._summer(self.coordinates.points, self.settings.order or 2)
        return rules.choose_for_direction(self.coordinates, summer, self.settings.trim)[1]

    def influence(self, bandwidth: float, order: int) -> Floats:
        """Each row's share (n, p) of that rescaling's error, in the user's units and order."""
        derivatives = self.differentiate(bandwidth, order)
        if self.settings.instrumental:
            index = self._slope(derivatives, self.pilot())
        else:
            index = self._with_shifts(self.leading(derivatives))
        return self.coordinates.in_given_order(index.extend(index.continuous).influence @ self.coordinates.to_user().T)

    def ladder(self) -> list[float]:
        """Working bandwidths, widest first, down to where few pairs remain."""
        summer = self._summer(self.coordinates.points, self.settings.order or 2)
        return rules.ladder_for_delta(self.coordinates, summer, self.settings.trim)

    def along(self, bandwidths: Sequence[float], order: int, delta_order: int) -> list[tuple[DerivativeFit, Floats]]:
        """At those of these working bandwidths that leave enough pairs, the fit and the covariance to normalise."""
        fits, pilot = [], self.pilot()
        for bandwidth in bandwidths:
            try:
                for_delta = self.differentiate(bandwidth, delta_order)
                for_slope = for_delta if order == delta_order else self.differentiate(bandwidth, order)
                fit, index = self._solve_at(for_delta, for_slope, pilot)
                fits.append((fit, index.covariance))
            except NoPairsError:
                continue
        return fits

    def _summer(self, points: Points, order: int, bandwidth: float = math.inf) -> PairSummer:
        return PairSummer(lay_out_pairs(points, self._max_pairs, bandwidth), order, self._n_jobs)

    def _estimate(self, average: PairAverage, leverage: Floats | None = None) -> LinearEstimate:
        return LinearEstimate.of(average, self.coordinates.points.clusters, self.settings.small_bandwidth, leverage)

    def _with_shifts(self, average: PairAverage, leverage: Floats | None = None) -> IndexEstimate:
        # A row that is left out takes all its pairs with it, however often the variance counts them.
        left_out = average.influence if leverage is None else average.influence / (1 - leverage)[:, None]
        return with_shifts(self.coordinates, self._estimate(average, leverage), left_out)

    def _solve_at(
        self, for_delta: Derivatives, for_slope: Derivatives | None = None, pilot: Pilot | None = None
    ) -> tuple[DerivativeFit, IndexEstimate]:
        delta, for_slope = for_delta.average(self.coordinates.y, keep_for_slopes=True), for_slope or for_delta
        return self._assemble(for_delta, delta, for_slope, self._slope(for_slope, pilot))

    def _slope(self, derivatives: Derivatives, pilot: Pilot | None) -> IndexEstimate:
        """The instrumental-variable slope, as any `pilot` corrects it."""
        if pilot is not None:
            return corrected(self.coordinates, derivatives, pilot, not self.settings.small_bandwidth)[0]
        return self._with_shifts(derivatives.instrumental_slope(self.coordinates.y), self.coordinates.leverage())

    def _solve_automatically(self, summer: PairSummer) -> tuple[DerivativeFit, IndexEstimate]:
        coordinates, trim = self.coordinates, self.settings.trim
        for_slope, pilot = rules.choose_for_direction(coordinates, summer, trim)
        slope, raw = corrected(coordinates, for_slope, pilot, not self.settings.small_bandwidth)
        signal, removed = raw.test_zero(_NULL), bias_ratio(raw, slope.continuous)
        if signal.p_value > _CLEAR and not pilot.predictor.is_straight:
            signal = min(signal, self._signal_at(summer, 1.0) or signal, key=lambda test: test.p_value)
        direction, fitted = unit(pilot.predictor.direction[: pilot.n_continuous]), pilot.evaluate(pilot.rows)[0]
        # Each holds an array the size of the data.
        del raw, pilot
        if self.settings.order is None and trim is None and len(coordinates.continuous) <= _MOST_FOR_FOURTH_ORDER:
            summer = summer.with_order(4)
        chosen = rules.choose_for_delta(coordinates, summer, trim, direction, fitted)
        fit, index = self._assemble(chosen.derivatives, chosen.delta, for_slope, slope, chosen.excess_bias)
        return replace(
            fit,
            signal=replace(signal, p_value=min(1.0, _LOOKS * signal.p_value)),
            bias_ratio=removed if self.settings.instrumental else 0.0,
            delta_bias_ratio=chosen.bias_ratio,
        ), index

    def _signal_at(self, summer: PairSummer, bandwidth: float) -> HypothesisTest | None:
        try:
            average = Derivatives(summer, bandwidth, self.settings.trim).instrumental_slope(self.coordinates.y)
        except NoPairsError:
            return None
        return self._estimate(average, self.coordinates.leverage()).test_zero(_NULL)

    def _assemble(
        self,
        for_delta: Derivatives,
        average: PairAverage,
        for_slope: Derivatives,
        instrumental: IndexEstimate,
        delta_bias: float = 0.0,
    ) -> tuple[DerivativeFit, IndexEstimate]:
        """`delta_bias` is in standard errors. Smoothing shrinks δ̂, so that bias lies along the slope."""
        slope = instrumental.continuous
        coordinates, weighted, to_user = self.coordinates, self.settings.trim is None, self.coordinates.to_user()
        rescaled, direction = for_delta.rescaled(average), unit(slope.value)
        index, for_leading = instrumental, for_slope
        if not self.settings.instrumental:
            index, for_leading = self._with_shifts(rescaled), for_delta
        parts = [index.extend(part) for part in (self._estimate(average), self._estimate(rescaled), slope)]
        error = math.sqrt(parts[0].mapped(np.pad(direction, (0, len(coordinates.discrete)))[None]).covariance.item())
        bias = delta_bias * error * parts[2].value / (np.linalg.norm(slope.value) or 1.0)
        log_scale = for_delta.log_scale + np.linalg.slogdet(coordinates.matrix)[1] * weighted
        scale = math.exp(log_scale) if abs(log_scale) < _LARGEST_LOG else math.nan
        return DerivativeFit(
            delta=parts[0].to_vector(to_user, scale, bias),
            density_slope=parts[1].to_vector(to_user),
            slope=parts[2].to_vector(to_user),
            mean_density=for_delta.mean_weight() * scale if weighted else math.nan,
            shrinkage=float(direction @ for_delta.response_matrix() @ direction / for_delta.mean_weight()),
            bandwidth=for_leading.bandwidth,
            delta_bandwidth=for_delta.bandwidth,
            widths=coordinates.widths_of_all(),
            order=for_leading.order,
            delta_order=for_delta.order,
            signal=slope.test_zero(_NULL),
            n_cells=1 if coordinates.points.cells is None else int(coordinates.points.cells.max()) + 1,
            overlap=index.overlap,
            pair_fraction=for_delta.layout.pair_fraction,
        ), index
