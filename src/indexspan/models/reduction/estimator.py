"""The scikit-learn estimator for response reduction."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from indexspan.errors import InputError, require_choice, require_number
from indexspan.inference.estimates import Estimates, HypothesisTest
from indexspan.inputs.cases import Case
from indexspan.inputs.matrices import require_same_length
from indexspan.inputs.responses import read_scores
from indexspan.inputs.sample import Sample, Schema
from indexspan.margins import Margins
from indexspan.models.reduction import report, resampling, tables, uncertainty
from indexspan.models.reduction.bootstrap_table import tabulate
from indexspan.models.reduction.contrasts import Questions
from indexspan.models.reduction.effects import Averages
from indexspan.models.reduction.expansion import features_of
from indexspan.models.reduction.options import ReducerOptions
from indexspan.models.reduction.panels import reduction_panels
from indexspan.models.reduction.result import Reduction
from indexspan.models.reduction.rows import completed
from indexspan.models.reduction.streaming import Collected, collect_delayed
from indexspan.models.reduction.training import ReducerTraining, train
from indexspan.numerics.arrays import Floats
from indexspan.numerics.parallel import row_blocks
from indexspan.present.panels import Panel
from indexspan.present.summary import Summary
from indexspan.scoring import RSquared

_BLOCK_ROWS = 8192
_RESAMPLES = 400
_MOST_IN_A_REPORT = 100


class ResponseReducer(RSquared, Margins[Reduction]):
    """Reduce r responses to the few directions in which their mean depends on the predictors.

    In `fit`, y may hold NaN, weights are relative, `frequencies` count repeated rows, and `clusters` take effect in
    the tests, standard errors and bootstrap. X and y may be Dask collections.

    Parameters
    ----------
    method : {"adaptive", "psrr", "prr", "pfrr", "upfrr", "yoo-cook", "envelope"}
        "adaptive" weighs several structures of the error covariance by their evidence, and works with more responses
        than rows. The others are the published methods.
    n_components : int or {"auto", "test", "aic", "bic", "cv"}
        The dimension, or how to choose it. "auto" is "test": the first dimension not rejected at level `alpha`.
        Intervals assume the reduction only if this is a number.
    basis : str, list of str or transformer, optional
        The functions of X that the mean is linear in: "auto" (X and the squares and products that the data support),
        any of "linear", "squares", "interactions", "quadratic", "exponentials", "splines" and "kmeans" joined by "+",
        or a scikit-learn transformer of standardised X. The default is "auto" for "adaptive" and otherwise "linear".
    linear : name, position or list of them, optional
        Predictors that enter as they are, whatever the basis. Two-valued ones are never curved.
    adjust : name, position or list of them, optional
        Covariates, such as a baseline, that enter as they are and keep free coefficients outside the reduction.
    trim : "auto" or bool
        Whether a wild predictor leaves its row out, and a wild response counts as missing. "auto" does that for
        "adaptive" only. The summary names them either way.
    alpha : float
        The level of the tests of dimension.
    correlation : {"trace", "vector"}
        How PSRR measures the agreement of two spans.
    random_state : int or None
        Seeds k-means, cross-validation, the bootstrap and simulated standard errors.
    n_jobs : int or None
        The number of threads; -1 uses every core. It does not change the result.

    Attributes
    ----------
    components_ : ndarray of shape (d, r)
        Orthonormal rows that span the mean of the responses.
    weights_ : ndarray of shape (d, r)
        The weights of the sufficient scores; `weights_ @ components_.T` is the identity.
    n_components_ : int
    selected_ : str
        For "adaptive", the most probable covariance structure. For "psrr": "prr", "pfrr", "prr=pfrr" if they agree, or
        "upfrr" if they tie. Otherwise the method, or "none" where d is 0 or r.
    dimension_tests_ : DataFrame
        Columns `dimension`, `statistic` (the likelihood ratio), `df`, `p_value` (corrected for the sample size and
        clusters; for "adaptive", from the largest root, and corrected for heteroscedasticity) and
        `p_chi_squared` (the statistic's plain χ² tail).
    terms_ : tuple of str
        The q terms of the basis. Squares and products are of predictors less their means.
    coef_ : ndarray of shape (r, q)
        The coefficients that predict. If "adaptive" chose the dimension, they keep some of what the span leaves out.
    intercept_ : ndarray of shape (r,)
    log_likelihood_ : float

    Examples
    --------
    >>> from sklearn.datasets import load_linnerud
    >>> X, y = load_linnerud(return_X_y=True)
    >>> ResponseReducer(method="upfrr", n_components=1).fit(X, y).components_.round(2)
    array([[ 0.97,  0.19, -0.15]])
    """

    _response_kind = "multiple"
    _takes_frequencies = True
    _takes_missing_responses = True
    _training: ReducerTraining | None = None
    _collected: Collected | None = None
    _transformer: Any = None

    def __init__(
        self,
        *,
        method: str = "adaptive",
        n_components: int | str = "auto",
        basis: Any = None,
        linear: Any = None,
        adjust: Any = None,
        trim: bool | str = "auto",
        alpha: float = 0.05,
        correlation: str = "trace",
        random_state: int | None = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.method = method
        self.n_components = n_components
        self.basis = basis
        self.linear = linear
        self.adjust = adjust
        self.trim = trim
        self.alpha = alpha
        self.correlation = correlation
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def _can_stream(self) -> bool:
        """Whether the options allow the rows to come in parts, through `partial_fit` or Dask."""
        return not self._options().streaming_obstacle

    def _fit_delayed(self, samples: Sequence[Any]) -> Self:
        """Fit to Dask `Delayed` objects that each give one partition's checked sample, all encoded alike."""
        options = self._options()
        options.require_streaming()
        collected = collect_delayed(samples, options)
        return self._store(self._keep(collected.train(options), collected), collected.schema, None)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, *, frequencies: Any = None) -> Self:
        """Add a chunk of rows. Only moments and a small sample are kept, and the model is solved when used."""
        schema = self.schema_ if self.__sklearn_is_fitted__() else None
        return self._partial_fit_sample(self._read_sample(X, y, sample_weight, None, schema, frequencies=frequencies))

    def _partial_fit_sample(self, sample: Sample) -> Self:
        """`partial_fit` for rows that are already checked, and encoded like the earlier ones."""
        options, earlier = self._options(), self._collected
        options.require_streaming()
        if earlier is None and self.__sklearn_is_fitted__():
            if self._sample is None or self._sample.clusters is not None:
                raise InputError("rows cannot be added to a loaded model, or to one that was fitted with clusters")
            earlier = Collected.of_sample(self._sample, options)
        collected = Collected.of_sample(sample, options, earlier.origin if earlier else None)
        self._keep(None, collected if earlier is None else earlier.merge(collected, options))
        assert self._collected is not None
        self.schema_, self._sample = self._collected.schema, None
        self.__dict__.pop("result_", None)
        return self

    @cached_property
    def result_(self) -> Reduction:  # type: ignore[override]
        """The fit. After `partial_fit` it is computed on first use."""
        self._require_fitted()
        assert self._collected is not None
        return self._keep(self._collected.train(self._options()), self._collected)

    @property
    def components_(self) -> Floats:
        return self.result_.components

    @property
    def weights_(self) -> Floats:
        return self.result_.weights

    @property
    def n_components_(self) -> int:
        return self.result_.dimension

    @property
    def selected_(self) -> str:
        return self.result_.selected

    @property
    def dimension_tests_(self) -> pd.DataFrame:
        return tables.dimension_frame(self.result_.tests)

    @property
    def terms_(self) -> tuple[str, ...]:
        return self.result_.basis.names(self.schema_.predictors)

    @property
    def coef_(self) -> Floats:
        return self.result_.coefficients.T

    @property
    def intercept_(self) -> Floats:
        fit = self.result_
        return fit.response_mean - (fit.term_mean + fit.basis.levels) @ fit.coefficients

    @property
    def log_likelihood_(self) -> float:
        return uncertainty.log_likelihood(self.result_)

    def predict(self, X: Any) -> Floats:
        """The mean of the responses, of shape (m, r), or (m,) for one response. Incomplete rows give NaN."""
        mean = self._mean(self._read_x(X))
        return mean if mean.shape[1] > 1 else mean[:, 0]

    def predict_interval(self, X: Any, level: float = 0.95, *, kind: str = "response") -> Floats:
        """The lower and upper limits (m, r, 2) for each "response" of a new row, under normal errors, or its "mean"."""
        require_choice("kind", kind, ["response", "mean"])
        x, fit, custom = self._read_x(X), self._assessed(), features_of(self._transformer)
        if kind == "mean":
            margins = Averages(fit, custom, self._options().seed).mean_margins(x, level)
        else:
            margins = uncertainty.prediction_margins(fit, x, fit.centred_terms(x, custom), level)
        return self._mean(x)[..., None] + margins[..., None] * [-1, 1]

    def impute_y(self, X: Any, y: Any = None) -> Floats:
        """The responses (m, r), with each missing one replaced by its mean given X and the row's other responses.

        After a fit to a formula, a frame that holds the responses too is enough for `X`.
        """
        X, y, _ = self._read_pairs(X, y)
        mean, fit = self._mean(self._read_x(X)), self.result_
        require_same_length(len(mean), len(y))
        return np.where(np.isnan(y), mean + completed(y - mean, fit, fit.error_covariance), y)

    def transform_y(self, y: Any) -> Floats:
        """The sufficient scores (m, d) of the responses y (m, r), which are zero at the training mean."""
        return (self._read_y(y) - self.result_.response_mean) @ self.weights_.T

    def inverse_transform_y(self, scores: Any) -> Floats:
        """The points (m, r) of the fitted span that have these `scores` (m, d)."""
        return self.result_.response_mean + read_scores(scores, self.n_components_) @ self.components_

    def summary(self, *, effects: bool = False) -> Summary:
        """The fit's tables and a plain reading of them. `effects` shows every loading and every coefficient."""
        summary = super().summary()
        return replace(summary, tables=self._summarise(in_full=True).tables) if effects else summary

    def _report_summary(self, **parts: bool) -> Summary:
        return self.summary(**{"effects": self.coef_.size <= _MOST_IN_A_REPORT} | parts)

    def coef_table(self, level: float = 0.95) -> pd.DataFrame:
        """Each response's coefficient on each term, with an interval that assumes only what the options state.

        Where the data chose the dimension, the estimates are those without the reduction. `ols_ratio` is least squares'
        standard error over this one, and `fitted` is `coef_`, which predicts.
        """
        errors = self._slope_errors()
        return tables.coefficient_frame(self.result_, self.schema_, errors, level)

    def wald_test(self, hypothesis: Any, value: Any = 0.0, *, at: Any = None) -> HypothesisTest:
        """Test a hypothesis on all the responses at once. It does not assume the reduction.

        Parameters
        ----------
        hypothesis : name, list of names, equations or matrix
            A variable stands for every term that it enters. Terms, equations such as "a = 2 * b", and a matrix with a
            column for each predictor restrict the coefficients of each response.
        value : float or array
            What the coefficients, or the rows of the matrix, equal.
        at : name, occasion, "last" or a list of them, optional
            The responses to test, if not all.
        """
        return self._questions().test(hypothesis, value, at)

    def contrast(
        self, effect: Any, value: Any = None, versus: Any = None, *, at: Any = None, level: float = 0.95
    ) -> pd.DataFrame:
        """Differences between the means at two values of a variable, with the other predictors at their means.

        Parameters
        ----------
        effect : name or dict
            A variable, or weights on `terms_`.
        value, versus : optional
            The two levels or numbers; `versus` defaults to the baseline. Without `value`, a factor gives its pairs of
            levels, or each level against one, and a number gives its slope.
        at : optional
            A response, an occasion, "first", "last", "mean" (over all the responses), a dict of weights on responses
            or occasions, or a list of these. The default is each response.
        level : float

        Returns
        -------
        DataFrame
            `estimate`, `std_error`, `z`, `p_value`, `lower` and `upper`, by contrast and response.
        """
        return tables.contrast_frame(self._questions().contrast(effect, value, versus, at), level)

    def test_block_structure(self) -> HypothesisTest:
        """Test the error covariance that PRR, PFRR, PSRR and the envelope assume, at the fitted dimension."""
        return uncertainty.block_structure_test(self.result_)

    def bootstrap(self, n_resamples: int = _RESAMPLES, level: float = 0.95) -> pd.DataFrame:
        """`coef_table` with percentile limits, from resampled rows or clusters.

        The frame also has the attributes `loadings`, the same table for the components, and `stability`,
        `stability_interval` and `correlations`, from the trace correlation of each resampled span with the fitted one.
        """
        require_number("level", level, 0, 1)
        self._training_sample("the bootstrap")
        assert self._training is not None
        fit, rows = self._assessed(), self._training.all_rows()
        resamples = resampling.bootstrap(fit, rows, n_resamples, self._options().seed, self.n_jobs)
        return tabulate(fit, self.schema_, resamples, level)

    def _restore_state(self, schema: Schema, result: Reduction) -> Self:
        self._keep(None, None)
        return super()._restore_state(schema, result)

    def _options(self) -> ReducerOptions:
        return ReducerOptions.check(**self.get_params(deep=False))

    def _estimate(self, sample: Sample) -> Reduction:
        return self._keep(train(sample, self._options()), None)

    def _keep(self, training: ReducerTraining | None, collected: Collected | None) -> Any:
        """Keep in memory what inference and further rows need, and return the fit."""
        self._training, self._collected = training, collected
        self._transformer = training and training.transformer
        return training and training.fit

    def _assessed(self) -> Reduction:
        fit = self.result_
        if self._training is not None and fit is self._training.fit:
            self.result_ = self._training.assessed()
        return self.result_

    def _mean(self, x: Floats) -> Floats:
        fit, custom = self.result_, features_of(self._transformer)
        mean = np.empty((len(x), fit.n_responses))
        for rows in row_blocks(len(x), _BLOCK_ROWS):
            mean[rows] = fit.response_mean + fit.centred_terms(x[rows], custom) @ fit.coefficients
        return mean

    def _measure(self, cases: Iterable[Case]) -> Iterable[Estimates]:
        sample, averages = (
            self._training_sample(""),
            Averages(self._assessed(), features_of(self._transformer), self._options().seed),
        )
        assert self._training is not None
        rows, fitted = np.arange(len(sample.x)), self._training.sample
        if fitted is not None and fitted.row_numbers is not None:
            rows = rows[np.isin(rows if sample.row_numbers is None else sample.row_numbers, fitted.row_numbers)]
        return (averages.measure(case, sample, rows) for case in cases)

    def _questions(self) -> Questions:
        return Questions(self._assessed(), self.schema_, features_of(self._transformer), self._options().seed)

    def _slope_errors(self) -> Floats:
        if (fit := self._assessed()).std_errors is None:
            self.result_ = replace(fit, std_errors=uncertainty.slope_errors(fit, self._options().seed))
        assert self.result_.std_errors is not None
        return self.result_.std_errors

    def _result_to_save(self) -> Reduction:
        if self._transformer is not None:
            raise InputError(
                "a model whose basis is a transformer cannot be saved as data; use pickle, or a named basis"
            )
        return self._assessed()

    def _summarise(self, in_full: bool = False) -> Summary:
        return report.summarise(self._questions(), self._slope_errors, in_full)

    def _panels(self, sample: Sample | None) -> dict[str, Panel]:
        questions, training = self._questions(), self._training
        # The plots show the rows that were fitted, without the wild ones.
        own = training is not None and sample is not None and sample is self._sample
        return reduction_panels(questions, training.sample if training and own else sample, self._slope_errors)
