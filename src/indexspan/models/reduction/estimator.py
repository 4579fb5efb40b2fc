"""The scikit-learn estimator for response reduction."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from indexspan.errors import InputError, require_count, require_number
from indexspan.estimator import Estimator
from indexspan.inference.estimates import HypothesisTest
from indexspan.inputs.responses import read_scores
from indexspan.inputs.sample import Sample, Schema
from indexspan.models.reduction import report, resampling, tables, uncertainty
from indexspan.models.reduction.basis import Features
from indexspan.models.reduction.expansion import features_of
from indexspan.models.reduction.fit import Reduction, reduce
from indexspan.models.reduction.options import Options, rows_of
from indexspan.models.reduction.panels import reduction_panels
from indexspan.models.reduction.streaming import Collected, collect_delayed
from indexspan.numerics.arrays import Floats
from indexspan.numerics.parallel import row_blocks
from indexspan.present.panels import Panel
from indexspan.present.summary import Summary

if TYPE_CHECKING:
    import pandas as pd

_BLOCK_ROWS = 8192
_RESAMPLES = 400


class ResponseReducer(RegressorMixin, Estimator[Reduction]):
    """Reduce r responses to the few directions in which their mean depends on the predictors.

    In `fit`, whole-number weights count repeated rows and other weights are relative, and `clusters` take effect in
    the tests, standard errors and bootstrap. X and y may be Dask collections.

    Parameters
    ----------
    method : {"adaptive", "psrr", "prr", "pfrr", "upfrr", "yoo-cook", "envelope"}
        "adaptive" weighs several structures of the error covariance by their evidence, and works with more responses
        than rows. The others are the published methods.
    n_components : int or {"auto", "test", "aic", "bic", "cv"}
        The dimension, or how to choose it. "auto" is "test": the first dimension not rejected at level `alpha`.
    basis : str, list of str or transformer, optional
        The functions of X that the mean is linear in: "auto" (X and the squares and products that the data support),
        any of "linear", "squares", "interactions", "quadratic", "exponentials", "splines" and "kmeans" joined by "+",
        or a scikit-learn transformer of standardised X. The default is "auto" for "adaptive" and otherwise "linear".
    linear : name, position or list of them, optional
        Predictors that enter as they are, whatever the basis. Two-valued ones are never curved.
    alpha : float
        The level of the tests of dimension.
    correlation : {"trace", "vector"}
        How PSRR measures the agreement of two spans.
    random_state : int, Generator or None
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
        clusters; for "adaptive", from the largest root, and corrected for errors of unequal size) and
        `p_chi_squared` (the statistic's plain χ² tail).
    terms_ : tuple of str
        The q terms of the basis. Squares and products are of predictors less their means.
    coef_ : ndarray of shape (r, q)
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
    _collected: Collected | None = None
    _transformer: Any = None

    def __init__(
        self,
        *,
        method: str = "adaptive",
        n_components: int | str = "auto",
        basis: Any = None,
        linear: Any = None,
        alpha: float = 0.05,
        correlation: str = "trace",
        random_state: Any = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.method = method
        self.n_components = n_components
        self.basis = basis
        self.linear = linear
        self.alpha = alpha
        self.correlation = correlation
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def can_stream(self) -> bool:
        """Whether the options allow the rows to come in parts, through `partial_fit` or Dask."""
        return not self._options().streaming_obstacle

    def fit_delayed(self, samples: Sequence[Any]) -> Self:
        """Fit to Dask `Delayed` objects that each give one partition's checked sample, all encoded alike."""
        self._options().require_streaming()
        collected = collect_delayed(samples, self._options())
        self._store(self._reduce(collected), collected.schema, None)
        self._collected, self._transformer = collected, None
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add a chunk of rows. Only moments and a small sample are kept, and the model is solved when used."""
        schema = self.schema_ if self.__sklearn_is_fitted__() else None
        return self.partial_fit_sample(self._read_sample(X, y, sample_weight, None, schema))

    def partial_fit_sample(self, sample: Sample) -> Self:
        """`partial_fit` for rows that are already checked, and encoded like the earlier ones."""
        options, earlier = self._options(), self._collected
        options.require_streaming()
        if earlier is None and self.__sklearn_is_fitted__():
            raise InputError("rows cannot be added to a loaded model, or one fitted with clusters or another basis")
        collected = Collected.of_sample(sample, options, earlier)
        self._collected = collected if earlier is None else earlier.merge(collected)
        self.schema_, self._sample = self._collected.schema, None
        self.__dict__.pop("result_", None)
        return self

    @cached_property
    def result_(self) -> Reduction:  # type: ignore[override]
        """The fit. After `partial_fit` it is computed on first use."""
        self._require_fitted()
        assert self._collected is not None
        return self._reduce(self._collected)

    @property
    def components_(self) -> Floats:
        return self.result_.components

    @property
    def weights_(self) -> Floats:
        return self.result_.weights

    @property
    def n_components_(self) -> int:
        return self.result_.span.dimension

    @property
    def selected_(self) -> str:
        return self.result_.span.selected

    @property
    def dimension_tests_(self) -> "pd.DataFrame":
        return tables.dimension_frame(self.result_.tests)

    @property
    def terms_(self) -> tuple[str, ...]:
        return self.result_.basis.names(self.schema_.predictors)

    @property
    def coef_(self) -> Floats:
        return self.result_.slopes.T

    @property
    def intercept_(self) -> Floats:
        fit = self.result_
        return fit.response_mean - (fit.term_mean + fit.basis.levels) @ fit.slopes

    @property
    def log_likelihood_(self) -> float:
        return uncertainty.log_likelihood(self.result_)

    def predict(self, X: Any) -> Floats:
        """The mean of the responses, of shape (m, r), or (m,) for one response. Incomplete rows give NaN."""
        x, fit = self._read_x(X), self.result_
        slopes, mean = fit.slopes, np.empty((len(x), len(fit.frame)))
        for rows in row_blocks(len(x), _BLOCK_ROWS):
            mean[rows] = fit.response_mean + fit.centred_terms(x[rows], self._features) @ slopes
        return mean if len(fit.frame) > 1 else mean[:, 0]

    def predict_interval(self, X: Any, level: float = 0.95) -> Floats:
        """The lower and upper limits, of shape (m, r, 2), for each response of a new row, under normal errors."""
        x = self._read_x(X)
        terms = self.result_.centred_terms(x, self._features)
        mean = self.result_.response_mean + terms @ self.result_.slopes
        margins = uncertainty.prediction_margins(self.result_, x, terms, level)
        return np.stack([mean - margins, mean + margins], axis=-1)

    def transform_y(self, y: Any) -> Floats:
        """The sufficient scores (m, d) of the responses y (m, r), which are zero at the training mean."""
        return (self._read_y(y) - self.result_.response_mean) @ self.weights_.T

    def inverse_transform_y(self, scores: Any) -> Floats:
        """The points (m, r) of the fitted span that have these `scores` (m, d)."""
        return self.result_.response_mean + read_scores(scores, self.n_components_) @ self.components_

    def summary(self, *, effects: bool = False) -> Summary:
        """The fit's tables and a plain reading of them. `effects` shows every loading and every coefficient."""
        summary = super().summary()
        if not effects:
            return summary
        full = self._summarise(in_full=True)
        return replace(summary, tables=full.tables, reading=full.reading)

    def coef_table(self, level: float = 0.95) -> "pd.DataFrame":
        """Each response's coefficient on each term, with `ols_ratio`: least squares' standard error over this one."""
        return tables.coefficient_frame(self.result_, self.schema_, self._slope_errors(), level)

    def test_block_structure(self) -> HypothesisTest:
        """Test the error covariance that PRR, PFRR, PSRR and the envelope assume, at the fitted dimension."""
        return uncertainty.block_structure_test(self.result_)

    def bootstrap(self, n_resamples: int = _RESAMPLES, level: float = 0.95) -> tables.Bootstrap:
        """Intervals for the loadings, the coefficients and the span's stability, from resampled rows or clusters."""
        require_count("n_resamples", n_resamples, least=2)
        require_number("level", level, 0, 1)
        return tables.Bootstrap.of_resamples(self.result_, self.schema_, self._resample(n_resamples), level)

    def restore_state(self, schema: Schema, result: Reduction) -> Self:
        self._collected = self._transformer = None
        return super().restore_state(schema, result)

    @property
    def _features(self) -> Features | None:
        return features_of(self._transformer)

    def _options(self) -> Options:
        return Options.check(**self.get_params(deep=False))

    def _estimate(self, sample: Sample) -> Reduction:
        options, collected, transformer = self._options(), None, None
        kept = options.keep(sample)
        if options.is_polynomial:
            polynomials = options.collect(sample)
            collected = Collected(polynomials, kept, sample.schema)
            terms = options.terms(polynomials, sample.schema)
        else:
            terms, transformer = options.expand(sample)
        result = options.reduce_rows(terms, kept, sample, features_of(transformer))
        self._collected, self._transformer = collected if sample.clusters is None else None, transformer
        return result

    def _reduce(self, collected: Collected) -> Reduction:
        options, schema = self._options(), collected.schema
        options.require_streaming()
        if collected.polynomials is None:
            raise InputError("there are no usable rows to fit")
        terms = options.terms(collected.polynomials, schema)
        return reduce(
            terms, options.settings, schema.predictors, schema.responses, options.witnesses(collected.kept, terms)
        )

    def _resample(self, n_resamples: int) -> resampling.Resamples:
        if self.__sklearn_is_fitted__() and self._sample is None and self._collected is not None:
            raise InputError("the bootstrap needs the training rows, which a streamed fit does not keep")
        rows = rows_of(self.result_, self.training_sample("the bootstrap"), self._features)
        return resampling.bootstrap(self.result_, rows, n_resamples, self._options().draw_seed(), self.n_jobs)

    def _slope_errors(self) -> Floats:
        if self.result_.slope_errors is None:
            if self.schema_.n_clusters:
                correction = self.schema_.n_clusters / (self.schema_.n_clusters - 2)
                errors = self._resample(_RESAMPLES).slopes.std(axis=0, ddof=1) * correction
            else:
                errors = uncertainty.slope_errors(self.result_, self._options().draw_seed())
            self.result_ = replace(self.result_, slope_errors=errors)
        assert self.result_.slope_errors is not None
        return self.result_.slope_errors

    def _result_to_save(self) -> Reduction:
        if self._transformer is not None:
            raise InputError(
                "a model whose basis is a transformer cannot be saved as data; use pickle, or a named basis"
            )
        if self.schema_.n_clusters:
            self._slope_errors()
        return self.result_

    def _summarise(self, in_full: bool = False) -> Summary:
        errors = self._slope_errors() if in_full or report.has_few_coefficients(self.result_) else None
        return report.summarise(self.result_, self.schema_, errors, in_full)

    def _panels(self, sample: Sample | None) -> dict[str, Panel]:
        return reduction_panels(self.result_, self.schema_, sample, self._features, self._slope_errors)
