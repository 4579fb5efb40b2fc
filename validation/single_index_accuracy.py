"""The default single-index fit beside estimators that are told the true link."""

from functools import partial

import numpy as np
import statsmodels.api as sm
from scipy.optimize import least_squares, minimize
from scipy.special import expit, ndtr

import indexspan as ix
from validation.harness import parse_options, print_table, replicate, sine
from validation.index_designs import DESIGNS, HARD_DESIGNS, IndexDesign, correlated, gaussian, skewed, with_dummies

LOST = 0.3
WIDE_DESIGNS = (
    IndexDesign("sigmoid, correlated", lambda v: 2 * np.tanh(v), correlated, 50),
    IndexDesign("square, Gaussian", lambda v: 0.7 * v**2, gaussian, 50),
    IndexDesign("cos 2v, Gaussian", lambda v: 1.5 * np.cos(2 * v), gaussian, 50),
    IndexDesign("sin 2v, skewed", lambda v: 1.5 * np.sin(2 * v), skewed, 50),
)
BINARY_DESIGNS = (
    IndexDesign("probit, Gaussian", lambda v: ndtr(v), gaussian, 5),
    IndexDesign("steep probit, correlated", lambda v: ndtr(2 * v), correlated, 5),
    IndexDesign("rare probit, skewed", lambda v: ndtr(v - 1.2), skewed, 5),
    IndexDesign("weak probit, dummies", lambda v: ndtr(0.6 * v + 0.3), with_dummies, 6),
    IndexDesign("U shape, Gaussian", lambda v: expit(2 * v**2 - 2), gaussian, 5),
    IndexDesign("wave, skewed", lambda v: expit(3 * np.sin(2 * v)), skewed, 5),
    IndexDesign("steep between floors, skewed", lambda v: 0.1 + 0.7 * expit(8 * v + 2), skewed, 5),
)

# The links give the mean; a finite shape makes the counts negative binomial.
COUNT_DESIGNS = (
    (IndexDesign("log-linear, Poisson", lambda v: np.exp(0.5 + 0.6 * v), correlated, 6), np.inf),
    (IndexDesign("log-linear, overdispersed, dummies", lambda v: np.exp(1 + 0.7 * v), with_dummies, 6), 1.0),
    (IndexDesign("saturating, Poisson, skewed", lambda v: 8 * expit(2 * v), skewed, 5), np.inf),
    (IndexDesign("wave, overdispersed", lambda v: np.exp(1 + np.sin(2 * v)), gaussian, 6), 3.0),
    (IndexDesign("square, Poisson", lambda v: 0.5 + 2 * v**2, gaussian, 6), np.inf),
)


def count_errors(design, shape, rng):
    x, _, beta = design.draw(rng, 400)
    y = rng.poisson(design.link(x @ beta) * (rng.gamma(shape, 1 / shape, len(x)) if shape < np.inf else 1))
    told = minimize(lambda trial: np.mean((mean := design.link(x @ trial)) - y * np.log(mean)), beta).x
    fits = (ix.SingleIndexRegressor(family=family, n_jobs=1).fit(x, y).coef_ for family in ("auto", "poisson"))
    return [sine(coef, beta) for coef in (*fits, told)]


def count_rows(options):
    for design, shape in COUNT_DESIGNS:
        *ours, told = replicate(partial(count_errors, design, shape), design.name, options).mean(axis=0)
        yield design.name, f"{told:.3f}", *(f"{error / told:.2f}" for error in ours)


def regression_errors(design, n, rng, **settings):
    x, y, beta = design.draw(rng, n)
    told = least_squares(lambda trial: design.link(x @ trial) - y, beta).x
    return sine(ix.SingleIndexRegressor(n_jobs=1, **settings).fit(x, y).coef_, beta), sine(told, beta)


def binary_errors(design, rng):
    x, _, beta = design.draw(rng, 400)
    y = rng.random(len(x)) < design.link(x @ beta)
    probit = sm.Probit(y, sm.add_constant(x)).fit(disp=False).params[1:]
    return sine(ix.SingleIndexClassifier(n_jobs=1).fit(x, y).coef_, beta), sine(probit, beta)


def regression_rows(designs, n, options, **settings):
    ratios, lost = [], []
    for design in designs:
        errors = replicate(partial(regression_errors, design, n, **settings), design.name, options)
        ours, told = errors.mean(axis=0)
        ratios.append(ours / told)
        lost.append(np.mean(errors[:, 0] > LOST))
        yield design.name, design.p, f"{ours:.4f}", f"{told:.4f}", f"{ours / told:.2f}", f"{lost[-1]:.1%}"
    yield "**all**", "", "", "", f"**{np.exp(np.mean(np.log(ratios))):.3f}**", f"**{np.mean(lost):.2%}**"


def binary_rows(options):
    for design in BINARY_DESIGNS:
        ours, probit = replicate(partial(binary_errors, design), design.name, options).mean(axis=0)
        yield design.name, f"{ours:.3f}", f"{probit:.3f}", f"{ours / probit:.2f}"


def main():
    options = parse_options(__doc__, replicates=150)
    headings = ["design", "p", "indexspan", "told the link", "ratio", "lost"]
    title = "n = 300."
    print_table(title, headings, regression_rows(DESIGNS, 300, options))
    print_table("Harder designs, n = 300.", headings, regression_rows(HARD_DESIGNS, 300, options))
    title = "Binary responses, n = 400."
    print_table(title, ["design", "Klein–Spady", "probit", "ratio"], binary_rows(options))
    print_table(
        "Counts, n = 400.", ["design", "told the link", "default ÷ that", "Poisson ÷ that"], count_rows(options)
    )
    options.replicates //= 5
    choices = {"the default": {}, '`kernel="gaussian"`': {"kernel": "gaussian"}, "`degree=0`": {"degree": 0}}
    totals = ((name, *[*regression_rows(DESIGNS, 300, options, **it)][-1][-2:]) for name, it in choices.items())
    print_table("The spline beside the kernel links.", ["estimator", "ratio", "lost"], totals)
    print_table("Fifty predictors, n = 1,000.", headings, regression_rows(WIDE_DESIGNS, 1000, options))


if __name__ == "__main__":
    main()
