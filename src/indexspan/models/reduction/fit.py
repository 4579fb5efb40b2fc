"""From the moments of a basis to a fitted reduction: choose the terms and the dimension, then estimate the span."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, tee

import numpy as np

from indexspan.errors import InputError, quote_names
from indexspan.models.reduction import published
from indexspan.models.reduction.adaptive import adapt
from indexspan.models.reduction.basis import Polynomials, pairs_for
from indexspan.models.reduction.candidates import CandidateModels
from indexspan.models.reduction.dimension import DimensionTests, block_tests, largest_root_tests, rank_tests
from indexspan.models.reduction.envelope import envelope_path
from indexspan.models.reduction.problem import ReductionData, ReductionProblem, pose
from indexspan.models.reduction.regression import Regression, Span, floored_residual, inverse_root
from indexspan.models.reduction.result import Assumption, Reduction, ReductionSettings
from indexspan.models.reduction.shrinkage import shrunk_effects
from indexspan.models.reduction.subsample import Subsample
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

Path = Iterator[tuple[Floats, float]]


def reduce(
    data: ReductionData, settings: ReductionSettings, dimension: int | None = None
) -> tuple[Reduction, ReductionProblem]:
    """Fit a reduction, and return also the problem that it solved. `dimension` stands in for the settings' rule."""
    method, problem = settings.method, pose(data, heteroscedastic=settings.method == "adaptive")
    _require_inverse(problem, method)
    path, searched = tee(_path(problem.regression, method))
    rule = settings.rule if dimension is None else replace(settings.rule, n_components=dimension)
    tests = _test_dimensions(problem, replace(settings, rule=rule), path)
    dimension = rule.choose(tests, problem.regression)
    if method == "adaptive":
        problem = problem.refined(dimension)
    _require_dimension(problem, method, dimension)
    regression, whole, axes = problem.regression, problem.least_squares, problem.axes
    span, candidates = estimate_span(regression, settings, dimension, axes, searched)
    effects, assumes = span.within(axes).reduce(whole.effects, len(problem.adjusted)), _assumption(settings)
    if method == "adaptive" and assumes == "nothing":
        effects = shrunk_effects(
            problem, span.within(axes), problem.effective.design_effect * _loss_of_precision(problem)
        )
    terms, used, signs = data.terms, problem.used, _signs(span.components)[:, None]
    names, m = terms.basis.names(data.predictors), problem.candidates.n_terms
    fit = Reduction(
        settings=settings,
        basis=terms.basis.keeping(np.array(used)),
        n_offered=len(terms.caution),
        size=whole.size,
        design_effect=whole.design_effect,
        term_mean=terms.moments.mean[used],
        response_mean=problem.response_mean,
        frame=axes if len(problem.tied) or data.row_span is not None else None,
        term_covariance=problem.candidates.covariance[np.ix_(used, used)],
        cross_covariance=problem.candidates.covariance[used, m:] @ problem.frame,
        response_covariance=whole.total,
        components=signs * span.components,
        weights=signs * span.weights,
        coefficients=whole.whitener.T @ effects @ axes.T,
        selected=span.selected,
        tests=tests,
        assumes=assumes,
        dropped=tuple(names[j] for j in problem.dropped if j < len(terms.basis.linear)),
        tied=tuple(data.responses[j] for j in problem.tied),
        singular=len(problem.exact) > 0,
        adjusted=tuple(problem.adjusted),
        structures=tuple(candidates.by_structure().items()) if candidates else (),
        candidates=candidates.free() if candidates and assumes == "dimension" else None,
        n_seen=data.n_seen,
        n_rows=terms.moments.n_rows,
        imputed=data.n_seen is not None and problem.missing is None,
    )
    if problem.missing is not None and not (fit.singular or fit.tied):
        per_row = problem.missing.log_likelihood(fit.coefficients, model_covariance(fit))
        fit = replace(fit, observed_log_likelihood=fit.size * per_row)
    return fit, problem


