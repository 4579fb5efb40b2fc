"""A reducer's options, checked."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from indexspan.errors import InputError, require_choice, require_number, require_seed
from indexspan.inputs.sample import Schema
from indexspan.models.reduction.basis import POLYNOMIAL_KINDS, parse_kinds
from indexspan.models.reduction.dimension import Rule
from indexspan.models.reduction.fit import METHODS
from indexspan.models.reduction.missing import Mask
from indexspan.models.reduction.published import CORRELATIONS
from indexspan.models.reduction.result import ReductionSettings
from indexspan.numerics.parallel import count_workers

_RULES = ("auto", "test", "aic", "bic", "cv")


@dataclass(frozen=True)
class ReducerOptions:
    """`kinds` is empty where the basis is a `transformer`."""

    settings: ReductionSettings
    kinds: frozenset[str]
    transformer: Any
    linear: Any
    adjust: Any
    trim: bool
    seed: int
    n_jobs: int | None

    @classmethod
    def check(
        cls,
        *,
        method: Any,
        n_components: Any,
        basis: Any,
        linear: Any,
        adjust: Any,
        trim: Any,
        alpha: Any,
        correlation: Any,
        random_state: Any,
        n_jobs: Any,
    ) -> "ReducerOptions":
        require_choice("method", method, METHODS)
        require_choice("correlation", correlation, list(CORRELATIONS))
        require_number("alpha", alpha, 0, 1)
        require_seed(random_state)
        count_workers(n_jobs)
        if correlation != "trace" and method != "psrr":
            raise InputError(f"correlation={correlation!r} applies only to method='psrr'")
        if not isinstance(trim, str | int | float) or trim not in ("auto", 0, 1):
            raise InputError(f"trim must be 'auto', True (1) or False (0), not {trim!r}")
        settings = ReductionSettings(method, Rule(_read_dimension(n_components), float(alpha)), correlation)
        trims = method == "adaptive" if trim == "auto" else bool(trim)
        others = linear, adjust, trims, int(np.random.default_rng(random_state).integers(2**31)), n_jobs
        if hasattr(basis, "fit") and hasattr(basis, "transform"):
            return cls(settings, frozenset(), basis, *others)
        default = "auto" if method == "adaptive" else "linear"
        return cls(settings, parse_kinds(default if basis is None else basis), None, *others)

    @property
    def is_polynomial(self) -> bool:
        return self.transformer is None and self.kinds <= POLYNOMIAL_KINDS

    @property
    def streaming_obstacle(self) -> str:
        """Why the rows cannot come in parts, or nothing if they can."""
        if not self.is_polynomial:
            return (
                "this basis is fitted to all the rows at once, so it cannot be streamed; "
                "use 'auto', 'linear', 'squares' or 'interactions', or add the terms as columns"
            )
        if self.settings.rule.n_components == "cv":
            return "n_components='cv' needs all the rows at once; use 'test', 'aic', 'bic' or a number"
        return ""

    def require_streaming(self) -> None:
        if self.streaming_obstacle:
            raise InputError(self.streaming_obstacle)

    def adjusted(self, schema: Schema) -> list[int]:
        """The positions of the predictors that stay outside the reduction."""
        return [] if self.adjust is None else schema.positions(self.adjust, "adjust")

    def plain(self, schema: Schema) -> Mask:
        """Which predictors enter linearly whatever the basis."""
        linear = [] if self.linear is None else schema.positions(self.linear, "linear")
        return np.isin(np.arange(len(schema.predictors)), linear + self.adjusted(schema))


def _read_dimension(value: Any) -> int | str:
    if isinstance(value, str) and value in _RULES:
        return "test" if value == "auto" else value
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 0:
        raise InputError(f"n_components must be a whole number or one of {', '.join(map(repr, _RULES))}, not {value!r}")
    return int(value)
