"""What every fitted index offers, however its direction was found."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from indexspan.errors import InputError, require_choice, require_number
from indexspan.index.bands import Bands, link_bands, mean_limits
from indexspan.index.outcome import Outcome
from indexspan.index.record import IndexFit
from indexspan.index.rows import Rows
from indexspan.index.specification import linearity_test, single_index_test
from indexspan.index.training import Training
from indexspan.inference.bootstrap import bootstrap_table, draw_resamples
from indexspan.inference.effects import Effects
from indexspan.inference.estimates import Estimates, HypothesisTest
from indexspan.inference.wald import independent_restrictions, wald_test
from indexspan.inputs.cases import Case, Variables
from indexspan.inputs.hypotheses import read_hypothesis
from indexspan.inputs.sample import Sample, Schema
from indexspan.inputs.scenario import Scenario
from indexspan.inputs.ties import Ties
from indexspan.margins import Margins
from indexspan.models.single_index import report
from indexspan.models.single_index.panels import index_panels
from indexspan.models.single_index.report import IndexResult
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.parallel import serial_blas
from indexspan.present.effects import effects_reading, effects_table
from indexspan.present.panels import Panel
from indexspan.present.progress import track
from indexspan.present.summary import Summary
from indexspan.scoring import RSquared

Result = TypeVar("Result", bound=IndexResult)


class IndexModel(Margins[Result]):
    """A model of the mean through one index. Subclasses find the index, and keep the options annotated here."""

    normalize: str | int
    random_state: int | None
    n_jobs: int | None

    # What inference on the training rows starts from. Like them, it is not saved.
    _outcome: Outcome

    def _fit_sample(self, sample: Sample) -> Self:
        with serial_blas:
            return super()._fit_sample(sample)

    @property
    def _fit(self) -> IndexFit:
        self._require_fitted()
        return self.result_.fit

    @property
    def coef_(self) -> Floats:
        """The normalised coefficients, (p,), in the user's units: `X @ coef_` is the index. Linear columns hold 0."""
        return self._fit.coef

    @property
    def cov_(self) -> Floats:
        """The covariance of `coef_`, (p, p)."""
        in_index = np.isin(np.arange(len(self.coef_)), self._fit.index_columns)
        return self._fit.covariance * np.outer(in_index, in_index)

    @property
    def loss_(self) -> float:
        """The held-out mean squared error, or log loss for a binary response, from five folds.

        For a kernel link it is the leave-one-out criterion, which the direction has been fitted to.
        """
        return self._fit.loss

    def coef_table(self, level: float = 0.95) -> pd.DataFrame:
        """Each predictor's coefficient: `estimate`, `std_error`, `z`, `p_value`, `lower` and `upper`."""
        return report.coefficients(self._fit, self.schema_).to_frame(level)

    def predict_interval(self, X: Any, level: float = 0.95, *, kind: str = "mean", offset: Any = None) -> Floats:
        """Limits (m, 2) for the chance of the second class. They do not assume that the link is straight."""
        require_number("level", level, 0, 1)
        require_choice("kind", kind, ["mean"])
        x, offsets = self._read_x(X), self._read_offset(X, offset)
        return mean_limits(self._fit, self.result_.bands if self._sample is None else self._bands(), x, offsets, level)

    def link_table(self, level: float = 0.95) -> pd.DataFrame:
        """The `link` and its `derivative` at 101 values of the `index`, with any linear columns at their means.

        `lower` and `upper` are pointwise limits, and `band_lower` and `band_upper` hold for the whole curve at
        once. The derivative's limits and `std_error` have the prefix `derivative_`.
        """
        return report.link_table(self._bands(), level).to_frame().reset_index(drop=True)

    def wald_test(self, hypothesis: Any, value: Any = 0.0) -> HypothesisTest:
        """Test linear restrictions on the coefficients of `coef_table`.

        Parameters
        ----------
        hypothesis : str, list or array of shape (k, p)
            Predictors whose coefficients all equal `value`, by name or position; equations such as
            `"bmi = 2 * bp, age = 0"`; or a matrix R, for R @ coefficients = `value`.
        value : float or array of shape (k,)
        """
        fit, (restrictions, values, null) = self._fit, read_hypothesis(hypothesis, value, self.schema_)
        units = 1 / np.where(fit.scales > 0, fit.scales, 1)
        rows = independent_restrictions(restrictions, values, units)[0] * units
        fixed = fit.fixed * units / np.linalg.norm(fit.fixed * units)
        if np.linalg.norm(fixed - fixed @ rows.T @ rows) < 1e-8:
            return HypothesisTest(
                null, reason="the normalisation fixes the scale of the index, so that cannot be tested"
            )
        estimates = report.coefficients(fit, self.schema_)
        return wald_test(estimates, fit.covariance, restrictions, values, null, self.schema_.n_clusters)

    def test_linearity(self) -> HypothesisTest:
        """Test the linear model, or the family's, against the index. A small p-value says that the link is needed."""
        self._require_fitted()
        return self.result_.linearity or linearity_test(self._training("the test of linearity"))

    def test_single_index(self) -> HypothesisTest:
        """Test the index against a general mean. A small p-value says that one index is not enough."""
        self._require_fitted()
        return self.result_.single_index or single_index_test(self._training("the test"), self.random_state)

    def bootstrap(self, n_resamples: int = 400, level: float = 0.95, *, effects: bool = False) -> pd.DataFrame:
        """The table of `coef_table`, with standard errors and percentile limits from a weighted bootstrap.

        Each resample gives each row, or each cluster, a random exponential weight, and refits the coefficients with
        the link as smooth as it was. The work goes through joblib, so any of its back ends can take it.
        With `effects`, it is the table of `marginal_effects`.
        """
        require_number("level", level, 0, 1)
        sample = self._training_sample("the bootstrap")
        units = np.arange(len(sample.y)) if sample.clusters is None else sample.clusters
        if effects:
            return self._bootstrap_effects(units, n_resamples, level)
        draws = draw_resamples(self._resampler(), units, n_resamples, self.random_state, self.n_jobs, track)
        if self._outcome.kernel is not None:
            # Resamples stay near the noise that a kernel fit has followed, so they too are widened by the gap.
            draws += np.outer((-1) ** np.arange(n_resamples), self._outcome.kernel.gap)
        return bootstrap_table(report.coefficients(self._fit, self.schema_), draws, level)

    @serial_blas
    def _bootstrap_effects(self, units: Ints, n_resamples: int, level: float) -> pd.DataFrame:
        training, rows = self._training("the bootstrap"), Variables(self._training_sample("the bootstrap"))
        effects, (_, case) = self._effects(), next(rows.cases(rows.moves()))
        is_given = self._training_with_influence("the bootstrap").given_influence is not None
        refit = partial(training.resample_case, case, self._resampler() if is_given else None)
        draws = draw_resamples(refit, units, n_resamples, self.random_state, self.n_jobs, track)
        centre = training.averages(case, training.fitted.predictor)
        # The resamples are of the spline, so they are widened by its gap to a kernel link.
        gaps = (draws - centre) / np.sqrt(training.spare) + np.outer(
            (-1) ** np.arange(n_resamples), effects.estimate - centre
        )
        return bootstrap_table(effects, effects.estimate + gaps, level).assign(step=effects.steps)

    def summary(self, *, effects: bool = False, tests: bool = False) -> Summary:
        """The fit's tables and a plain reading of them, with the marginal effects and the two tests if asked."""
        summary = super().summary()
        result, schema = self.result_, self.schema_
        # One account of the variables, so that the tests of two tables cannot seem to contradict each other.
        if effects:
            estimates = self._effects()
            summary = replace(summary, tables=[*summary.tables, effects_table(estimates, report.effects_notes(result))])
            account = effects_reading(estimates, report.outcome(schema))
        else:
            account = report.variables_reading(result, schema, self._ties())
        summary = replace(summary, reading=[*summary.reading[:1], *account, *summary.reading[1:]])
        if tests:
            linearity, single_index = self.test_linearity(), self.test_single_index()
            simple = report.simple_model(self._fit, self.schema_, getattr(self, "family", "auto"))
            table = report.tests_table([(simple, linearity), ("single index", single_index)])
            reading = report.tests_reading(linearity, single_index, simple)
            tables = [*summary.tables, table] if table.labels else summary.tables
            summary = replace(summary, tables=tables, reading=[*summary.reading, *reading])
        return summary

    def _report_summary(self, **parts: bool) -> Summary:
        self._require_fitted()
        is_known = self._sample is not None or self.result_.effects is not None
        return self.summary(**{"effects": is_known, "tests": is_known, **parts})

    def _normalize_rule(self, schema: Schema) -> str | int:
        """The option `normalize` as "std", "unit" or a column's position."""
        if isinstance(self.normalize, str) and self.normalize in ("std", "unit"):
            return self.normalize
        positions = schema.positions(self.normalize, 'normalize ("std", "unit" or a column)')
        if len(positions) != 1:
            raise InputError(f"normalize needs one column, but {self.normalize!r} stands for {len(positions)}")
        return positions[0]

    def _training(self, purpose: str) -> Training:
        sample = self._training_sample(purpose)
        rows = Rows.of(sample.x, sample.y, sample.weights, sample.clusters, sample.offset)
        return Training(self._outcome, rows, self.n_jobs)

    def _training_with_influence(self, purpose: str) -> Training:
        """Overridden where the engine did not find the direction."""
        return self._training(purpose)

    def _resampler(self) -> Callable[[Floats], Floats]:
        """A picklable function from multipliers of the rows' weights, (n,), to `coef + linear_coef`, refitted."""
        return self._training("the bootstrap").resample

    def _measure(self, cases: Iterable[Case]) -> Iterable[Estimates]:
        return map(self._training_with_influence("a marginal effect").measure, cases)

    def _effects(self) -> Effects:
        self._require_fitted()
        return self.result_.effects or super()._effects()

    def _ties(self) -> tuple[tuple[str, ...], ...]:
        if self._sample is not None:
            return Ties.of(Scenario.of(self._sample)).groups
        return self.result_.effects.ties if self.result_.effects else ()

    def _mean_bounds(self) -> tuple[float, float]:
        return self._fit.link.bounds

    def _bands(self) -> Bands:
        self._require_fitted()
        return self.result_.bands or link_bands(self._training("the link's band"))

    def _panels(self, sample: Sample | None) -> dict[str, Panel]:
        result = self.result_
        if self._sample is not None:
            result = replace(result, effects=self._effects(), bands=self._bands())
        return index_panels(result, self.schema_, sample)

    def _result_to_save(self) -> Result:
        if self._sample is None:
            return self.result_
        linearity, single_index = self.test_linearity(), self.test_single_index()
        return replace(
            self.result_, effects=self._effects(), bands=self._bands(), linearity=linearity, single_index=single_index
        )


class IndexRegressor(RSquared, IndexModel[Result]):
    """An index model of a numeric response."""

    _response_kind = "numeric"

    def predict(self, X: Any, *, offset: Any = None) -> Floats:
        """The fitted mean, (m,), within the response's range. Beyond the data it follows the trend.

        `offset` is needed if the fit's was given as values.
        """
        return self._fit.mean(self._read_x(X), self._read_offset(X, offset))

    def predict_interval(self, X: Any, level: float = 0.95, *, kind: str = "response", offset: Any = None) -> Floats:
        """Limits (m, 2) for a new "response", from the errors' own shape and spread, or for its "mean".

        Those for the mean do not assume that the link is straight.
        """
        require_number("level", level, 0, 1)
        require_choice("kind", kind, ["response", "mean"])
        if kind == "mean":
            return super().predict_interval(X, level, offset=offset)
        return self._fit.prediction_limits(self._read_x(X), self._read_offset(X, offset), level)
