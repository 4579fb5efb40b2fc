"""The basis functions f(X), and their joint moments with the responses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from indexspan.errors import InputError
from indexspan.models.reduction.missing import Mask, Patterns
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.moments import Moments, moments_of_blocks, spread_rows, typical_row
from indexspan.numerics.parallel import row_blocks

POLYNOMIAL_KINDS = frozenset({"auto", "linear", "squares", "interactions"})
KINDS = POLYNOMIAL_KINDS | {"exponentials", "splines", "kmeans"}
# Products add p²/2 columns to the moments, so the automatic basis offers only squares past this many predictors.
_MOST_FOR_PRODUCTS = 20
_USUAL_KURTOSIS = 3.5
# Bounds are rounded outwards to this many standard deviations, so that they are no row's own values.
_BOUND_STEP = 0.25
_BLOCK_ROWS = 16_384

Features = Callable[[Floats], Floats]


def _no_rows() -> Floats:
    return np.empty((0, 0))


@dataclass(frozen=True)
class TermBasis:
    """Terms built from p predictors, in the order described here, of which those at `kept` are in use.

    `linear` columns are centred, and each row of `pairs` (m, 2) is a product of two centred columns. The rest are
    functions of the standardised `smooth` columns: exponentials, natural cubic splines with a row of `knots` for each
    column, and indicators of the nearest of the `centroids`. Outside `bounds` (2, p), just past the data, only the
    linear terms go on changing. `n_custom` counts the features of a user's transformer, which is not held here.
    """

    center: Floats
    scale: Floats
    linear: Ints
    pairs: Ints
    smooth: Ints
    kept: Ints
    bounds: Floats | None
    exponentials: bool = False
    knots: Floats = field(default_factory=_no_rows)
    centroids: Floats = field(default_factory=_no_rows)
    n_custom: int = 0

    def evaluate(self, x: Floats, custom: Features | None = None) -> Floats:
        """The terms in use, of shape (n, q), for finite rows x."""
        inside = (x if self.bounds is None else np.clip(x, *self.bounds)) - self.center
        standard = inside[:, self.smooth] / self.scale[self.smooth]
        parts = [(x - self.center)[:, self.linear], _products(inside, self.pairs)]
        if self.exponentials:
            parts.append(np.exp(standard))
        parts += [_natural_spline(standard[:, j], knots) for j, knots in enumerate(self.knots)]
        if len(self.centroids):
            nearest = np.argmax(standard @ self.centroids.T - (self.centroids**2).sum(axis=1) / 2, axis=1)
            parts.append(np.eye(len(self.centroids))[nearest, 1:])
        if custom is not None:
            parts.append(custom(standard))
        return np.hstack(parts)[:, self.kept]

    def standardise(self, x: Floats) -> Floats:
        return (x - self.center) / self.scale

    def names(self, predictors: Sequence[str]) -> tuple[str, ...]:
        names = [predictors[j] for j in self.linear]
        names += [f"{predictors[i]}²" if i == j else f"{predictors[i]} × {predictors[j]}" for i, j in self.pairs]
        if self.exponentials:
            names += [f"exp({predictors[j]})" for j in self.smooth]
        for j, knots in zip(self.smooth, self.knots, strict=False):
            names += [f"spline({predictors[j]}, {k})" for k in range(1, len(knots) - 1)]
        names += [f"k-means group {k}" for k in range(1, len(self.centroids))]
        names += [f"feature {k}" for k in range(self.n_custom)]
        return tuple(names[k] for k in self.kept)

    @property
    def levels(self) -> Floats:
        """What was subtracted from each term in use: the mean of a linear one, and nothing from the others."""
        levels = np.append(self.center[self.linear], 0.0)
        return levels[np.minimum(self.kept, len(self.linear))]

    @property
    def is_dummy(self) -> Mask:
        """Which predictors take two consecutive whole values: no others have so little variance about their mean."""
        share = self.center - np.floor(self.center)
        return np.isclose(self.scale**2, share * (1 - share), rtol=1e-7, atol=0)

    def keeping(self, terms: Ints) -> "TermBasis":
        return replace(self, kept=self.kept[terms])


@dataclass(frozen=True)
class TermMoments:
    """A basis, and the moments of its terms followed by the responses.

    The last terms are optional, one for each entry of `caution`, by which its evidence is to be divided. Where
    responses are missing, `patterns` stand in for their part of the moments.
    """

    basis: TermBasis
    moments: Moments
    caution: Floats = field(default_factory=lambda: np.empty(0))
    patterns: Patterns | None = None

    @property
    def n_required(self) -> int:
        return len(self.basis.kept) - len(self.caution)


@dataclass(frozen=True)
class Polynomials:
    """The mergeable moments of (x, products of x − `origin`, y), the range of x where there are products, and the
    `patterns` of the same columns where responses are missing."""

    origin: Floats
    pairs: Ints
    moments: Moments
    bounds: Floats | None
    patterns: Patterns | None

    @classmethod
    def of_rows(
        cls,
        x: Floats,
        y: Floats,
        pairs: Ints,
        weights: Floats | None = None,
        frequencies: Floats | None = None,
        *,
        origin: Floats | None = None,
        n_jobs: int | None = 1,
    ) -> "Polynomials":
        """Chunks that are to merge must share the `origin` of the first."""
        about = typical_row(x[spread_rows(len(x))]) if origin is None else origin

        def columns_at(rows: slice) -> list[Floats]:
            return [x[rows], _products(x[rows] - about, pairs), y[rows]] if len(pairs) else [x[rows], y[rows]]

        moments, patterns = summarise_rows(columns_at, y, weights, frequencies, n_jobs)
        return cls(about, pairs, moments, column_range(x) if len(pairs) else None, patterns)

    def merge(self, other: "Polynomials") -> "Polynomials":
        both = self.bounds is not None and other.bounds is not None
        bounds = column_range(np.vstack([self.bounds, other.bounds])) if both else None  # type: ignore[list-item]
        r, patterns = len(self.moments.origin) - len(self.origin) - len(self.pairs), None
        if self.patterns or other.patterns:
            patterns = Patterns.merge(*(it.patterns or Patterns.of_moments(it.moments, r) for it in (self, other)))
        return replace(self, moments=self.moments.merge(other.moments), bounds=bounds, patterns=patterns)

    def terms(self, kinds: frozenset[str], plain: Mask) -> TermMoments:
        """The basis of the polynomial `kinds`, in which the `plain` columns stay linear."""
        p = len(self.origin)
        basis, products = polynomial_basis(self.moments, self.bounds, self.pairs, kinds, plain)
        responses = np.arange(p + len(self.pairs), len(self.moments.origin))
        centred, columns, patterns = self._centred(), np.concatenate([basis.linear, p + products]), None
        moments = centred.select(np.concatenate([columns, responses]))
        if self.patterns is not None:
            rows = self.patterns.rows[:, 1:].T.copy()
            self._centre_products(rows)
            patterns = self.patterns.with_terms(rows[columns].T)
        if "auto" not in kinds:
            return TermMoments(basis, moments, patterns=patterns)
        # A square or product of a heavy-tailed predictor rests on a few rows, whose errors are often the largest too.
        kurtosis = 1 + np.diag(centred.covariance)[p : 2 * p] / basis.scale**4
        return TermMoments(basis, moments, np.maximum(kurtosis / _USUAL_KURTOSIS, 1)[basis.pairs].max(axis=1), patterns)

    def _centred(self) -> Moments:
        """The moments with x, and the factors of each product, measured from the mean of x."""
        p, moments = len(self.origin), self.moments
        first, second = self.pairs.T
        products = p + np.arange(len(self.pairs))
        covariance = moments.covariance.copy()
        for view in (covariance, covariance.T):
            self._centre_products(view)
        origin, offset = moments.origin.copy(), moments.offset.copy()
        origin[: p + len(products)] = 0
        offset[:p] = (moments.origin[:p] - moments.mean[:p]) + moments.offset[:p]
        offset[products] = moments.covariance[first, second]
        return replace(moments, origin=origin, offset=offset, covariance=covariance)

    def _centre_products(self, values: Floats) -> None:
        """In place, on `values` that have a row for each column of the moments, and up to a constant."""
        p, (first, second) = len(self.origin), self.pairs.T
        shift = (self.moments.origin[:p] - self.origin) + self.moments.offset[:p]
        values[p : p + len(first)] -= shift[first, None] * values[second] + shift[second, None] * values[first]


def summarise_rows(
    columns_at: Callable[[slice], list[Floats]],
    y: Floats,
    weights: Floats | None,
    frequencies: Floats | None,
    n_jobs: int | None,
) -> tuple[Moments, Patterns | None]:
    """The moments of the matrices that `columns_at` builds, the last being y, and their patterns if y holds NaN."""
    moments = moments_of_blocks(columns_at, len(y), weights, n_jobs, frequencies)
    if not np.isnan(moments.offset[-y.shape[1] :]).any() or not np.isnan(y).any():
        return moments, None

    def patterns_at(rows: slice) -> Patterns:
        beside = (None if values is None else values[rows] for values in (weights, frequencies))
        return Patterns.of_rows(np.hstack(columns_at(rows)[:-1]), y[rows], *beside)

    return moments, reduce(Patterns.merge, map(patterns_at, row_blocks(len(y), _BLOCK_ROWS)))


def polynomial_basis(
    moments: Moments, bounds: Floats | None, pairs: Ints, kinds: frozenset[str], plain: Mask
) -> tuple[TermBasis, Ints]:
    """The linear terms and products of the predictors that come first in `moments`, and which `pairs` those are.

    A two-valued column has no shape to find, so it enters as it is, though it may interact.
    """
    p = len(plain)
    variances = np.diag(moments.covariance)[:p]
    straight = np.ones(p, dtype=bool) if bounds is None else plain | _is_two_valued(moments, bounds)
    first, second = pairs.T
    excluded = plain | (variances <= 0)
    products = np.flatnonzero(~(excluded[first] | excluded[second] | (straight[first] & (first == second))))
    linear = np.flatnonzero(straight | bool(kinds & {"auto", "linear", "splines"}))
    center, scale = moments.mean[:p], np.sqrt(np.where(variances > 0, variances, 1))
    if bounds is not None:
        steps = np.floor(np.abs(bounds - center) / (_BOUND_STEP * scale) + 1e-6) + 1
        bounds = center + _BOUND_STEP * scale * steps * [[-1], [1]]
    basis = TermBasis(
        center=center,
        scale=scale,
        linear=linear,
        pairs=pairs[products],
        smooth=np.flatnonzero(~straight),
        kept=np.arange(len(linear) + len(products)),
        bounds=bounds if "auto" in kinds else None,
    )
    return basis, products


def parse_kinds(basis: object) -> frozenset[str]:
    """The kinds of term in a name, names joined by "+", or a list of names.

    >>> sorted(parse_kinds("linear + squares"))
    ['linear', 'squares']
    """
    names = basis.split("+") if isinstance(basis, str) else basis
    kinds = frozenset(str(name).strip() for name in names) if isinstance(names, list | tuple) else frozenset()
    if "quadratic" in kinds:
        kinds = kinds - {"quadratic"} | {"linear", "squares", "interactions"}
    if not kinds or not kinds <= KINDS or ("auto" in kinds and len(kinds) > 1):
        choices = ", ".join(map(repr, sorted(KINDS - {"auto"} | {"quadratic"})))
        raise InputError(f"basis must be 'auto', a transformer, or any of {choices} joined by '+', not {basis!r}")
    return kinds


def pairs_for(kinds: frozenset[str], n_predictors: int) -> Ints:
    """The products, of shape (m, 2), that the `kinds` need."""
    pairs = [(j, j) for j in range(n_predictors)] if kinds & {"auto", "squares"} else []
    if "interactions" in kinds or ("auto" in kinds and n_predictors <= _MOST_FOR_PRODUCTS):
        pairs += [(i, j) for i in range(n_predictors) for j in range(i + 1, n_predictors)]
    return np.array(pairs, dtype=np.int64).reshape(-1, 2)


def column_range(x: Floats) -> Floats:
    return np.stack([x.min(axis=0), x.max(axis=0)])


def _is_two_valued(moments: Moments, bounds: Floats) -> Mask:
    """Only a column of at most two values has the greatest variance that its range and mean allow."""
    p = bounds.shape[1]
    below, above = np.abs((bounds - moments.origin[:p]) - moments.offset[:p])
    return np.diag(moments.covariance)[:p] >= (1 - 1e-9) * below * above


def _products(centred: Floats, pairs: Ints) -> Floats:
    columns = np.ascontiguousarray(centred.T)
    return (columns[pairs[:, 0]] * columns[pairs[:, 1]]).T


def _natural_spline(values: Floats, knots: Floats) -> Floats:
    """The curved terms of a cubic spline that is straight beyond its outer knots."""
    cubes = np.maximum(values[:, None] - knots, 0) ** 3
    slopes = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    return slopes[:, :-1] - slopes[:, -1:]
