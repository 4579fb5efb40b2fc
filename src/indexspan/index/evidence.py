"""How far a link may curve: Laplace's approximation to the marginal likelihood, with the direction integrated out.

A wavier link pins the direction down more sharply, so it has chosen among more directions, and pays for that.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from indexspan.index.engine import Engine, Equations, Linearised, Predictor, Solution, inverse_root, rounding_variance
from indexspan.index.rows import Rows
from indexspan.inference.sandwich import Sandwich, Scores, pair_products
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.splines import natural_basis, quantile_knots

# The logarithm of the prior odds in favour of the line.
LEAST_GAIN = 2.0
# In standard errors: near enough to compare fits.
ROUGH = 0.5
_PENALTY_RATIO = 4.0
_HEAVIEST_TAILS = 5.0


@dataclass(frozen=True)
class Candidate:
    """A fit to rows in memory, with the `root` of its inverse information and each row's `leverage`.

    `complexity` is minus the log of the Occam factor of all but the direction, and `sharpness` is the information
    about each turn of that. `mean_deviance` and `dispersion` measure the errors, with the link's roughness added.
    """

    solution: Solution
    block: Linearised
    root: Floats
    leverage: Floats
    complexity: float
    sharpness: float
    mean_deviance: float
    dispersion: float

    @classmethod
    def fit(cls, engine: Engine, start: Predictor, equations: Equations | None = None) -> "Candidate":
        solution = engine.solve(start, ROUGH, equations)
        predictor, rows, n_index = solution.predictor, engine.blocks.blocks[0], len(start.direction)
        block = Linearised.at(predictor, engine.family, rows)
        solution = replace(solution, equations=Equations(*block.sums()))
        (deviance, score, information), curvature = block.working, engine.curvature(predictor, solution.equations)
        whitened = block.design @ (whole_root := inverse_root(curvature))
        leverage = np.minimum(information * np.einsum("ij,ij->i", whitened, whitened), 0.99)

        root, cross = inverse_root(curvature[n_index:, n_index:]), curvature[:n_index, n_index:]
        complexity = -np.log(root.diagonal()).sum() - (len(predictor.coef) - 2) / 2 * np.log(predictor.penalty or 1)
        # The mean eigenvalue, not the determinant: a link that is steep at few rows only seems to leave turns free.
        turns = solution.equations.information[:n_index, :n_index].trace() - np.sum((cross @ root) ** 2)
        sharpness = max(turns, 0) / max(n_index - 1, 1) * engine.turn

        spare, rough = max(1 - (predictor.n_columns + 1) / len(score), 0.05), predictor.roughness / len(score)
        squares = np.array([deviance.mean(), score @ (score / rows.w) / information.sum()])
        sizes = np.full(2, engine.family.dispersion or 0.0) + rounding_variance(predictor)
        sizes += 0 if engine.family.dispersion else (squares + rough) / spare
        return cls(solution, block, whole_root, leverage, float(complexity), sharpness, *sizes)

    @property
    def predictor(self) -> Predictor:
        return self.solution.predictor

    @property
    def freedom(self) -> float:
        return float(self.leverage.sum())

    @property
    def left_out(self) -> Floats:
        """The predictor at each row, had that row been left out."""
        _, score, information = self.block.working
        return self.block.values - score / information * self.leverage / (1 - self.leverage)

    @property
    def reliability(self) -> float:
        """The share of the fitted predictor's variance that is not noise."""
        information, values = self.block.working.information, self.block.values
        spread = information @ (values - information @ values / information.sum()) ** 2
        return max(1 - (self.freedom - 1) * self.dispersion / (spread + 1e-300), 0)


