"""Reasons to distrust a fitted index, in words that name the column."""

from collections.abc import Iterator, Sequence

import numpy as np

from indexspan.errors import quote_names
from indexspan.models.single_index.criterion import narrowest_bandwidth
from indexspan.models.single_index.result import IndexFit
from indexspan.models.single_index.search import Search
from indexspan.models.single_index.settings import Settings
from indexspan.models.single_index.whitening import Prepared

_MOST_DISCRETE_VALUES = 6
_LEAST_OVERLAP = 0.15
_FEW_CLUSTERS = 20


def index_warnings(fit: IndexFit, prepared: Prepared, names: Sequence[str], n_clusters: int) -> tuple[str, ...]:
    """What any estimator of an index can get wrong."""
    return (
        *_signal(fit, prepared),
        *_columns(fit, prepared, names),
        *_normalisation(fit, names),
        *cluster_warnings(n_clusters),
    )


def search_warnings(fit: IndexFit, search: Search, n_rows: int, settings: Settings) -> tuple[str, ...]:
    """What the search for the coefficients and the bandwidth can get wrong."""
    warnings, chose_bandwidth = [], settings.bandwidth is None
    if chose_bandwidth and fit.mean.bandwidth < (1.02 if settings.refine else 2.04) * narrowest_bandwidth(n_rows):
        warnings.append(
            "The bandwidth is at its lower limit. The link may jump or turn sharply, or rows may be near copies of "
            "each other, in which case name their clusters."
            + " It may also be a chance dip in the criterion, which refine=True avoids."
            * (not settings.refine)
        )
    if not chose_bandwidth and fit.mean.bandwidth < narrowest_bandwidth(n_rows) / 2:
        warnings.append(
            f"The given bandwidth is only {fit.mean.bandwidth:.2g} standard deviations of the index, so the link "
            "follows the noise and the standard errors are too small."
        )
    if search.n_rows * (search.rival - search.explained) > 2 * len(fit.covariance) * (1 - search.explained):
        warnings.append(
            f"A wavier link along another direction fits a little better (R² {search.rival:.3f} against "
            f"{search.explained:.3f}), which suggests an interaction or a bend that one index cannot hold."
        )
    if not fit.converged:
        warnings.append("The coefficients had not settled when the iterations ended: the data say little about them.")
    return tuple(warnings)


def _signal(fit: IndexFit, prepared: Prepared) -> Iterator[str]:
    """A search fits noise with each coefficient, so a fit has to beat a constant by more than that."""
    gain = np.log(fit.null_loss / max(fit.loss, 1e-300)) if not fit.binary else 2 * (fit.null_loss - fit.loss)
    if prepared.wild_response:
        yield (
            "A few extreme responses hold most of the variance. The link is a mean, so they dominate the predictions "
            "near them and the marginal effects: check those rows, or transform the response."
        )
    elif prepared.n_rows * gain < 3 * len(fit.covariance) + 2:
        yield (
            "No clear signal: the index predicts the response little better than a constant does, so its direction "
            "is not identified and its standard errors mean little."
        )


def _columns(fit: IndexFit, prepared: Prepared, names: Sequence[str]) -> Iterator[str]:
    columns = fit.whitening.index_columns
    if len(columns) == 1:
        return
    x = prepared.raw_tuning.x[:2000]
    ordered = np.sort(x[:, columns], axis=0)
    counts = 1 + np.count_nonzero(ordered[1:] != ordered[:-1], axis=0)
    if counts.max() <= _MOST_DISCRETE_VALUES:
        yield (
            f"No predictor in the index is continuous ({quote_names(names[j] for j in columns)} each take at most "
            f"{counts.max()} values), so the coefficients are not identified."
        )
        return
    # Rows that tie on the index would pass for a long run of one level.
    along_index = x[np.unique(x @ fit.coef, return_index=True)[1]]
    for j, lowest in zip(columns[counts == 2], ordered[0, counts == 2], strict=True):
        if _splits(along_index[:, j] == lowest):
            yield (
                f"{names[j]!r} splits the index: the index ranges of its two levels barely overlap, so a larger "
                "coefficient would fit as well and this one is not identified. Least squares can take it as linear."
            )


def _splits(levels: np.ndarray) -> bool:
    """Whether two levels, in the order of the index, alternate far less often than they would if mixed."""
    switches, share = np.count_nonzero(levels[1:] != levels[:-1]), levels.mean()
    return bool(switches <= max(1, _LEAST_OVERLAP * 2 * share * (1 - share) * len(levels)))


def _normalisation(fit: IndexFit, names: Sequence[str]) -> Iterator[str]:
    column = fit.normalisation.column
    if column is None:
        return
    row = fit.whitening.matrix[column]
    if (row @ fit.mean.direction) ** 2 < 9 * row @ fit.covariance @ row:
        yield (
            f"The coefficients are normalised on {names[column]!r}, whose own coefficient is near zero (within three "
            "standard errors), so their scale, sign and standard errors are unreliable. Normalise on another column."
        )


def cluster_warnings(n_clusters: int) -> Iterator[str]:
    if 0 < n_clusters < _FEW_CLUSTERS:
        yield f"With only {n_clusters} clusters the standard errors are imprecise; the intervals are wider for it."
