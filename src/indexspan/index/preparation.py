"""From the user's units to whitened ones, with the checks that the index can be identified at all."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from indexspan.errors import InputError, quote_names
from indexspan.index.rows import Rows, subsample
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.blocks import Blocks
from indexspan.numerics.fences import Fences
from indexspan.numerics.moments import Moments, moments_of
from indexspan.numerics.subspaces import independent_columns

TUNING_ROWS = 10_000
_FENCE_ROWS = 2_000


@dataclass(frozen=True)
class Whitening:
    """z = (x − centre) @ matrix has the whitened `index_columns` first, then the whitened `linear_columns`.

    Any other column is constant, or follows from these, and has a row of zeros in the matrix.
    """

    index_columns: Ints
    linear_columns: Ints
    centre: Floats
    matrix: Floats
    mean_weight: float

    @property
    def n_index(self) -> int:
        return len(self.index_columns)

    @property
    def parts(self) -> tuple[Floats, Floats]:
        """The matrix's columns for the index and for the linear part."""
        return self.matrix[:, : self.n_index], self.matrix[:, self.n_index :]

    @property
    def omitted(self) -> Ints:
        return np.flatnonzero(~self.matrix.any(axis=1))

    def whiten(self, rows: Rows) -> Rows:
        return replace(rows, x=(rows.x - self.centre) @ self.matrix, w=rows.w / self.mean_weight)


@dataclass(frozen=True)
class Response:
    """The response's mean, variance and range. It is `wild` if values beyond its `fences` hold most of its variance."""

    mean: float
    variance: float
    low: float
    high: float
    fences: Fences
    wild: bool


@dataclass(frozen=True)
class Prepared:
    """Whitened rows. `near` lacks those outside the `fences`; `tuning` is a shuffled subsample of `near`.

    `raw_tuning` is that subsample in the user's units, and `covariance` is that of the predictors.
    """

    whitening: Whitening
    fences: Fences
    everything: Blocks[Rows]
    near: Blocks[Rows]
    tuning: Rows
    raw_tuning: Rows
    covariance: Floats
    response: Response
    n_rows: int
    n_far: int


def prepare(raw: Blocks[Rows], names: Sequence[str], linear: Sequence[int] = (), size: int = TUNING_ROWS) -> Prepared:
    """Check and whiten the rows."""
    overall = _moments(raw)
    _require_variation(overall, names)
    # The weights play no part in the draw, so that a small change in them cannot draw other rows.
    plain = overall if overall.weight == overall.squared_weight == overall.n_rows else _moments(raw, weighted=False)
    spreads = np.sqrt(np.diag(plain.covariance)[:-1])
    drawn = subsample(raw, size, overall.n_rows, plain.mean[:-1], np.where(spreads > 0, spreads, np.inf))
    fences = Fences.around(drawn.x[:: 1 + len(drawn.y) // _FENCE_ROWS])

    def survey(rows: Rows) -> tuple[int, float, float]:
        return int(np.sum(~fences.enclose(rows.x))), rows.y.min(initial=np.inf), rows.y.max(initial=-np.inf)

    far, lows, highs = zip(*raw.map(survey), strict=True)
    near, moments, n_far = raw, overall, int(sum(far))
    if n_far:
        near, drawn = raw.derive(lambda rows: rows.take(fences.enclose(rows.x))), drawn.take(fences.enclose(drawn.x))
        moments = _moments(near)
        _require_variation(moments, names)
    whitening = _whitening(moments, linear)
    # One wild value would otherwise set the scale of every coefficient.
    swamped = np.any(np.diag(overall.covariance)[:-1] > 100 * np.diag(moments.covariance)[:-1])
    covariance = (moments if swamped else overall).covariance[:-1, :-1]
    limits, variance = Fences.around(drawn.y[:, None]), float(moments.covariance[-1, -1])
    wild = not limits.enclose(np.array([[min(lows)], [max(highs)]])).all() and variance > 4 * limits.clip(drawn.y).var()
    response = Response(float(moments.mean[-1]), variance, float(min(lows)), float(max(highs)), limits, bool(wild))
    everything = raw.derive(whitening.whiten)
    near = near.derive(whitening.whiten) if n_far else everything
    tuning = whitening.whiten(drawn)
    return Prepared(whitening, fences, everything, near, tuning, drawn, covariance, response, overall.n_rows, n_far)


def _moments(blocks: Blocks[Rows], weighted: bool = True) -> Moments:
    """The moments of the predictors and, last, the response."""

    def measure(rows: Rows) -> Moments | None:
        weights = rows.w if weighted and np.any(rows.w != 1) else None
        return moments_of(rows.x, rows.y[:, None], weights=weights) if len(rows.y) else None

    return reduce(Moments.merge, filter(None, blocks.map(measure)))


def _require_variation(moments: Moments, names: Sequence[str]) -> None:
    if not np.all(np.isfinite(moments.covariance)):
        raise InputError("some values are too large to square (beyond 1e154); rescale those columns")
    if moments.n_rows > 2 and moments.covariance[-1, -1] <= 0:
        raise InputError("the response is constant, or all of one class, so there is nothing to explain")
    count = np.count_nonzero(np.diag(moments.covariance)[:-1] > 0)
    if moments.n_rows < count + 3:
        raise InputError(f"{count} predictors need at least {count + 3} rows, but there are {moments.n_rows}")
    if not count:
        raise InputError(f"every predictor is constant: {quote_names(names)}")


def _whitening(moments: Moments, linear: Sequence[int]) -> Whitening:
    covariance = moments.covariance[:-1, :-1]
    scales = np.sqrt(np.diag(covariance))
    correlation = covariance / np.maximum(np.outer(scales, scales), 1e-300)
    is_linear = np.zeros(len(scales), dtype=bool)
    is_linear[list(linear)] = True
    if is_linear.all():
        raise InputError("every predictor is listed as linear, which leaves none for the index")
    # Of collinear columns the last is left out, as in R, and one in the index before a linear one.
    order = np.argsort(~is_linear, kind="stable")
    kept = order[independent_columns(correlation[np.ix_(order, order)])]
    index_columns, linear_columns = kept[~is_linear[kept]], kept[is_linear[kept]]
    if not len(index_columns):
        raise InputError("every predictor in the index is constant, or follows from the linear ones")
    matrix = np.zeros((len(scales), len(kept)))
    for columns, place in ((index_columns, np.s_[: len(index_columns)]), (linear_columns, np.s_[len(index_columns) :])):
        if len(columns):
            factor = np.linalg.cholesky(correlation[columns][:, columns])
            matrix[columns, place] = np.linalg.inv(factor).T / scales[columns, None]
    return Whitening(index_columns, linear_columns, moments.mean[:-1], matrix, moments.weight / moments.n_rows)