@dataclass(frozen=True)
class Errors:
    """What a flexible fit shows of the errors: the rows' scores, and Student's degrees of freedom for their `tails`.

    Rows are independent between `units`, and within one their errors have the covariance `shared`.
    """

    scores: Floats
    tails: float
    units: Ints | None
    shared: float

    @classmethod
    def of(cls, fit: Candidate, line: Candidate, units: Ints | None) -> "Errors":
        (deviance, score, _), weights = fit.block.working, fit.block.rows.w
        squares = deviance / weights / (1 - fit.leverage)
        excess = max(np.mean(squares**2) / (np.mean(squares) ** 2 + 1e-300) - 3, 0) if squares.mean() > 1e-150 else 0
        # An upper limit for the kurtosis, which the fit has diluted by mixing the rows' errors.
        excess = (excess + 2 * np.sqrt(24 / len(squares))) / (1 - fit.leverage.mean()) ** 4
        tails = max(4 + 6 / excess, _HEAVIEST_TAILS)
        scores = score / np.sqrt((1 - fit.leverage) * (1 + squares / (tails * fit.mean_deviance)))
        return cls(scores, tails, units, 0.0 if units is None else _shared_covariance(line, units))


def _shared_covariance(line: Candidate, units: Ints) -> float:
    """From the line's errors, since a curve that has fitted what a cluster's rows share no longer shows it."""
    _, score, information = line.block.working
    corrected = Sandwich(line.root, 0.5, 1.0).corrected(
        Scores(line.block.design, score, information, information, units)
    )
    return max(pair_products(corrected, units) / (pair_products(information, units) + 1e-300), 0)


def log_bayes_factor(new: Candidate, old: Candidate, errors: Errors) -> float:
    """The evidence for `new` over `old`.

    A link can reach out to a few outliers, or to the noisiest rows or clusters. So each row's deviance is tempered
    as under Student's t, and the gain is divided by the design effect along the very change in the fit.
    """
    smooth, rough = sorted((old, new), key=lambda fit: (not fit.predictor.is_straight, fit.freedom))
    weights, information, tails = rough.block.rows.w, rough.block.working.information, errors.tails
    scale = _logarithmic_mean(smooth.mean_deviance, rough.mean_deviance)
    before, after = (np.log1p(fit.block.working.deviance / (weights * tails * scale)) for fit in (smooth, rough))
    gain = (tails + 1) * scale * (weights @ (before - after)) + smooth.predictor.roughness - rough.predictor.roughness

    # Both the change and the errors are bounded, as they are in the tempered gain.
    dispersion = _logarithmic_mean(smooth.dispersion, rough.dispersion)
    change = rough.block.values - smooth.block.values
    change /= np.sqrt(1 + information * change**2 / (weights * tails * dispersion))
    terms = change * errors.scores if errors.units is None else np.bincount(errors.units, change * errors.scores)
    expected = information @ change**2 * (errors.scores @ (errors.scores / weights)) / information.sum()
    together = 0 if errors.units is None else errors.shared * pair_products(information * change, errors.units)
    modelled = dispersion + together / (information @ change**2 + 1e-300)
    dispersion = float(np.max([dispersion, dispersion * (terms @ terms) / (expected + 1e-300), modelled]))

    # The posterior of a direction can be no wider than the sphere.
    turns = len(rough.predictor.direction) - 1
    widest = turns / math.e * dispersion + 1e-300
    charge = turns / 2 * max(np.log((rough.sharpness + widest) / (smooth.sharpness + widest)), 0)
    evidence = float(gain / (2 * dispersion) - rough.complexity + smooth.complexity - charge)
    return evidence if rough is new else -evidence


def _logarithmic_mean(a: float, b: float) -> float:
    """The variance at which a fall in squared error has the same likelihood ratio as with the variance unknown."""
    return (a - b) / (np.log(a) - np.log(b)) if abs(a - b) > 1e-6 * a else a


def bend(predictor: Predictor, rows: Rows) -> Predictor:
    """The same predictor, on a spline basis whose knots suit these rows' index."""
    count = int(np.clip(4 * len(rows.y) ** 0.25, 5, 26))
    return predictor.with_basis(natural_basis(quantile_knots(predictor.index(rows), count)), predictor.penalty)


