"""Finding the rows of a sheet that are sums of their neighbours, by the arithmetic alone.

Counts and dummies often add up by chance, so a match is weighed by its likelihood ratio: how much likelier the row's
cells are as sums than as draws from the rows around them. By Markov's inequality, data with no totals then seldom pass.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from indexspan.numerics.arrays import Floats, Ints

# The odds that are asked of the first or last row, and of one between them.
_EDGE_ODDS, _INNER_ODDS = math.log(1e4), math.log(1e6)
_N_LARGEST, _N_NEIGHBOURS, _N_CARRIED = 10, 100, 2000
# A total may be shown with fewer digits than the rows, and only one within `_ROUGHLY` of a sum is looked at.
_ROUNDING, _ROUGHLY = 1e-3, 0.05


@dataclass(frozen=True, order=True)
class Subtotal:
    line: int
    first: int
    last: int


class Totals:
    """Takes a sheet's columns of numbers part by part, with NaN in the cells that have none.

    Of the earlier parts it holds the latest rows, the first and the largest; the rows between those are merged into
    their sums, so a run may be of any length. `_counts[k]` is the number of the sheet's rows above the k-th one held.
    """

    def __init__(self, width: int) -> None:
        self._values, self._sums = np.empty((0, width)), np.zeros((1, width))
        self._lines, self._counts = np.empty(0, np.int64), np.zeros(1, np.int64)
        self._is_single = np.empty(0, bool)
        self._largest = np.empty(0, np.int64)
        self.subtotals: list[Subtotal] = []

    def add(self, columns: Sequence[Floats], lines: Ints) -> None:
        n = len(self._lines)
        starts = np.unique(np.r_[0:2, self._largest, self._largest + 1, max(n - _N_CARRIED, 0) : n])
        bounds = np.r_[starts[starts < n], n]
        held, earlier = bounds[:-1], self._sums[bounds]
        self._counts = np.r_[self._counts[held], self._counts[-1] : self._counts[-1] + len(lines) + 1]
        self._lines, self._is_single = np.r_[self._lines[held], lines], np.diff(self._counts) == 1
        values = np.empty((len(self._lines), len(columns)), order="F")
        values[: len(held)] = np.where(self._is_single[: len(held), None], self._values[held], np.diff(earlier, axis=0))
        self._values, self._sums = values, np.zeros((len(values) + 1, len(columns)), order="F")
        scales, overall = np.ones(len(columns)), np.zeros(len(values))
        for j, column in enumerate(columns):
            filled = values[:, j]
            filled[len(held) :] = column
            if not (sizes := np.abs(filled)).max() < 1e150:
                is_blank = ~(sizes < 1e150)
                filled[is_blank], sizes[is_blank] = np.nan, 0
                if is_blank.all():
                    continue
                filled = np.copysign(sizes, filled)
            np.cumsum(filled, out=self._sums[1:, j])
            sizes[: len(held)] *= self._is_single[: len(held)]
            scales[j] = max(sizes.mean(), 1e-300)
            overall += np.divide(sizes, scales[j], out=sizes)
        # A total is among the largest rows, so only those are looked at, and the chains that they begin.
        self._largest = np.argpartition(overall, -min(_N_LARGEST, len(overall)))[-_N_LARGEST:]
        for row in self._largest.tolist():
            # Of an earlier part's row, only the run below it can be new.
            for is_below in (True, False)[row < len(held) :] if len(set(self.subtotals)) < 3 else ():
                chain = list(self._chain(row, scales, is_below))
                evidence = np.cumsum([-math.log(self._counts[-1]), *(link for _, link in chain)])
                if evidence.max() > _INNER_ODDS:
                    self.subtotals += [subtotal for subtotal, _ in chain[: evidence.argmax()]]

    def edges(self) -> list[int]:
        """The lines of the first and the last row, if they are the sum of all the others."""
        n = len(self._lines)
        blocks = [(0, 1, n), (0, 1, n - 1), (n - 1, 0, n - 1), (n - 1, 1, n - 1)] if n > 3 else []
        return sorted({int(self._lines[block[0]]) for block in blocks if self._log_ratio(*block) > _EDGE_ODDS})

    def _chain(self, row: int, scales: Floats, is_below: bool) -> Iterator[tuple[Subtotal, float]]:
        """A row as the sum of a run beside it, the row beyond that run likewise, and so on, each with its log odds."""
        size, shortfall, last = 0, 0.0, None
        for _ in range(_N_NEIGHBOURS):
            if not (0 <= row < len(self._lines) and (block := self._block(row, scales, is_below))):
                return
            size, earlier = int(self._counts[block[1]] - self._counts[block[0]]), size
            # The prior on the number of rows in a run adds up to one, with half on that of the last.
            prior = (1 / (size * (size - 1)) + (size == earlier)) / (2 if earlier else 1)
            link = self._log_ratio(row, *block, last) + math.log(prior)
            if (shortfall := min(shortfall + link, 0)) < -8:
                return
            yield Subtotal(*self._lines[[row, block[0], block[1] - 1]].tolist()), link
            row, last = block[0] - 1 if is_below else block[1], row

    def _block(self, row: int, scales: Floats, is_below: bool) -> tuple[int, int] | None:
        """The run of two or more rows beside `row` whose sums are nearest to it, if any is near."""
        used = np.flatnonzero(np.abs(self._values[row]) > 0)
        if not (len(used) and self._is_single[row]):
            return None
        own, anchor = np.abs(self._values[row, used]), row if is_below else row + 1
        target = self._sums[anchor, used] + self._values[row, used] * (-1 if is_below else 1)
        # Even values of both signs add up to about the root of their number, so a small row has no long run.
        longest = max((10 * (own / scales[used]).max()) ** 2, _N_NEIGHBOURS)
        reach = np.array([-longest, -1] if is_below else [2, longest]).astype(np.int64)
        start, stop = np.searchsorted(self._counts, self._counts[anchor] + reach)
        probes = np.argsort(own / scales[used])[-2:]
        near = [np.abs(self._sums[start:stop, used[k]] - target[k]) <= _ROUGHLY * own[k] for k in probes]
        ends = start + np.flatnonzero(np.logical_or.reduce(near))
        gaps = np.abs(self._sums[ends[:, None], used] - target) / own
        if (gaps <= _ROUGHLY).sum(axis=1).max(initial=0) < 0.2 * len(used):
            return None
        best = int(ends[np.log(np.clip(gaps, 1e-9, 1)).sum(axis=1).argmin()])
        return min(best, anchor), max(best, anchor)

    def _log_ratio(self, row: int, start: int, stop: int, last: int | None = None) -> float:
        """In a total, a cell is the exact sum half of the time, a rounded one a quarter, and else something else.

        A cell that repeats that of the `last` total is no new evidence: visits 1, 2 and 3 recur for every subject.
        """
        around = np.arange(max(row - _N_NEIGHBOURS, 0), min(row + _N_NEIGHBOURS, len(self._lines)))
        around = around[(around != row) & self._is_single[around]]
        used = np.flatnonzero(~np.isnan(self._values[row]) & (np.isfinite(self._values[around]).sum(axis=0) > 1))
        own, others = self._values[row, used], self._values[around[:, None], used]
        cells = np.vstack([own, np.where(np.isnan(others), 0, others)])
        unit = _grid(cells, np.r_[True, (start <= around) & (around < stop)])
        gap = np.abs(self._sums[stop, used] - self._sums[start, used] - own)
        rounding = np.maximum(unit * math.sqrt(self._counts[stop] - self._counts[start]), _ROUNDING * np.abs(own))
        ratio = np.full(len(used), 0.25)
        if (gap <= rounding).any():
            distances = np.sort(np.abs(others - own), axis=0)
            n_others = np.isfinite(distances).sum(axis=0)
            ranks = np.minimum(np.maximum(n_others // 10, 2), n_others)
            density = ranks / (2 * n_others * np.maximum(distances[ranks - 1, np.arange(len(used))], unit / 2))
            # The nearest neighbour is not counted, since a grand total may repeat a subtotal.
            for prior, reach in ((0.5, unit / 2), (0.25, rounding)):
                chance = np.maximum(2 * reach * density, (distances[1:] <= reach).sum(axis=0) / n_others)
                ratio += prior * (gap <= reach) / np.minimum(chance, 1)
            if last is not None:
                ratio = np.where(own == self._values[last, used], np.minimum(ratio, 1), ratio)
            matches = np.flatnonzero(gap <= rounding)
            matches = matches[np.argsort(ratio[matches])]
            idle = matches[self._say_nothing(row, start, stop, used[matches])]
            ratio[idle] = np.minimum(ratio[idle], 1)
        return float(np.log(ratio).sum())

    def _say_nothing(self, row: int, start: int, stop: int, columns: Ints) -> np.ndarray:
        """Which of the columns in which a row matches its run would do so in honest data too."""
        nearest, far, beyond = (stop - 1, start, start - 1) if row >= stop else (start, stop - 1, stop)
        rows = np.arange(nearest, beyond, beyond - far)[:_N_CARRIED]
        run = np.nan_to_num(self._values[rows[:, None], columns])
        # A sum of one value and some zeros is only a repeat.
        is_repeat = (self._counts[rows + 1] - self._counts[rows]) @ (run != 0) < 2
        # In a series that doubles, or grows like Fibonacci's, the row before is such a sum as well.
        rest = self._sums[stop, columns] - self._sums[start, columns] - run[0]
        longer = rest + (self._values[beyond, columns] if 0 <= beyond < len(self._lines) else np.nan)
        is_series = np.fmin(np.abs(rest - run[0]), np.abs(longer - run[0])) < _ROUGHLY * np.abs(run[0])
        # Columns in proportion, such as a time and a rate times that time, are only as good as the first of them.
        shapes = run[:20] / np.maximum(np.abs(run[:20]).max(axis=0), 1e-300)
        are_alike = np.abs(shapes[:, :, None] - shapes[:, None]).max(axis=0) < _ROUGHLY / 2
        return is_repeat | (is_series & self._is_single[nearest]) | np.tril(are_alike, -1).any(axis=1)


def _grid(cells: Floats, in_run: np.ndarray) -> Floats:
    """Values on a grid match more easily. It shows in a run's digits, or else in the least gap between neighbours."""
    largest = np.maximum(np.abs(cells).max(axis=0), 1e-290)
    scale = 10 ** (np.ceil(np.log10(largest)) - 11)
    steps = np.diff(np.sort(cells, axis=0), axis=0)
    least_step = np.where(steps > 10 * scale, steps, largest).min(axis=0, initial=np.inf)
    return np.maximum(np.gcd.reduce(np.rint(cells[in_run] / scale).astype(np.int64)) * scale, least_step)
