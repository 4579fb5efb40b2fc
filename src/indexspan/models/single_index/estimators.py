"""Ichimura's semiparametric least squares, and Klein and Spady's estimator for a binary response."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils import Tags

from indexspan.errors import InputError, require_choice, require_number, require_seed
from indexspan.families import FAMILIES, Binomial, Family, Poisson
from indexspan.index.estimation import fit_index
from indexspan.index.options import IndexOptions, KernelOptions
from indexspan.index.outcome import Outcome
from indexspan.index.record import IndexFit
from indexspan.index.rows import Rows, in_blocks
from indexspan.inputs.sample import Sample, Schema
from indexspan.models.single_index.identification import fitting_warnings, index_warnings
from indexspan.models.single_index.model import IndexModel, IndexRegressor
from indexspan.models.single_index.report import IndexResult, summarise_index
from indexspan.numerics.arrays import Floats
from indexspan.numerics.blocks import Blocks, Deferred
from indexspan.numerics.parallel import count_workers
from indexspan.numerics.smoother import Smoother
from indexspan.present.summary import Column, Summary, Table
from indexspan.scoring import Accuracy


@dataclass(frozen=True, kw_only=True)
class SearchResult(IndexResult):
    """`smoother` and `weighting` are in words. `agreeing` of the search's `starts` reached its best direction.

    `confusion` holds a binary response's weighted counts: a row for each class, a column for each prediction.
    """

    smoother: str
    weighting: str
    starts: int
    agreeing: int
    confusion: Floats | None = None


class SearchedIndex(IndexModel[SearchResult]):
    """An index found by a global search."""

    _takes_offset = True
    _most_predictors = 500

    monotone: bool
    kernel: str
    degree: int | str
    bandwidth: float | str | None
    trim: float | str
    refine: bool | str
    linear: Any

    @property
    def bandwidth_(self) -> float:
        """The link's bandwidth, on the scale of `X @ coef_`. For the spline, that of a local line as flexible."""
        return self._fit.bandwidth

    @property
    def linear_coef_(self) -> Floats:
        """The coefficients of the columns that `linear` names, in the order of the columns of X."""
        return self._fit.linear_coef[sorted(self._linear_columns(self.schema_))]

    def _fit_delayed(self, samples: Sequence[Any]) -> Self:
        """Fit to Dask `Delayed` samples. Only a subsample and some small sums leave the workers."""
        parts: Deferred[Sample] = Deferred(samples)
        schema = reduce(Schema.joined, parts.map(lambda sample: replace(sample.schema, n_rows=len(sample.y))))
        kernel = self._options(schema).kernel
        if not schema.n_rows or (kernel and not kernel.refine):
            cause = "refine=False, as with degree=0, needs the rows in memory" if schema.n_rows else "there are no rows"
            raise InputError(f"cannot fit to this Dask collection: {cause}")
        blocks = parts.derive(lambda sample: Rows.of(sample.x, sample.y, sample.weights, None, sample.offset))
        return self._store(self._estimate_blocks(blocks, schema), schema, None)

    def _estimate(self, sample: Sample) -> SearchResult:
        count_workers(self.n_jobs)
        blocks = in_blocks(sample.x, sample.y, sample.weights, sample.clusters, self.n_jobs, sample.offset)
        return self._estimate_blocks(blocks, sample.schema)

    def _estimate_blocks(self, blocks: Blocks[Rows], schema: Schema) -> SearchResult:
        options = self._options(schema)
        outcome, search, prepared = fit_index(blocks, schema.predictors, options)
        result = SearchResult(
            fit=outcome.record,
            warnings=(*index_warnings(outcome, prepared, schema), *fitting_warnings(outcome, schema)),
            n_trimmed=outcome.n_trimmed,
            trimmed_ends=bool(options.trim),
            smoother=_describe_link(outcome),
            weighting=_describe_weighting(outcome, schema),
            starts=search.starts,
            agreeing=search.agreeing,
            confusion=blocks.total(partial(_confusion, outcome.record))[0] if options.binary else None,
        )
        self._outcome = outcome
        return result

    def _family(self) -> Family | None:
        return Binomial(dispersion=1.0)

    def _linear_columns(self, schema: Schema) -> list[int]:
        return [] if self.linear is None else schema.positions(self.linear, "linear")

    def _options(self, schema: Schema) -> IndexOptions:
        require_seed(self.random_state)
        require_choice("monotone", self.monotone, (False, True))
        if not isinstance(self.trim, str | Real) or self.trim not in ("auto", 0):
            require_number("trim", self.trim, 0, 0.5)
        normalize, linear, family, kernel = (
            self._normalize_rule(schema),
            self._linear_columns(schema),
            self._family(),
            self._kernel(),
        )
        if normalize in linear:
            raise InputError(f"normalize names {self.normalize!r}, which is linear and so not in the index")
        if kernel and self.monotone:
            raise InputError("monotone=True needs the default link; leave out kernel, degree, bandwidth and refine")
        if (
            kernel
            and not kernel.refine
            and family
            and family.scale
            and (linear or schema.offset_by or not schema.classes)
        ):
            raise InputError(
                "the published criteria have no family, and Klein–Spady's no linear part or offset; set refine=True"
            )
        return IndexOptions(
            family=family,
            monotone=bool(self.monotone),
            kernel=kernel,
            trim=None if self.trim == "auto" else float(self.trim),
            normalize=normalize,
            linear=tuple(linear),
            levels=dummy_columns(schema),
            clustered=schema.n_clusters > 0,
            random_state=self.random_state,
        )

    def _kernel(self) -> KernelOptions | None:
        """Any of the kernel's options asks for a kernel link."""
        require_choice("kernel", self.kernel, ("auto", "gaussian", "gaussian4"))
        require_choice("degree", self.degree, ("auto", 0, 1))
        require_choice("refine", self.refine, ("auto", True, False))
        automatic = self.bandwidth is None or (isinstance(self.bandwidth, str) and self.bandwidth == "auto")
        if not automatic:
            require_number("bandwidth", self.bandwidth, 0)
        if automatic and self.kernel == self.degree == "auto" and self.refine in ("auto", True):
            return None
        degree = 1 if self.degree == "auto" else int(self.degree)
        smoother = Smoother.named("gaussian" if self.kernel == "auto" else self.kernel, degree)
        refine = bool(degree == 1 if self.refine == "auto" else self.refine)
        return KernelOptions(smoother, None if automatic else float(self.bandwidth or 0), refine)

    def _summarise_as(self, title: str, method: str) -> Summary:
        result, schema = self.result_, self.schema_
        summary = summarise_index(result, schema, title, method)
        facts = {"Link": result.smoother, **summary.facts}
        facts["Standard errors"] = "clustered" if schema.n_clusters else "robust"
        if len(result.fit.index_columns) > 1 and not result.smoother.startswith("straight"):
            facts["Search"] = f"{result.agreeing} of {result.starts} starts reached this direction"
        return replace(summary, facts=facts)


