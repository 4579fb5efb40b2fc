"""A finished fit as it is kept in memory: its record, and what further inference and the warnings need."""

from dataclasses import dataclass

from indexspan.index.fitted import Fitted
from indexspan.index.kernel import KernelEngine, KernelFit
from indexspan.index.normalisation import Normalisation
from indexspan.index.options import IndexOptions
from indexspan.index.record import IndexFit
from indexspan.index.recording import Slopes
from indexspan.numerics.arrays import Floats, Ints


@dataclass(frozen=True)
class KernelOutcome:
    """A kernel estimate, and the `gap` (p,) from the coefficients of the `reference` spline fit to its own."""

    engine: KernelEngine
    fit: KernelFit
    reference: IndexFit
    gap: Floats


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """It holds no rows.

    `oriented` are the index coefficients with the sign that they have unless a column's is fixed.
    `signal` is the p-value of the hypothesis that the index explains nothing, and `looseness` the normalisation's.
    """

    record: IndexFit
    fitted: Fitted
    options: IndexOptions
    normalisation: Normalisation
    slopes: Slopes
    oriented: Floats
    n_trimmed: int
    converged: bool
    signal: float
    looseness: float
    one_outcome: Ints
    kernel: KernelOutcome | None = None

    def renormalised(self, normalisation: Normalisation, sign: float) -> tuple[Floats, Floats]:
        """The index coefficients under another rule, or with the other `sign`, and their variances."""
        coef, index = normalisation.apply(self.oriented, sign), self.slopes.index
        reference = normalisation.apply(index, 1 if index @ normalisation.metric @ coef >= 0 else -1)
        covariance = normalisation.carry(index, self.slopes.covariance, reference, self.record.index_columns)
        return coef, covariance.diagonal() + (coef - reference) ** 2
