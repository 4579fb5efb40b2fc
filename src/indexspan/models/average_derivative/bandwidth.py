"""Rules for the bandwidth, in whitened coordinates."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np

from indexspan.models.average_derivative.coordinates import Coordinates
from indexspan.models.average_derivative.correction import direction_variance
from indexspan.models.average_derivative.derivatives import (
    Derivatives,
    NoPairsError,
    PairAverage,
    sum_of_squares,
    unit,
)
from indexspan.models.average_derivative.pilot import Pilot, fit_pilot
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.pair_sums import PairSummer

# Here the kernel is all but flat over the data, and the instrumental-variable slope is that of least squares.
WIDEST = 16.0
_STEP = math.sqrt(2)
_LADDER = 2 ** (2 - np.arange(24) / 2)
_FIRST_FOR_DELTA = 3
# Once its bias is removed the direction changes slowly with the bandwidth, so a few will do.
_FOR_DIRECTION = (WIDEST, 2.0, 1.0, 0.5, 0.25, 0.125)
# The pilot starts from this many of them. A wide kernel suits a monotone link; only a narrow one sees a wave.
_N_STARTS = 4

# δ's bandwidth is the largest at which a bound on its bias is within this many standard errors ...
_TOLERATED_BIAS = 0.3
# ... unless a smaller one would leave this standard error for each unit of δ, or rest on fewer pairs than this.
_LARGEST_RELATIVE_ERROR = 0.5
_LEAST_PAIRS = 100
_LEAST_PAIRS_PER_ROW_EQUAL = 20
# Even without noise in the response, a change between bandwidths is uncertain by up to this many standard errors.
_CHANGE_NOISE = 0.5


@dataclass(frozen=True)
class DeltaChoice:
    """δ̂ at the chosen bandwidth, a bound on its bias, and the `excess_bias` that its intervals must allow for.

    Both are numbers of standard errors.
    """

    derivatives: Derivatives
    delta: PairAverage
    bias_ratio: float
    excess_bias: float = 0.0


def choose_for_direction(coordinates: Coordinates, summer: PairSummer, trim: float | None) -> tuple[Derivatives, Pilot]:
    """The bandwidth at which the corrected direction has the least expected variance."""
    floor = _floor(coordinates, summer, trim, least_pairs=len(coordinates.y) / 2)
    rungs = _with_slopes(summer, [h for h in _FOR_DIRECTION if h >= floor], trim)
    starts = list(islice(rungs, _N_STARTS))
    if not starts:
        raise NoPairsError
    slopes = [unit(start.inverse_response() @ (coordinates.y @ start.instrument())) for start in starts]
    pilot = fit_pilot(coordinates, coordinates.points.x, slopes)

    def cost(derivatives: Derivatives) -> float:
        return direction_variance(pilot, derivatives.slope_instrument())

    costs = [cost(start) for start in starts]
    best, least = starts[np.argmin(costs)], min(costs)
    if best is starts[-1]:
        while (narrower := next(rungs, None)) and (lower := cost(narrower)) < least:
            best, least = narrower, lower
    return best, pilot


def _with_slopes(summer: PairSummer, bandwidths: list[float], trim: float | None) -> Iterator[Derivatives]:
    """The sums at each bandwidth in turn, until one leaves too few pairs for a slope."""
    with suppress(NoPairsError):
        for bandwidth in bandwidths:
            derivatives = Derivatives(summer, bandwidth, trim)
            derivatives.inverse_response()
            yield derivatives


def choose_for_delta(
    coordinates: Coordinates, summer: PairSummer, trim: float | None, direction: Floats, fitted: Floats
) -> DeltaChoice:
    """The largest bandwidth at which δ̂'s bias is small beside its standard error.

    The bias is judged from the change between h and 2h, which is measured on a pilot's `fitted` values and on the
    index along its `direction`; the larger counts.
    """
    ladder = ladder_for_delta(coordinates, summer, trim)
    rungs = _descend(coordinates, summer, trim, direction, fitted, ladder[min(_FIRST_FOR_DELTA, len(ladder) - 3) :])
    wider = next(rungs)
    while wider.bias_ratio > _TOLERATED_BIAS and (narrower := next(rungs, None)):
        if narrower.bias_ratio <= _TOLERATED_BIAS:
            # One rung can treble the standard error, so go only as far down it as the bound requires.
            part = math.log(wider.bias_ratio / _TOLERATED_BIAS) / math.log(
                wider.bias_ratio / (narrower.bias_ratio + 1e-9)
            )
            derivatives = Derivatives(summer, wider.derivatives.bandwidth / _STEP**part, trim)
            return DeltaChoice(derivatives, derivatives.average(coordinates.y, keep_for_slopes=True), _TOLERATED_BIAS)
        wider = narrower
    return wider


def _descend(
    coordinates: Coordinates,
    summer: PairSummer,
    trim: float | None,
    direction: Floats,
    fitted: Floats,
    ladder: list[float],
) -> Iterator[DeltaChoice]:
    """δ̂ at each bandwidth from the third on, for as long as it keeps some precision."""
    probes = np.stack([fitted, coordinates.points.x @ direction])
    levels: list[Floats] = []
    wider_change, ceiling = 0.0, math.inf
    for bandwidth in ladder:
        derivatives = Derivatives(summer, bandwidth, trim)
        if not levels:
            first_scale = derivatives.log_scale
        delta = derivatives.average(coordinates.y, keep_for_slopes=True) if len(levels) > 1 else None
        along = direction * math.exp(derivatives.log_scale - first_scale)
        levels.append(probes @ derivatives.instrument() @ along)
        if delta is None:
            continue
        error = _standard_error(delta.mapped(along[None]), coordinates.points.clusters)
        (level, linear_level), (change, linear_change) = np.abs(levels[-1]), np.abs(levels[-1] - levels[-3])
        if len(levels) > 3 and not 0 < error < _LARGEST_RELATIVE_ERROR * level:
            return
        change = max(change, level * linear_change / linear_level) if linear_level else change
        # A bias that grows as h^a is the change over 2^a − 1. The power is 1 where the density jumps, and is taken to
        # be higher only as far as two successive changes clearly show.
        growth = (wider_change / (change + _CHANGE_NOISE * error)) ** 2 if error else 0.0
        divisor = np.clip(growth, 2, 2**summer.order) - 1
        bound = min(change / divisor, ceiling)
        # A bias that was seen to fall fast does not come back, whatever noise the next change holds.
        wider_change, ceiling = change, bound / _STEP if growth > 2 else math.inf
        ratio = float(bound / error) if error else 0.0
        # For the plain average slope the bound is too loose to add: its intervals cover well without it.
        excess = math.sqrt(max(ratio**2 - _TOLERATED_BIAS**2, 0)) if trim is None else 0.0
        yield DeltaChoice(derivatives, delta, ratio, excess and excess * _compounding(change / level, divisor))


def _compounding(lost: float, divisor: float) -> float:
    """What a bias is multiplied by if shrinkage compounds, when doubling h loses this share of δ̂. Near 1 for little."""
    lost = min(lost, 0.99)
    return float(((1 - lost) ** (-1 / divisor) - 1) * divisor / lost)


def ladder_for_delta(coordinates: Coordinates, summer: PairSummer, trim: float | None) -> list[float]:
    """At least three bandwidths, from 4 down."""
    floor = _floor(coordinates, summer, trim, _LEAST_PAIRS)
    return _LADDER[: max(3, np.count_nonzero(floor <= _LADDER))].tolist()


def powell_stoker(coordinates: Coordinates, summer: PairSummer, trim: float | None) -> float:
    """Powell and Stoker's plug-in, which balances δ̂'s squared bias h^2s B² against its quadratic variance."""
    (n, q), order = coordinates.points.x.shape, summer.order
    power = 2 * order + q + 2
    floor = ladder_for_delta(coordinates, summer, trim)[-1]
    pilot = max(floor, n ** (-1 / power))
    narrow, wide = (Derivatives(summer, h, trim) for h in (pilot, _STEP * pilot))
    delta = narrow.average(coordinates.y)
    change = coordinates.y @ wide.instrument() * math.exp(wide.log_scale - narrow.log_scale) - delta.value
    squared_bias = change @ change / (_STEP**order - 1) ** 2
    ratio = (q + 2) * max(np.trace(delta.quadratic), 0) / (2 * order * squared_bias) if squared_bias else math.inf
    return float(np.clip(pilot * ratio ** (1 / power), floor, WIDEST))


def _standard_error(scalar: PairAverage, clusters: Ints | None) -> float:
    classical = sum_of_squares(scalar.influence, clusters).item()
    return math.sqrt(max(classical - scalar.quadratic.item(), classical / 2))


def _floor(coordinates: Coordinates, summer: PairSummer, trim: float | None, least_pairs: float) -> float:
    """The least bandwidth that would weigh that many pairs of normal predictors, and that bridges tied values."""
    n, q = coordinates.points.x.shape
    sizes, widening = np.bincount(summer.layout.groups), 1.0
    if trim is not None:
        # Dividing by the density needs neighbours even in thin regions, and a higher order's peak is narrower.
        least_pairs, widening = _LEAST_PAIRS_PER_ROW_EQUAL * n, math.sqrt(summer.order / 2)
    # The effective share of pairs is (E K)² / E K².
    log_shares = q / 2 * np.log1p(4 / _LADDER**2) - q * np.log1p(2 / _LADDER**2)
    enough = _LADDER[sizes @ (sizes - 1.0) / 2 * np.exp(log_shares) >= least_pairs]
    # Normal values rounded to steps of s standard deviations tie in 0.28 s of their pairs.
    return max(0.99 * widening * float(enough.min(initial=_LADDER[0])), min(2.5 * coordinates.tied, 1.0))
