"""Finding the rows of a sheet that are sums of their neighbours, by the arithmetic alone.

Counts and dummies often add up by chance, so a match is weighed by its likelihood ratio: how much likelier the row's
cells are as sums than as draws from the rows around them. By Markov's inequality, data with no totals then seldom pass.
"""

import math
from collections.abc import Iterator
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
    """Takes a sheet's numbers part by part, with NaN in the cells that have none.

    It holds the first row, the sum of those that follow, and the latest rows, so a sum may be of any length.
    """

    def __init__(self, width: int) -> None:
        self._values = np.empty((0, width))
        self._lines, self._sizes = np.empty(0, np.int64), np.empty(0, np.int64)
        self._sums, self._counts = np.zeros((1, width)), np.zeros(1, np.int64)
        self.subtotals: list[Subtotal] = []

    def add(self, values: Floats, lines: Ints) -> None:
        if len(self._lines) > _N_CARRIED + 2:
            kept = np.r_[0, 1, -_N_CARRIED:0]
            middle = self._sums[-_N_CARRIED - 1] - self._sums[1], self._sizes[1:-_N_CARRIED].sum()
            self._values, self._lines, self._sizes = self._values[kept], self._lines[kept], self._sizes[kept]
            self._values[1], self._sizes[1] = middle
        self._values = np.asfortranarray(np.vstack([self._values, np.where(np.abs(values) < 1e150, values, np.nan)]))
        self._lines, self._sizes = np.r_[self._lines, lines], np.r_[self._sizes, np.ones(len(lines), np.int64)]
        filled = np.where(np.isnan(self._values), 0, self._values)
        self._sums = np.zeros((len(filled) + 1, filled.shape[1]), order="F")
        np.cumsum(filled, axis=0, out=self._sums[1:])
        self._counts = np.r_[0, np.cumsum(self._sizes)]
        self._search(np.abs(filled))

    def edges(self) -> list[int]:
        """The lines of the first and the last row, if they are the sum of all the others."""
        n = len(self._lines)
        blocks = [(0, 1, n), (0, 1, n - 1), (n - 1, 0, n - 1), (n - 1, 1, n - 1)] if n > 3 else []
        return sorted({int(self._lines[block[0]]) for block in blocks if self._log_ratio(*block) > _EDGE_ODDS})

    def _search(self, sizes: Floats) -> None:
        """A total is among the largest rows, so only those are looked at, and the chains that they begin."""
        if len(set(self.subtotals)) > 2:
            return
        sizes[self._sizes > 1] = 0
        sizes /= np.maximum(sizes.mean(axis=0), 1e-300)
        overall = sizes.sum(axis=1)
        for row in np.argpartition(-overall, min(_N_LARGEST, len(overall) - 1))[:_N_LARGEST].tolist():
            for is_below in (True, False):
                chain = list(self._chain(row, sizes, is_below))
                evidence = np.cumsum([-math.log(self._counts[-1]), *(link for _, link in chain)])
                if evidence.max() > _INNER_ODDS:
                    self.subtotals += [subtotal for subtotal, _ in chain[: evidence.argmax()]]
                    if evidence.argmax() > 2:
                        return

    def _chain(self, row: int, sizes: Floats, is_below: bool) -> Iterator[tuple[Subtotal, float]]:
        """A row as the sum of a run beside it, the row beyond that run likewise, and so on, each with its log odds."""
        size, shortfall = 0, 0.0
        while 0 <= row < len(sizes) and self._sizes[row] == 1:
            if not (block := self._block(row, np.argsort(-sizes[row])[:2], is_below)):
                return
            size, earlier = int(self._counts[block[1]] - self._counts[block[0]]), size
            # The prior on the number of rows in a run adds up to one, with half on that of the last.
            prior = (1 / (size * (size - 1)) + (size == earlier)) / (2 if earlier else 1)
            link = self._log_ratio(row, *block) + math.log(prior)
            if (shortfall := min(shortfall + link, 0)) < -8:
                return
            yield Subtotal(*self._lines[[row, block[0], block[1] - 1]].tolist()), link
            row = block[0] - 1 if is_below else block[1]

    def _block(self, row: int, probes: Ints, is_below: bool) -> tuple[int, int] | None:
        """The run of two or more rows beside `row` whose sums are nearest to it, if any is near."""
        own, sign = self._values[row], 1 if is_below else -1
        anchor = row if is_below else row + 1
        span = slice(0, row) if is_below else slice(row + 2, len(self._sums))
        target = self._sums[anchor] - sign * own
        near = [np.abs(self._sums[span, j] - target[j]) <= _ROUGHLY * abs(own[j]) for j in probes]
        ends = span.start + np.flatnonzero(np.logical_or.reduce(near))
        ends = ends[(np.abs(ends - anchor) > 1) | (self._sizes[np.minimum(ends, anchor)] > 1)]
        if not len(ends):
            return None
        used = np.flatnonzero(np.abs(own) > 0)
        gaps = np.abs(self._sums[np.ix_(ends, used)] - target[used]) / np.abs(own[used])
        if not len(used) or (gaps <= _ROUGHLY).mean(axis=1).max() < 0.2:
            return None
        best = int(ends[np.log(np.clip(gaps, 1e-9, 1)).sum(axis=1).argmin()])
        return min(best, anchor), max(best, anchor)

    def _log_ratio(self, row: int, start: int, stop: int) -> float:
        """In a total, a cell is the exact sum half of the time, a rounded one a quarter, and else something else."""
        around = np.arange(max(row - _N_NEIGHBOURS, 0), min(row + _N_NEIGHBOURS, len(self._lines)))
        others = self._values[around[(around != row) & (self._sizes[around] == 1)]]
        used = np.flatnonzero(~np.isnan(self._values[row]) & (np.isfinite(others).sum(axis=0) > 1))
        cells = np.nan_to_num(np.vstack([self._values[row], others])[:, used])
        largest = np.maximum(np.abs(cells).max(axis=0), 1e-290)
        # Columns in proportion, such as a count and its percentage, are one piece of evidence.
        distinct = np.unique(np.round(cells / largest, 2), axis=1, return_index=True)[1]
        used, cells, scale = used[distinct], cells[:, distinct], 10 ** (np.ceil(np.log10(largest[distinct])) - 11)
        own, distances = cells[0], np.sort(np.abs(others[:, used] - cells[0]), axis=0)
        # Values on a grid match more easily. It shows in their digits, or else in the least gap between neighbours.
        digits = np.rint(
            np.nan_to_num(self._values[[row, *around[(start <= around) & (around < stop)]]][:, used]) / scale
        )
        steps = np.diff(np.sort(cells, axis=0), axis=0)
        least_step = np.where(steps > 10 * scale, steps, largest[distinct]).min(axis=0)
        unit = np.maximum(np.gcd.reduce(digits.clip(-1e18, 1e18).astype(np.int64)) * scale, least_step)
        gap = np.abs(self._sums[stop, used] - self._sums[start, used] - own)
        n_others = np.isfinite(distances).sum(axis=0)
        ranks = np.minimum(np.maximum(n_others // 10, 2), n_others)
        density = ranks / (2 * n_others * np.maximum(distances[ranks - 1, np.arange(len(used))], unit / 2))
        rounding = np.maximum(unit * math.sqrt(self._counts[stop] - self._counts[start]), _ROUNDING * np.abs(own))
        ratio = np.full(len(used), 0.25)
        for prior, reach in ((0.5, unit / 2), (0.25, rounding)):
            chance = np.maximum(2 * reach * density, (distances <= reach).sum(axis=0) / n_others)
            ratio += prior * (gap <= reach) / np.minimum(chance, 1)
        # A sum of one value and some zeros is only a repeat.
        first = slice(start, min(stop, start + _N_CARRIED))
        n_terms = self._sizes[first] @ (np.abs(self._values[first, used]) > 0)
        return float(np.log(np.where(n_terms > 1, ratio, np.minimum(ratio, 1))).sum())
