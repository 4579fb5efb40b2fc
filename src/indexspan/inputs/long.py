"""The sample in long data, for a fit and for a fitted model."""

from dataclasses import replace

import numpy as np

from indexspan.errors import InputError
from indexspan.inputs.columns import Column
from indexspan.inputs.design import Factor, read_columns
from indexspan.inputs.expressions import Variable
from indexspan.inputs.plan import Check, sample_of
from indexspan.inputs.request import Request, select_rows
from indexspan.inputs.sample import Sample
from indexspan.inputs.survey import Survey, factors_in
from indexspan.inputs.table import Rows, Table
from indexspan.inputs.visits import Visits, occasions_in


def read_long(request: Request, table: Table, check: Check | None = None) -> Sample:
    """One row for each subject, and one response for each occasion on which any was measured."""
    formula, others = request.formula, dict(request.beside)
    subject, occasion = others.pop("subject"), others.pop("occasion")
    (response,), *more = formula.responses
    if more or response.width > 1 or response.categorical:
        raise InputError("with subject and occasion, the formula has one numeric response, as in 'weight ~ diet'")
    visits = Visits.of(table, subject, occasion, "labels")
    measured = Rows(read_columns([response], table, bare="numbers"), table)
    response_design = Survey(formula.responses, measured).design()
    values = response_design.matrix(measured)[:, 0]
    seen = np.flatnonzero(~np.isnan(values[visits.positions]))
    occasions = occasions_in(visits.rows.columns[occasion][seen], occasion, table.conventions.is_sheet)
    names = [f"{response.name}[{label}]" for label in occasions]
    columns: dict[str, Column] = dict(zip(names, visits.widen(values, occasion, occasions).T, strict=True))
    for name, column in read_columns(factors_in([*formula.predictors, formula.offsets]), table).items():
        columns[name] = visits.collapse(column, name)
    responses = tuple((Factor(name, Variable(name)),) for name in names)
    wide = replace(request, formula=replace(formula, responses=responses), beside=others)
    beside = {key: visits.collapse(column, wide.name(key, key)) for key, column in wide.read_beside(table).items()}
    sample = sample_of(wide, select_rows(wide, visits.by_subject(columns), beside), "multiple", check)
    schema = replace(
        sample.schema,
        n_dropped=sample.schema.n_dropped + table.n_rows - len(visits.rows),
        incomplete=(*sample.schema.incomplete, *visits.incomplete),
        response_design=response_design,
        subject_by=subject,
        occasion_by=occasion,
        occasions=occasions,
    )
    return replace(sample, schema=schema)
