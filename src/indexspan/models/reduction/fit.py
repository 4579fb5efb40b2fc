"""From the moments of a basis to a fitted reduction: choose the terms and the dimension, then estimate the span."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, tee

import numpy as np

from indexspan.errors import InputError, quote_names
from indexspan.models.reduction import published
from indexspan.models.reduction.adaptive import adapt
from indexspan.models.reduction.basis import Basis, Features, Polynomials, Terms, pairs_for
from indexspan.models.reduction.dimension import DimensionTests, Rule, block_tests, largest_root_tests, rank_tests
from indexspan.models.reduction.envelope import envelope_path
from indexspan.models.reduction.hypotheses import Hypotheses
from indexspan.models.reduction.kept_rows import KeptRows
from indexspan.models.reduction.problem import Problem, pose
from indexspan.models.reduction.regression import Regression, Span
from indexspan.models.reduction.unevenness import Spreads, Witnesses
from indexspan.numerics.arrays import Floats

METHODS = ("adaptive", "psrr", "prr", "pfrr", "upfrr", "yoo-cook", "envelope")
_PLAIN_METHODS = {
    "prr": published.prr,
    "pfrr": published.pfrr,
    "upfrr": published.upfrr,
    "yoo-cook": published.yoo_cook,
}
# These can return more components than the mean has, since they also look at the errors.
BEYOND_THE_MEAN = ("prr", "pfrr", "envelope")
_AUTO = frozenset({"auto"})


@dataclass(frozen=True)
class Settings:
    method: str
    rule: Rule
    correlation: str = "trace"


@dataclass(frozen=True)
class Reduction:
    """A fitted reduction of r responses on the q terms of `basis`, out of `n_offered`.

    `regression`, `span` and `hypotheses` are in the coordinates of `frame` (r, k), which leaves out the directions in
    which the `tied` responses do not vary. `dropped` names the constant or collinear predictors. `singular` says that
    the residual covariance has no inverse. `slope_errors` (2, q, r) are the standard errors of the coefficients
    and of least squares, once they have been asked for. `repeats` is the sample size over the number of rows.
    `spreads` say how the errors vary, if they were examined and do.
    """

    settings: Settings
    basis: Basis
    n_offered: int
    term_mean: Floats
    response_mean: Floats
    frame: Floats
    regression: Regression
    span: Span
    hypotheses: Hypotheses | None
    tests: DimensionTests
    dropped: tuple[str, ...]
    tied: tuple[str, ...]
    singular: bool
    repeats: float
    spreads: Spreads | None
    slope_errors: Floats | None = None

    @property
    def components(self) -> Floats:
        return self._signs[:, None] * self.span.components @ self.frame.T

    @property
    def weights(self) -> Floats:
        return self._signs[:, None] * self.span.weights @ self.frame.T

    @property
    def slopes(self) -> Floats:
        """The responses' coefficients on the terms, of shape (q, r)."""
        return self.regression.whitener.T @ self.span.reduce(self.regression.effects) @ self.frame.T

    @property
    def error_covariance(self) -> Floats:
        """The covariance (k, k) of the reduced model's residuals."""
        missed = self.regression.effects - self.span.reduce(self.regression.effects)
        return self.regression.residual + missed.T @ missed

    @property
    def explained(self) -> Floats:
        """Each response's R². The span is shared, so it can fall a little below zero for one with no signal."""
        total, left = (self.variances(matrix) for matrix in (self.regression.total, self.error_covariance))
        return 1 - np.divide(left, total, out=np.full(len(total), np.nan), where=total > 0)

    def variances(self, covariance: Floats) -> Floats:
        """Each response's variance, from a `covariance` (k, k) in the frame."""
        if not self.tied:
            return np.diag(covariance)
        return np.einsum("ij,ij->i", self.frame @ covariance, self.frame)

    def centred_terms(self, x: Floats, custom: Features | None = None) -> Floats:
        """The centred terms (m, q) of new rows, with NaN throughout a row that holds one."""
        complete = np.isfinite(x).all(axis=1)
        if len(x) and complete.all():
            return self.basis.evaluate(x, custom) - self.term_mean
        terms = np.full((len(x), len(self.term_mean)), np.nan)
        if complete.any():
            terms[complete] = self.centred_terms(x[complete], custom)
        return terms

    @property
    def _signs(self) -> Floats:
        """Each component's largest loading is positive; of loadings equal to rounding, the first decides."""
        loadings = self.span.components @ self.frame.T
        sizes = np.abs(loadings)
        largest = np.argmax(sizes >= (1 - 1e-6) * sizes.max(axis=1, keepdims=True), axis=1)
        return np.sign(loadings[np.arange(len(loadings)), largest])


