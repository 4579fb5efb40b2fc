"""From a request and a table to the samples that an estimator fits: one path for frames, files and partitions."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from indexspan.errors import InputError, quote_names
from indexspan.inputs.classes import Tally
from indexspan.inputs.design import Design, Factor, Term, has_state
from indexspan.inputs.limits import MAX_RESPONSES
from indexspan.inputs.request import Request, Selection, select
from indexspan.inputs.sample import ResponseKind, Sample, Schema
from indexspan.inputs.scenario import needed_variables
from indexspan.inputs.slips import Slips
from indexspan.inputs.survey import Survey, factors_in, mark_categories
from indexspan.inputs.table import Rows, Table
from indexspan.inputs.weights import cluster_codes
from indexspan.numerics.arrays import Floats

# Dummies can make a sample far wider than the part of the file that it comes from.
_SAMPLE_CELLS = 2_000_000

# Applies a function to the request's selection from each part of a table, in order, and no further than is asked.
Visit = Callable[[Request, Callable[[Selection], Any]], Iterable[Any]]
# Refuses a schema before its matrix is built.
Check = Callable[[Schema], None]


@dataclass(frozen=True)
class Plan:
    """All that was learned from a whole table, so that any part of it gives the same columns."""

    request: Request
    schema: Schema
    predictors: Design
    responses: Design
    several: bool

    def encode(self, selection: Selection) -> Sample:
        """A part's sample, whose schema counts that part's rows."""
        rows, beside = selection.rows, selection.beside
        clusters = beside.get("clusters")
        y = self.responses.matrix(rows)
        return Sample(
            self.predictors.matrix(rows),
            y if self.several else y[:, 0],
            self.schema.joined(selection.counts),
            beside.get("weights"),
            None if clusters is None else cluster_codes(clusters),
            needed_variables(self.predictors, rows.columns, self.schema.offset_design),
            total_offset(self.schema, rows, beside.get("offset")),
            beside.get("frequencies"),
            rows.numbers,
        )


def total_offset(schema: Schema, rows: Rows, given: Floats | None) -> Floats | None:
    if schema.offset_design is None:
        return given
    return schema.offset_design.matrix(rows).sum(axis=1) + (0 if given is None else given)


def read_table(request: Request, table: Table, kind: ResponseKind | None, check: Check | None = None) -> Sample:
    """The sample in a whole table. With no `kind`, it follows from the responses."""
    return sample_of(request, select(request, table), kind, check)


def sample_of(request: Request, selection: Selection, kind: ResponseKind | None, check: Check | None) -> Sample:
    with mentioning_lost_rows(selection.counts):
        plan = make_plan(request, lambda _, function: [function(selection)], kind)
    if check:
        check(plan.schema)
    return plan.encode(selection)


@contextmanager
def mentioning_lost_rows(counts: Schema) -> Iterator[None]:
    """Where most rows were incomplete, that is the likely cause of an error, so the message says so."""
    try:
        yield
    except InputError as error:
        if not 0 < counts.n_rows < counts.n_dropped:
            raise
        lost = f"{counts.n_dropped:,} rows were dropped for missing {quote_names(counts.incomplete, most=3)}"
        raise InputError(f"{error} ({lost})") from None


def read_parts(request: Request, parts: Callable[[], Iterable[Table]]) -> Iterator[Sample]:
    """Samples of several responses, none of them empty, from a table that `parts()` yields from its start."""

    def visit(request: Request, function: Callable[[Selection], Any]) -> Iterator[Any]:
        return (function(select(request, table)) for table in parts())

    plan = make_plan(request, visit, "multiple")
    most_rows = _SAMPLE_CELLS // (plan.predictors.width + plan.responses.width) + 1
    samples = (plan.encode(piece) for table in parts() for piece in select(plan.request, table).split(most_rows))
    # Each sample waits for the next, so that it can take over the counts of the parts with no usable row.
    waiting = next(samples)
    for sample in samples:
        if len(waiting.x) and len(sample.x):
            yield waiting
            waiting = sample
        else:
            waiting = replace(sample if len(sample.x) else waiting, schema=waiting.schema.joined(sample.schema))
    yield waiting


def make_plan(request: Request, visit: Visit, kind: ResponseKind | None) -> Plan:
    """Learn the levels, states and classes. Where the terms have none, only the first usable part is visited."""
    request = _settle(request, visit)
    responses = factors_in(request.formula.responses)
    has_several = len(responses) > 1 or responses[0].width > 1
    if has_several and kind in ("numeric", "binary"):
        raise InputError(f"this method takes one response, not {quote_names(factor.name for factor in responses)}")
    if kind == "binary" and has_state(responses[0]):
        raise InputError(f"a binary response is a column or a comparison, not {responses[0].name}")
    may_be_binary = kind in (None, "binary") and not has_several and not has_state(responses[0])
    right, left = _survey(request, visit, may_be_binary)
    binary = left.as_binary(required=kind == "binary") if isinstance(left, Tally) else None
    if isinstance(left, Tally):
        response_design = Design((binary or responses[0],), (Term((0,), (binary is not None,)),))
    else:
        response_design = left.design(MAX_RESPONSES)
    design, offsets = right.design(), request.formula.offsets
    variance = request.name("variance", "variance")
    schema = Schema(
        design.column_names(),
        (binary.name,) if binary else response_design.column_names(),
        binary.levels if binary else (),
        request.formula.text,
        weighted_by=f"1 / {variance}" if variance else request.name("weights", "as given"),
        counted_by=request.name("frequencies", "as given"),
        clustered_by=request.name("clusters", ""),
        offset_by=" + ".join(filter(None, [*(factor.name for factor in offsets), request.name("offset", "as given")])),
        offset_design=Design.of_numbers(offsets) if offsets else None,
        offset_given="offset" in request.beside,
        design=design,
        response_design=response_design,
        by_name=True,
        file_options=request.file_options,
    )
    return Plan(request, schema, design, response_design, has_several or kind == "multiple")


def _settle(request: Request, visit: Visit) -> Request:
    """Decide from the first usable rows which columns are categories."""
    counts = Schema((), ())
    for outcome in visit(request, partial(_settle_part, request)):
        if isinstance(outcome, Request):
            return outcome
        counts = counts.joined(outcome)
    if counts.n_weightless:
        raise InputError("the weight or the frequency is zero in every complete row")
    if counts.n_dropped:
        raise InputError(f"no row is complete; values are missing in {quote_names(counts.incomplete)}")
    raise InputError("the data have no rows")


def _settle_part(request: Request, selection: Selection) -> Request | Schema:
    if not len(selection.rows):
        return selection.counts
    predictors = mark_categories(request.formula.predictors, selection.rows)
    responses = mark_categories(request.formula.responses, selection.rows)
    return replace(request, formula=replace(request.formula, responses=responses, predictors=predictors))


def _survey(request: Request, visit: Visit, may_be_binary: bool) -> tuple[Survey, Survey | Tally]:
    surveys = filter(None, visit(request, partial(_survey_part, request, may_be_binary)))
    right, left, slips = next(surveys)
    while not (right.is_final and left.is_final and slips.is_final) and (later := next(surveys, None)):
        right.merge(later[0])
        left.merge(later[1])
        slips.merge(later[2])
    slips.refuse(method_is_named=request.method_is_named)
    return right, left


def _survey_part(
    request: Request, may_be_binary: bool, selection: Selection
) -> tuple[Survey, Survey | Tally, Slips] | None:
    formula, rows = request.formula, selection.rows
    if not len(rows):
        return None
    frequencies = selection.beside.get("frequencies")
    right = Survey(formula.predictors, rows, frequencies)
    if may_be_binary:
        return right, Tally(formula.responses[0][0], rows), Slips(formula, rows)
    numeric = tuple((Factor(factor.name, factor.expression),) for (factor,) in formula.responses)
    return right, Survey(numeric, rows, frequencies), Slips(formula, rows)
