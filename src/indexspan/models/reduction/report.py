"""A reduction's summary: what was selected, why, and what to distrust."""

from collections.abc import Iterator

import numpy as np

from indexspan.errors import quote_names
from indexspan.inputs.sample import Schema
from indexspan.models.reduction import published, tables
from indexspan.models.reduction.fit import BEYOND_THE_MEAN, Reduction
from indexspan.models.reduction.uncertainty import block_structure_test, log_likelihood
from indexspan.numerics.arrays import Floats
from indexspan.present.summary import Summary

_TITLES = {
    "adaptive": "Adaptive response reduction",
    "psrr": "Principal selected response reduction (PSRR)",
    "prr": "Principal response reduction (PRR)",
    "pfrr": "Principal fitted response reduction (PFRR)",
    "upfrr": "Unstructured principal fitted response reduction (UPFRR)",
    "yoo-cook": "Yoo–Cook response reduction",
    "envelope": "Response envelope",
}
_RULES = {"test": "sequential tests", "aic": "AIC", "bic": "BIC", "cv": "cross-validation"}
_STRUCTURES = {
    "spherical": "errors of one variance, uncorrelated",
    "diagonal": "uncorrelated errors of unequal variances",
    "unstructured": "no link between the errors and the span",
    "spherical blocks": "errors within the span uncorrelated with those across it, which share one variance",
    "general blocks": "errors within the span uncorrelated with those across it",
}
_MOST_COEFFICIENTS = 12
_MANY_REPEATS = 20


def has_few_coefficients(fit: Reduction) -> bool:
    return fit.span.dimension > 0 and len(fit.frame) * fit.regression.n_terms <= _MOST_COEFFICIENTS


def summarise(fit: Reduction, schema: Schema, slope_errors: Floats | None, in_full: bool) -> Summary:
    """With `slope_errors`, the responses' coefficients take the place of the scores'."""
    rule, d = fit.settings.rule, fit.span.dimension
    terms = fit.basis.names(schema.predictors)
    how = _RULES.get(str(rule.n_components), "given") + f" at {100 * rule.alpha:g}%" * (rule.n_components == "test")
    facts = {"Dimension": f"{d} of {len(fit.frame)} ({how})", "Basis": _list(terms)}
    if fit.hypotheses is not None:
        facts["Errors"] = fit.span.selected
    if fit.settings.method == "envelope":
        facts["Log-likelihood"] = f"{log_likelihood(fit):.4f}"
    shown = (
        [tables.loading_table(fit, schema, in_full), tables.dimension_table(fit)]
        if d
        else [tables.dimension_table(fit)]
    )
    if slope_errors is not None:
        shown.append(tables.coefficient_table(fit, schema, slope_errors))
    elif d:
        shown.append(tables.term_table(fit, schema))
    reading, warnings = [*_read_dimension(fit, schema), *_read_basis(fit, terms)], list(_warnings(fit, schema))
    if fit.hypotheses is not None:
        reading.append(_read_structure(fit))
    if fit.settings.method == "psrr" and fit.span.selected != "none":
        facts["Selected"] = fit.span.selected.upper().replace("=", " = ")
        test = block_structure_test(fit)
        reading += [_read_selection(fit), f"PSRR assumes a block structure. {test}"]
        if test.p_value < rule.alpha:
            warnings.append("The block structure is rejected, so PSRR's span may be biased; method='adaptive' is not.")
    if slope_errors is None and d > 0:
        reading.append("For every response's coefficients, use coef_table(), summary(effects=True) or --effects.")
    record = {
        "method": fit.settings.method,
        "n_components": d,
        "selected": fit.span.selected,
        "responses": list(schema.responses),
        "terms": list(terms),
        "components": fit.components,
        "weights": fit.weights,
    }
    return Summary(_TITLES[fit.settings.method], facts, shown, reading, warnings, record)


def _list(names: tuple[str, ...]) -> str:
    return ", ".join(names) if len(names) <= 12 else f"{', '.join(names[:10])} and {len(names) - 10} more"


