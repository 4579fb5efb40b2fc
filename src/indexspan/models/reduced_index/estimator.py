"""The scikit-learn estimator that reduces both sides of the regression."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from indexspan.errors import InputError, require_choice, require_count, require_number, require_seed
from indexspan.index.rows import Rows
from indexspan.inference.bootstrap import bootstrap_table, draw_resamples
from indexspan.inference.estimates import Estimates
from indexspan.inputs.cases import Case
from indexspan.inputs.responses import read_scores
from indexspan.inputs.sample import Sample, Schema
from indexspan.margins import Margins
from indexspan.models.reduced_index import report
from indexspan.models.reduced_index.effects import CaseEffects, adjusted_errors
from indexspan.models.reduced_index.panels import reduced_index_panels
from indexspan.models.reduced_index.recording import ReducedTraining, train
from indexspan.models.reduced_index.resampling import Refitter, held_out_r_squared
from indexspan.models.reduced_index.result import Inference, ReducedIndex
from indexspan.models.reduced_index.selection import MOST_TERMS
from indexspan.models.reduced_index.uncertainty import TermFit, TermRegression, component_errors
from indexspan.numerics.arrays import Floats
from indexspan.numerics.parallel import count_workers, serial_blas
from indexspan.present.panels import Panel
from indexspan.present.progress import track
from indexspan.present.summary import Summary
from indexspan.scoring import RSquared

MOST_RESPONSES = 2000
_RESAMPLES = 200
_NO_ESTIMATES = Estimates((), np.empty(0), np.empty(0))


class ReducedIndexRegressor(RSquared, Margins[ReducedIndex]):
    """E(y|x) = μ + Σ γ_k g_k(xᵀβ_k): a few directions of the responses, each moved by one index of the predictors.

    Weights in `fit` are sampling weights. They and `clusters` count in the choice of components and in the errors.

    Parameters
    ----------
    n_components : int or "auto"
        "auto" adds a component for as long as it explains more than chance would. Either way, a link is curved only
        where the data support that. With "auto", predictions keep a shrunken part of the linear regression that the
        components leave out, and the errors of marginal effects do not assume their number.
    adjust : name, position or list of them, optional
        Covariates, such as a baseline, that stay out of the indices and have a free coefficient for each response.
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
    linear_coef_ : ndarray of shape (r, p)
        The coefficients beside the components: those of `adjust`, and what "auto" keeps of the others'.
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
    _most_predictors = 200
    _training: ReducedTraining | None = None

    def __init__(
        self,
        *,
        n_components: int | str = "auto",
        adjust: Any = None,
        random_state: int | None = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.n_components = n_components
        self.adjust = adjust
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def _fit(self) -> ReducedIndex:
        self._require_fitted()
        return self.result_

    @property
    def components_(self) -> Floats:
        return self._fit.loadings

    @property
    def coef_(self) -> Floats:
        return self._fit.coef

    @property
    def linear_coef_(self) -> Floats:
        return self._fit.linear.T

    @property
    def weights_(self) -> Floats:
        return self._fit.weights

    @property
    def shares_(self) -> Floats:
        return self._fit.shares

    @property
    def curved_(self) -> np.ndarray:
        return np.array([part.curved for part in self._fit.components], dtype=bool)

    @property
    def n_components_(self) -> int:
        return len(self._fit.components)

    def predict(self, X: Any) -> Floats:
        """The mean of the responses, (m, r), or (m,) for one. Beyond the data, each link goes on straight."""
        mean = self._fit.mean(self._read_x(X))
        return mean if mean.shape[1] > 1 else mean[:, 0]

    def predict_interval(self, X: Any, level: float = 0.95, *, kind: str = "response") -> Floats:
        """The lower and upper limits (m, r, 2) for each "response" of a new row, under normal errors, or its "mean"."""
        require_choice("kind", kind, ["response", "mean"])
        x, inference = self._read_x(X), self._inference()
        if kind == "mean" and not self._fit.noise.n_units:
            raise InputError("a model saved in format 1 has no limits for its mean; fit it again")
        return self._fit.limits(x, inference, level, with_noise=kind == "response")

    def transform_y(self, y: Any) -> Floats:
        """The scores (m, d) of the responses y (m, r). Each score's mean is its own component's link."""
        return (self._read_y(y) - self._fit.y_mean) @ self.weights_.T

    def inverse_transform_y(self, scores: Any) -> Floats:
        """The points (m, r) of the fitted span that have these `scores` (m, d)."""
        return self._fit.y_mean + read_scores(scores, self.n_components_) @ self.components_

    def coef_table(self, level: float = 0.95) -> pd.DataFrame:
        """The index coefficients, by component and predictor, with sandwich standard errors."""
        return _by_component(
            [it.to_frame(level) for it in report.indices(*self._described())], _NO_ESTIMATES.to_frame(level)
        )

    def loadings_table(self, level: float = 0.95) -> pd.DataFrame:
        """The loadings, by component and response, in the columns of `coef_table`."""
        return _by_component(
            [it.to_frame(level) for it in report.loadings(*self._described())], _NO_ESTIMATES.to_frame(level)
        )

    def adjusted_table(self, level: float = 0.95) -> pd.DataFrame:
        """The coefficients of the covariates in `adjust`, by response and covariate, in the columns of `coef_table`."""
        fit, inference, schema = self._described()
        names = [schema.predictors[j] for j in fit.adjusted]
        labels = pd.MultiIndex.from_product([schema.responses, names], names=["response", "variable"])
        return report.adjusted(fit, inference, schema).to_frame(level).set_axis(labels)

    def link_table(self, level: float = 0.95) -> pd.DataFrame:
        """Each component's `link` along its `index`, with its `std_error` and pointwise `lower` and `upper` limits."""
        require_number("level", level, 0, 1)
        frames = report.links(*self._described()[:2], level)
        return _by_component(frames, pd.DataFrame(columns=report.LINK_COLUMNS))

    def bootstrap(self, n_resamples: int = _RESAMPLES, level: float = 0.95) -> pd.DataFrame:
        """Each "loading", "index" coefficient and "share", in the columns of `coef_table`, with percentile limits.

        Each resample gives each row, or each cluster, a random exponential weight, and refits the components with
        their number and their links' penalties held.
        """
        require_number("level", level, 0, 1)
        self._training_sample("the bootstrap")
        (fit, inference, schema), regression = self._described(), self._regression()
        refit = Refitter.of(regression.training, self.random_state)
        draws = draw_resamples(refit, refit.units, n_resamples, self.random_state, self.n_jobs, track)
        estimates, labels = report.all_figures(fit, inference, schema)
        # Resamples hold the metric, so they vary too little by the share of the errors that it has absorbed.
        gaps = (draws - refit(np.ones(len(refit.units)))) * regression.training.fit.metric.optimism
        table = bootstrap_table(estimates, estimates.estimate + gaps, level)
        limits = np.array([{"loading": (-1, 1), "share": (0, 1)}.get(it[1], (-np.inf, np.inf)) for it in labels])
        table[["lower", "upper"]] = np.clip(table[["lower", "upper"]], *limits.reshape(-1, 2).T[..., None])
        return table.set_axis(pd.MultiIndex.from_tuples(labels, names=["component", "part", "name"]))

    def _restore_state(self, schema: Schema, result: ReducedIndex) -> Self:
        self._training = None
        return super()._restore_state(schema, result)

    def _estimate(self, sample: Sample) -> ReducedIndex:
        (_, p), r, schema = sample.x.shape, sample.y.shape[1], sample.schema
        automatic = isinstance(self.n_components, str) and self.n_components == "auto"
        count_workers(self.n_jobs)
        require_seed(self.random_state)
        if not automatic:
            require_count('n_components, unless "auto",', self.n_components)
        if r > MOST_RESPONSES:
            raise InputError(f"a reduced-index model takes at most {MOST_RESPONSES:,} responses, not {r:,}")
        count = None if automatic else int(self.n_components)
        if count and count > min(r, MOST_TERMS):
            raise InputError(
                f"n_components can be at most {min(r, MOST_TERMS)} with {r} response{'s' * (r > 1)}, not {count}"
            )
        adjusted = [] if self.adjust is None else schema.positions(self.adjust, "adjust")
        if len(adjusted) == p:
            raise InputError("every predictor is listed in adjust, which leaves none for the indices")
        rows, clustered = Rows.of(sample.x, sample.y, sample.weights, sample.clusters), sample.clusters is not None
        training = train(rows, clustered, schema.predictors, adjusted, count, self.random_state, self.n_jobs)
        record = training.record()
        self._training = training
        return record

    def _regression(self) -> TermRegression:
        training = self._training
        assert training is not None
        terms = [TermFit.of(training, k, self.n_jobs) for k in range(self.n_components_)]
        return TermRegression(training, terms, self._fit.chosen)

    @serial_blas
    def _inference(self) -> Inference:
        if (inference := self._fit.inference) is None:
            fit, regression = self._fit, self._regression()
            errors = component_errors(regression.training, regression.terms, fit.components)
            inference = Inference(errors, adjusted_errors(regression, fit))
            self.result_ = replace(fit, inference=inference)
        return inference

    def _described(self) -> tuple[ReducedIndex, Inference, Schema]:
        inference = self._inference()
        return self._fit, inference, self.schema_

    def _measure(self, cases: Iterable[Case]) -> Iterable[Estimates]:
        regression = self._regression()
        return (CaseEffects(regression, self._fit, case).estimates() for case in cases)

    def _result_to_save(self) -> ReducedIndex:
        self._inference()
        if self._fit.held_out is None and self._training is not None:
            held_out = held_out_r_squared(self._training, self.random_state, self.n_jobs)
            self.result_ = replace(self._fit, held_out=held_out)
        return self.result_

    def _summarise(self) -> Summary:
        self._result_to_save()
        return report.summarise(*self._described())

    def _panels(self, sample: Sample | None) -> dict[str, Panel]:
        return reduced_index_panels(*self._described(), sample)


def _by_component(frames: list[pd.DataFrame], empty: pd.DataFrame) -> pd.DataFrame:
    return pd.concat(dict(enumerate(frames or [empty], start=1)), names=["component"])
