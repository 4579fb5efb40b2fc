"""Estimates with standard errors, and hypothesis tests, as plain results."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from indexspan.errors import require_number
from indexspan.numerics.arrays import Floats, Ints

if TYPE_CHECKING:
    import pandas as pd

# Effective numbers of rows or clusters. An estimate with fewer has no standard error; with few, it is named.
LEAST_UNITS, FEW_UNITS = 1.7, 2.6


def normal_quantile(level: float) -> float:
    """The half-width, in standard errors, of a two-sided interval."""
    require_number("level", level, 0, 1)
    return float(special.ndtri((1 + level) / 2))


def student_quantile(level: float, freedom: Floats) -> Floats:
    """The same for Student's t."""
    normal, is_finite = normal_quantile(level), freedom < 1e12
    return np.where(is_finite, special.stdtrit(np.where(is_finite, freedom, 1), (1 + level) / 2), normal)


def degrees_of_freedom(n_units: Floats) -> Floats:
    return np.where(n_units > 0, np.maximum(n_units - 1, 0.5), np.inf)


@dataclass(frozen=True)
class Estimates:
    """Named estimates and their standard errors, each of shape (k,). That of a fixed value is 0; NaN withholds one.

    Standard errors that rest on `n_units` clusters or rows, all alike or each its own effective number, are themselves
    noisy. So they are referred to Student's t with one degree of freedom fewer, or where that is 0 to the normal.
    """

    names: tuple[str, ...]
    estimate: Floats
    std_error: Floats
    n_units: float | Floats = 0

    @classmethod
    def supported(cls, names: Sequence[str], estimate: Floats, variance: Floats, n_units: Floats) -> "Estimates":
        """With the standard error withheld from any estimate that rests on a single row or cluster."""
        std_error = np.where((n_units > 0) & (n_units < LEAST_UNITS), np.nan, np.sqrt(np.maximum(variance, 0)))
        return cls(tuple(names), estimate, std_error, n_units)

    @property
    def freedom(self) -> Floats:
        return degrees_of_freedom(np.broadcast_to(self.n_units, len(self.names)))

    @property
    def z(self) -> Floats:
        return np.divide(self.estimate, self.std_error, out=np.full(len(self.names), np.nan), where=self.std_error > 0)

    @property
    def p_value(self) -> Floats:
        return 2 * special.stdtr(self.freedom, -np.abs(self.z))

    def interval(self, level: float) -> tuple[Floats, Floats]:
        margin = student_quantile(level, self.freedom) * self.std_error
        return self.estimate - margin, self.estimate + margin

    def take(self, positions: Ints) -> "Estimates":
        n_units = np.broadcast_to(self.n_units, len(self.names))[positions]
        names = tuple(self.names[k] for k in positions)
        return Estimates(names, self.estimate[positions], self.std_error[positions], n_units)

    def to_frame(self, level: float) -> "pd.DataFrame":
        """A row for each name, with `estimate`, `std_error`, `z`, `p_value`, `lower` and `upper`."""
        import pandas as pd

        values = (self.estimate, self.std_error, self.z, self.p_value, *self.interval(level))
        keys = ("estimate", "std_error", "z", "p_value", "lower", "upper")
        return pd.DataFrame(dict(zip(keys, values, strict=True)), pd.Index(self.names))


@dataclass(frozen=True)
class HypothesisTest:
    """A test of `null`. Where it does not apply, `reason` says why and the figures are NaN."""

    null: str
    statistic: float = np.nan
    df: float = np.nan
    p_value: float = np.nan
    reason: str = ""

    @classmethod
    def chi_squared(cls, null: str, statistic: float, df: float) -> "HypothesisTest":
        return cls(null, float(statistic), float(df), float(special.chdtrc(df, statistic)))

    def __str__(self) -> str:
        if self.reason:
            return f"H0: {self.null}. Not tested: {self.reason}."
        freedom = "" if np.isnan(self.df) else f" on {self.df:.3g} df"
        p = "< 1e-300" if self.p_value < 1e-300 else f"= {self.p_value:.3g}"
        return f"H0: {self.null}. Statistic {self.statistic:.4g}{freedom}, p {p}."
