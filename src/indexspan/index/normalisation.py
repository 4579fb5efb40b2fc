"""The index has no scale or sign of its own. These rules give it both."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from indexspan.errors import InputError
from indexspan.index.preparation import Prepared, Whitening
from indexspan.index.rows import Rows
from indexspan.numerics.arrays import Floats, Ints

_CLEAR_TREND = 3.0


@dataclass(frozen=True)
class Normalisation:
    """Coefficients β are scaled so that βᵀ `metric` β = 1. With a `column`, that coefficient is +1."""

    metric: Floats
    column: int | None = None

    @classmethod
    def named(cls, rule: str | int, covariance: Floats) -> "Normalisation":
        """The rule is "std", "unit" or a column's position."""
        if isinstance(rule, str):
            return cls(covariance if rule == "std" else np.eye(len(covariance)))
        return cls(np.diag(np.arange(len(covariance)) == rule).astype(float), rule)

    def scale(self, beta: Floats) -> float:
        """The factor that normalises β."""
        if self.column is not None:
            return float(1 / beta[self.column])
        return float((beta @ self.metric @ beta) ** -0.5)

    def jacobian(self, beta: Floats) -> Floats:
        """The derivative of the normalised coefficients in β."""
        scale = self.scale(beta)
        jacobian = scale * (np.eye(len(beta)) - scale**2 * np.outer(beta, self.metric @ beta))
        if self.column is not None:
            jacobian[self.column] = 0
        return jacobian

    def apply(self, beta: Floats, sign: float = 1.0) -> Floats:
        """The normalised coefficients, which have this `sign` unless a column's is fixed."""
        coef = beta * self.scale(beta) * (sign if self.column is None else 1) + 0.0
        if self.column is not None:
            coef[self.column] = 1.0
        return coef

    def carry(self, beta: Floats, covariance: Floats, coef: Floats, index_columns: Ints) -> Floats:
        """The covariance of `coef`, which is β normalised, from that of β. Other columns keep their own scale."""
        in_index = np.isin(np.arange(len(coef)), index_columns)
        fixed, loose = self.metric @ coef * in_index, self.looseness(beta, covariance, len(index_columns))
        jacobian = (np.eye(len(coef)) - (1 - loose) * np.outer(coef, fixed)) * np.where(in_index, 1 / (fixed @ beta), 1)
        jacobian[index_columns] *= len(index_columns) > 1
        carried = jacobian @ covariance @ jacobian.T
        return (carried + carried.T) / 2

    def looseness(self, beta: Floats, covariance: Floats, n_index: int) -> float:
        """The share of the error in the length of β that is left in the normalised coefficients.

        Dividing by a length that is mostly noise would make the largest of some useless coefficients look certain.
        So as far as chance could account for the length, each coefficient keeps its own test of zero.
        """
        if self.column is not None or n_index == 1:
            return 0.0
        gradient = self.metric @ beta * (beta != 0) * self.scale(beta) ** 2
        return float(np.sqrt(np.clip(chdtri(n_index, 0.001) * (gradient @ covariance @ gradient), 0, 1)))


@dataclass(frozen=True)
class Bandwidth:
    """A bandwidth that the user gave for the normalised index; `metric` is the normalisation's, whitened."""

    value: float
    metric: Floats

    @classmethod
    def given(cls, value: float, normalisation: Normalisation, whitening: Whitening) -> "Bandwidth":
        matrix = whitening.matrix[:, : whitening.n_index]
        return cls(value, matrix.T @ normalisation.metric @ matrix)

    def in_deviations(self, direction: Floats) -> float:
        deviations = float(self.value * np.sqrt(direction @ self.metric @ direction))
        if deviations < 1e-5:
            raise InputError(
                f"bandwidth={self.value:g} is {deviations:.1g} standard deviations of the index, too narrow to reach "
                "any neighbour; it is on the scale of X @ coef_"
            )
        # Past this the kernel is flat to rounding, and the local equations would lose their digits.
        return min(deviations, 1e3)


def orientation(direction: Floats, rows: Rows, response: Floats, prepared: Prepared) -> float:
    """+1 or −1, so that the link rises or, without a clear trend, the largest standardised coefficient is positive."""
    index = rows.x[:, : len(direction)] @ direction
    index, response = index - np.average(index, weights=rows.w), response - np.average(response, weights=rows.w)
    trend = (rows.w * index) @ response
    noise = np.linalg.norm(rows.w * index * (response - index * trend / (rows.w @ index**2)))
    if abs(trend) > _CLEAR_TREND * noise:
        return float(np.sign(trend))
    standardised = prepared.whitening.matrix[:, : len(direction)] @ direction * np.sqrt(np.diag(prepared.covariance))
    return float(np.sign(standardised[np.argmax(np.abs(standardised))]))
