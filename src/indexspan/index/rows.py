"""Training rows, their division into blocks, and subsamples of them that do not depend on their order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.blocks import Blocks, InMemory
from indexspan.numerics.fingerprints import fingerprints
from indexspan.numerics.leave_out import Groups
from indexspan.numerics.parallel import compiled, row_blocks

_BLOCK_CELLS = 2**18
_MOST_SAMPLED_ROWS = 200_000


@dataclass(frozen=True)
class Rows:
    """Predictors x (n, p), and for each row its response, its weight and its group.

    A group is left out as one when fits are cross-validated. It is a cluster or, without clusters, the rows that
    have the same predictors, which would otherwise predict each other and drive the bandwidth to zero.
    An `offset` adds to the predictor, and a `precision` is the inverse of a row's estimated relative variance.
    """

    x: Floats
    y: Floats
    w: Floats
    group: Ints
    offset: Floats | None = None
    precision: Floats | None = None

    @classmethod
    def of(
        cls, x: Floats, y: Floats, weights: Floats | None, clusters: Ints | None = None, offset: Floats | None = None
    ) -> "Rows":
        groups = fingerprints(x) if clusters is None else clusters
        return cls(x, y, np.ones(len(y)) if weights is None else weights, groups, offset)

    @classmethod
    def join(cls, blocks: Sequence["Rows"]) -> "Rows":
        if len(blocks) == 1:
            return blocks[0]
        fields: Any = zip(*(vars(rows).values() for rows in blocks), strict=True)
        joined: list[Any] = [None if parts[0] is None else np.concatenate(parts) for parts in fields]
        return cls(*joined)

    def take(self, rows: Ints | NDArray[np.bool_] | slice) -> "Rows":
        taken: list[Any] = [None if values is None else values[rows] for values in vars(self).values()]
        return Rows(*taken)

    @property
    def local_group(self) -> Ints:
        """Cluster codes counted from this block's first."""
        return self.group - self.group.min() if len(self.group) else self.group

    def groups(self, clustered: bool) -> Groups:
        """A few settings of the predictors with many rows at each are replicates, which do predict each other."""
        groups = Groups.of(self.group)
        replicated = not clustered and groups.count <= min(40, len(self.y) / 8)
        return Groups.singletons(len(self.y)) if replicated else groups

    def units(self, clustered: bool) -> Ints | None:
        """Codes for the `groups`, or None where each row is its own."""
        groups = self.groups(clustered)
        return None if groups.count == len(self.y) else groups.labels


def block_positions(shape: tuple[int, ...], clusters: Ints | None) -> Sequence[slice | Ints]:
    """The rows of blocks that fit in the processor's cache. No cluster is split between two."""
    slices = row_blocks(shape[0], max(_BLOCK_CELLS // (shape[1] + 10), 4096))
    if clusters is None or len(slices) == 1:
        return slices
    order = np.argsort(clusters, kind="stable")
    starts = np.unique(np.searchsorted(clusters, clusters[order[[rows.start for rows in slices]]], sorter=order))
    return np.split(order, starts[1:])


def in_blocks(
    x: Floats,
    y: Floats,
    weights: Floats | None,
    clusters: Ints | None,
    n_jobs: int | None,
    offset: Floats | None = None,
) -> Blocks[Rows]:
    def block(rows: slice | Ints) -> Rows:
        beside: list[Any] = [None if values is None else values[rows] for values in (weights, clusters, offset)]
        return Rows.of(x[rows], y[rows], *beside)

    positions: Blocks[slice | Ints] = InMemory(block_positions(x.shape, clusters), n_jobs)
    return positions.derive(block)


def subsample(blocks: Blocks[Rows], size: int, n_rows: int, centre: Floats, scales: Floats) -> Rows:
    """About `size` rows, shuffled, chosen by their predictors and never by their position.

    The choice survives any reordering of rows or columns and any change of origin or units. Rows with the same
    predictors come together, so the share grows until enough distinct ones are in.
    """

    def draw(rows: Rows) -> tuple[Rows, Floats]:
        tickets = _tickets(rows.x, centre, 1 / scales)
        chosen = np.flatnonzero(tickets < share)[:: max(1, int(share * n_rows / max(size, _MOST_SAMPLED_ROWS)))]
        return rows.take(chosen), tickets[chosen]

    share = min(1.0, size / n_rows)
    while True:
        drawn, tickets = zip(*blocks.map(draw), strict=True)
        ticket = np.concatenate(tickets)
        if share == 1 or len(np.unique(ticket)) >= size / 2:
            return Rows.join(drawn).take(np.argsort(ticket))
        share = min(1.0, 4 * share)


def pool_repeats(rows: Rows) -> Rows:
    """One row for each group, in order of first appearance, with the group's mean response and total weight."""
    _, first, codes = np.unique(rows.group, return_index=True, return_inverse=True)
    if len(first) == len(codes):
        return rows
    weights = np.bincount(codes, rows.w)
    pooled = Rows(rows.x[first], np.bincount(codes, rows.w * rows.y) / weights, weights / weights.mean(), first)
    return pooled.take(np.argsort(first))


@compiled
def _tickets(x: Floats, centre: Floats, inverse_scales: Floats) -> Floats:
    """A number in [0, 1) for each row, scrambled from its standardised distance to the centre."""
    tickets = np.empty(len(x))
    for i in range(len(x)):
        square = 1e-300
        for j in range(x.shape[1]):
            square += ((x[i, j] - centre[j]) * inverse_scales[j]) ** 2
        # The logarithm keeps rows apart where one far outlier has squeezed them all together.
        scrambled = 4001.618 * (square + np.log(square))
        tickets[i] = scrambled - np.floor(scrambled)
    return np.minimum(tickets, 1 - 1e-16)
