"""The weighted bootstrap's loop."""

from collections.abc import Callable

import joblib
import numpy as np

from indexspan.errors import require_count
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.parallel import serial_blas
from indexspan.present.progress import track

Refit = Callable[[Floats], Floats]

_RESAMPLES_PER_TASK = 10


@serial_blas
def draw_resamples(refit: Refit, units: Ints, count: int, random_state: int | None, n_jobs: int | None) -> Floats:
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
    return np.concatenate(list(track(done, len(tasks), "Bootstrapping")))


def _resample(refit: Refit, units: Ints, seeds: list[np.random.SeedSequence]) -> Floats:
    return np.array([refit(np.random.default_rng(seed).exponential(size=units.max() + 1)[units]) for seed in seeds])