def reduce(
    terms: Terms,
    settings: Settings,
    predictors: Sequence[str],
    responses: Sequence[str],
    witnesses: Witnesses | None,
    design_effect: float = 1.0,
) -> Reduction:
    """Fit a reduction. The names are for messages and for `Reduction`'s notes."""
    problem = pose(terms, predictors, responses, design_effect, witnesses)
    method = settings.method
    _require_inverse(problem, method, responses)
    path, searched = tee(_path(problem.regression, method))
    if method in ("pfrr", "envelope"):
        tests = block_tests(problem.regression, (objective for _, objective in path), settings.rule)
    elif method == "adaptive":
        tests = largest_root_tests(problem.testable, problem.root_inflations())
    else:
        tests = rank_tests(problem.testable)
    dimension = settings.rule.choose(tests, problem.regression)
    if method == "adaptive":
        problem = problem.refined(dimension)
    _require_dimension(problem, method, dimension, responses)
    span, hypotheses = estimate_span(problem.regression, settings, dimension, searched)
    names, mean, n_terms = terms.basis.names(predictors), terms.moments.mean, len(terms.basis.kept)
    return Reduction(
        settings=settings,
        basis=terms.basis.keeping(np.array(problem.used)),
        n_offered=len(terms.caution),
        term_mean=mean[problem.used],
        response_mean=mean[n_terms:],
        frame=problem.frame,
        regression=problem.regression,
        span=span,
        hypotheses=hypotheses,
        tests=tests,
        dropped=tuple(names[j] for j in problem.dropped if j < len(terms.basis.linear)),
        tied=tuple(responses[j] for j in problem.tied),
        singular=len(problem.exact) > 0,
        repeats=terms.moments.size / terms.moments.n_rows,
        spreads=None if problem.residuals is None else problem.residuals.spreads(problem.regression.whitener),
    )


def estimate_span(
    regression: Regression, settings: Settings, dimension: int, path: Iterator[tuple[Floats, float]] | None = None
) -> tuple[Span, Hypotheses | None]:
    """The method's span at a given dimension. `path` saves searching again for an envelope that was just tested."""
    method, r = settings.method, regression.n_responses
    if dimension == 0 or (dimension == r and method != "prr"):
        return Span.orthogonal(np.eye(r)[:, :dimension], "none").on_principal_axes(regression), None
    if method == "adaptive":
        return adapt(regression, dimension)
    if method == "psrr":
        return published.select(regression, dimension, settings.correlation).psrr, None
    if method == "envelope":
        basis, _ = next(islice(path or envelope_path(regression), dimension - 1, None))
        return Span.orthogonal(basis, method).on_principal_axes(regression), None
    return _PLAIN_METHODS[method](regression, dimension), None


def adaptive_span(x: Floats, y: Floats, dimension: int) -> Span:
    """The default method on clean arrays x (n, p) and y (n, r), at a given dimension from 1 to r − 1."""
    p = x.shape[1]
    terms = Polynomials.of_rows(x, y, pairs_for(_AUTO, p)).terms(_AUTO, np.zeros(p, dtype=bool))
    witnesses = Witnesses.of(KeptRows.of_rows(x, y), terms.basis, terms.moments.mean)
    problem = pose(terms, [f"x{j}" for j in range(p)], (), witnesses=witnesses).refined(dimension)
    span = adapt(problem.regression, dimension)[0]
    return Span(span.components @ problem.frame.T, span.weights @ problem.frame.T, span.selected)


def _path(regression: Regression, method: str) -> Iterator[tuple[Floats, float]]:
    return (envelope_path if method == "envelope" else published.greedy_path)(regression)


def _require_inverse(problem: Problem, method: str, responses: Sequence[str]) -> None:
    regression = problem.regression
    too_few = regression.residual_df < regression.n_responses
    if method in ("adaptive", "prr") or not (too_few or len(problem.exact)):
        return
    names = quote_names(responses[j] for j in problem.exact)
    if too_few:
        needed = regression.n_responses + regression.n_terms + 1
        cause = f"{names} and {regression.n_terms} terms need {needed} rows, and there are {regression.size:.6g}"
    else:
        cause = f"the terms fit {names}, or a combination of them, exactly"
    raise InputError(f"method={method!r} inverts the residual covariance, but {cause}; method='adaptive' can fit this")


def _require_dimension(problem: Problem, method: str, dimension: int, responses: Sequence[str]) -> None:
    k, q = problem.regression.n_responses, problem.regression.n_terms
    if dimension > k:
        tied = quote_names(responses[j] for j in problem.tied)
        cause = f"vary in only {k} directions (constant or collinear: {tied})" if tied else f"number only {k}"
        raise InputError(f"n_components is {dimension}, but the responses {cause}")
    if q < dimension < k and method not in BEYOND_THE_MEAN:
        raise InputError(
            f"n_components is {dimension}, but the mean has no more dimensions than the basis has independent terms, "
            f"{q}; lower it, widen the basis, or use method='envelope'"
        )
