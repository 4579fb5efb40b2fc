"""What response reduction costs, beside its targets, and how far chunks and Dask are from the fit in memory."""

from functools import partial

import dask.array as da
import numpy as np

from benchmarks.harness import best, duration, peak_megabytes
from indexspan import ResponseReducer
from indexspan.numerics.subspaces import trace_correlation
from indexspan.studies import yoo2021
from validation.harness import print_table
from validation.reduction_designs import Design, covariance, rotation

CHUNK_ROWS = 50_000


def draw(n, p, r, d, signal=1):
    rng = np.random.default_rng(0)
    axes = rotation(rng, r)
    return Design(n, axes[:, :d], signal * np.eye(p, d), covariance("general blocks", rng, axes, d, 0.8))(rng)


def measure(data, method, n_components):
    """The seconds, the peak megabytes and the fitted model."""
    model = ResponseReducer(method=method, n_components=n_components)
    fit = partial(model.fit, data.x, data.y)
    return best(fit), peak_megabytes(fit), model


def time_rows():
    for method, data, given, target in [
        ("psrr", draw(100, 5, 4, 2), False, "1.9 ms"),
        ("adaptive", draw(100, 5, 4, 2), False, ""),
        ("envelope", draw(1000, 10, 50, 5), True, "160 ms"),
        ("adaptive", draw(100, 5, 500, 3, signal=5), False, "seconds"),
        ("adaptive", draw(1000, 5, 500, 3, signal=5), False, "seconds"),
    ]:
        (n, p), (d, r) = data.x.shape, data.truth.shape
        seconds, peak, model = measure(data, method, d if given else "auto")
        name = f"{method}, n = {n:,}, p = {p}, r = {r}, d = {d} {'given' if given else 'chosen'}"
        error = 1 - trace_correlation(model.components_.T, data.truth.T)
        yield name, duration(seconds), target, f"{peak:.1f} MB", model.n_components_, f"{error:.1e}"


def growth_rows(small, large):
    columns = np.hstack([large.x, large.y])
    product = best(lambda: columns.T @ columns)
    for method, target in (("psrr", "2.5"), ("adaptive", "")):
        (before, peak_before, _), (seconds, peak, _) = (measure(data, method, "auto") for data in (small, large))
        growth = f"{seconds / before:.1f}", f"{peak / peak_before:.1f}"
        yield method, duration(seconds), f"{peak:.1f} MB", f"{seconds / product:.1f}", target, *growth


def in_chunks(model, data):
    for start in range(0, len(data.x), CHUNK_ROWS):
        model.partial_fit(data.x[start : start + CHUNK_ROWS], data.y[start : start + CHUNK_ROWS])
    return model


def on_dask(model, data):
    return model.fit(*(da.from_array(values, chunks=(CHUNK_ROWS, -1), name=False) for values in (data.x, data.y)))


def streaming_rows(data):
    for method in ("psrr", "adaptive"):
        whole = ResponseReducer(method=method).fit(data.x, data.y)
        for name, fit in (("partial_fit", in_chunks), ("Dask arrays", on_dask)):

            def solve(fit=fit, method=method):
                model = fit(ResponseReducer(method=method), data)
                return np.hstack([model.components_.ravel(), model.coef_.ravel()])

            gap = np.abs(solve() - np.hstack([whole.components_.ravel(), whole.coef_.ravel()])).max()
            yield f"{method}, {name}", duration(best(solve)), f"{gap:.0e}"


def wide_rows():
    rng = np.random.default_rng(0)
    for r in (2000, 10_000, 50_000):
        x = rng.standard_normal((100, 5))
        y = x[:, :2] @ rng.standard_normal((2, r)) / 2 + rng.standard_normal((100, r))
        svd, fit = best(partial(np.linalg.svd, y, full_matrices=False)), partial(ResponseReducer().fit, x, y)
        seconds, with_summary = best(fit), best(lambda fit=fit: fit().summary())
        yield f"{r:,}", duration(seconds), f"{seconds / svd:.1f}", f"{with_summary / svd:.1f}"


def study_rows(replicates=5):
    seconds = best(partial(yoo2021.simulate, replicates, n_jobs=1)) / (108 * replicates)
    yield "one replicate of all five methods, on one core", duration(seconds), "4 ms"


def main():
    print_table("Fits", ["work", "time", "target", "peak memory", "dimension", "span's error"], time_rows())
    small, large = draw(100_000, 20, 20, 2), draw(1_000_000, 20, 20, 2)
    headings = ["method", "time", "peak memory", "÷ ZᵀZ", "target", "time ÷ a tenth's", "memory ÷ a tenth's"]
    print_table("1,000,000 rows, r = p = 20 (target for the last two: 12)", headings, growth_rows(small, large))
    headings = ["work", "time", "gap to the fit in memory"]
    print_table(f"The same rows in parts of {CHUNK_ROWS:,} (target for the gap: 1e-9)", headings, streaming_rows(large))
    print_table("100 rows", ["responses", "time", "÷ one thin SVD", "with the summary"], wide_rows())
    print_table("Yoo's study", ["work", "time", "target"], study_rows())


if __name__ == "__main__":
    main()
