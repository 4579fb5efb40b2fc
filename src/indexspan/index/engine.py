"""The one fitting engine: penalised Gauss–Newton steps in an index's direction, linear part and link together.

The parameters are ordered like the columns of a `Linearised.design`: turns of the direction, the linear
coefficients, and the link's coefficients, of which all but the first two are penalised.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import nnls

from indexspan.families import Family
from indexspan.families.base import Working
from indexspan.index.rows import Rows
from indexspan.numerics.arrays import Floats
from indexspan.numerics.blocks import Blocks
from indexspan.numerics.curve import Curve
from indexspan.numerics.parallel import compiled
from indexspan.numerics.splines import LINE, rising_conditions

_MOST_STEPS = 50
_LONGEST_TURN = 0.5


@dataclass(frozen=True)
class Predictor:
    """link(z @ `direction`) + w @ `linear`, for whitened rows (z, w). The link is `basis` times `coef`.

    The direction has unit length, and the link's roughness is charged at `penalty` in the deviance.
    """

    direction: Floats
    linear: Floats
    basis: Curve
    coef: Floats
    penalty: float = 0.0

    @classmethod
    def line(cls, direction: Floats, linear: Floats, intercept: float, slope: float) -> "Predictor":
        return cls(direction, linear, LINE, np.array([intercept, slope]))

    @cached_property
    def link(self) -> Curve:
        return self.basis.combine(self.coef)

    @property
    def is_straight(self) -> bool:
        return len(self.coef) == 2

    @property
    def n_columns(self) -> int:
        return len(self.direction) + len(self.linear)

    @property
    def roughness(self) -> float:
        return float(self.penalty * self.coef[2:] @ self.coef[2:])

    def index(self, rows: Rows) -> Floats:
        return rows.x[:, : len(self.direction)] @ self.direction

    def span(self, rows: Rows) -> tuple[float, float]:
        index = self.index(rows)
        return index.min(initial=0), index.max(initial=0)

    def beside(self, rows: Rows) -> Floats | float:
        """All that adds to the link: the linear part and the offset."""
        linear = rows.x[:, len(self.direction) :] @ self.linear if len(self.linear) else 0.0
        return linear if rows.offset is None else linear + rows.offset

    def __call__(self, rows: Rows) -> Floats:
        return self.link(self.index(rows)) + self.beside(rows)

    def tangent(self, rows: Rows) -> tuple[Floats, Floats]:
        """The predictor at the rows, and its derivatives in the parameters, (n, q)."""
        index, design = self.index(rows), np.empty((len(rows.y), self.n_columns + len(self.coef)))
        heights, slopes = self.link.evaluate(index)
        self.basis.evaluate_into(index, design)
        _fill_columns(design, rows.x, self.direction, index, slopes)
        return heights[:, 0] + self.beside(rows), design

    def with_basis(self, basis: Curve, penalty: float) -> "Predictor":
        """The nearest link in another basis."""
        coef = np.linalg.solve(basis.values, self.link(basis.knots)).astype(np.float64)
        return replace(self, basis=basis, coef=coef, penalty=penalty)

    def moved(self, step: Floats) -> "Predictor":
        turn, coef = step[: len(self.direction)], self.coef + step[self.n_columns :]
        linear = self.linear + step[len(self.direction) : self.n_columns]
        # A line is linear in slope times direction, so its step is exact there.
        is_exact = self.is_straight and turn.any()
        direction = coef[1] * self.direction + self.coef[1] * turn if is_exact else self.direction + turn
        if not (length := np.sqrt(direction @ direction)):
            return replace(self, linear=linear, coef=coef)
        if is_exact:
            coef[1] = length
        return replace(self, direction=direction / length, linear=linear, coef=coef)


@dataclass(frozen=True)
class Linearised:
    """Rows at one predictor: its `values`, their derivatives `design`, and the family's terms times the weights."""

    rows: Rows
    values: Floats
    design: Floats
    working: Working

    @classmethod
    def at(cls, predictor: Predictor, family: Family, rows: Rows) -> "Linearised":
        values, design = predictor.tangent(rows)
        deviance, score, information = family.working(rows.y, values, 1.0 if rows.precision is None else rows.precision)
        return cls(rows, values, design, Working(rows.w * deviance, rows.w * score, rows.w * information))

    def sums(self) -> tuple[Floats, Floats, float, float, int]:
        """The fields of `Equations`."""
        deviance, score, information = self.working
        weighted = self.design * np.sqrt(information)[:, None]
        return (
            weighted.T @ weighted,
            score @ self.design,
            deviance.sum(),
            float(score @ (score / self.rows.w)),
            len(score),
        )


@dataclass(frozen=True)
class Equations:
    """The normal equations, without the penalty, from `count` rows whose squared scores per weight sum to `squares`."""

    information: Floats
    score: Floats
    deviance: float
    squares: float
    count: int


@dataclass(frozen=True)
class Solution:
    """A fitted predictor, and the equations from within the tolerance of it."""

    predictor: Predictor
    equations: Equations
    converged: bool


