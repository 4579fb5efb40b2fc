"""The reasons to distrust a fitted reduction."""

from collections.abc import Iterator

import numpy as np

from indexspan.errors import quote_names
from indexspan.inputs.sample import Schema
from indexspan.models.reduction.result import Reduction
from indexspan.models.reduction.sampling import slope_df
from indexspan.models.reduction.wild import WildValues

_MOST_NAMED = 8


def cautions(fit: Reduction, schema: Schema) -> Iterator[str]:
    if fit.dropped:
        yield f"Left out as constant or collinear with earlier predictors: {quote_names(fit.dropped)}."
    if fit.tied:
        yield (
            f"Constant or collinear responses: {quote_names(fit.tied)}. The fit keeps to the "
            f"{fit.regression.n_responses} directions in which the responses vary."
        )
    if fit.wild is not None:
        yield from _wild(fit.wild, schema)
    yield from _unsupported(fit, schema)
    if fit.regression.residual_df < 10:
        yield f"Only {fit.regression.residual_df:.3g} residual degrees of freedom are left, so the fit is fragile."
    harmed = [name for name, share in zip(schema.responses, fit.explained, strict=True) if share < -0.05]
    if harmed:
        yield f"The reduced mean fits {quote_names(harmed)} worse than a constant does, so the span does not suit them."
    d, rule = fit.dimension, fit.settings.rule
    if not isinstance(rule.n_components, str):
        if d < len(fit.tests.df) and fit.tests.p_value[d] < rule.alpha:
            yield f"A dimension of {d} is rejected (p = {fit.tests.p_value[d]:.2g}): the span misses part of the mean."
    elif fit.assumes != "nothing" and d < fit.regression.n_responses:
        yield "This model was saved with intervals that take the chosen dimension as known, and may miss. Refit it."


def _wild(wild: WildValues, schema: Schema) -> Iterator[str]:
    names, in_x = (*schema.predictors, *schema.responses), wild.columns < len(schema.predictors)
    fates = {"predictors": (in_x, "Those rows were left out"), "responses": (~in_x, "They were taken as missing")}
    place = "of the subject whose first row is" if schema.occasions else "in row"
    for side, (chosen, fate) in fates.items():
        cells = [f"{names[j]!r} {place} {row}" for row, j in zip(wild.rows[chosen], wild.columns[chosen], strict=True)]
        if cells:
            more = f" and {len(cells) - _MOST_NAMED:,} more" * (len(cells) > _MOST_NAMED)
            outcome = "They were kept, and may decide the fit" if wild.kept else fate
            yield f"Wild {side}, far beyond all other values: {', '.join(cells[:_MOST_NAMED])}{more}. {outcome}."


def _unsupported(fit: Reduction, schema: Schema) -> Iterator[str]:
    lacking, terms = slope_df(fit) <= 0, fit.basis.names(schema.predictors)
    units = "clusters" if schema.n_clusters else "subjects" if schema.occasions else "rows"
    everywhere = np.all(lacking, axis=1)
    if everywhere.any():
        names = quote_names(terms[j] for j in np.flatnonzero(everywhere))
        yield f"The coefficients of {names} rest on one or two {units}, and so have no intervals."
    if (lacking := lacking & ~everywhere[:, None]).any():
        names = quote_names(terms[j] for j in np.flatnonzero(lacking.any(axis=1)))
        responses = quote_names(schema.responses[j] for j in np.flatnonzero(lacking.any(axis=0)))
        yield f"At {responses}, coefficients of {names} rest on at most two {units}, and so have no intervals."
