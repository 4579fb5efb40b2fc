"""The speed of average derivatives: `python -m benchmarks.average_derivative`."""

import timeit
from functools import partial

import numpy as np

import indexspan as ix
from benchmarks.harness import best, duration, peak_megabytes
from indexspan.models.average_derivative.derivatives import Derivatives, sum_of_squares
from indexspan.numerics.pair_layout import Points, lay_out_pairs
from indexspan.numerics.pair_sums import PairSummer
from validation.derivative_designs import Design
from validation.harness import print_table, sine

BLOCK = 256


def numpy_version(x, y, bandwidth, tiled):
    """δ̂ and its small-bandwidth variance through matrix products, with no array of differences.

    A block of rows meets all the rows at once or, if `tiled`, each later block in turn, which halves the pairs.
    """
    n, p = x.shape
    u = (x - x.mean(axis=0)) / bandwidth
    halves, loads = (u * u).sum(axis=1) / 2, np.column_stack([np.ones(n), u])
    sums, square = np.zeros((n, p + 1)), np.zeros((p, p))
    for start in range(0, n, BLOCK):
        a = slice(start, start + BLOCK)
        for b in [slice(later, later + BLOCK) for later in range(start, n, BLOCK)] if tiled else [slice(0, n)]:
            terms = u[a] @ u[b].T
            terms -= halves[a, None]
            terms -= halves[b]
            np.exp(terms, out=terms)
            terms *= y[a, None] - y[b]
            mirrored = tiled and b != a
            sums[a] += terms @ loads[b]
            if mirrored:
                sums[b] -= terms.T @ loads[a]
            terms *= terms
            by_row = terms @ loads[b]
            cross = u[a].T @ by_row[:, 1:]
            both = (u[a].T * by_row[:, 0]) @ u[a] + (u[b].T * terms.sum(axis=0)) @ u[b] - cross - cross.T
            square += both if mirrored else both / 2
    scale, n_pairs = (2 * np.pi * bandwidth**2) ** (-p / 2) / bandwidth, n * (n - 1) / 2
    means = (sums[:, :1] * u - sums[:, 1:]) * scale / (n - 1)
    delta = means.mean(axis=0)
    linear = 4 * (means - delta).T @ (means - delta)
    quadratic = (square * scale**2 - n_pairs * np.outer(delta, delta) - n / 4 * linear) / n_pairs**2
    return delta, linear / n**2 - quadratic


def pair_kernel_version(x, y, bandwidth):
    summer = PairSummer(lay_out_pairs(Points(x - x.mean(axis=0), np.ones(len(y))), bandwidth=bandwidth), 2, -1)
    derivatives = Derivatives(summer, bandwidth)
    average, scale = derivatives.average(y), np.exp(derivatives.log_scale)
    return average.value * scale, (sum_of_squares(average.influence, None) - average.quadratic) * scale**2


def against_numpy():
    for p, bandwidth in ((2, 0.4), (5, 0.7), (10, 1.0)):
        x, y = Design("probit", p=p).draw(np.random.default_rng(p), 20_000)
        model = ix.AverageDerivativeRegressor(bandwidth=bandwidth).fit(x, y)
        versions = [
            partial(numpy_version, x, y, bandwidth, tiled=False),
            partial(numpy_version, x, y, bandwidth, tiled=True),
            partial(pair_kernel_version, x, y, bandwidth),
        ]
        for version in versions:
            for found, expected in zip(version(), (model.delta_, model.delta_cov_), strict=True):
                np.testing.assert_allclose(found, expected, rtol=1e-7)
        blocked, tiled, *ours = map(best, [*versions, partial(model.fit, x, y)])
        gains = (f"{duration(seconds)} ({blocked / seconds:.1f}×, {tiled / seconds:.1f}×)" for seconds in ours)
        yield [p, duration(blocked), duration(tiled), *gains]


def growth():
    for p in (2, 3, 10):
        design, cells, seconds = Design("censored", p=p), [], []
        for n in (100_000, 1_000_000):
            model = ix.AverageDerivativeRegressor()
            work = partial(model.fit, *design.draw(np.random.default_rng(n), n))
            peak = peak_megabytes(work)
            seconds.append(timeit.timeit(work, number=1))
            cells += [f"{duration(seconds[-1])}, {peak:,.0f} MB", f"{sine(model.coef_, design.coef):.4f}"]
        yield [p, *cells, f"{seconds[1] / seconds[0]:.1f}"]


def small_fits():
    for n, p in ((200, 2), (400, 4), (2_000, 5), (20_000, 5)):
        x, y = Design("censored", p=p).draw(np.random.default_rng(n), n)
        models = (ix.AverageDerivativeRegressor(bandwidth=rule) for rule in ("auto", 0.7))
        yield [f"{n:,} × {p}", *(duration(best(partial(model.fit, x, y))) for model in models)]


if __name__ == "__main__":
    title = "20,000 rows at a given bandwidth, with the gain over each NumPy version (target: 4×)"
    headings = ["p", "NumPy, blocks of rows", "NumPy, symmetric tiles", "δ̂ and its variance", "the whole fit"]
    print_table(title, headings, against_numpy())
    print_table("Smaller fits", ["size", "default", "given bandwidth"], small_fits())
    headings = ["p", "100,000 rows", "error", "1,000,000 rows", "error", "ratio of times"]
    title = "Default fits: time, peak memory and the sine of the angle to the truth (target: a ratio of 12)"
    print_table(title, headings, growth())
