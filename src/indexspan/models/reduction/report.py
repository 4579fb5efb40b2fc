"""A reduction's summary: the tests and contrasts that a paper needs, what was selected, and what to distrust."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from indexspan.errors import quote_names
from indexspan.inputs.sample import Schema
from indexspan.models.reduction import published, tables
from indexspan.models.reduction.answers import Answers
from indexspan.models.reduction.cautions import cautions
from indexspan.models.reduction.contrasts import Questions
from indexspan.models.reduction.fit import BEYOND_THE_MEAN
from indexspan.models.reduction.result import Reduction
from indexspan.models.reduction.uncertainty import block_structure_test, log_likelihood
from indexspan.numerics.arrays import Floats
from indexspan.present.summary import Summary, Table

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


def summarise(questions: Questions, slope_errors: Callable[[], Floats], in_full: bool) -> Summary:
    """With few coefficients, or `in_full`, the responses' take the place of the scores'."""
    fit, schema, terms, answers = questions.fit, questions.schema, questions.terms, Answers.of(questions)
    rule, d = fit.settings.rule, fit.dimension
    how = _RULES.get(str(rule.n_components), "given") + f" at {100 * rule.alpha:g}%" * (rule.n_components == "test")
    facts = {"Dimension": f"{d} of {fit.n_responses} ({how})", "Basis": _list(terms)}
    if fit.adjusted:
        facts["Adjusted for"] = _list(tuple(terms[j] for j in fit.adjusted))
    if fit.structures:
        facts["Errors"] = fit.selected
    if fit.settings.method == "envelope":
        facts["Log-likelihood"] = f"{log_likelihood(fit):.4f}"
    shown = answers.tables(in_full)
    if fit.n_seen is not None or schema.occasions:
        shown.append(tables.seen_table(fit, schema))
    shown += [tables.loading_table(fit, schema, in_full)] if d else []
    shown.append(tables.dimension_table(fit))
    if in_full or (d and fit.coefficients.size <= _MOST_COEFFICIENTS):
        shown.append(_without_repeats(tables.coefficient_table(fit, schema, slope_errors()), fit))
    elif d:
        shown.append(tables.term_table(questions))
    reading = [*answers.reading(), *_read_dimension(fit, schema), *_read_basis(fit, terms), *_read_inference(fit)]
    warnings = list(cautions(fit, schema))
    if fit.structures:
        reading.append(_read_structure(fit))
    if fit.settings.method == "psrr" and fit.selected != "none":
        facts["Selected"] = fit.selected.upper().replace("=", " = ")
        test = block_structure_test(fit)
        reading += [_read_selection(fit), f"PSRR assumes a block structure. {test}"]
        if test.p_value < rule.alpha:
            warnings.append("The block structure is rejected, so PSRR's span may be biased; the adaptive one is not.")
    record = {
        "method": fit.settings.method,
        "n_components": d,
        "selected": fit.selected,
        "responses": list(schema.responses),
        "terms": list(terms),
        "components": fit.components,
        "weights": fit.weights,
    }
    return Summary(_TITLES[fit.settings.method], facts, shown, reading, warnings, record)


def _without_repeats(table: Table, fit: Reduction) -> Table:
    """Less the column that would say nothing: a ratio of 1 throughout, or the estimates again."""
    idle = {"nothing": ["ols_ratio"], "dimension": [], "model": ["fitted"]}[fit.assumes]
    return replace(table, columns=[column for column in table.columns if column.key not in idle])


def _list(names: tuple[str, ...]) -> str:
    return ", ".join(names) if len(names) <= 12 else f"{', '.join(names[:10])} and {len(names) - 10} more"


def _read_dimension(fit: Reduction, schema: Schema) -> Iterator[str]:
    d, regression, r = fit.dimension, fit.regression, fit.n_responses
    chosen, given = isinstance(fit.settings.rule.n_components, str), bool(fit.adjusted)
    if d == 0 and not chosen:
        yield "With no components, each response is predicted by its mean" + ", adjusted" * given + "."
    elif d == 0:
        subject = "Beyond the adjustment, the" if given else "The"
        yield f"{subject} predictors together explain nothing that the test of dimension can tell from noise."
    elif d == regression.n_responses:
        finding = "the mean moves in every direction in which the responses vary" if chosen else "all are kept"
        yield f"There is nothing to reduce: {finding}, and the fit is least squares."
    else:
        lost = np.sum((regression.effects - fit.span.reduce(regression.effects)) ** 2)
        share = 1 - lost / max(np.sum(regression.effects**2), np.finfo(float).tiny)
        directions = "one direction" if d == 1 else f"{d} directions"
        yield (
            f"The {'adjusted ' * given}mean of the {r} responses is reduced to {directions}. This keeps "
            f"{max(share, 0):.1%} of the variance that least squares fits, some of which is noise."
        )
        yield _read_loadings(fit.components[0], schema)
        if chosen and d == regression.n_terms and fit.settings.method not in BEYOND_THE_MEAN:
            yield f"That is as many directions as a basis of {d} term{'s' * (d > 1)} can show."
    if fit.tests.n_responses < regression.n_responses:
        yield (
            f"The residual covariance of all {r} responses cannot be inverted reliably, so the tests use their "
            f"{fit.tests.n_responses} leading principal components."
        )


def _read_inference(fit: Reduction) -> Iterator[str]:
    if fit.assumes == "nothing" and fit.dimension < fit.regression.n_responses:
        yield (
            "The data chose the dimension, and an effect too small to be seen may lie outside the span. So the "
            "estimates and intervals are those without the reduction, which shapes the predictions and the scores."
        )
    elif fit.dimension < fit.regression.n_responses:
        yield f"The estimates and intervals assume a dimension of {fit.dimension}. The tests of variables do not."
    if fit.imputed:
        yield (
            "The rows are too few for a covariance of so many responses, so the missing ones are imputed from the "
            "predictors and the leading components. The tests and intervals are widened for that."
        )
    elif fit.n_seen is not None:
        yield (
            f"{1 - fit.shares_seen.mean():.1%} of the responses are missing. All that was seen is used, by maximum "
            "likelihood, which is right if being missing depends only on the predictors and on the responses seen."
        )
    if fit.design_effect > 1:
        yield f"The tests allow for clustering, with a design effect of {fit.design_effect:.3g}."
    if fit.sampling.spread is not None:
        yield "The errors' size changes with the predictors. The tests, standard errors and intervals allow for that."
    elif fit.sampling.robust:
        yield "The standard errors are the sandwich's, which allows for weights, clusters and heteroscedasticity."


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
    (best, chance), *others = fit.structures
    rivals = " and ".join(f"{name} ({value:.0%})" for name, value in others if value >= 0.05)
    sentence = f"The most probable error structure ({chance:.0%}) is {best}: {_STRUCTURES[best]}."
    return sentence + f" Also plausible: {rivals}." * bool(rivals)


def _read_selection(fit: Reduction) -> str:
    selection = published.select(fit.regression, fit.dimension, fit.settings.correlation)
    measure = f"{fit.settings.correlation} correlation with UPFRR"
    if fit.selected == published.AGREEMENT:
        return f"PRR and PFRR agree on the span, whose {measure} is {selection.prr_correlation:.4f}."
    figures = f"{selection.prr_correlation:.4f} for PRR and {selection.pfrr_correlation:.4f} for PFRR"
    if fit.selected == "upfrr":
        return f"UPFRR was selected, because the {measure} is tied: {figures}."
    return f"{fit.selected.upper()} was selected, for its higher {measure}: {figures}."
