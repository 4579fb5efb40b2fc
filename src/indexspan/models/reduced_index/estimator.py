"""The scikit-learn estimator that reduces both sides of the regression."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin

from indexspan.errors import InputError, require_count, require_number, require_seed
from indexspan.estimator import Estimator
from indexspan.index.rows import Rows
from indexspan.inference.bootstrap import draw_resamples
from indexspan.inference.estimates import Estimates, normal_quantile
from indexspan.inputs.responses import read_scores
from indexspan.inputs.sample import Sample, Schema
from indexspan.models.reduced_index import report
from indexspan.models.reduced_index.data import Data
from indexspan.models.reduced_index.effects import average_effects
from indexspan.models.reduced_index.estimation import Refitter, fit_reduced_index
from indexspan.models.reduced_index.result import Figures, ReducedIndex
from indexspan.models.reduced_index.selection import MOST_TERMS
from indexspan.models.reduction.estimator import ResponseReducer
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.parallel import count_workers
from indexspan.present.panels import Panel
from indexspan.present.progress import track
from indexspan.present.summary import Summary, Table

MOST_PREDICTORS, MOST_RESPONSES = 200, 2000
_RESAMPLES = 200
_RESAMPLED_ROWS, _LEAST_UNITS = 5000, 500
_NO_ESTIMATES = Estimates((), np.empty(0), np.empty(0))


class ReducedIndexRegressor(RegressorMixin, Estimator[ReducedIndex]):
    """E(y|x) = μ + Σ γ_k g_k(xᵀβ_k): a few directions of the responses, each moved by one index of the predictors.

    Weights in `fit` are sampling weights. They and `clusters` count in the choice of components and the bootstrap.

    Parameters
    ----------
    n_components : int or "auto"
        "auto" adds a component for as long as it explains more than chance would. Either way, a link is curved only
        where the data support that.
    random_state : int or None
        The seed of the search's extra starts and of the bootstrap.
    n_jobs : int or None
        The number of threads; -1 uses every core. The results do not depend on it.

    Attributes
    ----------
    components_ : ndarray of shape (d, r)
        The loadings γ_k, largest share first. Each has unit length; they need not be orthogonal.
    coef_ : ndarray of shape (d, p)
        The coefficients β_k in the user's units, scaled so that each index has unit standard deviation.
    weights_ : ndarray of shape (d, r)
        The weights of the scores; `weights_ @ components_.T` is the identity.
    shares_ : ndarray of shape (d,)
        Each component's share of the explained variation of the standardised responses.
    curved_ : ndarray of shape (d,)
        Whether each link is curved. Of several straight components, only the span is identified.
    n_components_ : int

    Examples
    --------
    >>> from indexspan.studies.designs import yoo2021
    >>> draw = yoo2021("M3", n=5000)
    >>> ReducedIndexRegressor().fit(draw.x, draw.y).coef_.round(1) + 0.0
    array([[0.7, 0.7, 0. , 0. , 0. ],
           [0. , 0. , 1. , 0. , 0. ]])
    """

    _response_kind = "multiple"

    def __init__(
        self, *, n_components: int | str = "auto", random_state: int | None = 0, n_jobs: int | None = -1
    ) -> None:
        self.n_components = n_components
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def _fit(self) -> ReducedIndex:
        self._require_fitted()
        return self.result_

    @property
    def components_(self) -> Floats:
        return self._fit.estimates.loadings

    @property
    def coef_(self) -> Floats:
        return self._fit.estimates.coef

    @property
    def weights_(self) -> Floats:
        return self._fit.weights

    @property
    def shares_(self) -> Floats:
        return self._fit.estimates.shares

    @property
    def curved_(self) -> np.ndarray:
        return np.array([part.bandwidth is not None for part in self._fit.components], dtype=bool)

    @property
    def n_components_(self) -> int:
        return len(self._fit.components)

    def predict(self, X: Any) -> Floats:
        """The mean of the responses, (m, r), or (m,) for one. Curved links level off beyond their fitted range."""
        mean = self._fit.mean(self._read_x(X))
        return mean if mean.shape[1] > 1 else mean[:, 0]

    def predict_interval(self, X: Any, level: float = 0.95) -> Floats:
        """The lower and upper limits, (m, r, 2), for each response of a new row, under normal errors."""
        quantiles, x = normal_quantile(level) * np.array([-1, 1]), self._read_x(X)
        return self._fit.mean(x)[:, :, None] + self._fit.error_scales(x)[:, :, None] * quantiles

    def transform_y(self, y: Any) -> Floats:
        """The scores (m, d) of the responses y (m, r). Each score's mean is its own component's link."""
        return (self._read_y(y) - self._fit.y_mean) @ self.weights_.T

    def inverse_transform_y(self, scores: Any) -> Floats:
        """The points (m, r) of the fitted span that have these `scores` (m, d)."""
        return self._fit.y_mean + read_scores(scores, self.n_components_) @ self.components_

    def coef_table(self, level: float = 0.95) -> pd.DataFrame:
        """The index coefficients, by component and predictor, with bootstrap standard errors and normal limits."""
        return self._stacked(report.index_of, self._std_errors(), level)

    def loadings_table(self, level: float = 0.95) -> pd.DataFrame:
        """The loadings, by component and response, in the columns of `coef_table`."""
        return self._stacked(report.loadings_of, self._std_errors(), level)

    def link_table(self, level: float = 0.95) -> pd.DataFrame:
        """Each component's `link` along its `index`, with its `std_error` and pointwise `lower` and `upper` limits."""
        require_number("level", level, 0, 1)
        errors = self._std_errors()
        frames = [report.link_table(self._fit, errors, k, level).to_frame() for k in range(self.n_components_)]
        return _by_component(
            [frame.reset_index(drop=True) for frame in frames], pd.DataFrame(columns=report.LINK_COLUMNS)
        )

    def marginal_effects(self, level: float = 0.95) -> pd.DataFrame:
        """Each variable's average effect on each response, in the columns of `coef_table`. It runs a bootstrap.

        A continuous variable's effect is a derivative, through all the terms that hold it. That of a two-valued or
        categorical one is a difference from its baseline.
        """
        require_number("level", level, 0, 1)
        fit, sample = self._fit, self.training_sample("a marginal effect")
        changes, near = sample.changes(), np.flatnonzero(fit.fences.enclose(sample.x))
        measure = partial(average_effects, sample.x, changes)
        effects = measure(near, fit, np.ones(len(near)) if sample.weights is None else sample.weights[near])
        errors = self._draws(_RESAMPLES, measure)[0].std(axis=0, ddof=1)
        labels = pd.MultiIndex.from_product(
            [self.schema_.responses, [change.name for change in changes]], names=["response", "variable"]
        )
        estimates = Estimates(("",) * len(labels), effects, errors, self.schema_.n_clusters)
        return Table.of_estimates("", "", estimates, level).to_frame().set_axis(labels)

    def bootstrap(self, n_resamples: int = _RESAMPLES, level: float = 0.95) -> pd.DataFrame:
        """The `estimate`, `std_error` and percentile limits of each "loading", "index" coefficient and "share".

        Each resample gives each row, or each cluster, a random exponential weight, and refits the components with
        their number and their bandwidths held.
        """
        require_number("level", level, 0, 1)
        estimates, schema, (draws, share) = self._fit.estimates, self.schema_, self._draws(n_resamples, _figures)
        if share < 1:
            draws = draws - draws.mean(axis=0) + estimates.flat()
        lower, upper = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
        columns = {"estimate": estimates.flat(), "std_error": draws.std(axis=0, ddof=1), "lower": lower, "upper": upper}
        figures = {key: estimates.like(values) for key, values in columns.items()}
        for key in ("lower", "upper"):
            limits = figures[key]
            figures[key] = replace(limits, loadings=limits.loadings.clip(-1, 1), shares=limits.shares.clip(0, 1))
        labels = [("loading", name) for name in schema.responses] + [("index", name) for name in schema.predictors]
        rows = [(k + 1, *label) for k in range(self.n_components_) for label in [*labels, ("share", "")]]
        return pd.DataFrame(
            {key: np.column_stack([it.loadings, it.coef, it.shares]).ravel() for key, it in figures.items()},
            pd.MultiIndex.from_tuples(rows, names=["component", "part", "name"]),
        )

    def _estimate(self, sample: Sample) -> ReducedIndex:
        p, r = sample.x.shape[1], sample.y.shape[1]
        automatic = isinstance(self.n_components, str) and self.n_components == "auto"
        count_workers(self.n_jobs)
        require_seed(self.random_state)
        if not automatic:
            require_count('n_components, unless "auto",', self.n_components)
        if p > MOST_PREDICTORS or r > MOST_RESPONSES:
            raise InputError(
                f"a reduced-index model takes at most {MOST_PREDICTORS} predictors and {MOST_RESPONSES:,} responses, "
                f"not {p:,} and {r:,}"
            )
        count = None if automatic else int(self.n_components)
        if count and count > min(r, MOST_TERMS):
            raise InputError(
                f"n_components can be at most {min(r, MOST_TERMS)} with {r} response{'s' * (r > 1)}, not {count}"
            )

        def reduce(chosen: Ints) -> Floats:
            rows = replace(sample.take(chosen), clusters=None)
            return ResponseReducer(n_jobs=self.n_jobs).fit_sample(rows).components_

        rows = Rows.of(sample.x, sample.y, sample.weights, sample.clusters)
        clustered = sample.clusters is not None
        return fit_reduced_index(rows, clustered, sample.schema.predictors, count, reduce, self.random_state)

    def _draws(self, n_resamples: int, measure: Callable[[Ints, ReducedIndex, Floats], Floats]) -> tuple[Floats, float]:
        """Resamples of a `measure` of some rows, their fit and their weights, and the share of the rows that they use.

        Many rows need not all be refitted: a random share of them shows the same uncertainty, about its own centre.
        """
        fit, sample = self._fit, self.training_sample("the bootstrap")
        units = np.arange(len(sample.x)) if sample.clusters is None else sample.clusters
        n_units = int(units.max()) + 1
        share = min(1.0, max(_RESAMPLED_ROWS / len(units), _LEAST_UNITS / n_units))
        drawn = (np.random.default_rng(self.random_state).random(n_units) < share)[units]
        kept = np.flatnonzero(drawn & fit.fences.enclose(sample.x))
        sample = sample.take(kept)
        rows = Rows.of(sample.x, sample.y, sample.weights, sample.clusters)
        data = Data.of(rows, fit.centre, fit.matrix, fit.y_mean, fit.y_scale, False)
        refit = Refitter.of(fit, data, share, partial(measure, kept))
        units = np.arange(len(sample.x)) if sample.clusters is None else sample.clusters
        draws = draw_resamples(refit, units, n_resamples, self.random_state, self.n_jobs, track)
        return draws + (refit.widening - 1) * (draws - draws.mean(axis=0)), share

    def _std_errors(self) -> Figures:
        if (errors := self._fit.std_errors) is None:
            errors = self._fit.estimates.like(self._draws(_RESAMPLES, _figures)[0].std(axis=0, ddof=1))
            self.result_ = replace(self._fit, std_errors=errors)
        return errors

    def _stacked(
        self, part: Callable[[ReducedIndex, Figures, Schema, int], Estimates], errors: Figures, level: float
    ) -> pd.DataFrame:
        estimates = [part(self._fit, errors, self.schema_, k) for k in range(self.n_components_)]
        *frames, empty = (Table.of_estimates("", "", it, level).to_frame() for it in [*estimates, _NO_ESTIMATES])
        return _by_component(frames, empty)

    def _result_to_save(self) -> ReducedIndex:
        self._std_errors()
        return self.result_

    def _summarise(self) -> Summary:
        errors = self._std_errors()
        return report.summarise(self._fit, errors, self.schema_)

    def _panels(self, sample: Sample | None) -> dict[str, Panel]:
        errors = self._std_errors()
        return report.panels(self._fit, errors, self.schema_, sample)


def _figures(_rows: Ints, fit: ReducedIndex, _weights: Floats) -> Floats:
    return fit.estimates.flat()


def _by_component(frames: list[pd.DataFrame], empty: pd.DataFrame) -> pd.DataFrame:
    return pd.concat(dict(enumerate(frames or [empty], start=1)), names=["component"])
