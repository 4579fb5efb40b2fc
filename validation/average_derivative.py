"""The accuracy and coverage of average derivatives: `python -m validation.average_derivative`."""

from argparse import Namespace
from functools import partial
from itertools import product

import numpy as np
from scipy import stats

import indexspan as ix
from indexspan.models.average_derivative.estimation import estimate_derivatives
from indexspan.models.average_derivative.result import DerivativeSettings
from indexspan.studies import designs
from tests.average_derivative import direct
from validation.derivative_designs import LAWS, Design
from validation.harness import parse_options, print_table, replicate, sine

FIXED_BANDWIDTHS = [*2 ** np.arange(-2.5, 2.1, 0.5), 8, 100]
STANDARD_LINKS = ("linear", "probit", "censored")
# A share's density is infinite at its edge, and a count has none. The counts have variance 4, and the others 1.
ROUGH_LAWS = {
    "shares": stats.beta(0.5, 1.5, loc=-1, scale=4),
    "counts": stats.poisson(4, loc=-4),
    "t(3)": stats.t(3, scale=3**-0.5),
}


class Rough(Design):
    """A design whose coefficients alone are judged, so that its law needs no density."""

    @property
    def laws(self):
        return [(LAWS | ROUGH_LAWS)[self.law]] * self.p


def fit(x, y, sample_weight=None, clusters=None, **options):
    return ix.AverageDerivativeRegressor(n_jobs=1, **options).fit(x, y, sample_weight, clusters=clusters)


def covered(estimate, covariance, truth):
    return np.abs(estimate - truth) < 1.96 * np.sqrt(np.diag(covariance))


def normalised(truth, x, weights=None):
    index = x @ truth
    return truth / np.average((index - np.average(index, weights=weights)) ** 2, weights=weights) ** 0.5


def coef_covered(model, x, truth, weights=None):
    table, truth = model.coef_table(), normalised(truth, x, weights)
    return (table["lower"] < truth) & (truth < table["upper"])


def span(shares):
    return f"{100 * shares.min():.1f}–{100 * shares.max():.1f}"