def _read_dimension(fit: Reduction, schema: Schema) -> Iterator[str]:
    d, regression, r = fit.span.dimension, fit.regression, len(fit.frame)
    chosen = isinstance(fit.settings.rule.n_components, str)
    if d == 0:
        finding = "The predictors explain nothing that can be told from noise" if chosen else "With no components"
        yield f"{finding}: each response is predicted by its mean."
    elif d == regression.n_responses:
        finding = "the mean moves in every direction in which the responses vary" if chosen else "all are kept"
        yield f"There is nothing to reduce: {finding}, and the fit is least squares."
    else:
        lost = np.sum((regression.effects - fit.span.reduce(regression.effects)) ** 2)
        share = 1 - lost / max(np.sum(regression.effects**2), np.finfo(float).tiny)
        directions = "one direction" if d == 1 else f"{d} directions"
        yield (
            f"The mean of the {r} responses is reduced to {directions}. This keeps {max(share, 0):.1%} of the variance "
            "that least squares fits, some of which is noise."
        )
        yield _read_loadings(fit.components[0], schema)
        if chosen and d == regression.n_terms and fit.settings.method not in BEYOND_THE_MEAN:
            yield f"That is as many directions as a basis of {d} term{'s' * (d > 1)} can show."
    if fit.tests.n_responses < regression.n_responses:
        yield (
            f"The residual covariance of all {r} responses cannot be inverted reliably, so the tests use their "
            f"{fit.tests.n_responses} leading principal components."
        )
    if regression.design_effect > 1:
        yield f"The tests allow for clustering, with a design effect of {regression.design_effect:.3g}."
    if fit.spreads is not None and fit.spreads.inflation.max() > 1.2:
        yield "The errors' size changes with the predictors. The tests, standard errors and intervals allow for that."


def _read_loadings(loadings: Floats, schema: Schema) -> str:
    shares = loadings / loadings.max()
    if shares.min() > 2 / 3:
        return "The first component moves all the responses together, by similar amounts."
    leading = [j for j in np.argsort(-np.abs(shares))[:3] if abs(shares[j]) >= 0.4]
    return f"The first component loads most on {quote_names(schema.responses[j] for j in leading)}."


def _read_basis(fit: Reduction, terms: tuple[str, ...]) -> Iterator[str]:
    if not fit.n_offered:
        return
    added = [term for term, k in zip(terms, fit.basis.kept, strict=True) if k >= len(fit.basis.linear)]
    offered = f"Among the squares and products ({fit.n_offered} tried), the data support"
    yield f"{offered} {quote_names(added)}." if added else f"{offered} none, so the basis is linear."


def _read_structure(fit: Reduction) -> str:
    assert fit.hypotheses is not None
    (best, chance), *others = fit.hypotheses.by_structure().items()
    rivals = " and ".join(f"{name} ({value:.0%})" for name, value in others if value >= 0.05)
    sentence = f"The most probable error structure ({chance:.0%}) is {best}: {_STRUCTURES[best]}."
    return sentence + f" Also plausible: {rivals}." * bool(rivals)


def _read_selection(fit: Reduction) -> str:
    selection = published.select(fit.regression, fit.span.dimension, fit.settings.correlation)
    measure = f"{fit.settings.correlation} correlation with UPFRR"
    if fit.span.selected == published.AGREEMENT:
        return f"PRR and PFRR agree on the span, whose {measure} is {selection.prr_correlation:.4f}."
    figures = f"{selection.prr_correlation:.4f} for PRR and {selection.pfrr_correlation:.4f} for PFRR"
    if fit.span.selected == "upfrr":
        return f"UPFRR was selected, because the {measure} is tied: {figures}."
    return f"{fit.span.selected.upper()} was selected, for its higher {measure}: {figures}."


def _warnings(fit: Reduction, schema: Schema) -> Iterator[str]:
    if fit.dropped:
        yield f"Left out as constant or collinear with earlier predictors: {quote_names(fit.dropped)}."
    if fit.tied:
        yield (
            f"Constant or collinear responses: {quote_names(fit.tied)}. The fit keeps to the "
            f"{fit.regression.n_responses} directions in which the responses vary."
        )
    if fit.regression.residual_df < 10:
        yield f"Only {fit.regression.residual_df:.3g} residual degrees of freedom are left, so the fit is fragile."
    harmed = [name for name, share in zip(schema.responses, fit.explained, strict=True) if share < -0.05]
    if harmed:
        yield f"The reduced mean fits {quote_names(harmed)} worse than a constant does, so the span does not suit them."
    if fit.repeats > _MANY_REPEATS:
        yield (
            f"Whole-number weights count repeated rows, here {fit.regression.size:,.0f} in all. If they are sampling "
            "weights, divide them by their mean."
        )
    d, rule = fit.span.dimension, fit.settings.rule
    if not isinstance(rule.n_components, str) and d < len(fit.tests.df) and fit.tests.p_value[d] < rule.alpha:
        yield f"A dimension of {d} is rejected (p = {fit.tests.p_value[d]:.2g}): the span misses part of the mean."