def estimate_span(
    regression: Regression,
    settings: ReductionSettings,
    dimension: int,
    frame: Floats | None = None,
    path: Path | None = None,
) -> tuple[Span, CandidateModels | None]:
    """The method's span at a given dimension, among the responses whose `frame` (r, k) the regression is within.

    `path` saves searching again for an envelope that was just tested.
    """
    method, k = settings.method, regression.n_responses
    if dimension == 0 or (dimension == k and method != "prr"):
        span = Span.orthogonal(np.eye(k)[:, :dimension], "none").on_principal_axes(regression.effects)
    elif method == "adaptive":
        return adapt(regression, dimension, frame)
    elif method == "psrr":
        span = published.select(regression, dimension, settings.correlation).psrr
    elif method == "envelope":
        basis, _ = next(islice(path or envelope_path(regression), dimension - 1, None))
        span = Span.orthogonal(basis, method).on_principal_axes(regression.effects)
    else:
        span = _PLAIN_METHODS[method](regression, dimension)
    return span if frame is None else span.within(frame.T), None


def adaptive_span(x: Floats, y: Floats, dimension: int) -> Span:
    """The default method on clean arrays x (n, p) and y (n, r), at a given dimension from 1 to r − 1."""
    p = x.shape[1]
    terms = Polynomials.of_rows(x, y, pairs_for(_AUTO, p)).terms(_AUTO, np.zeros(p, dtype=bool))
    data = ReductionData(terms, Subsample.of_rows(x, y), [f"x{j}" for j in range(p)], ())
    problem = pose(data, heteroscedastic=True).refined(dimension)
    return adapt(problem.regression, dimension, problem.axes)[0]


def model_covariance(fit: Reduction) -> Floats:
    """The likeliest error covariance (k, k) about the fitted mean, with the blocks that orthogonal scores imply."""
    covariance = fit.error_covariance
    if not np.array_equal(fit.components, fit.weights) or (fit.settings.method, fit.assumes) == ("adaptive", "nothing"):
        return covariance
    within = fit.span.components.T @ fit.span.components
    across = np.eye(len(within)) - within
    return within @ covariance @ within + across @ covariance @ across


def _test_dimensions(problem: ReductionProblem, settings: ReductionSettings, path: Path) -> DimensionTests:
    inflations = problem.root_inflations()
    if settings.method == "adaptive":
        return largest_root_tests(problem.testable, inflations)
    if settings.method not in ("pfrr", "envelope"):
        return rank_tests(problem.testable, inflations)
    effect = max(problem.effective.design_effect, float(np.max(inflations))) * _loss_of_precision(problem)
    regression = replace(problem.regression, design_effect=effect)
    return block_tests(regression, (objective for _, objective in path), settings.rule)


def _loss_of_precision(problem: ReductionProblem) -> float:
    """The factor that missing responses put on the slopes' variance, on average over the directions."""
    complete, effective = problem.regression, problem.effective
    if problem.information is None:
        return 1.0
    root = inverse_root(floored_residual(complete.residual, complete.total))
    ratio = np.trace(root @ effective.residual @ root.T) / len(root)
    return max(float(ratio) * complete.residual_df / effective.residual_df, 1.0)


def _assumption(settings: ReductionSettings) -> Assumption:
    """Intervals assume only what the user stated."""
    if isinstance(settings.rule.n_components, str):
        return "nothing"
    return "dimension" if settings.method == "adaptive" else "model"


def _signs(components: Floats) -> Floats:
    """Each component's largest loading is positive; of loadings equal to rounding, the first decides."""
    sizes = np.abs(components)
    largest = np.argmax(sizes >= (1 - 1e-6) * sizes.max(axis=1, keepdims=True), axis=1)
    return np.sign(components[np.arange(len(components)), largest])


def _path(regression: Regression, method: str) -> Path:
    return (envelope_path if method == "envelope" else published.greedy_path)(regression)


def _require_inverse(problem: ReductionProblem, method: str) -> None:
    responses = problem.data.responses
    regression = problem.regression
    too_few = regression.residual_df < regression.n_responses
    if method in ("adaptive", "prr") or not (too_few or len(problem.exact)):
        return
    names = quote_names(responses[j] for j in problem.exact)
    if too_few:
        needed = regression.n_responses + regression.unseen + len(problem.used) + 1
        cause = f"{names} and {len(problem.used)} terms need {needed} rows, and there are {regression.size:.6g}"
    else:
        cause = f"the terms fit {names}, or a combination of them, exactly"
    raise InputError(f"method={method!r} inverts the residual covariance, but {cause}; method='adaptive' can fit this")


def _require_dimension(problem: ReductionProblem, method: str, dimension: int) -> None:
    responses = problem.data.responses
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
