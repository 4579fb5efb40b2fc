"""The global search for the direction: descents from informed starts, with more of them while they disagree."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from indexspan.errors import InputError
from indexspan.families import Family
from indexspan.index.criterion import Criterion, Optimum, squared_error
from indexspan.index.options import IndexOptions
from indexspan.index.preparation import TUNING_ROWS, Prepared, Response, prepare
from indexspan.index.rows import Rows, pool_repeats
from indexspan.index.starts import moment_starts, sliced_starts, wave_starts
from indexspan.numerics.arrays import Floats
from indexspan.numerics.blocks import Blocks
from indexspan.numerics.fingerprints import fingerprints
from indexspan.numerics.leave_out import Groups
from indexspan.numerics.smoother import Smoother

_SEARCH_ROWS = 1000
_MOST_TUNING_ROWS = 160_000


@dataclass(frozen=True)
class Search:
    """How the search went: `agreeing` of its `starts` reached the best direction, on `n_rows` distinct rows.

    `explained` is that direction's leave-one-out R².
    """

    n_rows: int
    starts: int
    agreeing: int
    explained: float

    def is_clear(self, n_index: int) -> bool:
        """Whether the signal is strong enough for the direction to be within about 0.15 radians."""
        return self.n_rows * self.explained > 40 * (n_index - 1) * (1 - self.explained)


def prepare_and_search(
    raw: Blocks[Rows], names: Sequence[str], options: IndexOptions
) -> tuple[Prepared, Floats, Search]:
    """A signal too faint for the usual subsample is sought again in a larger one."""
    size = TUNING_ROWS
    while True:
        prepared = prepare(raw, names, options.linear, size)
        if options.family is not None:
            _require_within(prepared.response, options.family)
        direction, record = _search_subsample(prepared, _SEARCH_ROWS if size == TUNING_ROWS else size // 3, options)
        if record.is_clear(len(direction)) or size >= min(prepared.n_rows, _MOST_TUNING_ROWS):
            return prepared, direction, record
        size = _MOST_TUNING_ROWS


def _require_within(response: Response, family: Family) -> None:
    low, high = family.bounds
    if response.low < low or response.high > high:
        demand = "that is not negative" if high == np.inf else f"from {low:g} to {high:g}"
        stray = response.low if response.low < low else response.high
        raise InputError(f"family={family.name!r} needs a response {demand}, but one value is {stray:g}")


def _search_subsample(prepared: Prepared, size: int, options: IndexOptions) -> tuple[Floats, Search]:
    """Search on `size` distinct rows, and on more of them for as long as the signal is unclear."""
    rows, n_index = prepared.tuning, prepared.whitening.n_index
    y, w = prepared.response.fences.clip(rows.y), rows.w
    if rows.offset is not None and options.family is not None and options.family.scale:
        # The working response of the model with a constant and the offset alone.
        predictor = options.family.link(np.array([y.mean()])) + rows.offset - rows.offset.mean()
        _, score, information = options.family.working(y, predictor)
        y, w = score / information, w * information / information.mean()
    elif rows.offset is not None:
        y = y - rows.offset
    rows = pool_repeats(Rows(rows.x, y, w, fingerprints(prepared.raw_tuning.x)))
    if n_index < rows.x.shape[1]:
        design = np.column_stack([rows.x, np.ones(len(rows.y))]) * np.sqrt(rows.w)[:, None]
        linear = np.linalg.lstsq(design, rows.y * np.sqrt(rows.w))[0][n_index:-1]
        rows = replace(rows, y=rows.y - rows.x[:, n_index:] @ linear)
    size = max(size, 40 * n_index)
    while True:
        part = rows.take(slice(size if 2 * size < len(rows.y) else None))
        direction, record = search(
            np.ascontiguousarray(part.x[:, :n_index]),
            part.y,
            part.w,
            options.random_state,
            thorough=options.kernel is not None,
        )
        if record.is_clear(n_index) or len(part.y) == len(rows.y):
            return direction, record
        size *= 4


def search_bandwidth(n_rows: int) -> float:
    """Wide enough to smooth the criterion, and narrow enough to see a link that turns every standard deviation."""
    return float(np.clip(0.3 * (300 / n_rows) ** 0.2, 0.2, 0.5))


def search(z: Floats, y: Floats, w: Floats, random_state: int | None, thorough: bool = True) -> tuple[Floats, Search]:
    """The best unit direction for distinct, shuffled rows of whitened predictors z (n, p).

    Unless it is `thorough`, it passes over starts that explain too little ever to pay for a curve.
    """
    # A few large responses would have the criterion to themselves, so the search sees them compressed.
    y = y - np.median(y)
    y = np.arcsinh(y / (1.5 * np.mean(np.abs(y)) or 1))
    y = y - np.average(y, weights=w)
    descents = _Descents(z, y, w, thorough)
    trend, *curved = moment_starts(z, y, w)
    descents.descend(trend)
    if z.shape[1] > 1:
        descents.try_best(np.vstack([*curved, sliced_starts(z, y, w)]), 2)
        if not descents.settled():
            descents.try_best(wave_starts(z, y, w, 8, np.random.default_rng(random_state)), 4)
    return descents.outcome()


class _Descents:
    def __init__(self, z: Floats, y: Floats, w: Floats, thorough: bool) -> None:
        self._thorough = thorough
        self._z, self._variance = z, float(np.average(y**2, weights=w)) or 1.0
        self._bandwidth = search_bandwidth(len(y))
        self._criterion = Criterion(y, w, Groups.singletons(len(y)), Smoother(1), squared_error(y, w))
        self._optima: list[Optimum] = []
        self._waiting: list[tuple[float, Floats]] = []

    def descend(self, start: Floats) -> None:
        tolerance = 0.1 / len(self._z)
        self._optima.append(self._criterion.descend(self._z, start, self._bandwidth, tolerance, None, self._known))

    def try_best(self, starts: Floats, most: int) -> None:
        """Descend from the most promising starts not yet tried, until the search is settled."""
        self._waiting += [(self._criterion.value(self._z @ start, self._bandwidth), start) for start in starts]
        self._waiting.sort(key=lambda pair: pair[0])
        for _ in range(min(most, len(self._waiting))):
            if not self.settled() and (self._thorough or self._is_promising(self._waiting[0][0])):
                self.descend(self._waiting.pop(0)[1])

    def _is_promising(self, loss: float) -> bool:
        """Whether a start explains more than chance would with its free coefficients, and a fair share of the best."""
        (n, p), best = self._z.shape, min(optimum.loss for optimum in self._optima)
        return self._variance - loss > max(p / n * self._variance, (self._variance - best) / 4)

    def _known(self, point: Floats) -> bool:
        length = np.sqrt(point @ point)
        return any(abs(point @ optimum.direction) > 0.995 * length for optimum in self._optima)

    def settled(self) -> bool:
        """Two starts agree on a direction that explains so much that no other could explain more."""
        record = self.outcome()[1]
        return record.agreeing >= 2 and record.explained > 0.5 + 3 * self._z.shape[1] / len(self._z)

    def outcome(self) -> tuple[Floats, Search]:
        n, p = self._z.shape
        trend, best = self._optima[0], min(self._optima, key=lambda optimum: optimum.loss)
        # A wavy link can always gain a little, from noise or by giving each level of a dummy a stretch of its own.
        # So the descent from the linear trend stands, if there is one, unless it is clearly beaten.
        explained, chance = self._variance - trend.loss, (2 * p + 6) / n * best.loss
        if explained > chance / 2 and trend.loss - best.loss < max(chance, min(0.15 * explained, 0.1 * trend.loss)):
            best = trend
        # Directions within about two standard errors of each other are the same direction.
        blur = np.clip(4 * p / n * best.loss / max(self._variance - best.loss, 1e-12), 0.04, 0.5)
        agreeing = sum(1 - (other.direction @ best.direction) ** 2 <= blur for other in self._optima)
        return best.direction, Search(n, len(self._optima), int(agreeing), 1 - best.loss / self._variance)
