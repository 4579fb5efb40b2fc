"""The weighted bootstrap: its loop, and the one table that every estimator makes of it."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import joblib
import numpy as np
import pandas as pd

from indexspan.errors import require_count, require_number
from indexspan.inference.estimates import Estimates, normal_quantile, student_quantile
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.parallel import serial_blas

Refit = Callable[[Floats], Floats]
Progress = Callable[[Iterable[Floats], int, str], Iterable[Floats]]

_RESAMPLES_PER_TASK = 10


@serial_blas
def draw_resamples(
    refit: Refit, units: Ints, count: int, random_state: int | None, n_jobs: int | None, progress: Progress
) -> Floats:
    """A row of estimates for each resample, from a picklable function of multipliers for the rows' weights.

    The rows of one of the `units`, coded 0, 1, …, share an exponential multiplier. Any joblib back end can do the work.
    """
    require_count("n_resamples", count, 10)
    seeds = np.random.SeedSequence(random_state).spawn(count)
    tasks = [
        joblib.delayed(_resample)(refit, units, seeds[start : start + _RESAMPLES_PER_TASK])
        for start in range(0, count, _RESAMPLES_PER_TASK)
    ]
    done = joblib.Parallel(n_jobs, prefer="threads", return_as="generator")(tasks)
    return np.concatenate(list(progress(done, len(tasks), "Bootstrapping")))


def _resample(refit: Refit, units: Ints, seeds: list[np.random.SeedSequence]) -> Floats:
    return np.array([refit(np.random.default_rng(seed).exponential(size=units.max() + 1)[units]) for seed in seeds])


def bootstrap_table(estimates: Estimates, draws: Floats, level: float) -> pd.DataFrame:
    """The table of `estimates`, with the standard errors and percentile limits of `draws` (resamples, k).

    Resamples know nothing of the noise in their own spread, so the limits are widened as Student's t widens the
    normal's. What had no standard error still has none.
    """
    require_number("level", level, 0, 1)
    gaps = draws - estimates.estimate + 0 * estimates.std_error
    table = replace(estimates, std_error=gaps.std(axis=0, ddof=1)).to_frame(level)
    widening = student_quantile(level, estimates.freedom) / normal_quantile(level)
    limits = np.quantile(gaps, [(1 - level) / 2, (1 + level) / 2], axis=0)
    table["lower"], table["upper"] = estimates.estimate + widening * limits
    return table