@dataclass(frozen=True)
class Engine:
    """Fits to whitened `blocks`. Unless it may `turn`, the direction is held; a `monotone` link only rises."""

    blocks: Blocks[Rows]
    family: Family
    monotone: bool = False
    turn: bool = True

    def equations(self, predictor: Predictor) -> Equations:
        family = self.family
        return Equations(*self.blocks.total(lambda rows: Linearised.at(predictor, family, rows).sums()))

    def solve(self, predictor: Predictor, tolerance: float, equations: Equations | None = None) -> Solution:
        """Descend until the next step, which is taken, is shorter than `tolerance` standard errors."""
        equations = equations or self.equations(predictor)
        for _ in range(_MOST_STEPS):
            step, gain = self._step(predictor, equations)
            dispersion = self.dispersion(predictor, equations)
            if gain < tolerance**2 * dispersion:
                return Solution(predictor.moved(step), equations, True)
            turn = step[: len(predictor.direction)]
            length = 1.0 if predictor.is_straight else min(1.0, _LONGEST_TURN / (float(turn @ turn) ** 0.5 + 1e-300))
            must_rise = self.monotone and not predictor.is_straight and _falls(predictor)
            while True:
                trial = predictor.moved(step if must_rise else length * step)
                reached = self.equations(trial)
                drop = equations.deviance + predictor.roughness - reached.deviance - trial.roughness
                if must_rise or drop > 0.2 * length * gain:
                    break
                if length * length * gain < tolerance**2 * dispersion:
                    return Solution(predictor, equations, True)
                # The minimum of the parabola through what was promised and what was found.
                length *= max(0.1, length * gain / (4 * length * gain - 2 * drop)) if np.isfinite(drop) else 0.1
            predictor, equations = trial, reached
        return Solution(predictor, equations, False)

    @staticmethod
    def dispersion(predictor: Predictor, equations: Equations) -> float:
        """The scores' variance over their information, which is the intercept's, kept above rounding error."""
        information = equations.information[predictor.n_columns, predictor.n_columns]
        return float(equations.squares / information + rounding_variance(predictor))

    def curvature(self, predictor: Predictor, equations: Equations) -> Floats:
        """The penalised information, made invertible along the parameters that cannot move."""
        matrix, direction, n_index = equations.information.copy(), predictor.direction, len(predictor.direction)
        diagonal, size = matrix.ravel()[:: len(matrix) + 1], matrix[:n_index, :n_index].trace() / n_index + 1e-200
        if self.turn and n_index > 1:
            matrix[:n_index, :n_index] += size * np.outer(direction, direction)
        else:
            matrix[:n_index], matrix[:, :n_index], diagonal[:n_index] = 0, 0, 1e100
        diagonal *= 1 + 1e-12
        diagonal[predictor.n_columns + 2 :] += predictor.penalty
        diagonal += 1e-200
        return matrix

    def root(self, predictor: Predictor, equations: Equations) -> Floats:
        """The upper triangular R whose R Rᵀ is the inverse of the `curvature`."""
        return inverse_root(self.curvature(predictor, equations))

    def _step(self, predictor: Predictor, equations: Equations) -> tuple[Floats, float]:
        """The step, and the fall in the penalised deviance that it promises."""
        root, score, n_index = self.root(predictor, equations), equations.score.copy(), len(predictor.direction)
        score[predictor.n_columns + 2 :] -= predictor.penalty * predictor.coef[2:]
        whitened = score @ root
        if self.monotone and not predictor.is_straight:
            conditions = rising_conditions(predictor.basis)
            images = conditions @ root[predictor.n_columns :]
            whitened = _nearest_feasible(whitened, images, -conditions @ predictor.coef)
        step = root @ whitened
        if not (self.turn and n_index > 1):
            step[:n_index] = 0
        return step, float(whitened @ whitened)


def rounding_variance(predictor: Predictor) -> float:
    """Errors below this are those of the arithmetic, and no evidence of anything."""
    return float(1e-26 * predictor.coef[:2] @ predictor.coef[:2] + 1e-300)


def inverse_root(matrix: Floats) -> Floats:
    """The inverse of a Cholesky factor. Where rounding has left none, the diagonal grows until there is."""
    for ridge in (0, 1e-9, 1e-6, 1e-3, 1):
        factor, failed = lapack.dpotrf(matrix + ridge * np.diag(matrix.diagonal()) if ridge else matrix)
        if not failed:
            break
    return lapack.dtrtri(factor)[0]


def _falls(predictor: Predictor) -> bool:
    slopes = rising_conditions(predictor.basis) @ predictor.coef
    return bool(slopes.min() < -1e-7 * np.abs(slopes).max())


def _nearest_feasible(point: Floats, matrix: Floats, bounds: Floats) -> Floats:
    """The nearest x with matrix @ x ≥ bounds, by Lawson and Hanson's reduction to non-negative least squares."""
    lengths = np.linalg.norm(matrix, axis=1)
    shortfalls = (bounds - matrix @ point) / lengths
    if (worst := shortfalls.max()) <= 0:
        return point
    system = np.vstack([matrix.T / lengths, shortfalls / worst])
    residual = system @ nnls(system, np.eye(len(system))[-1], maxiter=50 * len(bounds))[0]
    return point + worst * residual[:-1] / (1 - residual[-1])


@compiled
def _fill_columns(design: Floats, z: Floats, direction: Floats, index: Floats, slopes: Floats) -> None:
    for i in range(len(z)):
        for j in range(len(direction)):
            design[i, j] = slopes[i] * (z[i, j] - index[i] * direction[j])
        for j in range(len(direction), z.shape[1]):
            design[i, j] = z[i, j]
