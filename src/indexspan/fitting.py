"""`indexspan.fit`: from a formula and a frame or a file to a fitted estimator."""

import logging
import os
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from indexspan.errors import InputError, quote_names, require_choice
from indexspan.estimator import Estimator
from indexspan.inputs.design import Factor
from indexspan.inputs.expressions import Variable
from indexspan.inputs.files import describe_path, open_data
from indexspan.inputs.formula import mentioned_names, parse_formula
from indexspan.inputs.frames import is_frame, table_of
from indexspan.inputs.long import read_long
from indexspan.inputs.names import Header, suggest
from indexspan.inputs.options import FileOptions
from indexspan.inputs.partitions import delayed_from_formula, is_dask
from indexspan.inputs.plan import mentioning_lost_rows, read_parts, read_table
from indexspan.inputs.request import Request
from indexspan.inputs.sample import ResponseKind, Sample, Schema
from indexspan.inputs.slips import BINOMIAL_ADVICE
from indexspan.inputs.source import Parts, Source
from indexspan.inputs.table import Table
from indexspan.methods import METHODS, estimator_class
from indexspan.present.progress import track

# Response reduction takes a file in parts once its columns hold more cells than this.
CELLS_IN_MEMORY = 8_000_000

_BESIDE = ("weights", "clusters", "offset", "frequencies", "subject", "occasion")
_FLAG_NAMES = {"seed": "random_state", "jobs": "n_jobs"}

_log = logging.getLogger("indexspan")


def fit(
    formula: str,
    data: Any,
    method: str | None = None,
    *,
    weights: Any = None,
    sample_weight: Any = None,
    variance: Any = None,
    clusters: Any = None,
    offset: Any = None,
    frequencies: Any = None,
    subject: str | None = None,
    occasion: str | None = None,
    **options: Any,
) -> Any:
    """Fit a formula to a data frame or a file. Incomplete rows are dropped and counted.

    Parameters
    ----------
    formula : str
        For example "log(wage) ~ educ + exper + exper^2 + C(region)", or "week1..week9 ~ ." for several responses.
    data : pandas, polars, pyarrow or Dask frame, mapping of columns, or path
        A file may be CSV or TSV (also gzipped), xlsx, Parquet, Stata or SPSS.
    method : str, optional
        "sls", "klein-spady" or "wade" for one response; "adaptive", "psrr", "prr", "pfrr", "upfrr", "yoo-cook",
        "envelope" or "reduced-index" for several. The default is "adaptive" for several responses or long data,
        "klein-spady" for one with two values and no `family`, and otherwise "sls".
    weights, sample_weight : str or array of shape (n,), optional
        Two names for the rows' weights: a column's name, or the values.
    variance : str or array of shape (n,), optional
        For "sls": each row's error variance, up to a common factor. It is the same as weights of 1 / variance.
    clusters : str or array of shape (n,), optional
        The groups within which errors may be correlated.
    offset : str or array of shape (n,), optional
        A known term on the family's scale. It adds to any `offset(...)` terms of the formula.
    frequencies : str or array of shape (n,), optional
        Whole counts of repeated rows.
    subject, occasion : str, optional
        For long data, the columns that say whose visit a row is, and which. Each occasion becomes a response.
    **options
        The estimator's own options; the terms in `linear` and `adjust` join the formula if it lacks them. For a
        file, also `encoding`, `sep`, `decimal`, `skip`, `sheet`, `missing`, `keep`, `fill` and `keep_totals`.
        An option that does not apply is an error.

    Returns
    -------
    estimator
        A fitted scikit-learn estimator, which predicts from frames with the formula's columns.
    """
    require_choice("method", method, [None, *METHODS])
    if sum(given is not None for given in (weights, sample_weight, variance)) > 1:
        raise InputError("give only one of weights, sample_weight and variance")
    if variance is not None and method is None:
        method = "sls"
    file_options = _take_file_options(options)
    beside = {
        "weights": sample_weight if weights is None else weights,
        "variance": variance,
        "clusters": clusters,
        "offset": offset,
        "frequencies": frequencies,
        "subject": subject,
        "occasion": occasion,
    }
    job = _Job(formula, method, options, {option: given for option, given in beside.items() if given is not None})
    if not isinstance(data, str | os.PathLike):
        file_options.require_only((), "a data frame")
        job.require_aligned(data)
        return job.fit_dask(data) if is_dask(data) else job.fit_table(table_of(data))
    with open_data(data, mentioned_names(formula), file_options) as source:
        return job.fit_source(source, describe_path(data), file_options)


