"""What missing responses, weights, clusters and heteroscedasticity do to the variances of the unreduced slopes."""

from dataclasses import replace

import numpy as np
from scipy import special

from indexspan.models.reduction.information import Information
from indexspan.models.reduction.regression import inverse_root
from indexspan.models.reduction.result import Reduction, Sampling
from indexspan.models.reduction.rows import Leverages, Support, TrainingRows
from indexspan.numerics.arrays import Floats
from indexspan.numerics.error_spread import ErrorSpread
from indexspan.numerics.parallel import row_blocks

# The joint covariance of more coefficients than this is not kept.
_MOST_COEFFICIENTS = 800
_LEVEL = 0.05
# A subsample says little of a slope that fewer of its rows stand behind.
_LEAST_SUBSAMPLE_DF = 30
_BLOCK_UNITS = 4096


def assess(fit: Reduction, rows: TrainingRows, information: Information | None, spread: ErrorSpread | None) -> Sampling:
    """The `rows` are all the fit's, or a subsample. `spread` is the heteroscedasticity that the fit found."""
    whole, frame = fit.least_squares, np.eye(fit.n_responses) if information and fit.frame is None else fit.frame
    leverages, errors = Leverages.of(rows, inverse_root(fit.term_covariance)), rows.errors(fit)
    support = leverages.support()
    sampled = rows.counts.sum() / fit.n_rows
    classical, inflation, model = classical_variances(fit), np.ones((whole.n_terms, 1)), None
    if information is not None:
        assert frame is not None
        model = information.in_users_units(information.corrected(fit.size, observed=True), frame) / fit.size
        inflation = _ratio(_diagonal(model, fit), classical)
    elif fit.n_seen is not None:
        inflation = _available_case_inflation(fit, support, sampled == 1)
    df = np.maximum(whole.residual_df / np.maximum(inflation, 1), fit.shares_seen * fit.size - 1 - whole.n_terms)
    df, covariance = np.maximum(df[:, : support.df.shape[1]], 1), None
    is_designed = rows.clusters is not None or fit.size < (1 - 1e-9) * fit.n_rows
    may_vary = fit.assumes != "model" and not is_designed
    robust = is_designed or (may_vary and (spread is not None or _is_heteroscedastic(leverages, errors)))
    if robust:
        variances, covariance = _sandwich(fit, leverages, errors, information, model, sampled)
        trusted = (support.df >= _LEAST_SUBSAMPLE_DF) | (sampled == 1)
        bound = inflation if information is None else 1.0
        inflation = np.where(trusted, bound * _ratio(variances, classical), inflation)
        df, covariance = np.where(trusted, np.minimum(df, support.df), df), covariance if trusted.all() else None
    df = np.where(support.at_most_two if sampled == 1 else _is_rare(fit)[:, None], 0, df)
    found = Sampling(robust, inflation if robust or fit.n_seen is not None else None, df, spread=spread)
    if whole.effects.size > _MOST_COEFFICIENTS or (robust and covariance is None):
        return found
    return replace(found, model_covariance=model, robust_covariance=covariance)


def classical_variances(fit: Reduction) -> Floats:
    """Least squares' variances (q, r) for complete, independent, homoscedastic rows."""
    whole = fit.least_squares
    variances = np.maximum(fit.variances(whole.residual), 0)
    return np.outer((whole.whitener**2).sum(axis=0), variances) / whole.residual_df


def slope_df(fit: Reduction) -> Floats:
    """The coefficients' degrees of freedom (q, r), with 0 for one that has no interval."""
    df = round(fit.size) - 1.0 - len(fit.term_mean) if fit.sampling.df is None else fit.sampling.df
    return np.broadcast_to(df, fit.coefficients.shape)


def _ratio(variances: Floats, classical: Floats) -> Floats:
    return np.divide(variances, classical, out=np.ones_like(classical), where=classical > 0)


def _diagonal(covariance: Floats, fit: Reduction) -> Floats:
    """The variances (q, r) of the responses' slopes, from their `covariance` in the frame."""
    q, k = fit.cross_covariance.shape
    return np.array([fit.variances(block) for block in np.einsum("jljm->jlm", covariance.reshape(q, k, q, k))])