class SingleIndexRegressor(SearchedIndex, IndexRegressor[SearchResult]):
    """E(y|x) = g(xᵀβ) + zᵀγ with the link g unknown, by semiparametric least squares.

    By default the link is the generalised linear model's line, and curves only as far as the evidence supports.

    Parameters
    ----------
    family : {"auto", "gaussian", "poisson", "binomial"}
        The scale of the link, the linear part and any offset: the mean, its logarithm (for any response that is not
        negative) or its log-odds (for shares). "auto" keeps the last two in the response's units, and learns how the
        variance follows the mean.
    monotone : bool
        Whether the link may only rise.
    kernel : {"auto", "gaussian", "gaussian4"}
        The second-order or the fourth-order Gaussian kernel. Giving this, `degree`, `bandwidth` or `refine=False`
        replaces the spline by a kernel link.
    degree : {"auto", 0, 1}
        A local constant (Nadaraya–Watson) or a local linear link.
    bandwidth : float or "auto"
        On the scale of `X @ coef_`. "auto" chooses it with the coefficients, by leave-one-out error.
    trim : float or "auto"
        The share of rows, half at each end of the index, to leave out. "auto" leaves out of the estimation of the
        coefficients only rows with a predictor some 20 standard deviations from the rest, and 0 leaves out none.
    weighting : {"auto", "equal", "efficient"}
        "efficient" weighs rows by their estimated inverse variance. "auto" does so, and clips errors that are
        heavy-tailed and symmetric, where that clearly helps; with a `family` or `refine=False` it is "equal".
    refine : bool or "auto"
        Whether a kernel fit finishes by solving the efficient score equations, which is more accurate than stopping
        at the criterion's minimum. "auto" refines unless `degree` is 0, which is then the published estimator.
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
        family: str = "auto",
        monotone: bool = False,
        kernel: str = "auto",
        degree: int | str = "auto",
        bandwidth: float | str | None = "auto",
        trim: float | str = "auto",
        weighting: str = "auto",
        refine: bool | str = "auto",
        normalize: str | int = "std",
        linear: Any = None,
        random_state: int | None = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.family = family
        self.monotone = monotone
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

    def _family(self) -> Family | None:
        require_choice("family", self.family, ("auto", *FAMILIES))
        return FAMILIES.get(self.family)

    def _options(self, schema: Schema) -> IndexOptions:
        require_choice("weighting", self.weighting, ("auto", "equal", "efficient"))
        options = super()._options(schema)
        # A named family has its own weights, and so has a published criterion, so that they give that very model.
        is_named = self.family != "auto" or (options.kernel is not None and not options.kernel.refine)
        return replace(options, weighting="equal" if self.weighting == "auto" and is_named else self.weighting)

    def _summarise(self) -> Summary:
        summary = self._summarise_as("Single index by semiparametric least squares", "sls")
        family = {"Family": self.family} if self.family != "auto" else {}
        return replace(summary, facts={**family, **summary.facts, "Weighting": self.result_.weighting})


class SingleIndexClassifier(Accuracy, SearchedIndex):
    """P(y = 1|x) = g(xᵀβ) with the link g unknown, by Klein and Spady's likelihood, for any two labels.

    The options are those of `SingleIndexRegressor`, less `family` and `weighting`, which the likelihood sets.
    The columns in `linear`, and any offset, add to the log-odds.
    """

    _response_kind = "binary"

    def __init__(
        self,
        *,
        monotone: bool = False,
        kernel: str = "auto",
        degree: int | str = "auto",
        bandwidth: float | str | None = "auto",
        trim: float | str = "auto",
        refine: bool | str = "auto",
        normalize: str | int = "std",
        linear: Any = None,
        random_state: int | None = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.monotone = monotone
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

    def decision_function(self, X: Any, *, offset: Any = None) -> Floats:
        """The log-odds of the second class, (m,)."""
        return self._fit.predictor(self._read_x(X), self._read_offset(X, offset))

    def predict_proba(self, X: Any, *, offset: Any = None) -> Floats:
        """The probabilities of the two classes, (m, 2), strictly between 0 and 1."""
        log_odds = self.decision_function(X, offset=offset)
        return Binomial().mean(np.column_stack([-log_odds, log_odds]))

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The more probable label, (m,). An incomplete row gets None."""
        log_odds = self.decision_function(X, offset=offset)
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


