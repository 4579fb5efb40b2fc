"""Rows that come in parts, as chunks or as Dask partitions, reduced to one set of moments and a few kept rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from indexspan.errors import InputError
from indexspan.inputs.sample import Sample, Schema
from indexspan.models.reduction.basis import Polynomials
from indexspan.models.reduction.kept_rows import KeptRows
from indexspan.models.reduction.options import Options

_BRANCHES = 8


@dataclass(frozen=True)
class Collected:
    """All that is kept of the rows seen so far. `polynomials` is None while none of them was usable."""

    polynomials: Polynomials | None
    kept: KeptRows | None
    schema: Schema

    @classmethod
    def of_sample(cls, sample: Sample, options: Options, earlier: "Collected | None" = None) -> "Collected":
        """The moments of one part, in a form that merges with the `earlier` parts."""
        if sample.clusters is not None:
            raise InputError("clusters need all the rows at once, so they cannot be streamed")
        schema = replace(sample.schema, n_rows=len(sample.x))
        if not len(sample.x):
            return cls(None, None, schema)
        return cls(options.collect(sample, earlier.polynomials if earlier else None), options.keep(sample), schema)

    def merge(self, later: "Collected") -> "Collected":
        schema = self.schema.joined(later.schema)
        if self.polynomials is None or later.polynomials is None:
            return replace(later if self.polynomials is None else self, schema=schema)
        kept = self.kept.merge(later.kept) if self.kept and later.kept else self.kept or later.kept
        return Collected(self.polynomials.merge(later.polynomials), kept, schema)


def collect_delayed(samples: Sequence[Any], options: Options) -> Collected:
    """The moments of Dask `Delayed` samples: one task for each, merged in a fixed tree."""
    import dask

    collect = dask.delayed(Collected.of_sample)
    serial = dask.delayed(replace(options, n_jobs=1), traverse=False)
    remaining = iter(samples)
    first = collect(next(remaining), serial).compute()
    # The first usable rows fix the origin of the products for all the others.
    while first.polynomials is None and (sample := next(remaining, None)) is not None:
        first = first.merge(collect(sample, serial).compute())
    anchor = dask.delayed(first, traverse=False)
    parts = [anchor, *(collect(sample, serial, anchor) for sample in remaining)]
    while len(parts) > 1:
        parts = [dask.delayed(_merge)(*parts[i : i + _BRANCHES]) for i in range(0, len(parts), _BRANCHES)]
    return parts[0].compute()


def _merge(*parts: Collected) -> Collected:
    return reduce(Collected.merge, parts)