def _take_file_options(options: dict[str, Any]) -> FileOptions:
    given = {field.name: options.pop(field.name) for field in fields(FileOptions) if field.name in options}
    given |= {option: tuple(map(str, _listed(given.get(option)))) for option in ("missing", "keep")}
    given |= {option: str(given[option]) for option in ("sheet", "encoding") if given.get(option) is not None}
    return FileOptions(**given)


def _listed(values: Any) -> list[Any]:
    return [] if values is None else list(values) if np.iterable(values) and not isinstance(values, str) else [values]


class _Job:
    """One call of `fit`, from the point where the data's column names are known."""

    def __init__(self, formula: str, method: str | None, options: dict[str, Any], beside: dict[str, Any]) -> None:
        self._formula, self._method, self._options, self._beside = formula, method, options, beside
        if "variance" in beside and method != "sls":
            raise InputError(f"variance applies to the method 'sls', not to {method!r}")
        clusters = beside.get("clusters")
        if isinstance(clusters, list | tuple) and len(clusters) < 3 and all(isinstance(name, str) for name in clusters):
            raise InputError("clusters takes one column's name, or one value for each row, not a list of names")
        self._has_offset = False
        self._is_long = "subject" in beside or "occasion" in beside
        if self._is_long and not all(isinstance(beside.get(option), str) for option in ("subject", "occasion")):
            raise InputError("long data need both subject and occasion, each the name of a column")
        if method and self._build(method)._response_kind != "multiple" and self._is_long:
            raise InputError(f"subject and occasion make several responses, and the method {method!r} takes one")

    @property
    def _kind(self) -> ResponseKind | None:
        return self._build(self._method)._response_kind if self._method else None

    def require_aligned(self, data: Any) -> None:
        """Values are matched to rows by position, which is wrong for a series taken before its frame was sorted."""
        for option, given in self._beside.items():
            are_labelled = isinstance(data, pd.DataFrame) and isinstance(given, pd.Series) and len(given) == len(data)
            if are_labelled and not given.index.equals(data.index) and given.index.isin(data.index).all():
                raise InputError(
                    f"{option} has the data's row labels in another order; "
                    "name a column of the data, or give an array to match the rows by position"
                )

    def fit_table(self, table: Table) -> Estimator[Any]:
        return self._fit_rows(self._read(self._request(table.header), table))

    def fit_dask(self, frame: Any) -> Estimator[Any]:
        if not is_frame(frame):
            raise InputError("a formula needs named columns, so the Dask collection must be a frame")
        request = self._request(Header(list(map(str, frame.columns))))
        schema, samples = delayed_from_formula(request, frame, self._kind)
        self._require_width(schema)
        return self._model_for(schema)._fit_parts(samples)

    def fit_source(self, source: Source, name: str, options: FileOptions) -> Estimator[Any]:
        request = replace(self._request(source.header), file_options=options)
        can_stream = self._method and getattr(self._build(self._method), "_can_stream", False) and request.can_be_split
        table = source.whole(request.uses, CELLS_IN_MEMORY if can_stream else np.inf)
        if table is None:
            model, n_read = source.in_parts(request.uses, partial(self._stream, request))
            _report_reading(name, n_read, [*source.remarks(request.uses), "in parts"], model.schema_)
            # A streamed model is solved when it is first used, and its errors belong to this call.
            _ = model.result_
            return model
        sample = self._read(request, table)
        _report_reading(name, table.n_rows, source.remarks(request.uses), sample.schema)
        del table  # The fit has more use for the memory.
        return self._fit_rows(sample)

    def _stream(self, request: Request, parts: Parts) -> tuple[Any, int]:
        """The model, and the number of rows that were read."""
        model: Any = self._build(str(self._method))
        n_used = 0
        for sample in read_parts(request, lambda: track(parts(), None, "Reading the file in parts")):
            model._partial_fit_sample(model._as_taken(sample))
            n_used += len(sample.x)
        return model, n_used + model.schema_.n_dropped + model.schema_.n_weightless

    def _read(self, request: Request, table: Table) -> Sample:
        if self._is_long:
            return read_long(request, table, self._require_width)
        return read_table(request, table, self._kind, self._require_width)

    def _require_width(self, schema: Schema) -> None:
        self._model_for(schema)._require_width(schema)

    def _fit_rows(self, sample: Sample) -> Estimator[Any]:
        with mentioning_lost_rows(sample.schema):
            return self._model_for(sample.schema)._fit_sample(sample)

    def _request(self, header: Header) -> Request:
        """Parse the formula, and settle the method unless it depends on the response's values."""
        joining = {option: _listed(self._options.get(option)) for option in ("linear", "adjust")}
        add = [term for terms in joining.values() for term in terms if isinstance(term, str)]
        beside = dict(self._beside)
        reserved = [name for name in beside.values() if isinstance(name, str)]
        formula = parse_formula(self._formula, header, add=add, reserved=reserved)
        for option, terms in joining.items():
            if any(term in formula.shorthands for term in terms):
                self._options[option] = [name for term in terms for name in formula.shorthands.get(term, [term])]
        if isinstance(beside.get("offset"), str):
            name = beside.pop("offset")
            formula = replace(formula, offsets=(*formula.offsets, Factor(name, Variable(name))))
        if formula.is_bound_pair and self._options.get("family") not in (None, "auto"):
            raise InputError(BINOMIAL_ADVICE)
        is_named = self._method is not None
        if self._method is None and (self._is_long or len(formula.responses) > 1):
            self._method = "adaptive"
        elif self._method is None and self._options.get("family") not in (None, "auto"):
            self._method = "sls"
        self._has_offset = bool(formula.offsets) or "offset" in beside
        keeps_missing = bool(self._method and self._build(self._method)._takes_missing_responses)
        return Request(formula, beside, keeps_missing, is_named)

    def _model_for(self, schema: Schema) -> Estimator[Any]:
        default = "adaptive" if len(schema.responses) > 1 else "klein-spady" if schema.classes else "sls"
        return self._build(self._method or default)

    def _build(self, method: str) -> Estimator[Any]:
        model = estimator_class(METHODS[method])()
        known = model.get_params(deep=False)
        for option in self._options.keys() - known.keys():
            own = sorted(known.keys() - {"method"})
            advice = suggest(
                _FLAG_NAMES.get(option, option),
                [*own, *_BESIDE, *(field.name for field in fields(FileOptions))],
            )
            raise InputError(f"the method {method!r} has no option {option!r}; {advice}")
        if self._has_offset:
            model._require_offset()
        return model.set_params(**self._options, **({"method": method} if "method" in known else {}))


def _report_reading(name: str, n_read: int, remarks: list[str], schema: Schema) -> None:
    outcome = "dropped none"
    if schema.n_dropped:
        outcome = f"dropped {schema.n_dropped:,} incomplete (missing {quote_names(schema.incomplete, most=5)})"
    if schema.n_weightless:
        outcome += f"; left out {schema.n_weightless:,} of weight zero"
    if schema.occasions:
        outcome = f"{schema.n_rows:,} subjects on {len(schema.occasions):,} occasions; {outcome}"
    _log.info("Read %s rows from %s (%s); %s.", f"{n_read:,}", name, ", ".join(remarks), outcome)
