"""From rows to a fitted single index: search and tune on a subsample, then finish on all the rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from indexspan.models.single_index.finishing import Finisher
from indexspan.models.single_index.noise import Noise
from indexspan.models.single_index.normalisation import Bandwidth, Normalisation, orientation
from indexspan.models.single_index.result import IndexFit
from indexspan.models.single_index.rows import Blocks, Rows, alone, pool_repeats
from indexspan.models.single_index.scoring import Solution
from indexspan.models.single_index.search import Search, search
from indexspan.models.single_index.settings import Settings
from indexspan.models.single_index.trimming import trim
from indexspan.models.single_index.tuning import Tuner
from indexspan.models.single_index.whitening import TUNING_ROWS, Prepared, prepare, tame
from indexspan.models.single_index.working import Huber, Mean, Odds, Working
from indexspan.numerics.arrays import Floats
from indexspan.numerics.fingerprints import fingerprints

_SEARCH_ROWS = 1000
_MOST_TUNING_ROWS = 160_000


@dataclass(frozen=True)
class Start:
    direction: Floats
    linear: Floats
    search: Search

    @property
    def clear(self) -> bool:
        """Whether the signal is strong enough for the direction to be within about 0.15 radians."""
        explained = self.search.explained
        return self.search.n_rows * explained > 40 * (len(self.direction) - 1) * (1 - explained)


def fit_by_search(
    raw: Blocks[Rows], names: Sequence[str], linear: Sequence[int], settings: Settings, random_state: int | None
) -> tuple[IndexFit, Search, Prepared]:
    """Search and fit. A signal too faint for the usual subsample is sought again in a larger one."""
    size = TUNING_ROWS
    while True:
        prepared = prepare(raw, names, linear, binary=settings.binary, size=size)
        start = find_start(prepared, _SEARCH_ROWS if size == TUNING_ROWS else size // 3, random_state)
        if start.clear or size >= min(prepared.n_rows, _MOST_TUNING_ROWS):
            return fit_index(prepared, start.direction, start.linear, settings), start.search, prepared
        size = _MOST_TUNING_ROWS


def find_start(prepared: Prepared, size: int, random_state: int | None) -> Start:
    """Search on `size` distinct rows, and on more of them for as long as the signal is unclear."""
    rows, n_index = tame(prepared.tuning), prepared.whitening.n_index
    rows = pool_repeats(replace(rows, group=fingerprints(prepared.raw_tuning.x)))
    linear = np.zeros(rows.x.shape[1])
    if n_index < len(linear):
        design = np.column_stack([rows.x, np.ones(len(rows.y))]) * np.sqrt(rows.w)[:, None]
        linear[n_index:] = np.linalg.lstsq(design, rows.y * np.sqrt(rows.w))[0][n_index:-1]
    size = max(size, 40 * n_index)
    while True:
        part = rows.take(slice(size if 2 * size < len(rows.y) else None))
        z = np.ascontiguousarray(part.x[:, :n_index])
        direction, record = search(z, part.y - part.x @ linear, part.w, random_state)
        start = Start(np.append(direction, np.zeros(len(linear) - n_index)), linear, record)
        if start.clear or len(part.y) == len(rows.y):
            return start
        size *= 4


def fit_index(prepared: Prepared, direction: Floats, linear: Floats, settings: Settings, turn: bool = True) -> IndexFit:
    """Fit from a whitened start. Unless it may `turn`, the direction is kept and the rest is fitted around it."""
    whitening, normalisation = prepared.whitening, Normalisation.named(settings.normalize, prepared.covariance)
    given = None if settings.bandwidth is None else Bandwidth.given(settings.bandwidth, normalisation, whitening)
    trimming, blocks, rows = trim(prepared, direction, settings.trim)
    n_used = sum(blocks.map(lambda block: len(block.y)))
    odds, rows = (Odds.of(rows, n_used), rows) if settings.binary else (None, tame(rows))

    groups = rows.groups(settings.clustered)
    tuner = Tuner(
        rows, groups, whitening.n_index, settings.smoother, given, turn and settings.refine, settings.clustered
    )
    pilot = tuner.settle(tuner.start(direction, linear, odds), Working(odds))
    mean, working, noise = (pilot.mean, Working(odds), None) if odds else _weigh(tuner, pilot, prepared, settings)

    finisher = Finisher(blocks, settings, whitening.n_index, given)
    solution = finisher.coefficients(tuner.for_rows(mean, n_used), working, turn)
    mean = solution.mean
    link = finisher.link(blocks if trimming.ends else prepared.everything, mean, odds)
    loss, null_loss = finisher.losses(rows, mean, odds)
    fit = IndexFit(
        whitening=whitening,
        normalisation=normalisation,
        trimming=trimming,
        working=working,
        mean=replace(mean, link=link),
        score_link=mean.link,
        covariance=solution.scores.covariance(settings.clustered),
        noise=noise,
        loss=loss * whitening.y_scale**2,
        null_loss=null_loss * whitening.y_scale**2,
        n_trimmed=prepared.n_rows - n_used,
        converged=solution.converged,
    )
    response = rows.y if odds else rows.y - mean.offset(rows.x)
    return fit if orientation(mean.direction, rows, response, prepared) > 0 else fit.reflected()


def _weigh(tuner: Tuner, pilot: Solution, prepared: Prepared, settings: Settings) -> tuple[Mean, Working, Noise]:
    automatic = settings.weighting == "auto"
    # Weights from the user say how the rows should count, so only an explicit request changes them.
    weighting = "equal" if automatic and prepared.weighted else settings.weighting
    mean, working, noise = tuner.weigh(pilot, weighting, may_clip=settings.refine)
    if automatic and settings.refine and prepared.wild_response and not working.huber:
        # The tuning rows were tamed, so they could not show the need.
        working = replace(working, huber=Huber(limit=10.0, inside=1.0))
    return mean, working, noise


def fit_around(prepared: Prepared, beta: Floats, cov: Floats, settings: Settings) -> IndexFit:
    """Complete a fit whose coefficients, on any scale, and their covariance were found in another way."""
    whitened = np.linalg.solve(prepared.whitening.matrix, beta)
    fit = fit_index(prepared, whitened / np.linalg.norm(whitened), np.zeros(len(beta)), settings, turn=False)
    jacobian = fit.whitened_jacobian(beta)
    return replace(fit, covariance=jacobian @ cov @ jacobian.T)


def refit(fit: IndexFit, rows: Rows, settings: Settings) -> IndexFit:
    """Fit reweighted, whitened rows from where `fit` ended, with its bandwidth and its weighting."""
    fixed = Bandwidth(fit.mean.bandwidth, np.eye(len(fit.covariance)))
    finisher = Finisher(alone(rows), settings, fit.whitening.n_index, fixed, tolerance=0.1)
    return replace(fit, mean=finisher.coefficients(replace(fit.mean, link=fit.score_link), fit.working).mean)
