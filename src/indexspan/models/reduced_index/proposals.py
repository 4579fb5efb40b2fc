"""Guesses at a further curved term, from the residuals of the terms so far."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from indexspan.index.rows import pool_repeats
from indexspan.index.search import search, search_bandwidth
from indexspan.models.reduced_index.data import Data
from indexspan.numerics.arrays import Floats
from indexspan.numerics.leave_out import LeaveOutSums
from indexspan.numerics.smoother import Smoother
from indexspan.numerics.subspaces import eigen_descending

_SEARCH_ROWS = 1500
_SCANNED = 200
_SMOOTHER = Smoother(1, ridge=25.0)


@dataclass(frozen=True)
class Proposal:
    """A bend along `direction` that moves the responses along `loading`."""

    direction: Floats
    loading: Floats


def proposals(data: Data, span: Floats, indices: Floats, random_state: int | None) -> Iterator[Proposal]:
    """Proposals for shuffled rows whose responses are residuals, the cheapest first.

    `span` (r, m) holds orthonormal directions in which to look, the last being the residuals' widest, and the rows of
    `indices` span the directions in which the mean has a trend.
    """
    scores = replace(data, y=data.y @ span)
    if len(indices):
        yield _along(scores, span, _scan(scores, indices, np.random.default_rng(random_state)))
    if data.z.shape[1] == 1:
        yield _along(scores, span, np.ones(1))
        return
    bent = _most_quadratic(scores)
    for weights in [bent] if abs(bent[-1]) > 0.9 else [bent, np.eye(len(bent))[-1]]:
        rows = scores.rows(scores.y @ weights).take(slice(max(_SEARCH_ROWS, 40 * data.z.shape[1])))
        rows = rows if data.clustered else pool_repeats(rows)
        yield _along(scores, span, search(rows.x, rows.y, rows.w, random_state)[0])


def _along(scores: Data, span: Floats, direction: Floats) -> Proposal:
    """With the loading that gains most, with each row left out, from the search's smoother along this direction."""
    bandwidth, weighted = 1.3 * search_bandwidth(scores.groups.count), scores.y * scores.w[:, None]
    positions, values = scores.z @ direction / bandwidth, np.column_stack([scores.w, weighted])
    fitted = _SMOOTHER.fit(LeaveOutSums(positions, values, scores.groups, _SMOOTHER.order).sums, bandwidth).values
    agreement = weighted.T @ fitted
    loadings = eigen_descending(agreement + agreement.T - (fitted.T * scores.w) @ fitted)[1]
    return Proposal(direction, span @ loadings[:, 0])


def _scan(scores: Data, indices: Floats, rng: np.random.Generator) -> Floats:
    """The combination of the indices along which a square and a cube explain most of one score."""
    part = scores.take(slice(2 * _SEARCH_ROWS))
    mixtures = np.vstack([np.eye(len(indices)), rng.standard_normal((_SCANNED * (len(indices) > 1), len(indices)))])
    directions = mixtures @ indices
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    # Bounded, so that a few far rows cannot decide.
    index = part.z @ directions.T
    bounded = index / np.sqrt(1 + index * index / 6)
    basis = [part.standardised(index)]
    for power in (bounded * bounded, bounded * bounded * bounded):
        for earlier in basis:
            power = power - earlier * (part.w @ (power * earlier) / len(part.w))
        basis.append(part.standardised(power))
    products = np.stack([(columns.T * part.w) @ part.y for columns in basis[1:]], axis=1)
    return directions[np.argmax(np.linalg.eigvalsh(products @ products.transpose(0, 2, 1))[:, -1])]


def _most_quadratic(scores: Data) -> Floats:
    """The combination of the scores that squares and products of the predictors explain best."""
    hessians = np.array([((scores.z.T * (scores.w * score)) @ scores.z).ravel() for score in scores.y.T])
    return eigen_descending(hessians @ hessians.T)[1][:, 0]
