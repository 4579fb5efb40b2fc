"""The effects that predict, where the data chose the dimension and the terms.

A test keeps a thing whole or drops it whole. Near its threshold either is a poor bet, so both are softened, by the
positive-part James–Stein rule.
"""

import numpy as np
from scipy import special

from indexspan.models.reduction.problem import ReductionProblem
from indexspan.models.reduction.regression import Regression, Span, floored_residual
from indexspan.numerics.arrays import Floats
from indexspan.numerics.subspaces import quadratic_forms

_MOST_LEVERAGE = 0.99
# James and Stein subtract (p − 2)/p of the noise. Few terms would then get no shrinkage, so one share serves for all.
_CAUTION = 0.7
_LEVEL = 0.05


def shrunk_effects(problem: ReductionProblem, span: Span, design_effect: float) -> Floats:
    """The effects (q, k) of the whitened terms. The slopes' noise is `design_effect` times the classical."""
    effects, a = span.reduce(problem.least_squares.effects, len(problem.adjusted)), len(problem.adjusted)
    effects[a:] += _remainder(problem.regression, span, problem.axes, design_effect)
    chosen = np.flatnonzero(np.array(problem.used) >= problem.data.terms.n_required)
    for term in chosen.tolist():
        effects[term] *= _share_of_term(problem, term, design_effect)
    return effects


def _remainder(regression: Regression, span: Span, frame: Floats, design_effect: float) -> Floats:
    """What the span leaves of each response's effects, as far as that stands above its noise.

    The terms' combinations that move the scores are judged apart from the others, since only blocks leave any of them.
    """
    left = regression.effects - span.reduce(regression.effects)
    across = np.eye(regression.n_responses) - span.weights.T @ span.components
    noise = quadratic_forms(frame, across.T @ regression.residual @ across) * design_effect / regression.residual_df
    combinations, kept = np.linalg.svd(regression.effects @ span.weights.T)[0], np.zeros_like(left)
    for part in np.hsplit(combinations, [span.dimension]):
        effects = part.T @ left @ frame.T
        kept += part @ (effects * _james_stein((effects**2).sum(axis=0), _CAUTION * len(effects) * noise)) @ frame
    return kept


def _share_of_term(problem: ReductionProblem, term: int, design_effect: float) -> Floats:
    """How much to keep of a chosen term, whose statistic is set against the best that the others would show by chance.

    Its variance is also taken from the rows' leave-one-out errors, which show a term that rests on one of them.
    """
    tested, residuals = problem.least_squares.within(problem.testing), problem.residuals
    weights = np.linalg.solve(floored_residual(tested.residual, tested.total), tested.effects[term])
    slope = tested.effects[term] @ weights
    variance = slope * design_effect / tested.residual_df
    if residuals is not None:
        rows, combination = residuals.rows, problem.axes @ (problem.testing @ weights)
        leverage, values = (1 + (residuals.terms**2).sum(axis=1)) / tested.size, residuals.terms[:, term]
        errors = residuals.errors @ combination / np.sqrt(1 - np.minimum(leverage, _MOST_LEVERAGE))
        # A row that is fitted exactly would be missed by all that the term adds to it.
        squares = (values * np.where(leverage < _MOST_LEVERAGE, errors, values * slope)) ** 2
        variance = max(variance, np.average(squares, weights=rows.squared_weights) / tested.size)
    chance = special.chdtri(tested.n_responses, _LEVEL / len(problem.data.terms.caution))
    return _james_stein(slope**2, chance * variance)


def _james_stein(signal: Floats, noise: Floats) -> Floats:
    return np.clip(signal - noise, 0, signal) / (signal + 1e-300)
