"""What every estimator shares: it checks, calls and stores."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from indexspan.errors import InputError, quote_names, require_choice
from indexspan.inputs.arrays import read_complete_rows, read_new_rows, read_offset, read_sample, read_x
from indexspan.inputs.limits import MAX_COLUMNS
from indexspan.inputs.partitions import delayed_from_arrays, is_dask
from indexspan.inputs.responses import read_y
from indexspan.inputs.sample import ResponseKind, Sample, Schema
from indexspan.numerics.arrays import Floats
from indexspan.present.panels import Panel
from indexspan.present.summary import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Result = TypeVar("Result")


class Estimator(BaseEstimator, ABC, Generic[Result]):
    """A fitted model is its options, `schema_` and `result_`; the other fitted attributes are views of them.

    `result_` is a frozen dataclass of arrays, numbers, text, tuples and further such dataclasses, so that one
    routine saves any estimator. It never holds training rows: those stay in memory only, in `_sample`.
    """

    _response_kind: ClassVar[ResponseKind]
    # Checked before a formula's or a frame's matrix is built.
    _most_predictors = MAX_COLUMNS
    _takes_offset = False
    # Without this, each row is repeated by its frequency before the estimator sees it.
    _takes_frequencies = False
    # With this, a row that has any of its responses is kept, with NaN for the others.
    _takes_missing_responses = False

    schema_: Schema
    result_: Result
    _sample: Sample | None

    @abstractmethod
    def _estimate(self, sample: Sample) -> Result:
        """Check the options and do the mathematics."""

    @abstractmethod
    def _summarise(self) -> Summary:
        """The summary, less the facts and records that `summary` adds for every model."""

    @abstractmethod
    def _panels(self, sample: Sample | None) -> dict[str, Panel]:
        """The plots by name, leaving out those that need rows when there are none."""

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        clusters: Any = None,
        offset: Any = None,
        frequencies: Any = None,
    ) -> Self:
        """Fit the model. If the fit fails, an earlier one is kept.

        Parameters
        ----------
        X : array or pandas, polars or pyarrow frame of shape (n, p)
            Complete predictors, with no intercept. A frame's text, categorical and boolean columns become dummies.
        y : array, series or frame of shape (n,) or (n, r)
        sample_weight : array of shape (n,), optional
            Rows of weight zero are left out.
        clusters : array of shape (n,), optional
            Labels of the groups within which errors may be correlated.
        offset : array of shape (n,), optional
            A known term on the family's scale, such as the logarithm of an exposure.
        frequencies : array of shape (n,), optional
            Whole counts of repeated rows.
        """
        if offset is not None:
            self._require_offset()
        if any(map(is_dask, (X, y, sample_weight, offset, frequencies))):
            beside = _given(weights=sample_weight, clusters=clusters, offset=offset, frequencies=frequencies)
            return self._fit_parts(
                delayed_from_arrays(X, y, beside, self._response_kind, self._takes_missing_responses)
            )
        return self._fit_sample(
            self._read_sample(X, y, sample_weight, clusters, offset=offset, frequencies=frequencies)
        )

    def _fit_sample(self, sample: Sample) -> Self:
        """Fit to rows that are already checked and encoded, as they are from a formula."""
        if sample.offset is not None:
            self._require_offset()
        self._require_width(sample.schema)
        sample = self._as_taken(sample)
        if len(sample.x) < 2:
            raise InputError(f"a fit needs more rows than the {len(sample.x)} sample given")
        if self._takes_missing_responses and (unseen := np.isnan(sample.y).all(axis=0)).any():
            name = sample.schema.responses[int(unseen.argmax())]
            raise InputError(f"the response {name!r} is missing in every row that is used")
        n_clusters = 0 if sample.clusters is None else int(sample.clusters.max()) + 1
        sample = replace(sample, schema=replace(sample.schema, n_rows=sample.n_rows, n_clusters=n_clusters))
        return self._store(self._estimate(sample), sample.schema, sample)

    def _fit_delayed(self, samples: Sequence[Any]) -> Self:
        """Fit to Dask `Delayed` objects that each give one partition's `Sample`, which may have no rows."""
        raise InputError(f"{type(self).__name__} needs its rows in memory; call compute() on the Dask collection")

    @property
    def n_features_in_(self) -> int:
        """The number of columns that `predict` needs."""
        self._require_fitted()
        return len(self.schema_.variables)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the columns that `predict` needs, after a fit to named columns."""
        self._require_fitted()
        if not self.schema_.by_name:
            raise AttributeError("feature_names_in_ exists only after a fit to named columns")
        return np.array(self.schema_.variables, dtype=object)

    def summary(self) -> Summary:
        """The fit's tables and a plain reading of them, for the terminal, a notebook, LaTeX, Markdown or JSON."""
        self._require_fitted()
        own, schema = self._summarise(), self.schema_
        record = {"n_rows": schema.n_rows, "n_dropped": schema.n_dropped}
        described = {"formula": schema.formula, "n_clusters": schema.n_clusters}
        return replace(
            own,
            facts={**_describe_data(schema), **own.facts},
            record={**own.record, **record, **{key: value for key, value in described.items() if value}},
        )

    def _report_summary(self, **parts: bool) -> Summary:
        """The summary that a report shows. `parts` override what the model would put in it."""
        return self.summary(**parts)

    def panels(self, X: Any = None, y: Any = None, *, offset: Any = None) -> dict[str, Panel]:
        """The numbers behind each plot, by the plot's name. The arguments are as in `plot`."""
        self._require_fitted()
        return self._panels(self._sample if X is None and y is None else self._read_complete_rows(X, y, offset))

    def plot(
        self, kind: str | None = None, *, X: Any = None, y: Any = None, offset: Any = None, ax: "Axes | None" = None
    ) -> "Figure":
        """Draw one of the model's plots, or all of them.

        Parameters
        ----------
        kind : str, optional
            One of the keys of `panels()`.
        X, y : optional
            Rows to show in place of the training rows, which a loaded model does not have. After a fit to a
            formula, a frame that holds the responses too is enough for `X`.
        offset : array, optional
            The offset of those rows, if the fit's was given as values.
        ax : matplotlib.axes.Axes, optional
            Where to draw the one plot that `kind` names.
        """
        from indexspan.present.plots import draw

        panels = self.panels(X, y, offset=offset)
        if kind is None:
            return draw(list(panels.values()), ax)
        if kind not in panels and self._sample is None and X is None:
            raise InputError(f"without its training rows this model has only {quote_names(panels)}; give X and y")
        require_choice("kind", kind, list(panels))
        return draw([panels[kind]], ax)

    def _training_sample(self, purpose: str) -> Sample:
        """The rows of the fit, checked and encoded. `purpose` is named in the error if they were not kept."""
        self._require_fitted()
        if self._sample is None:
            raise InputError(f"{purpose} needs the training rows, which a loaded or streamed model does not keep")
        return self._sample

    def _saved_state(self) -> tuple[Schema, Result]:
        """All that the model needs, beside its options, to predict and summarise. It holds no training rows."""
        self._require_fitted()
        return self.schema_, self._result_to_save()

    def _restore_state(self, schema: Schema, result: Result) -> Self:
        """Become the fitted model whose `saved_state` this was."""
        return self._store(result, schema, None)

    def __sklearn_is_fitted__(self) -> bool:
        return "schema_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.target_tags.multi_output = self._response_kind == "multiple"
        return tags

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet; call fit first")

    def _store(self, result: Result, schema: Schema, sample: Sample | None) -> Self:
        self.result_, self.schema_, self._sample = result, schema, sample
        return self

    def _require_offset(self) -> None:
        if not self._takes_offset:
            raise InputError(f"{type(self).__name__} takes no offset; subtract it from the response, or use 'sls'")

    def _require_width(self, schema: Schema) -> None:
        if (width := len(schema.predictors)) > self._most_predictors:
            raise InputError(f"{type(self).__name__} takes at most {self._most_predictors:,} predictors, not {width:,}")

    def _as_taken(self, sample: Sample) -> Sample:
        return sample if self._takes_frequencies else sample.repeated()

    def _fit_parts(self, samples: Sequence[Any]) -> Self:
        return self._fit_delayed(samples if self._takes_frequencies else [sample.repeated() for sample in samples])

    def _read_sample(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        clusters: Any,
        schema: Schema | None = None,
        *,
        offset: Any = None,
        frequencies: Any = None,
    ) -> Sample:
        """Check a fit's arguments. With the `schema` of earlier rows, encode these in the same way."""
        beside = _given(weights=sample_weight, clusters=clusters, offset=offset, frequencies=frequencies)
        name, keeps_missing = type(self).__name__, self._takes_missing_responses
        sample = read_sample(X, y, beside, self._response_kind, schema, name, keeps_missing, self._require_width)
        return self._as_taken(sample)

    def _read_offset(self, X: Any, offset: Any = None) -> Floats | None:
        """The offset of new rows: from X where the fit's came from columns, and else from the argument."""
        self._require_fitted()
        return read_offset(X, offset, self.schema_, type(self).__name__)

    def _read_x(self, X: Any) -> Floats:
        """New predictors as an (m, p) matrix, encoded like the training rows. Incomplete rows hold NaN."""
        self._require_fitted()
        return read_x(X, self.schema_, type(self).__name__)

    def _read_y(self, y: Any) -> Floats:
        """New responses, shaped and encoded like `Sample.y`. Incomplete rows hold NaN."""
        self._require_fitted()
        return read_y(y, self.schema_, self._response_kind)

    def _read_complete_rows(self, X: Any, y: Any, offset: Any = None) -> Sample:
        X, values, _ = self._read_pairs(X, y)
        return read_complete_rows(X, values, offset, self.schema_, type(self).__name__, self._takes_missing_responses)

    def _read_pairs(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[Any, Floats, Floats | None]:
        self._require_fitted()
        if X is None or (y is None and not self.schema_.formula):
            raise InputError("give both X and y, or neither")
        return read_new_rows(X, X if y is None else y, sample_weight, self.schema_, self._response_kind)

    def _result_to_save(self) -> Result:
        """`result_`, with anything added that is computed on demand and that a saved model should keep."""
        return self.result_


def _given(**columns: Any) -> dict[str, Any]:
    return {option: values for option, values in columns.items() if values is not None}


def _describe_data(schema: Schema) -> dict[str, str]:
    unused = {"incomplete dropped": schema.n_dropped, "of weight zero left out": schema.n_weightless}
    remark = ", ".join(f"{count:,} {what}" for what, count in unused.items() if count)
    rows = f"{schema.n_rows:,}" + f" ({remark})" * bool(remark)
    first, *others = schema.responses
    responses = ", ".join(schema.responses) if len(others) < 8 else f"{first}, …, {others[-1]} ({len(others) + 1})"
    if schema.classes:
        responses += f" ({schema.classes[1]} against {schema.classes[0]})"
    clusters = f"{schema.n_clusters:,}" + f" ({schema.clustered_by})" * bool(schema.clustered_by)
    facts = {
        "Formula": schema.formula,
        "Responses" if others else "Response": responses,
        "Subjects" if schema.occasions else "Rows": rows,
        "Occasions": f"{len(schema.occasions):,} ({schema.occasion_by} within {schema.subject_by})"
        * bool(schema.occasions),
        "Offset": schema.offset_by,
        "Weights": schema.weighted_by,
        "Frequencies": schema.counted_by,
        "Clusters": clusters if schema.n_clusters else "",
    }
    return {label: text for label, text in facts.items() if text}
