"""Backfitting: the engine fits each term to its own score, with the other terms as covariates.

That frees the others' loadings along the score, so the steps also turn the basis of the span, which is what makes each
score a single index. Responses are in a metric where the errors have unit covariance.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from indexspan.families import Gaussian
from indexspan.index.engine import Engine, Predictor
from indexspan.index.rows import Rows, block_positions
from indexspan.models.reduced_index.data import Data
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.blocks import Blocks, InMemory, alone
from indexspan.numerics.subspaces import align, orthonormal

# The curved terms come first. None has a linear part of its own.
Terms = tuple[Predictor, ...]
# For each term, the rows' precisions if they are weighed.
Precisions = Sequence[Floats | None]

_MOST_SWEEPS = 25


def curved(terms: Terms) -> Terms:
    return tuple(term for term in terms if not term.is_straight)


def straight_terms(directions: Floats) -> Terms:
    return tuple(Predictor.line(direction, np.empty(0), 0.0, 1.0) for direction in directions)


def indices_of(terms: Terms, z: Floats) -> Floats:
    return z @ np.array([term.direction for term in terms]).reshape(-1, z.shape[1]).T


def regressors_of(terms: Terms, data: Data) -> Floats:
    """The terms' values, and then the adjusted covariates."""
    return np.column_stack([*(term.link(data.z @ term.direction) for term in terms), data.adjusted])


def own_part(predictor: Predictor) -> Predictor:
    """The term in a score's fit, without the covariates."""
    return replace(predictor, linear=np.empty(0))


@dataclass(frozen=True)
class Score:
    """One term's single-index problem: the `rows`, whose x is z and then the covariates, and a `start`."""

    rows: Rows
    start: Predictor
    clustered: bool

    @classmethod
    def of(cls, data: Data, response: Floats, covariates: Floats, term: Predictor) -> "Score":
        rows = Rows(np.hstack([data.z, data.standardised(covariates)]), response, data.w, data.group)
        return cls(rows, replace(term, linear=np.zeros(covariates.shape[1])), data.clustered)

    @classmethod
    def of_term(cls, data: Data, terms: Terms, k: int, regressors: Floats, dual: bool = False) -> "Score":
        """The score along term k's loading or, if `dual`, the one that no other term moves."""
        slopes = data.slopes(regressors, data.y)
        size = float(np.linalg.norm(slopes[k])) + 1e-150
        weights = size * np.linalg.pinv(slopes[: len(terms)])[:, k] if dual else slopes[k] / size
        errors = data.centred(data.y @ weights - regressors @ (slopes @ weights))
        # Straight terms need not make way for each other, since only their span counts.
        beside = np.ones(len(slopes), dtype=bool)
        beside[len(curved(terms)) : len(terms)] = not terms[k].is_straight
        beside[k] = False
        term = replace(terms[k], coef=size * terms[k].coef)
        return cls.of(data, size * regressors[:, k] + errors, regressors[:, beside], term)

    def alone(self, data: Data) -> "Score":
        """Without the other terms, whose values a variance function could not tell from z."""
        return Score.of(data, self.rows.y, data.adjusted, self.start)

    def weighed(self, precision: Floats | None) -> "Score":
        return replace(self, rows=replace(self.rows, precision=precision))

    @property
    def engine(self) -> Engine:
        """With the rows in one block, as the evidence needs them."""
        return Engine(alone(self.rows), Gaussian())

    def positions(self, n_jobs: int | None) -> Blocks[slice | Ints]:
        return InMemory(block_positions(self.rows.x.shape, self.rows.group if self.clustered else None), n_jobs)

    def in_blocks(self, n_jobs: int | None) -> Engine:
        return Engine(self.positions(n_jobs).derive(self.rows.take), Gaussian())


def reduced_rank(data: Data, held: Floats) -> tuple[Floats, Floats, Floats]:
    """The regression on z, beside the columns `held`, as terms of rank one: their directions, sizes and loadings."""
    count, columns = held.shape[1], data.centred(np.hstack([held, data.z]))
    weighted = columns.T * (data.w / len(data.w))
    gram, products = weighted @ columns, weighted @ data.y
    slopes = np.linalg.solve(gram[:count, :count] + 1e-12 * np.diag(gram.diagonal()[:count] + 1e-3), gram[:count])
    variances, axes = np.linalg.eigh((gram[count:] - gram[count:, :count] @ slopes)[:, count:])
    root = axes / np.sqrt(np.maximum(variances, 1e-6))
    products = products[count:] - slopes[:, count:].T @ products[:count]
    left, sizes, right = np.linalg.svd(root.T @ products, full_matrices=False)
    return (root @ left).T, sizes, right


def with_straight(data: Data, terms: Terms, rank: int) -> Terms:
    """The curved terms, and the reduced-rank regression beside them."""
    terms = curved(terms)
    directions = reduced_rank(data, regressors_of(terms, data))[0][:rank] if rank else np.empty((0, 1))
    return terms + straight_terms(orthonormal(directions.T).T)


def aligned(terms: Terms, reference: Terms) -> Terms:
    """With the straight terms in the orthonormal basis of their span that is nearest to those of the `reference`."""
    first = len(curved(terms))
    if first == len(terms):
        return terms
    basis, target = (np.column_stack([term.direction for term in it[first:]]) for it in (terms, reference))
    return terms[:first] + straight_terms(align(orthonormal(basis), target).T)


def backfit(
    data: Data, terms: Terms, tolerance: float, precisions: Precisions = (), n_jobs: int | None = 1
) -> tuple[Terms, bool]:
    """Refine the terms until a sweep moves the fit by less than `tolerance` standard errors, and say if one did."""
    count, precisions = len(curved(terms)), precisions or [None] * len(terms)
    # Unless their rows are weighed, the straight terms have a closed form.
    stepped = count if all(it is None for it in precisions[count:]) else len(terms)
    if not stepped:
        return aligned(with_straight(data, terms, len(terms)), terms), True
    regressors, change = regressors_of(terms, data), np.inf
    for _ in range(_MOST_SWEEPS):
        moved, change = list(terms), 0.0
        for k in range(stepped):
            score = Score.of_term(data, terms, k, regressors).weighed(precisions[k])
            # A step that is short beside the errors is taken on trust, which saves a pass over the rows.
            trusted = max(tolerance, 0.1 * np.sqrt(len(data.w)))
            solution = score.in_blocks(n_jobs).solve(score.start, trusted)
            moved[k] = own_part(solution.predictor)
            values = moved[k].link(data.z @ moved[k].direction)
            # Only the shape counts, since the loading makes up for any change of scale.
            before, after = data.centred(regressors[:, k]), data.centred(values)
            change += float(
                data.w @ (after - before * (data.w @ (after * before)) / (data.w @ before**2 + 1e-300)) ** 2
            )
            regressors[:, k] = values
        rank = len(terms) - count
        terms = aligned(with_straight(data, tuple(moved), rank) if stepped == count else tuple(moved), terms)
        regressors[:, count : len(terms)] = indices_of(terms[count:], data.z)
        if change < tolerance**2:
            break
    return terms, bool(change < max(tolerance, 1) ** 2)
