"""Dask collections as one delayed `Sample` for each partition, all encoded alike."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from indexspan.errors import InputError
from indexspan.inputs.design import Factor, Formula
from indexspan.inputs.expressions import Variable
from indexspan.inputs.frames import is_frame, table_of, table_of_columns
from indexspan.inputs.matrices import has_names, name_of, numbered, refuse_nan, require_same_length
from indexspan.inputs.names import Header, shorten
from indexspan.inputs.plan import Plan, make_plan
from indexspan.inputs.request import Request, Selection, select
from indexspan.inputs.sample import ResponseKind, Sample, Schema
from indexspan.inputs.table import Table

# The tasks of Dask's shuffles on disk and between workers, which give the rows in another order on every run.
_SHUFFLE = re.compile("diskshuffle|(?<!rechunk-)p2p")
# Persisted rows keep only the name of their last steps. These follow a shuffle in a merge, a sort or a grouping.
_AFTER_SHUFFLE = re.compile("getitem-(getitem-blockwisemerge|operation)")


def is_dask(data: object) -> bool:
    return hasattr(data, "__dask_graph__")


def delayed_from_formula(request: Request, frame: Any, kind: ResponseKind | None) -> tuple[Schema, list[Any]]:
    """The common schema, which counts no rows, and the delayed samples of a Dask frame."""
    if not request.can_be_split:
        raise InputError(
            "with Dask, weights, frequencies and an offset are given by name; clusters and long data need compute()"
        )
    header = Header(list(map(str, frame.columns)))
    used = frame.iloc[:, sorted({header.position(name) for name, _ in request.uses})]
    parts = _repeatable([used.to_delayed()])
    plan = make_plan(request, partial(_visit, table_of, parts), kind)
    return plan.schema, _apply(table_of, parts, plan.request, plan.encode)


def delayed_from_arrays(
    X: Any, y: Any, beside: Mapping[str, Any], kind: ResponseKind, keeps_missing_responses: bool = False
) -> list[Any]:
    """The delayed samples of Dask arrays or frames, which are read as the columns of one table."""
    given = [X, y, *beside.values()]
    if "clusters" in beside:
        raise InputError("clusters need all the rows in memory, so they cannot be used with Dask collections")
    if not all(map(is_dask, given)):
        raise InputError("X, y and any weights, frequencies or offset must all be Dask collections, or none of them")
    if X.ndim != 2 or y.ndim not in (1, 2) or any(column.ndim != 1 for column in beside.values()):
        raise InputError("X must have two dimensions, y one or two, and weights, frequencies or an offset one")
    splits = [_split(data, X) for data in given]
    if len(set(map(len, splits))) > 1:
        raise InputError("X, y and sample_weight must be split into the same partitions")
    predictors = [Factor(name, Variable(name)) for name in _names(X, "x")]
    responses = [Factor(name, Variable(f"{name} (in y)")) for name in _names(y, "y")]
    formula = Formula("", tuple((factor,) for factor in responses), tuple((factor,) for factor in predictors))
    request = Request(formula, {option: f"{option} (as given)" for option in beside}, keeps_missing_responses)
    names = [*(str(factor.variable) for factor in predictors + responses), *request.beside.values()]
    join, parts = partial(_join, names), _repeatable(splits)
    plan = make_plan(request, partial(_visit, join, parts), kind)
    design = plan.predictors if is_frame(X) else None
    schema = replace(plan.schema, design=design, response_design=None, by_name=is_frame(X) and has_names(X))
    described = {"weighted_by": "weights", "counted_by": "frequencies", "offset_by": "offset"}
    labels: dict[str, Any] = {field: "as given" for field, option in described.items() if option in beside}
    schema = replace(schema, **labels)
    return _apply(join, parts, plan.request, partial(_encode_complete, replace(plan, schema=schema)))


def _repeatable(splits: list[list[Any]]) -> list[tuple[Any, ...]]:
    """The collections' partitions side by side. Shuffled rows are computed once and kept, for every pass to see."""
    import dask

    graphs = [set(map(str, split[0].__dask_graph__())) for split in splits]
    shuffles = [set(filter(_SHUFFLE.search, keys)) for keys in graphs]
    persisted = [keys for keys in graphs if any(map(_AFTER_SHUFFLE.search, keys))]
    if any(keys != shuffles[0] for keys in shuffles) or any(keys.isdisjoint(persisted[0]) for keys in persisted):
        raise InputError(
            "X and y come from separate Dask shuffles, so their rows may not match; "
            "persist() the one frame first, and then select both from it"
        )
    return list(zip(*(dask.persist(*splits) if shuffles[0] else splits), strict=True))


def _names(data: Any, letter: str) -> Sequence[str]:
    if is_frame(data):
        return list(map(str, data.columns))
    if data.ndim == 2:
        return numbered(letter, data.shape[1])
    return [letter if hasattr(data, "chunks") else name_of(data, letter)]  # A Dask array's name is a hash.


def _split(data: Any, like: Any) -> list[Any]:
    """Whole rows in each partition, and an array's rows divided as they are in `like`.

    Optimised apart, X and y would each get a copy of the steps that they share, and a shuffle would run twice.
    """
    if not hasattr(data, "chunks"):
        return data.to_delayed(optimize_graph=False)
    is_known = all(hasattr(array, "chunks") and not np.isnan(array.shape[0]) for array in (data, like))
    if is_known:
        require_same_length(like.shape[0], data.shape[0])
    chunks = dict.fromkeys(range(1, data.ndim), -1) | ({0: like.chunks[0]} if is_known else {})
    return list(data.rechunk(chunks).to_delayed(optimize_graph=False).ravel())


def _join(names: list[str], *pieces: Any) -> Table:
    columns = []
    for piece in pieces:
        require_same_length(len(pieces[0]), len(piece))
        if _have_other_labels(pieces[0], piece):
            raise InputError("a partition of X has other row labels than that of y; select both from one frame")
        if is_frame(piece):
            columns += [column for _, column in piece.items()]
        else:
            columns += [piece] if piece.ndim == 1 else list(np.asfortranarray(piece).T)
    return table_of_columns(names, columns)


def _have_other_labels(first: Any, other: Any) -> bool:
    """Labels that only count the rows, as after `reset_index`, say nothing."""
    labels = [getattr(piece, "index", None) for piece in (first, other)]
    if any(index is None or (index.dtype.kind == "i" and np.all(np.diff(index) == 1)) for index in labels):
        return False
    return not first.index.equals(other.index)


def _encode_complete(plan: Plan, selection: Selection) -> Sample:
    excused = plan.responses.variables if plan.request.keeps_missing_responses else ()
    for name in selection.counts.incomplete:
        if name not in excused:
            refuse_nan("a partition", f"column {shorten(name)}")
    return plan.encode(selection)


def _apply(
    to_table: Callable[..., Table], parts: list[tuple[Any, ...]], request: Request, function: Callable[[Selection], Any]
) -> list[Any]:
    import dask

    task = dask.delayed(partial(_run, to_table, request, function), traverse=False)
    return [task(*part) for part in parts]


def _run(to_table: Callable[..., Table], request: Request, function: Callable[[Selection], Any], *pieces: Any) -> Any:
    return function(select(request, to_table(*pieces)))


def _visit(
    to_table: Callable[..., Table], parts: list[tuple[Any, ...]], request: Request, function: Callable[[Selection], Any]
) -> Iterator[Any]:
    """The first partition by itself, since it often settles the matter, and then all the others at once."""
    import dask

    first, *others = _apply(to_table, parts, request, function)
    yield first.compute()
    yield from dask.compute(*others)
