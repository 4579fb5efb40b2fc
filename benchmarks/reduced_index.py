"""The reduced-index model beside R's ppr with several responses, which is told the number of terms."""

import numpy as np

import indexspan as ix
from benchmarks.harness import best, duration, peak_megabytes, run_r
from indexspan.studies.designs import yoo2021
from validation.harness import print_table

_PPR = """
fit <- best(function() ppr(data[, 1:5], data[, -(1:5)], nterms = 2, max.terms = 4))
cat(fit$seconds)
"""


def measure(n):
    draw = yoo2021("M3", n=n, random_state=n)

    def fit():
        return ix.ReducedIndexRegressor().fit(draw.x, draw.y)

    seconds, summarised, peer = best(fit), best(lambda: fit().summary()), run_r(_PPR, np.hstack([draw.x, draw.y]))
    beside = ("", "") if peer is None else (duration(peer[0]), f"{seconds / peer[0]:.2f}")
    return f"{n:,}", duration(seconds), duration(summarised), f"{peak_megabytes(fit):.0f} MB", *beside


if __name__ == "__main__":
    headings = ["rows", "fit", "with the summary", "peak memory", "ppr", "fit ÷ ppr"]
    print_table("Yoo's M3", headings, map(measure, [500, 5000, 100_000, 1_000_000]))
