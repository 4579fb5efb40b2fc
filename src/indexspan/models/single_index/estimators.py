"""Ichimura's semiparametric least squares, and Klein and Spady's estimator for a binary response."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from indexspan.errors import InputError, require_choice, require_number, require_seed
from indexspan.inputs.sample import Sample, Schema
from indexspan.models.single_index.estimation import fit_by_search, refit
from indexspan.models.single_index.identification import index_warnings, search_warnings
from indexspan.models.single_index.model import IndexModel, IndexRegressor
from indexspan.models.single_index.report import IndexResult, summarise_index
from indexspan.models.single_index.result import IndexFit
from indexspan.models.single_index.rows import Blocks, Deferred, Rows, in_blocks
from indexspan.models.single_index.search import Search
from indexspan.models.single_index.settings import Settings
from indexspan.models.single_index.training import Training
from indexspan.numerics.arrays import Floats
from indexspan.numerics.parallel import count_workers
from indexspan.numerics.smoother import Smoother
from indexspan.present.summary import Column, Summary, Table

MOST_PREDICTORS = 500


@dataclass(frozen=True, kw_only=True)
class SearchResult(IndexResult):
    """`confusion` holds a binary response's weighted counts: a row for each class, a column for each prediction."""

    settings: Settings
    search: Search
    confusion: Floats | None = None


class SearchedIndex(IndexModel[SearchResult]):
    """An index found by a global search on the leave-one-out criterion."""

    kernel: str
    degree: int
    bandwidth: float | str | None
    trim: float | str
    refine: bool | str
    linear: Any

    @property
    def bandwidth_(self) -> float:
        """The link's bandwidth, on the scale of `X @ coef_`."""
        fit = self._fit
        return self.result_.settings.bandwidth or abs(fit.scale) * fit.mean.bandwidth

    @property
    def linear_coef_(self) -> Floats:
        """The coefficients of the columns that `linear` names, in the order of the columns of X."""
        return self._fit.linear_coef[self._fit.linear_columns]

    def fit_delayed(self, samples: Sequence[Any]) -> Self:
        """Fit to Dask `Delayed` samples. Only a subsample and the kernel sums' grids leave the workers."""
        parts: Deferred[Sample] = Deferred(samples)
        schema = reduce(Schema.joined, parts.map(lambda sample: replace(sample.schema, n_rows=len(sample.y))))
        if not schema.n_rows or not self._settings(schema, []).refine:
            cause = "refine=False, as with degree=0, needs the rows in memory" if schema.n_rows else "there are no rows"
            raise InputError(f"cannot fit to this Dask collection: {cause}")
        blocks = parts.derive(lambda sample: Rows.of(sample.x, sample.y, sample.weights))
        return self._store(self._estimate_blocks(blocks, schema), schema, None)

    def _estimate(self, sample: Sample) -> SearchResult:
        count_workers(self.n_jobs)
        blocks = in_blocks(sample.x, sample.y, sample.weights, sample.clusters, self.n_jobs)
        return self._estimate_blocks(blocks, sample.schema)

    def _estimate_blocks(self, blocks: Blocks[Rows], schema: Schema) -> SearchResult:
        names = schema.predictors
        if len(names) > MOST_PREDICTORS:
            raise InputError(f"a single index takes at most {MOST_PREDICTORS} predictors, not {len(names):,}")
        linear = [] if self.linear is None else schema.positions(self.linear, "linear")
        settings = self._settings(schema, linear)
        fit, search, prepared = fit_by_search(blocks, names, linear, settings, self.random_state)
        warnings = index_warnings(fit, prepared, names, schema.n_clusters)
        warnings += search_warnings(fit, search, prepared.n_rows, settings)
        confusion = np.sum(blocks.map(partial(_confusion, fit)), axis=0) if settings.binary else None
        return SearchResult(fit=fit, warnings=warnings, settings=settings, search=search, confusion=confusion)

    def _settings(self, schema: Schema, linear: Sequence[int]) -> Settings:
        require_seed(self.random_state)
        require_choice("kernel", self.kernel, ("gaussian", "gaussian4"))
        require_choice("degree", self.degree, (0, 1))
        require_choice("refine", self.refine, ("auto", True, False))
        automatic = self.bandwidth is None or (isinstance(self.bandwidth, str) and self.bandwidth == "auto")
        if not automatic:
            require_number("bandwidth", self.bandwidth, 0)
        if not isinstance(self.trim, str | Real) or self.trim not in ("auto", 0):
            require_number("trim", self.trim, 0, 0.5)
        normalize = self._normalize_rule(schema)
        if normalize in linear:
            raise InputError(f"normalize names {self.normalize!r}, which is linear and so not in the index")
        return Settings(
            Smoother.named(self.kernel, int(self.degree)),
            None if automatic else float(self.bandwidth or 0),
            None if self.trim == "auto" else float(self.trim),
            refine=bool(self.degree == 1 if self.refine == "auto" else self.refine),
            normalize=normalize,
            clustered=schema.n_clusters > 0,
        )

    def _resampler(self) -> Callable[[Floats], Floats]:
        return partial(_refit_coefficients, self._training("the bootstrap"), self.result_.settings)

    def _summarise_as(self, title: str, method: str) -> Summary:
        result, schema = self.result_, self.schema_
        summary, search = summarise_index(result, schema, title, method), result.search
        facts = {"Smoother": result.settings.smoother.name, **summary.facts}
        facts["Standard errors"] = "clustered" if schema.n_clusters else "robust"
        if result.fit.whitening.n_index > 1:
            facts["Search"] = f"{search.agreeing} of {search.starts} starts reached this direction"
        return replace(summary, facts=facts)


