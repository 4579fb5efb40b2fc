"""From the user's units to whitened ones, with the checks that the index can be identified at all."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from indexspan.errors import InputError, quote_names
from indexspan.models.single_index.rows import Blocks, Rows, subsample
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.moments import Moments, moments_of
from indexspan.numerics.parallel import compiled

TUNING_ROWS = 10_000
_FENCE_ROWS = 2_000
_FENCE_WIDTH = 10


@dataclass(frozen=True)
class Whitening:
    """z = (x − centre) @ matrix has the whitened `index_columns` first, then the whitened linear columns."""

    index_columns: Ints
    centre: Floats
    matrix: Floats
    y_centre: float
    y_scale: float
    mean_weight: float

    @property
    def n_index(self) -> int:
        return len(self.index_columns)

    def whiten(self, rows: Rows) -> Rows:
        z = (rows.x - self.centre) @ self.matrix
        return Rows(z, (rows.y - self.y_centre) / self.y_scale, rows.w / self.mean_weight, rows.group)


@dataclass(frozen=True)
class Fences:
    """Limits for each column, ten times as far from its median as all but 5% of its other values."""

    low: Floats
    high: Floats

    @classmethod
    def around(cls, values: Floats) -> "Fences":
        middle = np.sort(values, axis=0)[len(values) // 2]
        distances = np.sort(np.abs(values - middle), axis=0)
        # Values at the median are passed over, since a column may be mostly one value.
        others = np.count_nonzero(distances, axis=0)
        typical = distances[len(values) - 1 - np.minimum(1 + others // 20, others), np.arange(values.shape[1])]
        reach = np.where(others >= 10, _FENCE_WIDTH * typical, np.inf)
        return cls(middle - reach, middle + reach)

    def enclose(self, x: Floats) -> NDArray[np.bool_]:
        return _enclosed(x, self.low, self.high)


@dataclass(frozen=True)
class Prepared:
    """Whitened rows. `near` lacks those outside the `fences`; `tuning` is a shuffled subsample of `near`.

    `raw_tuning` is that subsample in the user's units, and `covariance` is that of the predictors. The response
    is wild if a few values hold most of its variance.
    """

    whitening: Whitening
    fences: Fences
    everything: Blocks[Rows]
    near: Blocks[Rows]
    tuning: Rows
    raw_tuning: Rows
    covariance: Floats
    n_rows: int
    n_far: int
    weighted: bool
    wild_response: bool


def prepare(
    raw: Blocks[Rows],
    names: Sequence[str],
    linear: Sequence[int] = (),
    *,
    binary: bool = False,
    size: int = TUNING_ROWS,
) -> Prepared:
    """Check and whiten the rows. The response is standardised too, unless it is `binary`."""
    overall = _moments(raw)
    n_columns = len(names)
    if binary and overall.covariance[-1, -1] <= 0:
        raise InputError("the rows with any weight are all of one class")
    if overall.n_rows < n_columns + 3:
        raise InputError(f"{n_columns} predictors need at least {n_columns + 3} rows, but there are {overall.n_rows}")
    _require_variation(overall.covariance, names)
    drawn = subsample(raw, size, overall.n_rows, overall.mean[:-1], np.sqrt(np.diag(overall.covariance)[:-1]))
    fences = Fences.around(drawn.x[:: 1 + len(drawn.y) // _FENCE_ROWS])
    n_far = overall.n_rows - sum(raw.map(lambda rows: int(np.count_nonzero(fences.enclose(rows.x)))))
    near, moments = raw, overall
    if n_far:
        near, drawn = raw.derive(lambda rows: rows.take(fences.enclose(rows.x))), drawn.take(fences.enclose(drawn.x))
        moments = _moments(near)
    whitening = _whitening(moments, names, linear, None if binary else drawn.y)
    # One wild value would otherwise set the scale of every coefficient.
    swamped = np.any(np.diag(overall.covariance)[:-1] > 100 * np.diag(moments.covariance)[:-1])
    covariance = (moments if swamped else overall).covariance[:-1, :-1]
    weighted = overall.squared_weight * overall.n_rows > (1 + 1e-9) * overall.weight**2
    wild = not binary and moments.covariance[-1, -1] > 4 * whitening.y_scale**2
    everything = raw.derive(whitening.whiten)
    near = near.derive(whitening.whiten) if n_far else everything
    return Prepared(
        whitening,
        fences,
        everything,
        near,
        whitening.whiten(drawn),
        drawn,
        covariance,
        overall.n_rows,
        n_far,
        weighted,
        wild,
    )


def tame(rows: Rows) -> Rows:
    """The rows with any wild responses pulled in to their fences, so that one cannot steer the search."""
    fences = Fences.around(rows.y[:, None])
    return replace(rows, y=np.clip(rows.y, fences.low, fences.high))


def _moments(blocks: Blocks[Rows]) -> Moments:
    """The weighted moments of the predictors and, last, the response."""

    def measure(rows: Rows) -> Moments | None:
        weights = None if np.all(rows.w == 1) else rows.w
        return moments_of(rows.x, rows.y[:, None], weights=weights) if len(rows.y) else None

    return reduce(Moments.merge, filter(None, blocks.map(measure)))


def _require_variation(covariance: Floats, names: Sequence[str]) -> None:
    *variances, response_variance = np.diag(covariance)
    if not np.all(np.isfinite(covariance)):
        raise InputError("some values are too large to square (beyond 1e154); rescale those columns")
    if constant := [name for name, variance in zip(names, variances, strict=True) if variance <= 0]:
        raise InputError(
            f"constant predictors cannot enter an index, which has no intercept: drop {quote_names(constant)}"
        )
    if response_variance <= 0:
        raise InputError("the response is constant, so there is nothing to explain")


def _whitening(moments: Moments, names: Sequence[str], linear: Sequence[int], responses: Floats | None) -> Whitening:
    covariance = moments.covariance[:-1, :-1]
    scales = np.sqrt(np.diag(covariance))
    correlation = covariance / np.outer(scales, scales)
    variances, axes = np.linalg.eigh(correlation)
    if variances[0] < 1e-11:
        involved = [name for name, share in zip(names, np.abs(axes[:, 0]), strict=True) if share > 1e-4]
        raise InputError(f"the predictors {quote_names(involved)} are collinear: drop one of them")
    is_linear = np.isin(np.arange(len(names)), linear) if len(linear) else np.zeros(len(names), dtype=bool)
    index_columns, linear_columns = np.flatnonzero(~is_linear), np.flatnonzero(is_linear)
    if not len(index_columns):
        raise InputError("every predictor is listed as linear, which leaves none for the index")
    matrix = np.zeros_like(covariance)
    for columns, place in ((index_columns, np.s_[: len(index_columns)]), (linear_columns, np.s_[len(index_columns) :])):
        if len(columns):
            factor = np.linalg.cholesky(correlation[columns][:, columns])
            matrix[columns, place] = np.linalg.inv(factor).T / scales[columns, None]
    y_centre, y_scale = 0.0, 1.0
    if responses is not None:
        fences = Fences.around(responses[:, None])
        tamed = np.clip(responses, fences.low, fences.high)
        y_centre, y_scale = float(tamed.mean()), float(tamed.std() or np.sqrt(moments.covariance[-1, -1]) or 1)
    return Whitening(index_columns, moments.mean[:-1], matrix, y_centre, y_scale, moments.weight / moments.n_rows)


@compiled
def _enclosed(x: Floats, low: Floats, high: Floats) -> NDArray[np.bool_]:
    inside = np.empty(len(x), dtype=np.bool_)
    for i in range(len(x)):
        strays = 0
        for j in range(x.shape[1]):
            strays += (x[i, j] < low[j]) | (x[i, j] > high[j])
        inside[i] = strays == 0
    return inside