def _available_case_inflation(fit: Reduction, support: Support, has_all_rows: bool) -> Floats:
    """A bound: each response's slopes are at least as precise as those of its own rows alone."""
    whole, shares = fit.least_squares, fit.shares_seen
    complete = (whole.whitener**2).sum(axis=0)[:, None]
    design = support.variance / complete if has_all_rows else np.ones_like(complete) / shares
    left = np.maximum(shares * fit.size - 1 - whole.n_terms, 1)
    # Imputed values have no error, and so make the residual variance too small.
    return design * whole.residual_df / left * (1 if fit.imputed else shares)


def _is_heteroscedastic(leverages: Leverages, errors: Floats) -> bool:
    """Whether the errors are larger in the rows that weigh most in some slope: White's test, aimed at each slope."""
    counts, seen = leverages.rows.counts, leverages.rows.seen
    sizes = np.abs(errors) * seen
    sizes = (sizes / (counts @ sizes / (counts @ seen + 1e-300) + 1e-300) - 1) * seen
    squares = leverages.regressors() ** 2
    squares = squares / np.average(squares, axis=0, weights=counts) - 1
    for tested in (sizes, sizes.mean(axis=1, keepdims=True)):
        # The floor leaves out a balanced design, whose rows all weigh the same.
        noise = np.outer(np.maximum(counts @ squares**2, 1e-6 * counts.sum()), counts @ tested**2 / counts.sum())
        z = (squares.T * counts) @ tested / np.sqrt(noise + 1e-300)
        if special.ndtr(-z.max()) * z.size < _LEVEL / 2:
            return True
    return False


def _sandwich(
    fit: Reduction,
    leverages: Leverages,
    errors: Floats,
    information: Information | None,
    model: Floats | None,
    sampled: float,
) -> tuple[Floats, Floats | None]:
    """The slopes' robust variances (q, r) and, unless it is large, their covariance in the frame."""
    rows, corrected = leverages.rows, leverages.corrected()
    corrected *= np.sqrt(sampled) / rows.weights.sum()
    if information is None:
        regressors = corrected @ leverages.loads
        if fit.cross_covariance.size > _MOST_COEFFICIENTS or fit.imputed:
            return np.array([((rows.unit_sums(column) @ errors) ** 2).sum(axis=0) for column in regressors.T]), None
        covariance = _squared_scores(rows, regressors, fit.into_frame(errors))
        return _diagonal(covariance, fit), covariance
    assert model is not None
    missing, frame = information.fit, np.eye(fit.n_responses) if fit.frame is None else fit.frame
    standard = errors / np.where(missing.scales > 0, missing.scales, np.inf)
    meat = _squared_scores(rows, corrected, np.asarray(np.linalg.solve(missing.covariance, standard.T)).T)
    # The model's covariance stays, but for the part that the scores measure again.
    excess = information.known @ meat @ information.known - information.known / fit.least_squares.residual_df
    covariance = model + information.in_users_units(excess, frame)
    return _diagonal(covariance, fit), covariance


def _squared_scores(rows: TrainingRows, regressors: Floats, errors: Floats) -> Floats:
    """The sum over the units of the outer product of their `regressors` (n, q) ⊗ `errors` (n, k)."""
    sums = [rows.unit_sums(column) for column in regressors.T]
    blocks = (
        np.hstack([total[units] @ errors for total in sums]) for units in row_blocks(sums[0].shape[0], _BLOCK_UNITS)
    )
    return sum(scores.T @ scores for scores in blocks)  # type: ignore[return-value]


def _is_rare(fit: Reduction) -> np.ndarray:
    """From the moments alone: the dummies that set at most two rows against the others."""
    basis, is_dummy = fit.basis, np.zeros(len(fit.basis.kept), dtype=bool)
    linear = basis.kept < len(basis.linear)
    is_dummy[linear] = basis.is_dummy[basis.linear[basis.kept[linear]]]
    return is_dummy & ((fit.least_squares.whitener**2).sum(axis=0) >= fit.size / 2)
