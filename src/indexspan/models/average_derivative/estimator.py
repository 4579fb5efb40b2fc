"""Powell, Stock and Stoker's average derivatives as a scikit-learn estimator."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from indexspan.errors import InputError, require_choice, require_number, require_seed
from indexspan.index.estimation import fit_around
from indexspan.index.normalisation import Normalisation
from indexspan.index.options import IndexOptions
from indexspan.index.preparation import Prepared, prepare
from indexspan.index.recording import Slopes
from indexspan.index.rows import Rows, in_blocks
from indexspan.index.training import Training
from indexspan.inputs.sample import Sample, Schema
from indexspan.models.average_derivative import report
from indexspan.models.average_derivative.estimation import Differentiator
from indexspan.models.average_derivative.held_out import cross_validated
from indexspan.models.average_derivative.path import BandwidthPath, trace_path
from indexspan.models.average_derivative.report import DerivativeResult
from indexspan.models.average_derivative.resampling import Resampler
from indexspan.models.average_derivative.result import DerivativeSettings
from indexspan.models.single_index.estimators import SingleIndexRegressor, dummy_columns
from indexspan.models.single_index.identification import index_warnings
from indexspan.models.single_index.model import IndexRegressor
from indexspan.numerics.arrays import Floats
from indexspan.numerics.parallel import count_workers
from indexspan.present.summary import Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ORDERS = {"auto": None, "gaussian": 2, "gaussian4": 4, "gaussian6": 6}
_RULES = ("auto", "powell-stoker", "cv")
_TRIM = 0.05


class AverageDerivativeRegressor(IndexRegressor[DerivativeResult]):
    """E(y|x) = g(xᵀβ) with the link g unknown, from the average derivative δ = E[f(x) ∇E(y|x)], a multiple of β.

    There is no search, so there are no local minima; but a link that is symmetric has δ = 0 and hides β.

    Parameters
    ----------
    kernel : {"auto", "gaussian", "gaussian4", "gaussian6"}
        A Gaussian product kernel of order 2, 4 or 6. "auto" is order 2, except that `bandwidth="auto"` estimates the
        density-weighted δ with order 4 when there are at most eight continuous predictors.
    bandwidth : {"auto", "powell-stoker", "cv"}, float or array of shape (p,)
        Numbers are in the units of X. "auto" whitens the predictors, chooses one bandwidth for an accurate
        direction and a smaller one for δ's intervals, and takes the smoothing bias out of the direction of the
        instrumental-variable slope. "powell-stoker" is that plug-in rule, on whitened predictors.
        "cv" is the cross-validated bandwidth of semiparametric least squares, for coefficients of unit length.
    bandwidth_offset : float
        Added to the bandwidth that "cv" finds, in the units of X.
    weighting : {"density", "equal"}
        Weigh the derivative by the density f, or take Härdle and Stoker's plain average slope E[∇E(y|x)].
    trim : float or "auto"
        The share of rows, those of lowest density, that the plain average slope leaves out. "auto" is 0.05.
    rescale : {"iv", "density"}
        `slope_`, and so `coef_`, is the instrumental-variable slope, or δ̂ over the mean weight Ê f(x).
    cov_type : {"small-bandwidth", "classical"}
        Cattaneo, Crump and Jansson's variance, or Powell, Stock and Stoker's, which is too large at small bandwidths.
    discrete : "auto", None, or a list of names or positions
        The columns whose values define cells. "auto" takes the two-valued ones, and those with up to six values
        if the cells stay large.
    normalize : "std", "unit", or a column's name or position
        Scale the index to unit standard deviation, the coefficients to unit length, or that coefficient to 1.
    max_pairs : number, "auto" or None
        The most pairs of rows to visit in one pass; beyond it, pairs are subsampled. "auto" uses them all up to
        14,000 rows, or 100,000 with a bandwidth in the units of X, and at least 256 a row. None always uses all.
    random_state : int or None
        The seed of any subsample of pairs, the test of the single index and the bootstrap.
    n_jobs : int or None
        The number of threads; -1 uses every core. The results do not depend on it.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((2000, 2))
    >>> y = np.tanh(X @ [0.8, -0.6]) + 0.1 * rng.standard_normal(2000)
    >>> AverageDerivativeRegressor(normalize="unit").fit(X, y).coef_.round(1)
    array([ 0.8, -0.6])
    """

    _most_predictors = 200

    def __init__(
        self,
        *,
        kernel: str = "auto",
        bandwidth: Any = "auto",
        bandwidth_offset: float = 0.0,
        weighting: str = "density",
        trim: float | str = "auto",
        rescale: str = "iv",
        cov_type: str = "small-bandwidth",
        discrete: Any = "auto",
        normalize: str | int = "std",
        max_pairs: float | str | None = "auto",
        random_state: int | None = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.bandwidth_offset = bandwidth_offset
        self.weighting = weighting
        self.trim = trim
        self.rescale = rescale
        self.cov_type = cov_type
        self.discrete = discrete
        self.normalize = normalize
        self.max_pairs = max_pairs
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def _result(self) -> DerivativeResult:
        self._require_fitted()
        return self.result_

    @property
    def delta_(self) -> Floats:
        """δ̂, (p,). A discrete predictor's entry is the same multiple of its coefficient as the others are."""
        return self._result.derivatives.delta.value

    @property
    def delta_cov_(self) -> Floats:
        """The covariance of `delta_`, (p, p)."""
        return self._result.derivatives.delta.covariance

    @property
    def slope_(self) -> Floats:
        """The average slope, (p,), in units of y for one unit of each predictor, rescaled as `rescale` says."""
        return self._result.slope.value

    @property
    def slope_cov_(self) -> Floats:
        """The covariance of `slope_`, (p, p)."""
        return self._result.slope.covariance

    @property
    def mean_density_(self) -> float:
        """Ê f(x) at δ's bandwidth, or NaN for the plain average slope."""
        return self._result.derivatives.mean_density

    @property
    def bandwidth_(self) -> Floats:
        """The kernel's width along each predictor, (p,), for `slope_` and `coef_`. It is 0 for a discrete one."""
        return self._result.in_units(self._result.derivatives.bandwidth)

    @property
    def delta_bandwidth_(self) -> Floats:
        """The same for `delta_`."""
        return self._result.in_units(self._result.derivatives.delta_bandwidth)

    def delta_table(self, level: float = 0.95) -> pd.DataFrame:
        """δ̂, in the columns of `coef_table`."""
        return report.delta_table(self._result, self.schema_, level).to_frame()

    def bandwidth_path(self, bandwidths: Any = None) -> pd.DataFrame:
        """The estimates at a range of bandwidths, with a row for each `bandwidth` and `predictor`.

        Parameters
        ----------
        bandwidths : array, optional
            In standard deviations; the column `width` has them in each predictor's units. The kernels keep the
            fit's shape and orders, and an automatic fit's slopes are corrected for bias at each. The default runs
            from 4 down to where noise swamps the slope.

        Returns
        -------
        DataFrame
            `coef`, `slope` (instrumental variables), `density_slope` (δ̂/Ê f) and `delta`, each with a column
            ending in `_std_error`, and `shrinkage`: the share of a linear slope that `density_slope` keeps.
        """
        return self._path(bandwidths).to_frame()

    def plot_bandwidth_path(self, bandwidths: Any = None) -> "Figure":
        """Draw the coefficients, the rescaled δ̂, its shrinkage and the standard errors of `bandwidth_path`."""
        from indexspan.present.plots import draw

        return draw(self._path(bandwidths).panels())

    def _estimate(self, sample: Sample) -> DerivativeResult:
        schema = sample.schema
        if schema.n_clusters == 1:
            raise InputError("all the rows are in one cluster, so no standard error can be estimated")
        options = IndexOptions(
            normalize=self._normalize_rule(schema), levels=dummy_columns(schema), clustered=schema.n_clusters > 0
        )
        settings = self._settings(schema)
        rule = self.bandwidth if isinstance(self.bandwidth, str) else "given"
        if rule == "cv":
            settings = replace(settings, bandwidth=self._cross_validated(sample, settings))
        differentiator, prepared = self._differentiator(sample, settings)
        if isinstance(options.normalize, int) and options.normalize in prepared.whitening.omitted:
            name = schema.predictors[options.normalize]
            raise InputError(f"normalize names {name!r}, which is constant or follows from the others")
        derivatives, index = differentiator.solve()
        slope = derivatives.slope if settings.instrumental else derivatives.density_slope
        # A slope of exactly zero has no direction; any will do, and the summary says that it is not identified.
        beta = slope.value if slope.value.any() else prepared.whitening.parts[0].sum(axis=1)
        slopes = Slopes(beta, 0 * beta, index.covariance, index.n_units)
        raw = in_blocks(sample.x, sample.y, sample.weights, sample.clusters, self.n_jobs)
        drawn = differentiator.first_rows(len(index.left_out))
        outcome = cross_validated(fit_around(raw, prepared, slopes, options), prepared, raw, drawn, index.left_out)
        self._outcome = outcome
        return DerivativeResult(
            fit=outcome.record,
            warnings=report.warnings(derivatives, outcome.record, settings, schema)
            + index_warnings(outcome, prepared, schema),
            n_trimmed=outcome.n_trimmed,
            trimmed_ends=False,
            settings=settings,
            rule=rule,
            derivatives=derivatives,
        )

    def _settings(self, schema: Schema) -> DerivativeSettings:
        require_choice("kernel", self.kernel, _ORDERS)
        require_choice("weighting", self.weighting, ("density", "equal"))
        require_choice("rescale", self.rescale, ("iv", "density"))
        require_choice("cov_type", self.cov_type, ("small-bandwidth", "classical"))
        count_workers(self.n_jobs)
        require_seed(self.random_state)
        if not _is(self.max_pairs, "auto") and self.max_pairs is not None:
            require_number("max_pairs", self.max_pairs, 0)
        listed = () if self.discrete is None else self.discrete
        return DerivativeSettings(
            order=_ORDERS[self.kernel],
            bandwidth=self._read_bandwidth(),
            trim=self._read_trim(),
            instrumental=self.rescale == "iv",
            small_bandwidth=self.cov_type == "small-bandwidth",
            discrete=None if _is(listed, "auto") else tuple(schema.positions(listed, "discrete")),
            max_pairs=None if _is(self.max_pairs, "auto") else float(self.max_pairs or math.inf),
            seed=self.random_state,
        )

    def _read_bandwidth(self) -> str | Floats:
        require_number("bandwidth_offset", self.bandwidth_offset, -math.inf)
        if self.bandwidth_offset and not _is(self.bandwidth, "cv"):
            raise InputError("bandwidth_offset is added to the cross-validated bandwidth, so it needs bandwidth='cv'")
        if isinstance(self.bandwidth, str) and self.bandwidth in _RULES:
            return self.bandwidth
        return _positive_numbers(self.bandwidth, f"bandwidth must be one of {', '.join(map(repr, _RULES))}, or")

    def _read_trim(self) -> float | None:
        if _is(self.trim, "auto"):
            return _TRIM if self.weighting == "equal" else None
        if isinstance(self.trim, Real) and self.trim == 0:
            return 0.0 if self.weighting == "equal" else None
        if self.weighting == "density":
            raise InputError("density weighting needs no trimming; trim applies to weighting='equal'")
        require_number("trim", self.trim, 0, 0.5)
        return float(self.trim)

    def _cross_validated(self, sample: Sample, settings: DerivativeSettings) -> Floats:
        least_squares = SingleIndexRegressor(
            kernel="gaussian" if settings.order in (None, 2) else "gaussian4",
            degree=0,
            weighting="equal",
            trim=0,
            normalize="unit",
            random_state=self.random_state,
            n_jobs=self.n_jobs,
        )
        found = least_squares._fit_sample(sample).bandwidth_
        if found + self.bandwidth_offset <= 0:
            raise InputError(
                f"bandwidth_offset must be above {-found:.3g}, as the cross-validated bandwidth is {found:.3g}"
            )
        return np.array([found + self.bandwidth_offset])

    def _differentiator(self, sample: Sample, settings: DerivativeSettings) -> tuple[Differentiator, Prepared]:
        names, clustered = sample.schema.predictors, sample.clusters is not None
        prepared = prepare(in_blocks(sample.x, sample.y, sample.weights, sample.clusters, self.n_jobs), names)
        rows = Rows.of(sample.x, sample.y, sample.weights, sample.clusters)
        return Differentiator(rows, clustered, prepared, names, settings, self.n_jobs), prepared

    def _fitted_differentiator(self, purpose: str) -> Differentiator:
        return self._differentiator(self._training_sample(purpose), self._result.settings)[0]

    def _path(self, bandwidths: Any) -> BandwidthPath:
        listed = None if bandwidths is None else _positive_numbers(bandwidths, "bandwidths must be")
        return trace_path(
            self._fitted_differentiator("the bandwidth path"),
            self._result,
            self._outcome.normalisation,
            self.schema_,
            listed,
        )

    def _training_with_influence(self, purpose: str) -> Training:
        training, derivatives = self._training(purpose), self.result_.derivatives
        influence = self._fitted_differentiator(purpose).influence(derivatives.bandwidth, derivatives.order)
        normalisation = self._outcome.normalisation
        sign = np.sign(self.coef_ @ self.slope_ * normalisation.scale(self.slope_))
        return replace(training, given_influence=sign * influence @ normalisation.jacobian(self.slope_).T)

    def _resampler(self) -> Callable[[Floats], Floats]:
        derivatives, normalisation = self.result_.derivatives, self._outcome.normalisation
        resampler = Resampler(self._fitted_differentiator("the bootstrap"), derivatives.bandwidth, derivatives.order)
        sign = float(np.sign(self.coef_ @ self.slope_ * normalisation.scale(self.slope_)))
        return partial(_normalised, resampler, normalisation, sign, self._outcome.looseness)

    def _summarise(self) -> Summary:
        return report.summarise(self.result_, self.schema_)


def _is(option: object, word: str) -> bool:
    return isinstance(option, str) and option == word


def _positive_numbers(values: Any, demand: str) -> Floats:
    """One or more finite numbers. Zeros pass beside positive ones, as `bandwidth_` has them for discrete columns."""
    try:
        numbers = np.atleast_1d(np.asarray(values))
    except ValueError:
        numbers = np.array([])
    if (
        numbers.dtype.kind not in "iuf"
        or numbers.ndim != 1
        or not (np.all(np.isfinite(numbers) & (numbers >= 0)) and numbers.any())
    ):
        raise InputError(f"{demand} one or more numbers above 0, not {' '.join(repr(values).split())}")
    return numbers.astype(float)


def _normalised(
    resampler: Resampler, normalisation: Normalisation, sign: float, looseness: float, multipliers: Floats
) -> Floats:
    slope, growth = resampler(multipliers)
    return normalisation.apply(slope, sign) * (1 + looseness * (growth - 1))
