"""Several models' index coefficients on one scale."""

from collections.abc import Sequence

import numpy as np

from indexspan.comparison.entries import Entry
from indexspan.errors import InputError
from indexspan.index.normalisation import Normalisation
from indexspan.index.preparation import prepare
from indexspan.index.rows import in_blocks
from indexspan.inference.estimates import Estimates


def on_one_scale(entries: Sequence[Entry], normalize: str | int) -> tuple[dict[str, Estimates], str]:
    """Each model's index coefficients, normalised alike and pointing the same way, and the rule in words."""
    coefficients, reference = {}, None
    if not isinstance(normalize, str):
        normalize = entries[0].sample.schema.predictors[_normalising_column(entries[0], normalize)]
    for entry in entries:
        sample, fit, schema = entry.sample, entry.model.result_.fit, entry.sample.schema
        rule = normalize if normalize in ("std", "unit") else _normalising_column(entry, normalize)
        covariance = prepare(in_blocks(sample.x, sample.y, sample.weights, None, 1), schema.predictors).covariance
        index = sample.x @ entry.model._outcome.oriented
        reference = index - np.median(index) if reference is None else reference
        sign = 1 if np.sign(reference) @ np.sign(index - np.median(index)) >= 0 else -1
        coef, variances = entry.model._outcome.renormalised(Normalisation.named(rule, covariance), sign)
        found = Estimates.supported(schema.predictors, coef, variances, fit.n_units)
        coefficients[entry.name] = found.take(fit.index_columns)
    words = {"std": "each index has unit standard deviation", "unit": "the coefficients have unit length"}
    return coefficients, words[rule] if isinstance(rule, str) else f"the coefficient of {schema.predictors[rule]} is 1"


def _normalising_column(entry: Entry, normalize: str | int) -> int:
    positions = entry.sample.schema.positions(normalize, f'normalize ("std", "unit" or a column of {entry.name!r})')
    if len(positions) != 1 or positions[0] not in entry.model.result_.fit.index_columns:
        raise InputError(f"normalize={normalize!r} is not one column of the index of {entry.name!r}")
    return positions[0]
