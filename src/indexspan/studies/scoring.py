"""How far an estimate lies from a design's truth, on a scale that every estimator shares."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from indexspan.errors import InputError
from indexspan.index.normalisation import Normalisation
from indexspan.inference.estimates import normal_quantile
from indexspan.numerics.arrays import Floats
from indexspan.numerics.subspaces import orthonormal, trace_correlation
from indexspan.studies.designs import Draw

Measures = Mapping[str, float]


def score_estimator(estimator: Any, draw: Draw) -> Measures:
    """Fit a copy of a scikit-learn estimator to the draw, and score it.

    Returns
    -------
    dict
        `score_index` of `coef_` and `cov_` for one response, or `distance` (see `span_distance`) and `dimension` of
        `components_` for several; and `fit_error`, the mean squared gap between the fitted and the true means.
    """
    from sklearn.base import clone

    model = clone(estimator).fit(draw.x, draw.y)
    measures: dict[str, float] = {}
    if draw.truth.ndim == 1 and hasattr(model, "coef_"):
        measures.update(score_index(np.ravel(model.coef_), getattr(model, "cov_", None), draw.truth))
    if draw.truth.ndim == 2 and hasattr(model, "components_"):
        basis = orthonormal(model.components_.T).T
        measures.update(distance=span_distance(basis, draw.truth), dimension=len(basis))
    fitted = model.predict_proba(draw.x)[:, 1] if hasattr(model, "predict_proba") else model.predict(draw.x)
    return {**measures, "fit_error": float(np.mean((fitted - draw.mean) ** 2))}


def score_index(coef: Floats, cov: Floats | None, truth: Floats) -> Measures:
    """Score coefficients (p,) with covariance (p, p), after giving them the length and the sign of the truth.

    Returns
    -------
    dict
        `squared_error`, summed over the coefficients, and for j = 1, …, p: `error_j` and, with a covariance, the
        estimated `variance_j` and `covered_j`, which is 1 where the 95% interval holds the truth.

    Examples
    --------
    >>> score_index(np.array([-8.0, -6.0]), None, np.array([3.0, 4.0]))
    {'squared_error': 2.0, 'error_1': 1.0, 'error_2': -1.0}
    """
    if not np.any(coef):
        raise InputError("every coefficient is zero, so the estimate has no direction")
    normalisation = Normalisation(np.eye(len(truth)) / (truth @ truth))
    errors = np.copysign(normalisation.scale(coef), coef @ truth) * coef - truth
    measures = {"squared_error": float(errors @ errors), **by_coefficient("error", errors)}
    if cov is None:
        return measures
    jacobian = normalisation.jacobian(coef)
    variances = np.diag(jacobian @ cov @ jacobian.T)
    covered = errors**2 <= normal_quantile(0.95) ** 2 * variances
    return measures | by_coefficient("variance", variances) | by_coefficient("covered", covered)


def span_distance(components: Floats, truth: Floats) -> float:
    """One minus the trace correlation of two sets of orthonormal rows. A missing or surplus row counts as a miss.

    >>> round(span_distance(np.eye(3)[:1], np.eye(3)[:2]), 4)
    0.2929
    """
    smaller, larger = sorted([components, truth], key=len)
    return 1 - trace_correlation(larger.T, smaller.T)


def by_coefficient(measure: str, values: Iterable[float]) -> dict[str, float]:
    return {f"{measure}_{place}": float(value) for place, value in enumerate(values, 1)}
