"""Rows that come in parts, as chunks or as Dask partitions, reduced to one set of moments and a few kept rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from indexspan.errors import InputError
from indexspan.inputs.sample import Sample, Schema
from indexspan.models.reduction.basis import Polynomials, pairs_for
from indexspan.models.reduction.options import ReducerOptions
from indexspan.models.reduction.subsample import Subsample, capacity
from indexspan.models.reduction.training import ReducerTraining, polynomials_of, train
from indexspan.models.reduction.wild import extremity, fences_of
from indexspan.numerics.arrays import Floats
from indexspan.numerics.moments import spread_rows, typical_row

_BRANCHES = 8


@dataclass(frozen=True)
class Collected:
    """All that is kept of the rows seen so far.

    The most extreme are `held` as they are, since only the whole data can tell which are wild. The others are `folded`
    into moments about a common `origin`, once the rows are many and outnumber the responses. `n_read` counts the rows
    that came in, by which `unnumbered` ones get their places. The `subsample` is None while none of them was usable.
    """

    held: Sample
    folded: Polynomials | None
    subsample: Subsample | None
    origin: Floats | None
    kinds: frozenset[str]
    n_read: int
    unnumbered: bool

    @classmethod
    def of_sample(cls, sample: Sample, options: ReducerOptions, origin: Floats | None = None) -> "Collected":
        """One part, in a form that merges with others that have the same `origin`."""
        if sample.clusters is not None:
            raise InputError("clusters need all the rows at once, so they cannot be streamed")
        n, schema = len(sample.x), replace(sample.schema, n_rows=sample.n_rows)
        numbers = np.arange(n) if sample.row_numbers is None else sample.row_numbers
        held = replace(sample, schema=schema, variables={}, row_numbers=numbers)
        n_read = n + schema.n_dropped + schema.n_weightless
        if not n:
            return cls(held, None, None, origin, options.kinds, n_read, sample.row_numbers is None)
        subsample = Subsample.of_rows(sample.x, sample.y, sample.weights, sample.frequencies)
        origin = typical_row(sample.x[spread_rows(n)]) if origin is None else origin
        return cls(held, None, subsample, origin, options.kinds, n_read, sample.row_numbers is None)._bounded(options)

    @property
    def schema(self) -> Schema:
        return self.held.schema

    def merge(self, later: "Collected", options: ReducerOptions) -> "Collected":
        self._require_same_basis(options)
        held = _stack(self.held, later.held, self.n_read * later.unnumbered)
        folded = self.folded.merge(later.folded) if self.folded and later.folded else self.folded or later.folded
        first, second = self.subsample, later.subsample
        subsample = first.merge(second) if first and second else first or second
        origin = later.origin if self.origin is None else self.origin
        merged = Collected(held, folded, subsample, origin, self.kinds, self.n_read + later.n_read, self.unnumbered)
        return merged._bounded(options)

    def train(self, options: ReducerOptions) -> ReducerTraining:
        options.require_streaming()
        self._require_same_basis(options)
        if self.subsample is None:
            raise InputError("there are no usable rows to fit")
        return train(self.held, options, self.subsample, self.folded)

    def _bounded(self, options: ReducerOptions) -> "Collected":
        (n, p), r = self.held.x.shape, self.held.y.shape[1]
        if n <= max(kept := capacity(p + r) // 2, r) + kept:
            return self
        assert self.subsample is not None
        order = np.argpartition(extremity(self.held, fences_of(self.subsample)), -kept)
        folded = polynomials_of(self.held.take(np.sort(order[:-kept])), options, self.origin)
        held = self.held.take(np.sort(order[-kept:]))
        return replace(self, held=held, folded=folded if self.folded is None else self.folded.merge(folded))

    def _require_same_basis(self, options: ReducerOptions) -> None:
        p = self.held.x.shape[1]
        if not np.array_equal(pairs_for(self.kinds, p), pairs_for(options.kinds, p)):
            raise InputError("the basis has changed since the earlier rows; call fit, or start from a clone")


def collect_delayed(samples: Sequence[Any], options: ReducerOptions) -> Collected:
    """The moments of Dask `Delayed` samples: one task for each, merged in a fixed tree."""
    import dask

    collect = dask.delayed(Collected.of_sample)
    serial = dask.delayed(replace(options, n_jobs=1), traverse=False)
    remaining = iter(samples)
    first = collect(next(remaining), serial).compute()
    # The first usable rows fix the origin of the products for all the others.
    while first.origin is None and (sample := next(remaining, None)) is not None:
        first = first.merge(collect(sample, serial).compute(), options)
    parts = [dask.delayed(first, traverse=False), *(collect(sample, serial, first.origin) for sample in remaining)]
    while len(parts) > 1:
        parts = [dask.delayed(_merge)(serial, *parts[i : i + _BRANCHES]) for i in range(0, len(parts), _BRANCHES)]
    return parts[0].compute()


def _merge(options: ReducerOptions, *parts: Collected) -> Collected:
    return reduce(lambda earlier, later: earlier.merge(later, options), parts)


def _stack(first: Sample, second: Sample, n_before: int) -> Sample:
    """Both sets of rows, with the second's numbered after the `n_before` that came earlier."""

    def joined(name: str) -> Floats | None:
        parts = [(getattr(sample, name), len(sample.x)) for sample in (first, second)]
        if all(values is None for values, _ in parts):
            return None
        return np.concatenate([np.ones(n) if values is None else values for values, n in parts])

    assert first.row_numbers is not None
    assert second.row_numbers is not None
    return Sample(
        np.vstack([first.x, second.x]),
        np.vstack([first.y, second.y]),
        first.schema.joined(second.schema),
        joined("weights"),
        frequencies=joined("frequencies"),
        row_numbers=np.append(first.row_numbers, n_before + second.row_numbers),
    )
