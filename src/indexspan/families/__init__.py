"""How a response is scored against a predictor. A new family is one file, and one entry here."""

from indexspan.families.base import Family
from indexspan.families.binomial import Binomial
from indexspan.families.gaussian import Gaussian
from indexspan.families.poisson import Poisson

FAMILIES: dict[str, Family] = {family.name: family for family in (Gaussian(), Poisson(), Binomial())}