def fewer(options, divisor):
    return Namespace(**vars(options) | {"replicates": max(options.replicates // divisor, 1)})


def exactness(options):
    def rows():
        rng = np.random.default_rng(options.seed)
        for kernel, order in (("gaussian", 2), ("gaussian4", 4), ("gaussian6", 6)):
            gaps = []
            for p, bandwidth in product((1, 2, 5), (0.4, 1.0, 3.0)):
                x, y = Design("probit", "skewed", p).draw(rng, 300)
                classical, default = (
                    fit(x, y, kernel=kernel, bandwidth=bandwidth, cov_type=kind)
                    for kind in ("classical", "small-bandwidth")
                )
                found = (default.delta_, classical.delta_cov_, default.delta_cov_)
                expected = direct.average_derivative(x, y, bandwidth, order)
                gaps.append([np.abs(a / b - 1).max() for a, b in zip(found, expected, strict=True)])
            yield [order, *(f"{gap:.0e}" for gap in np.max(gaps, axis=0))]

    title = "Largest relative difference from the direct formulas (target: 1e-9)"
    print_table(title, ["order", "δ̂", "classical variance", "small-bandwidth variance"], rows())


def invariance(options):
    def rows():
        rng = np.random.default_rng(options.seed)
        for n in (400, 30_000):
            x, y = Design("censored", "skewed", 3, 0.5).draw(rng, n)
            model, order, units = fit(x, y), rng.permutation(n), np.array([1e-6, 1, 1e6])
            others = ((fit(x[order], y[order]), 1), (fit(x + 1e4, y - 1e4), 1), (fit(x * units, y), units))
            moves = [
                max(
                    np.max(np.abs(other.coef_ * scale - model.coef_) / np.sqrt(np.diag(model.cov_))),
                    np.max(np.abs(other.delta_ * scale - model.delta_) / np.sqrt(np.diag(model.delta_cov_))),
                )
                for other, scale in others
            ]
            yield [f"{n:,}", *(f"{move:.0e}" for move in moves)]

    title = "Largest change in a coefficient or in δ̂, in standard errors"
    print_table(title, ["rows", "row order", "shifts of 1e4", "units from 1e-6 to 1e6"], rows())


def default_coverage(design, delta, rng):
    x, y = design.draw(rng)
    model = fit(x, y)
    relative_error = np.sqrt(model.delta_cov_[0, 0]) / delta[0]
    return [*coef_covered(model, x, design.coef), *covered(model.delta_, model.delta_cov_, delta), relative_error]


def coverage(options):
    def rows(cases, options):
        for design in cases:
            shares = replicate(partial(default_coverage, design, design.delta()), str(design), options).mean(axis=0)
            yield [design, span(shares[: design.p]), span(shares[design.p : -1]), f"{shares[-1]:.2f}"]

    headings = ["design", "coefficients", "δ", "std. error of δ₁ over δ₁"]
    normal = [Design(link, "normal", p, rho) for p, rho, link in product((2, 4), (0, 0.5), STANDARD_LINKS)]
    title = "Coverage (%) of 95% intervals, n = 400 (targets: 92.5 to 97.5; at least 92 for δ with p = 2)"
    print_table(title, headings, rows(normal, options))
    laws = (("skewed", 2, 0), ("skewed", 4, 0.5), ("uniform", 2, 0), ("t(6)", 2, 0.5), ("exponential", 2, 0))
    others = [
        *(Design(link, *law) for law in laws for link in STANDARD_LINKS),
        Design("linear", "normal", 2, 0.8, uneven=True),
        Design("arctan", "uniform", 4, 0.5, uneven=True),
        Design("cubic", "normal", 3),
        Design("linear", "exponential", 3),
        Design("censored", "exponential", 4),
        Design("linear", "normal", 10),
    ]
    print_table("The same on other designs", headings, rows(others, fewer(options, 4)))


def coef_errors(design, n, rng):
    x, y = design.draw(rng, n)
    # Fewer pairs than the default's keep the larger samples affordable.
    model = fit(x, y, max_pairs=2e6)
    return [*(model.coef_ - normalised(design.coef, x)), *coef_covered(model, x, design.coef)]


def bias_and_coverage(design, n, options):
    errors, hits = np.hsplit(replicate(partial(coef_errors, design, n), f"{design}, {n}", options), 2)
    bias = np.abs(errors.mean(axis=0) / errors.std(axis=0)).max()
    return f"{100 * hits.mean():.1f}, {bias:.1f}, {np.sqrt(np.mean(errors**2)):.4f}"


def edges(options):
    cases = [
        Rough("censored", "exponential", 3),
        Rough("probit", "exponential", 4, 0.5),
        Rough("exponential", "lognormal", 3, 0.5),
        Rough("cubic", "uniform", 3),
        Rough("arctan", "shares", 3),
        Rough("censored", "counts", 3),
    ]
    sizes = {400: 4, 4_000: 10, 40_000: 25}
    rows = ([design, *(bias_and_coverage(design, n, fewer(options, k)) for n, k in sizes.items())] for design in cases)
    title = "Coefficients as n grows: coverage (%), the largest bias over its spread, and the root mean squared error"
    print_table(title, ["design", *(f"n = {n:,}" for n in sizes)], rows)


def strain(options):
    cases = [
        Rough("linear"),
        Rough("probit", "exponential", 3),
        Rough("cubic", "t(3)", 3),
        Rough("linear", "lognormal", 3, uneven=True),
        Rough("censored", "normal", 6, 0.3),
        Rough("arctan", "exponential", 10),
    ]
    rows = ([design, *(bias_and_coverage(design, n, fewer(options, 4)) for n in (60, 400))] for design in cases)
    print_table("The same with few rows, heavy tails and many predictors", ["design", "n = 60", "n = 400"], rows)


def direction_errors(draw, rng):
    """The default's error, then that of each fixed bandwidth on standardised and on whitened predictors."""
    x, y, truth = draw(rng)
    root = np.linalg.cholesky(np.cov(x.T))
    slopes = [fit(x, y).coef_]
    for matrix, bandwidth in product((np.diag(1 / x.std(axis=0)), np.linalg.inv(root).T), FIXED_BANDWIDTHS):
        try:
            slopes.append(
                matrix
                @ estimate_derivatives(x @ matrix, y, DerivativeSettings(bandwidth=np.array([bandwidth]))).slope.value
            )
        except ix.InputError:
            slopes.append(np.full(len(truth), np.nan))
    return [sine(slope @ root, truth @ root) if np.isfinite(slope).all() else 1.0 for slope in slopes]


def draw_from_paper(model, n, error, rng):
    draw = designs.choi2010(model, n=n, error=error, random_state=rng)
    return draw.x, draw.y, draw.truth


def draw_with_truth(design, rng):
    return *design.draw(rng), design.coef


def hindsight(options):
    papers = [(1, 50, None), (1, 400, None), (2, 50, None), (2, 400, None), *product((3, 4), [200], ("i", "iii"))]
    cases = {
        f"Model {model}, n = {n}" + f", errors ({error})" * bool(error): partial(draw_from_paper, model, n, error)
        for model, n, error in papers
    }
    nonlinear = [
        *(Design(link) for link in ("cubic", "exponential", "sine")),
        Design("arctan", "normal", 4, 0.5),
        Design("sine", "normal", 3, 0.3),
        Design("probit", "uniform"),
        Design("cubic", "uniform", 3),
        Design("censored", "skewed"),
        Design("exponential", "skewed", 4, 0.5),
        Design("arctan", "exponential"),
        Design("bump", "beta(2, 4)", 3),
        Design("cubic", "t(6)", 6, 0.3),
        Design("probit", "lognormal", 3, 0.8),
        Design("arctan", "uniform", 4, 0.5, uneven=True),
        Design("linear", "lognormal", uneven=True),
    ]
    cases |= {str(design): partial(draw_with_truth, design) for design in nonlinear}

    # The same samples serve every bandwidth, so a tenth of the replicates fix the ratios well.
    options = fewer(options, 10)

    def rows():
        for name, draw in cases.items():
            default, *fixed = replicate(partial(direction_errors, draw), name, options).mean(axis=0)
            best = FIXED_BANDWIDTHS[np.argmin(fixed) % len(FIXED_BANDWIDTHS)]
            yield [name, f"{default:.4f}", f"{min(fixed):.4f}", f"{best:.3g}", f"{default / min(fixed):.2f}"]

    title = "Mean sine of the angle to the truth, against the best fixed bandwidth in hindsight (target: 1.2)"
    print_table(title, ["design", "automatic", "best fixed", "its bandwidth", "ratio"], rows())


def with_dummies(design, rng):
    x = design.predictors(rng, 400)
    x = np.column_stack([x, x[:, 0] + 2 * rng.standard_normal(400) > 0, rng.random(400) < 0.3])
    truth = np.append(design.coef, [0.6, -0.4])
    return coef_covered(fit(x, design.respond(x @ truth, rng.standard_normal(400))), x, truth)


def with_clusters(count, design, rng):
    clusters = np.arange(400) // (400 // count)
    x = (design.predictors(rng, 400) + design.predictors(rng, count)[clusters]) / 2**0.5
    y = design.respond(x @ design.coef, (rng.standard_normal(400) + rng.standard_normal(count)[clusters]) / 2**0.5)
    return coef_covered(fit(x, y, clusters=clusters), x, design.coef)


def with_weights(design, rng):
    (x, y), weights = design.draw(rng), rng.uniform(0.2, 2, 400)
    return coef_covered(fit(x, y, weights), x, design.coef, weights)


def with_options(settings, delta, design, rng):
    x, y = design.draw(rng)
    model = fit(x, y, **settings)
    return coef_covered(model, x, design.coef) if delta is None else covered(model.delta_, model.delta_cov_, delta)


def extensions(options):
    def measures(design):
        yield "coefficients, two of them dummies", with_dummies
        yield "coefficients, 80 clusters of 5", partial(with_clusters, 80)
        yield "coefficients, 20 clusters of 20", partial(with_clusters, 20)
        yield "coefficients, sample weights", with_weights
        yield "coefficients, a tenth of the pairs", partial(with_options, {"max_pairs": 8000}, None)
        yield "δ, a tenth of the pairs", partial(with_options, {"max_pairs": 8000}, design.delta())
        yield "δ, plain average slope", partial(with_options, {"weighting": "equal"}, design.delta(trim=0.05))
        yield "δ, Powell and Stoker's bandwidth", partial(with_options, {"bandwidth": "powell-stoker"}, design.delta())
        for kind in ("small-bandwidth", "classical"):
            yield f"δ, h = 0.1, {kind}", partial(with_options, {"bandwidth": 0.1, "cov_type": kind}, design.delta())

    table = {}
    for design in map(Design, STANDARD_LINKS):
        for name, measure in measures(design):
            shares = replicate(partial(measure, design), f"{name}, {design}", fewer(options, 4)).mean(axis=0)
            table.setdefault(name, [name]).append(span(shares))
    print_table(
        "Coverage (%) beyond the defaults: two normal predictors, n = 400", ["case", *STANDARD_LINKS], table.values()
    )


def unidentified(design, rng):
    return [not fit(*design.draw(rng)).summary().record["identified"]]


def identification(options):
    cases = [
        *(Design(link, "normal", p) for link in ("square", "cosine", "no signal") for p in (2, 5)),
        Design("square", "uniform", 3),
        Design("probit", "normal", 5),
        Design("sine", "normal", 2),
    ]
    rows = (
        [design, "no" if design.link in ("probit", "sine") else "yes", f"{100 * shares.mean():.1f}"]
        for design in cases
        for shares in [replicate(partial(unidentified, design), str(design), fewer(options, 4))]
    )
    print_table("Samples whose summary says that the direction is not identified", ["design", "δ = 0", "%"], rows)


if __name__ == "__main__":
    chosen = parse_options(__doc__, replicates=2000)
    for section in (exactness, invariance, coverage, edges, strain, hindsight, extensions, identification):
        section(chosen)
