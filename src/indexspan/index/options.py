"""The checked options of an index's fit."""

from dataclasses import dataclass

from indexspan.families import Family
from indexspan.numerics.smoother import Smoother


@dataclass(frozen=True)
class KernelOptions:
    """A kernel link. Without `refine` the estimate is the criterion's minimum. No `bandwidth` means the best."""

    smoother: Smoother
    bandwidth: float | None
    refine: bool


@dataclass(frozen=True)
class IndexOptions:
    """No `family` leaves the scale to the data. `normalize` is "std", "unit" or a column's position.

    `trim` is a share, or None to set aside far rows alone. `levels` are the columns of each factor's dummies.
    """

    family: Family | None = None
    monotone: bool = False
    kernel: KernelOptions | None = None
    trim: float | None = None
    weighting: str = "equal"
    normalize: str | int = "std"
    linear: tuple[int, ...] = ()
    levels: tuple[tuple[int, ...], ...] = ()
    clustered: bool = False
    random_state: int | None = 0

    @property
    def binary(self) -> bool:
        return self.family is not None and self.family.dispersion is not None
