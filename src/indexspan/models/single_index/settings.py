"""The checked options of a single-index fit."""

from dataclasses import dataclass

from indexspan.numerics.smoother import Smoother

_LOCAL_LINEAR = Smoother(1)


@dataclass(frozen=True)
class Settings:
    """`normalize` is "std", "unit" or a column's position. `trim` is a share, or None to drop far rows alone."""

    smoother: Smoother = _LOCAL_LINEAR
    bandwidth: float | None = None
    trim: float | None = None
    weighting: str = "equal"
    refine: bool = True
    normalize: str | int = "std"
    binary: bool = False
    clustered: bool = False