def dummy_columns(schema: Schema) -> tuple[tuple[int, ...], ...]:
    """The columns of each factor that has several dummies."""
    if (design := schema.design) is None:
        return ()
    terms = zip(design.terms, design.spans, strict=True)
    return tuple(
        tuple(span)
        for term, span in terms
        if len(span) > 1 and all(design.factors[f].categorical for f in term.factors)
    )


def _confusion(fit: IndexFit, rows: Rows) -> tuple[Floats]:
    cells = (2 * rows.y + (fit.predictor(rows.x, rows.offset) > 0)).astype(int)
    return (np.bincount(cells, rows.w, 4).reshape(2, 2).astype(np.float64),)


def _describe_link(outcome: Outcome) -> str:
    if outcome.options.kernel is not None:
        return f"{outcome.options.kernel.smoother.name}, bandwidth {outcome.record.bandwidth:.3g}"
    fitted, scale = outcome.fitted, outcome.fitted.weighting.family.scale
    shape = "straight" if fitted.predictor.is_straight else f"{'rising ' * fitted.monotone}spline"
    remark = (
        "no clear evidence of a curve"
        if fitted.predictor.is_straight
        else f"{fitted.link_freedom:.1f} degrees of freedom"
    )
    return shape + f" on the {scale} scale" * bool(scale) + f" ({remark})"


def _describe_weighting(outcome: Outcome, schema: Schema) -> str:
    weighting, used = outcome.fitted.weighting, []
    if isinstance(weighting.family, Poisson):
        used.append(f"variance as the mean to the power {weighting.family.power:.2g}")
    used += ["estimated inverse variances"] * bool(weighting.precision) + ["heavy tails clipped"] * weighting.is_clipped
    return ", ".join(used) or (
        "as given" if schema.weighted_by else "the family's" if weighting.family.scale else "equal"
    )
