"""Data in blocks, so that every pass over them is a map and a reduce, on threads or on a cluster."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Generic, TypeVar

from indexspan.numerics.parallel import map_threads

Block = TypeVar("Block", covariant=True)
Outcome = TypeVar("Outcome")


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

    def total(self, function: Callable[[Block], tuple[Any, ...]]) -> tuple[Any, ...]:
        """The sums over the blocks of each of several numbers or arrays."""
        return reduce(lambda sums, more: tuple(a + b for a, b in zip(sums, more, strict=True)), self.map(function))


class InMemory(Blocks[Block]):
    def map(self, function: Callable[[Block], Outcome]) -> list[Outcome]:
        if len(self.blocks) == 1:
            return [function(self.blocks[0])]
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
