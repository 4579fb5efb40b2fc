"""Training rows in blocks, so that every pass over them is a map and a reduce, on threads or on a cluster."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.fingerprints import fingerprints
from indexspan.numerics.leave_out import Groups
from indexspan.numerics.parallel import compiled, map_threads, row_blocks

Block = TypeVar("Block", covariant=True)
Outcome = TypeVar("Outcome")

_BLOCK_CELLS = 2**18
_MOST_SAMPLED_ROWS = 200_000


@dataclass(frozen=True)
class Blocks(ABC, Generic[Block]):
    """`n_jobs` is the number of threads for any work that is done in this process."""

    blocks: Sequence[Any]
    n_jobs: int | None = 1

    @abstractmethod
    def map(self, function: Callable[[Block], Outcome]) -> list[Outcome]:
        """Bring back a small outcome from each block, in order."""

    @abstractmethod
    def derive(self, function: Callable[[Block], Outcome]) -> "Blocks[Outcome]":
        """New blocks, kept where the old ones are."""


class InMemory(Blocks[Block]):
    def map(self, function: Callable[[Block], Outcome]) -> list[Outcome]:
        return map_threads(function, self.blocks, self.n_jobs)

    def derive(self, function: Callable[[Block], Outcome]) -> Blocks[Outcome]:
        return InMemory(self.map(function), self.n_jobs)


class Deferred(Blocks[Block]):
    """Dask `Delayed` blocks. Nothing is kept between passes, so the rows need not fit in any memory."""

    def map(self, function: Callable[[Block], Outcome]) -> list[Outcome]:
        import dask

        return list(dask.compute(*self.derive(function).blocks))

    def derive(self, function: Callable[[Block], Outcome]) -> Blocks[Outcome]:
        import dask

        task = dask.delayed(function, traverse=False)
        return Deferred([task(block) for block in self.blocks])


def alone(block: Outcome) -> Blocks[Outcome]:
    return InMemory([block])


@dataclass(frozen=True)
class Rows:
    """Predictors x (n, p), and for each row its response, its weight and its group.

    A group is left out as one when fits are cross-validated. It is a cluster or, without clusters, the rows that
    have the same predictors, which would otherwise predict each other and drive the bandwidth to zero.
    """

    x: Floats
    y: Floats
    w: Floats
    group: Ints

    @classmethod
    def of(cls, x: Floats, y: Floats, weights: Floats | None, clusters: Ints | None = None) -> "Rows":
        return cls(
            x, y, np.ones(len(y)) if weights is None else weights, fingerprints(x) if clusters is None else clusters
        )

    @classmethod
    def join(cls, blocks: Sequence["Rows"]) -> "Rows":
        if len(blocks) == 1:
            return blocks[0]
        return cls(*(np.concatenate([getattr(rows, field.name) for rows in blocks]) for field in fields(cls)))

    def take(self, rows: Ints | NDArray[np.bool_] | slice) -> "Rows":
        return Rows(self.x[rows], self.y[rows], self.w[rows], self.group[rows])

    @property
    def local_group(self) -> Ints:
        """Cluster codes counted from this block's first."""
        return self.group - self.group.min() if len(self.group) else self.group

    def groups(self, clustered: bool) -> Groups:
        """A few settings of the predictors with many rows at each are replicates, which do predict each other."""
        groups = Groups.of(self.group)
        replicated = not clustered and groups.count <= min(40, len(self.y) / 8)
        return Groups.singletons(len(self.y)) if replicated else groups


def in_blocks(x: Floats, y: Floats, weights: Floats | None, clusters: Ints | None, n_jobs: int | None) -> Blocks[Rows]:
    """Blocks that fit in the processor's cache. No cluster is split between two."""
    slices = row_blocks(len(y), max(_BLOCK_CELLS // x.shape[1], 4096))
    if clusters is None:
        parts: Blocks[Any] = InMemory(slices, n_jobs)
        return parts.derive(lambda rows: Rows.of(x[rows], y[rows], None if weights is None else weights[rows]))
    whole = Rows.of(x, y, weights, clusters)
    if len(slices) == 1:
        return InMemory([whole], n_jobs)
    order = np.argsort(clusters)
    starts = np.unique(np.searchsorted(clusters, clusters[order[[rows.start for rows in slices]]], sorter=order))
    parts = InMemory(np.split(order, starts[1:]), n_jobs)
    return parts.derive(whole.take)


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
