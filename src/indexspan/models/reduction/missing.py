"""The normal likelihood of responses that are missing at random, maximised by EM."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.moments import Moments, row_weights
from indexspan.numerics.parallel import row_blocks

Mask = NDArray[np.bool_]

_MOST_CYCLES = 400
_TOLERANCE = 1e-10
# The share of each response's variance that is added to its error's, so that an exact fit can be inverted.
FLOOR = 1e-10
_BLOCK_CELLS = 2**22


@dataclass(frozen=True)
class Patterns:
    """Rows of m terms and r responses, condensed to at most 1 + m + r for each pattern of `seen` (N, r) responses.

    `rows` (N, 1 + m + r) have the weighted cross-products, within each pattern, of 1 and of the columns less their
    `origin`, with 0 for what is missing. That is all that the likelihood needs, and it merges across chunks.
    `n_seen` (r,) counts the rows that have each response, and `n_complete` those that have all.
    """

    rows: Floats
    seen: Mask
    origin: Floats
    n_seen: Floats
    n_complete: float

    @classmethod
    def of_rows(cls, terms: Floats, y: Floats, weights: Floats | None, frequencies: Floats | None) -> "Patterns":
        seen, totals = ~np.isnan(y), row_weights(weights, frequencies)
        origin = np.append(terms.mean(axis=0), np.nansum(y, axis=0) / np.maximum(seen.sum(axis=0), 1))
        rows = np.column_stack([np.ones(len(y)), np.nan_to_num(np.hstack([terms, y]) - origin)])
        rows *= 1 if totals is None else np.sqrt(totals)[:, None]
        counts = np.ones(len(y)) if frequencies is None else frequencies
        return cls(rows, seen, origin, counts @ seen, float(counts @ seen.all(axis=1)))._condensed()

    @classmethod
    def of_moments(cls, moments: Moments, n_responses: int) -> "Patterns":
        """The one pattern of complete rows."""
        scales = np.sqrt(np.maximum(np.diag(moments.covariance), 1e-300))
        values, vectors = np.linalg.eigh(moments.covariance / np.outer(scales, scales))
        rows = np.pad((vectors * np.sqrt(np.maximum(values, 0))).T * scales, [(1, 0), (1, 0)])
        rows[0] = 1, *moments.offset
        seen, n_seen = np.ones((len(rows), n_responses), dtype=bool), np.full(n_responses, float(moments.n_rows))
        return cls(np.sqrt(moments.weight) * rows, seen, moments.origin, n_seen, moments.n_rows)

    @property
    def n_terms(self) -> int:
        return len(self.origin) - len(self.n_seen)

    def merge(self, other: "Patterns") -> "Patterns":
        known = np.append(np.ones(self.n_terms, dtype=bool), self.n_seen > 0)
        origin = np.where(known, self.origin, other.origin)
        rows = np.vstack([self.rows, other._about(origin)])
        counts = self.n_seen + other.n_seen, self.n_complete + other.n_complete
        return Patterns(rows, np.vstack([self.seen, other.seen]), origin, *counts)._condensed()

    def with_terms(self, terms: Floats) -> "Patterns":
        """With other `terms` (N, j), which are linear in the columns of `rows`."""
        rows = np.column_stack([self.rows[:, 0], terms, self.rows[:, 1 + self.n_terms :]])
        return replace(self, rows=rows, origin=np.append(np.zeros(terms.shape[1]), self.origin[self.n_terms :]))

    def _about(self, origin: Floats) -> Floats:
        present = np.hstack([np.ones((len(self.rows), self.n_terms)), self.seen])
        return self.rows + np.pad(self.rows[:, :1] * (self.origin - origin) * present, [(0, 0), (1, 0)])

    def _condensed(self) -> "Patterns":
        patterns, labels = distinct_patterns(self.seen)
        crowded = np.bincount(labels) > self.rows.shape[1]
        rows, kept = [self.rows[~crowded[labels]]], [labels[~crowded[labels]]]
        order, ends = np.argsort(labels, kind="stable"), np.append(0, np.cumsum(np.bincount(labels)))
        for label in np.flatnonzero(crowded):
            rows.append(np.linalg.qr(self.rows[order[ends[label] : ends[label + 1]]], mode="r"))
            kept.append(np.full(len(rows[-1]), label))
        return replace(self, rows=np.vstack(rows), seen=patterns[np.concatenate(kept)])


@dataclass(frozen=True)
class Gaps:
    """Where rows lack responses: each pattern's missing `columns` (P, c), padded with others that are not `real`, and
    each row's pattern."""

    columns: Ints
    real: Mask
    labels: Ints

    @classmethod
    def of(cls, seen: Mask) -> "Gaps":
        patterns, labels = distinct_patterns(seen)
        columns = np.argsort(patterns, axis=1, kind="stable")[:, : max((~patterns).sum(axis=1).max(), 1)]
        return cls(columns, ~np.take_along_axis(patterns, columns, axis=1), labels)

    def covariances(self, precision: Floats) -> Floats:
        """The covariance (P, c, c) of each pattern's missing errors given the others, padded with the identity."""
        blocks = precision[self.columns[:, :, None], self.columns[:, None, :]]
        return np.asarray(np.linalg.inv(np.where(self.pairs, blocks, np.eye(self.columns.shape[1]))))

    def complete(self, errors: Floats, precision: Floats, covariances: Floats) -> Floats:
        """`errors` (n, r), which hold 0 where they are missing, with their conditional means there."""
        completed, c = errors.copy(), self.columns.shape[1]
        for rows in row_blocks(len(errors), max(_BLOCK_CELLS // c**2, 1)):
            labels = self.labels[rows]
            places = np.arange(len(labels))[:, None], self.columns[labels]
            gradients = (errors[rows] @ precision)[places] * self.real[labels]
            completed[rows][places] -= (covariances[labels] @ gradients[:, :, None])[:, :, 0]
        return completed

    def deviance(self, completed: Floats, masses: Floats, precision: Floats, covariances: Floats) -> float:
        """−2 times the mean log-likelihood, without its constant, of weighted rows whose `masses` sum to 1."""
        hidden = masses @ np.linalg.slogdet(covariances)[1][self.labels]
        return float(np.sum(completed @ precision * completed) - np.linalg.slogdet(precision)[1] - hidden)

    @cached_property
    def pairs(self) -> Mask:
        return self.real[:, :, None] & self.real[:, None, :]


@dataclass(frozen=True)
class MissingFit:
    """The regression of the responses on some terms, measured from their `origin` in units of their `scales`.

    `design` (N, 1 + q) is an orthonormal basis of 1 and the terms in use, which are it times `triangle`. `errors`
    (N, r) are the rows' residuals, completed, and `conditional` (r, r) is the covariance that completing them hides.
    `ridge` is the variance that is added to each error.
    """

    patterns: Patterns
    gaps: Gaps
    design: Floats
    triangle: Floats
    origin: Floats
    scales: Floats
    effects: Floats
    errors: Floats
    conditional: Floats
    ridge: float

    @property
    def covariance(self) -> Floats:
        return self.errors.T @ self.errors + self.conditional + self.ridge * np.eye(len(self.scales))

    @cached_property
    def root(self) -> Floats:
        return np.asarray(np.linalg.cholesky(self.covariance))

    def moments(self) -> tuple[Floats, Floats]:
        """The responses' mean, and the joint covariance of all the terms and the responses."""
        patterns, m = self.patterns, self.patterns.n_terms
        ones, varies = self.design[:, 0], self.scales > 0
        terms = patterns.rows[:, 1 : 1 + m] / np.linalg.norm(patterns.rows[:, 0])
        columns = np.hstack([terms, (self.design @ self.effects + self.errors) * self.scales])
        mean = ones @ columns
        columns -= np.outer(ones, mean)
        covariance, hidden = columns.T @ columns, self.conditional + (self.ridge - FLOOR) * np.diag(varies)
        covariance[m:, m:] += hidden * np.outer(self.scales, self.scales)
        return self.origin + mean[m:], covariance

    def log_likelihood(self, slopes: Floats, covariance: Floats) -> float:
        """Per row, that of what was seen, at other `slopes` (q, r) and another error `covariance`, in user's units."""
        missed = self.effects[1:] - self.triangle[1:, 1:] @ slopes / self.scales
        seen, masses = self.patterns.seen, self.design[:, 0] ** 2
        precision = np.asarray(np.linalg.inv(covariance / np.outer(self.scales, self.scales)))
        covariances = self.gaps.covariances(precision)
        errors = self.gaps.complete((self.errors + self.design[:, 1:] @ missed) * seen, precision, covariances)
        deviance = self.gaps.deviance(errors, masses, precision, covariances)
        return float(-(deviance + masses @ seen @ np.log(2 * np.pi * self.scales**2)) / 2)


def fit_missing(patterns: Patterns, used: Sequence[int], size: float) -> MissingFit:
    """Maximise the likelihood of the responses on the terms `used`, from rows that are worth `size`."""
    rows, seen = patterns.rows / np.linalg.norm(patterns.rows[:, 0]), patterns.seen
    design, triangle = np.linalg.qr(rows[:, [0, *(1 + j for j in used)]])
    design, triangle = design * np.sign(np.diag(triangle)), triangle * np.sign(np.diag(triangle))[:, None]
    ones, y, r = rows[:, 0], rows[:, 1 + patterns.n_terms :], seen.shape[1]
    shares = ones**2 @ seen
    levels = ones @ y / shares
    y = (y - np.outer(ones, levels)) * seen
    scales = np.sqrt((y**2).sum(axis=0) / shares)
    scales[scales <= 1e-14 * np.abs(levels + patterns.origin[-r:])] = 0
    y = y / np.where(scales > 0, scales, np.inf)
    # With too few complete rows the likelihood has no maximum, so a prior worth one row keeps the errors apart.
    ridge = FLOOR if patterns.n_complete > len(used) + r + 2 else 1 / size
    gaps, q = Gaps.of(seen), design.shape[1]
    masses = np.bincount(gaps.labels, ones**2)[:, None, None] * gaps.pairs
    cells = (gaps.columns[:, :, None] * r + gaps.columns[:, None, :]).ravel()
    scatter = sparse.csr_array((masses.ravel(), (cells, np.arange(len(cells)))), shape=(r * r, len(cells)))

    def step(state: Floats) -> tuple[Floats, float, Floats, Floats]:
        """From the effects stacked on a root of the covariance: the next, the deviance, and the E step's results."""
        effects, root = state[:q], state[q:]
        precision = np.asarray(np.linalg.inv(root @ root.T + FLOOR * np.eye(r)))
        covariances = gaps.covariances(precision)
        errors = gaps.complete((y - design @ effects) * seen, precision, covariances)
        deviance = gaps.deviance(errors, ones**2, precision, covariances) + ridge * np.trace(precision)
        change, conditional = design.T @ errors, (scatter @ covariances.ravel()).reshape(r, r)
        errors -= design @ change
        root = np.linalg.cholesky(errors.T @ errors + conditional + ridge * np.eye(r))
        return np.vstack([effects + change, root]), float(deviance), errors, conditional

    state = np.vstack([np.zeros((q, r)), np.eye(r)])
    for _ in range(_MOST_CYCLES):
        # SQUAREM (Varadhan and Roland) extrapolates two steps, and keeps the leap if the likelihood allows.
        first, deviance, *_ = step(state)
        second = step(first)[0]
        move, bend = first - state, second - 2 * first + state
        length = max(float(np.linalg.norm(move) / (np.linalg.norm(bend) + 1e-300)), 1.0)
        leap, there, *_ = step(state + 2 * min(length, 1e3) * move + min(length, 1e3) ** 2 * bend)
        state = leap if there <= deviance + 1e-12 else second
        if np.abs(move[:q]).max() + np.abs(move[q:] @ first[q:].T).max() < _TOLERANCE * (1 + 1e3 * (ridge > FLOOR)):
            break
    state, _, errors, conditional = step(state)
    origin = patterns.origin[-r:] + levels
    return MissingFit(patterns, gaps, design, triangle, origin, scales, state[:q], errors, conditional, ridge)


def complete_errors(errors: Floats, covariance: Floats) -> Floats:
    """`errors` (n, r) with each NaN replaced by its mean given the rest of the row, under their `covariance`."""
    seen = ~np.isnan(errors)
    if seen.all():
        return errors
    scales = np.sqrt(np.maximum(np.diag(covariance), 1e-300))
    precision = np.asarray(np.linalg.inv(covariance / np.outer(scales, scales) + FLOOR * np.eye(len(scales))))
    gaps, standard = Gaps.of(seen), np.where(seen & (scales > 1e-150), errors / scales, 0)
    return gaps.complete(standard, precision, gaps.covariances(precision)) * scales


def distinct_patterns(seen: Mask) -> tuple[Mask, Ints]:
    """The distinct rows of `seen`, and each row's number among them."""
    packed = np.ascontiguousarray(np.packbits(seen, axis=1))
    _, first, labels = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True)
    return seen[first], labels
