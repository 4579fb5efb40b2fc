"""A reducer's options, checked, and the steps that they call for on a sample."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from indexspan.errors import InputError, require_choice, require_number
from indexspan.inputs.sample import Sample, Schema
from indexspan.models.reduction import expansion, resampling
from indexspan.models.reduction.basis import (
    POLYNOMIAL_KINDS,
    Features,
    Mask,
    Polynomials,
    Terms,
    pairs_for,
    parse_kinds,
)
from indexspan.models.reduction.dimension import Rule
from indexspan.models.reduction.fit import METHODS, Reduction, Settings, reduce
from indexspan.models.reduction.kept_rows import KeptRows
from indexspan.models.reduction.published import CORRELATIONS
from indexspan.models.reduction.unevenness import Witnesses
from indexspan.numerics.parallel import count_workers

_RULES = ("auto", "test", "aic", "bic", "cv")
_MOST_COLUMNS = 8000


@dataclass(frozen=True)
class Options:
    """`kinds` is empty where the basis is a `transformer`."""

    settings: Settings
    kinds: frozenset[str]
    transformer: Any
    linear: Any
    random: np.random.Generator
    n_jobs: int | None

    @classmethod
    def check(
        cls,
        *,
        method: Any,
        n_components: Any,
        basis: Any,
        linear: Any,
        alpha: Any,
        correlation: Any,
        random_state: Any,
        n_jobs: Any,
    ) -> "Options":
        require_choice("method", method, METHODS)
        require_choice("correlation", correlation, list(CORRELATIONS))
        require_number("alpha", alpha, 0, 1)
        count_workers(n_jobs)
        if correlation != "trace" and method != "psrr":
            raise InputError(f"correlation={correlation!r} applies only to method='psrr'")
        settings = Settings(method, Rule(_read_dimension(n_components), float(alpha)), correlation)
        try:
            random = np.random.default_rng(random_state)
        except (TypeError, ValueError):
            raise InputError(f"random_state must be a seed, a generator or None, not {random_state!r}") from None
        if hasattr(basis, "fit") and hasattr(basis, "transform"):
            return cls(settings, frozenset(), basis, linear, random, n_jobs)
        default = "auto" if method == "adaptive" else "linear"
        return cls(settings, parse_kinds(default if basis is None else basis), None, linear, random, n_jobs)

    @property
    def is_polynomial(self) -> bool:
        return self.transformer is None and self.kinds <= POLYNOMIAL_KINDS

    def draw_seed(self) -> int:
        return int(self.random.integers(2**31))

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

    def collect(self, sample: Sample, earlier: Polynomials | None = None) -> Polynomials:
        """The moments of a sample, in a form that merges with those of `earlier` rows."""
        pairs = pairs_for(self.kinds, sample.x.shape[1])
        _require_size(sample, len(pairs))
        if earlier is not None:
            self._require_same_basis(earlier)
        origin = None if earlier is None else earlier.origin
        return Polynomials.of_rows(sample.x, sample.y, pairs, sample.weights, origin=origin, n_jobs=self.n_jobs)

    def keep(self, sample: Sample) -> KeptRows | None:
        """The published methods take the errors to be of equal size, and so need no rows."""
        return KeptRows.of_rows(sample.x, sample.y, sample.weights) if self.settings.method == "adaptive" else None

    def witnesses(self, kept: KeptRows | None, terms: Terms, custom: Features | None = None) -> Witnesses | None:
        if kept is None or self.settings.method != "adaptive":
            return None
        return Witnesses.of(kept, terms.basis, terms.moments.mean, custom)

    def terms(self, polynomials: Polynomials, schema: Schema) -> Terms:
        self._require_same_basis(polynomials)
        return polynomials.terms(self.kinds, self._plain(schema))

    def expand(self, sample: Sample) -> tuple[Terms, Any]:
        """The terms of a basis that is not polynomial, and the fitted transformer if there is one."""
        plain, fitted = self._plain(sample.schema), None
        if self.transformer is None:
            _require_size(sample, len(pairs_for(self.kinds, len(plain))))
            basis = expansion.named_basis(sample, self.kinds, plain, self.draw_seed())
        else:
            basis, fitted = expansion.transformer_basis(sample, self.transformer, plain)
        _require_size(sample, len(basis.kept) - len(plain))
        return expansion.terms_of(sample, basis, expansion.features_of(fitted), self.n_jobs), fitted

    def reduce_rows(self, terms: Terms, kept: KeptRows | None, sample: Sample, custom: Features | None) -> Reduction:
        """Fit `terms`, going back to the rows for the effect of clusters and for cross-validation."""
        settings, schema = self.settings, sample.schema
        given = schema.predictors, schema.responses, self.witnesses(kept, terms, custom)
        cross_validated = settings.rule.n_components == "cv"
        if sample.clusters is None and not cross_validated:
            return reduce(terms, settings, *given)
        effect, empty = 1.0, replace(settings, rule=replace(settings.rule, n_components=0))
        if sample.clusters is not None:
            trial = reduce(terms, empty, *given)
            effect = resampling.design_effect(trial, rows_of(trial, sample, custom), sample.clusters)
        if not cross_validated:
            return reduce(terms, settings, *given, effect)
        trial = reduce(terms, empty, *given, effect)
        dimension = resampling.cross_validate(trial, rows_of(trial, sample, custom), self.draw_seed())
        chosen = replace(settings, rule=replace(settings.rule, n_components=dimension))
        return replace(reduce(terms, chosen, *given, effect), settings=settings)

    def _plain(self, schema: Schema) -> Mask:
        """Which predictors enter linearly whatever the basis."""
        plain = np.zeros(len(schema.predictors), dtype=bool)
        if self.linear is not None:
            plain[schema.positions(self.linear, "linear")] = True
        return plain

    def _require_same_basis(self, earlier: Polynomials) -> None:
        if not np.array_equal(pairs_for(self.kinds, len(earlier.origin)), earlier.pairs):
            raise InputError("the basis has changed since the earlier rows; call fit, or start from a clone")


def rows_of(fit: Reduction, sample: Sample, custom: Features | None) -> resampling.Rows:
    y = (sample.y - fit.response_mean) @ fit.frame
    return resampling.Rows(fit.centred_terms(sample.x, custom), y, sample.weights, sample.clusters)


def _read_dimension(value: Any) -> int | str:
    if isinstance(value, str) and value in _RULES:
        return "test" if value == "auto" else value
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 0:
        raise InputError(f"n_components must be a whole number or one of {', '.join(map(repr, _RULES))}, not {value!r}")
    return int(value)


def _require_size(sample: Sample, n_added: int) -> None:
    width = sample.x.shape[1] + n_added + sample.y.shape[1]
    if width > _MOST_COLUMNS:
        raise InputError(f"the terms and responses number {width:,}, above the limit of {_MOST_COLUMNS:,}")