class Penalties:
    """A grid of penalties for a link along a fixed direction, from the normal equations at a predictor."""

    def __init__(self, predictor: Predictor, equations: Equations) -> None:
        first, free = len(predictor.direction), len(predictor.linear) + 2
        information, score = equations.information[first:, first:], equations.score[first:]
        root = inverse_root(information[:free, :free] + 1e-12 * np.diag(information.diagonal()[:free]))
        cross, explained = root.T @ information[:free, free:], score[:free] @ root
        reduced, score = information[free:, free:] - cross.T @ cross, score[free:] - explained @ cross
        sizes, axes = np.linalg.eigh(reduced)
        self.can_bend = bool(len(sizes)) and sizes[-1] > 1e-9 * information.diagonal()[free:].max()
        if not self.can_bend:
            return
        bends, self._count = predictor.coef[2:], equations.count
        residual = Engine.dispersion(predictor, equations) * equations.count - explained @ explained
        straight = max(residual + 2 * bends @ score + bends @ reduced @ bends, 1e-6 * (explained @ explained), 1e-200)
        self._sizes, self._shares = (
            np.maximum(sizes, 1e-12 * sizes[-1]),
            ((score + reduced @ bends) @ axes) ** 2 / straight,
        )
        self._grid = sizes[-1] * 2.0 ** np.arange(2, -34, -1)[:, None]

    def likeliest(self) -> tuple[float, float]:
        """The penalty of greatest restricted likelihood, and its log gain over a line."""
        if not self.can_bend:
            return np.inf, -np.inf
        left = np.maximum(1 - np.sum(self._shares / (self._sizes + self._grid), axis=1), 1e-12)
        gains = -(self._count * np.log(left) + np.log1p(self._sizes / self._grid).sum(axis=1)) / 2
        return float(self._grid[np.argmax(gains), 0]), float(gains.max())

    def allowing(self, freedom: float) -> float:
        """The penalty that leaves the link this many degrees of freedom beyond a line's."""
        allowed = np.sum(self._sizes / (self._sizes + self._grid), axis=1)
        return float(np.exp(np.interp(freedom, allowed, np.log(self._grid[:, 0]))))


def choose_link(engine: Engine, line: Candidate, starts: Sequence[Predictor], units: Ints | None) -> Candidate:
    """The line, unless a curve from one of the `starts` earns its place."""
    best, margin = line, LEAST_GAIN
    for start in starts:
        is_reached = not best.predictor.is_straight and abs(best.predictor.direction @ start.direction) > 0.95
        found = None if is_reached else _best_curve(engine, start, line, units)
        if found is not None and log_bayes_factor(found[0], best, found[1]) > margin:
            best, margin = found[0], 0.0
    return best


def _best_curve(
    engine: Engine, start: Predictor, line: Candidate, units: Ints | None
) -> tuple[Candidate, Errors] | None:
    """Fit the direction with the link, and walk along the penalties for as long as the evidence rises."""
    rows = engine.blocks.blocks[0]
    # The knots and the first penalty are chosen at the start, and again once the direction has moved.
    for has_moved in (False, True):
        start = bend(start, rows)
        equations = engine.equations(start)
        penalty, gain = Penalties(start, equations).likeliest()
        if gain < LEAST_GAIN / 2:
            return None
        start = replace(start, penalty=penalty)
        if not has_moved:
            held = replace(engine, turn=False).solve(start, 8 * ROUGH, equations)
            start = engine.solve(held.predictor, 2 * ROUGH).predictor
    first = best = Candidate.fit(engine, start, equations)
    errors = Errors.of(first, line, units)
    for ratio in (_PENALTY_RATIO, 1 / _PENALTY_RATIO):
        for _ in range(12 if best is first else 0):
            stepped = replace(best.predictor, penalty=best.predictor.penalty * ratio)
            trial = Candidate.fit(engine, stepped, best.solution.equations)
            if log_bayes_factor(trial, best, errors) <= 0.1:
                break
            best = trial
    return best, errors