class SingleIndexRegressor(RegressorMixin, SearchedIndex, IndexRegressor[SearchResult]):
    """E(y|x) = g(xᵀβ) + zᵀγ with the link g unknown, by semiparametric least squares.

    Parameters
    ----------
    kernel : {"gaussian", "gaussian4"}
        The second-order or the fourth-order Gaussian kernel.
    degree : {0, 1}
        A local constant (Nadaraya–Watson) or a local linear link.
    bandwidth : float or "auto"
        On the scale of `X @ coef_`. "auto" chooses it with the coefficients, by leave-one-out error.
    trim : float or "auto"
        The share of rows, half at each end of the index, to leave out. "auto" leaves out of the estimation of the
        coefficients only rows with a predictor some 20 standard deviations from the rest, and 0 leaves out none.
    weighting : {"auto", "equal", "efficient"}
        "efficient" weighs rows by their estimated inverse variance. "auto" does so, and clips errors that are
        heavy-tailed and symmetric, where that clearly helps and there are no sample weights.
    refine : bool or "auto"
        Whether to finish by solving the efficient score equations, which is more accurate than stopping at the
        criterion's minimum. "auto" refines unless `degree` is 0, which is then the published estimator.
    normalize : "std", "unit", or a column's name or position
        Scale the index to unit standard deviation, the coefficients to unit length, or that coefficient to 1.
    linear : list of names or positions, optional
        The columns z that enter linearly, outside the index.
    random_state : int or None
        The seed of the search's extra starts, the test of the single index and the bootstrap.
    n_jobs : int or None
        The number of threads; -1 uses every core. The results do not depend on it.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((2000, 3))
    >>> y = np.cos(X @ [1.6, -1.2, 0.0]) + 0.1 * rng.standard_normal(2000)
    >>> SingleIndexRegressor(normalize="unit").fit(X, y).coef_[:2].round(1)
    array([ 0.8, -0.6])
    """

    def __init__(
        self,
        *,
        kernel: str = "gaussian",
        degree: int = 1,
        bandwidth: float | str | None = "auto",
        trim: float | str = "auto",
        weighting: str = "auto",
        refine: bool | str = "auto",
        normalize: str | int = "std",
        linear: Any = None,
        random_state: int | None = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.bandwidth = bandwidth
        self.trim = trim
        self.weighting = weighting
        self.refine = refine
        self.normalize = normalize
        self.linear = linear
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _settings(self, schema: Schema, linear: Sequence[int]) -> Settings:
        require_choice("weighting", self.weighting, ("auto", "equal", "efficient"))
        return replace(super()._settings(schema, linear), weighting=self.weighting)

    def _summarise(self) -> Summary:
        summary, working = self._summarise_as("Single index by semiparametric least squares", "sls"), self._fit.working
        used = ["estimated inverse variances"] * bool(working.spread) + ["heavy tails clipped"] * bool(working.huber)
        plain = "as given" if self.schema_.weighted_by else "equal"
        return replace(summary, facts={**summary.facts, "Weighting": ", ".join(used) or plain})


class SingleIndexClassifier(ClassifierMixin, SearchedIndex):
    """P(y = 1|x) = g(xᵀβ) with the link g unknown, by Klein and Spady's likelihood, for any two labels.

    The options are those of `SingleIndexRegressor`, less `weighting`, since the likelihood sets the weights.
    The columns in `linear` add to the log-odds.
    """

    _response_kind = "binary"

    def __init__(
        self,
        *,
        kernel: str = "gaussian",
        degree: int = 1,
        bandwidth: float | str | None = "auto",
        trim: float | str = "auto",
        refine: bool | str = "auto",
        normalize: str | int = "std",
        linear: Any = None,
        random_state: int | None = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.bandwidth = bandwidth
        self.trim = trim
        self.refine = refine
        self.normalize = normalize
        self.linear = linear
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def classes_(self) -> np.ndarray:
        """The two labels, sorted. The model is of the second."""
        self._require_fitted()
        return np.array(self.schema_.classes)

    def decision_function(self, X: Any) -> Floats:
        """The log-odds of the second class, (m,)."""
        return self._fit.predictor(self._read_x(X))

    def predict_proba(self, X: Any) -> Floats:
        """The probabilities of the two classes, (m, 2), strictly between 0 and 1."""
        log_odds = np.clip(self.decision_function(X), -30, 30)
        return expit(np.column_stack([-log_odds, log_odds]))

    def predict(self, X: Any) -> np.ndarray:
        """The more probable label, (m,). An incomplete row gets None."""
        log_odds = self.decision_function(X)
        labels = self.classes_[(log_odds > 0).astype(int)]
        if np.isnan(log_odds).any():
            labels = labels.astype(object)
            labels[np.isnan(log_odds)] = None
        return labels

    def confusion_table(self) -> pd.DataFrame:
        """The training rows, or their weights, by observed class (rows) and predicted class (columns)."""
        labels = self.classes_
        return pd.DataFrame(
            self.result_.confusion, pd.Index(labels, name="observed"), pd.Index(labels, name="predicted")
        )

    def _settings(self, schema: Schema, linear: Sequence[int]) -> Settings:
        settings = replace(super()._settings(schema, linear), binary=True)
        if linear and not settings.refine:
            raise InputError("the published Klein–Spady criterion has no linear part; set refine=True to use linear")
        return settings

    def _summarise(self) -> Summary:
        summary, counts = self._summarise_as("Single index by Klein–Spady", "klein-spady"), self.confusion_table()
        labels = [str(label) for label in self.schema_.classes]
        columns = [
            Column(name, f"predicted {name}", counts.iloc[:, k].tolist(), "count") for k, name in enumerate(labels)
        ]
        total = counts.to_numpy().sum()
        weighted = ", in sums of weights" * bool(total != self.schema_.n_rows)
        title = f"Confusion table{weighted}: {np.trace(counts) / total:.1%} correct in the sample"
        return replace(summary, tables=[*summary.tables, Table("confusion", title, "observed", labels, columns)])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def _confusion(fit: IndexFit, rows: Rows) -> Floats:
    cells = (2 * rows.y + (fit.predictor(rows.x) > 0)).astype(int)
    return np.bincount(cells, rows.w, 4).reshape(2, 2).astype(np.float64)


def _refit_coefficients(training: Training, settings: Settings, multipliers: Floats) -> Floats:
    rows = replace(training.rows, w=training.rows.w * multipliers[training.kept])
    fit = refit(training.fit, rows, settings)
    return fit.coef + fit.linear_coef
