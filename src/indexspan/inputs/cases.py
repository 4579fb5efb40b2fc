"""What `marginal_effects` and `adjusted_predictions` are asked, read into the cases that a model measures."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from numbers import Real
from typing import Any

import numpy as np

from indexspan.errors import InputError, quote_names
from indexspan.inputs.changes import Change, Move, moves_of
from indexspan.inputs.columns import Column, Label, Labels, as_labels, find_levels
from indexspan.inputs.design import variables_in
from indexspan.inputs.names import shorten, suggest
from indexspan.inputs.sample import Sample
from indexspan.inputs.scenario import Scenario
from indexspan.inputs.ties import Ties, rows_at
from indexspan.numerics.arrays import Floats

MOST_CASES = 1000
_MOST_GROUPS = 100
_THE_MEAN = Change("mean", [], None, np.zeros((1, 0)))


@dataclass(frozen=True)
class Case:
    """The training rows at the predictors `x`, over which the `changes` are averaged with these `weights` (n,).

    Rows outside the group have weight 0. With `logarithm`, the changes are in the logarithm of the mean.
    """

    x: Floats
    offset: Floats | None
    weights: Floats
    changes: Sequence[Change]
    logarithm: bool = False


class Variables:
    """The training rows by variable, with any that were made from others tied to them."""

    def __init__(self, sample: Sample) -> None:
        scenario = Scenario.of(sample)
        self.ties = Ties.of(scenario)
        self.observed = self.ties.applied(scenario)
        self._weights = np.ones(len(sample.x)) if sample.weights is None else sample.weights
        if sample.frequencies is not None:
            self._weights = self._weights * sample.frequencies

    def moves(self, variables: Any = None, step: Any = None, in_logs: bool = False) -> list[Move]:
        """The marginal effects of the named `variables`, or of all."""
        steps = dict(_mapping(step, "step", '{"age": 10}'))
        for name, size in steps.items():
            self._require(name, "step", self.observed.users)
            if isinstance(size, bool) or not isinstance(size, Real) or not 0 <= float(size) < math.inf:
                raise InputError(f"the step of {name!r} must be a positive number, or 0 for a derivative, not {size!r}")
            if self.is_categorical(name):
                raise InputError(f"{name!r} is categorical, so it takes no step")
        moves = moves_of(self.observed, self.ties, {name: float(size) for name, size in steps.items()}, in_logs)
        if variables is None:
            return moves
        names = _listed(variables, "variables")
        for name in names:
            self._require(name, "variables", [*self.observed.users, *(move.name for move in moves)])
        return list(
            {move.name: move for name in names for move in moves if name in (move.name, move.variable)}.values()
        )

    def is_categorical(self, name: str) -> bool:
        users = self.observed.users.get(name, {}).values()
        return isinstance(self.observed.variables[name], Labels) or any(f.categorical and f.variable for f in users)

    def cases(
        self, moves: Sequence[Move] | None, at: Any = None, by: Any = None, among: Any = None
    ) -> Iterator[tuple[dict[str, Label], Case]]:
        """A case for each setting of `at` and each group, with its labels. Without `moves`, it is of the mean."""
        at_means = isinstance(at, str) and at == "means"
        asked = {} if at_means else _mapping(at, "at", '{"age": [30, 40]}, or "means"')
        chosen = self._weights * self._among(among)
        settings = {name: self._settings(name, values, chosen) for name, values in asked.items()}
        groups = self._groups(by, chosen)
        if (count := len(groups) * math.prod(map(len, settings.values()))) > MOST_CASES:
            raise InputError(f"at and by make {count:,} cases, above the limit of {MOST_CASES:,}")
        for values in product(*settings.values()):
            setting = dict(zip(settings, values, strict=True))
            case = None if at_means else self._case(self._scenario(setting), moves, chosen)
            for group, rows in groups:
                labels = setting | {f"{name} (observed)" if name in setting else name: it for name, it in group.items()}
                weights = chosen * rows
                yield labels, replace(case, weights=weights) if case else self._at_means(moves, weights)

    def grid(self, name: Any, size: int) -> list[Label]:
        """Values to show a variable at: its levels, or evenly spaced ones over all but the outer 2% on each side."""
        self._require(name, "variable", self._settable)
        if levels := self.observed.levels(name):
            return [_tidy(level) for level in levels]
        values = self.observed.numbers(name)
        if len(distinct := np.unique(values)) <= size:
            return [_tidy(value) for value in distinct.tolist()]
        low, high = np.quantile(values, [0.02, 0.98])
        return (np.linspace(low, high, size) if low < high else np.linspace(distinct[0], distinct[-1], size)).tolist()

    @property
    def _settable(self) -> list[str]:
        return [*self.observed.users, *variables_in(self.observed.offsets)]

    def _require(self, name: Any, option: str, known: Any) -> None:
        if isinstance(name, str) and name in known:
            return
        for follower, *sources in self.ties.groups:
            if follower == name:
                raise InputError(
                    f"{name!r} is computed from {quote_names(sources)}, so {option} must name that instead"
                )
        raise InputError(f"{option} names {shorten(name)}, which is not a variable; {suggest(str(name), list(known))}")

    def _case(self, scenario: Scenario, moves: Sequence[Move] | None, weights: Floats) -> Case:
        changes = [_THE_MEAN] if moves is None else [move.change(scenario) for move in moves]
        return Case(scenario.x, scenario.offset, weights, changes)

    def _at_means(self, moves: Sequence[Move] | None, weights: Floats) -> Case:
        """One row with the numbers at their means and the levels at their shares."""

        def mean(values: Floats) -> Floats:
            return values if len(values) == 1 else np.average(values, axis=0, weights=weights, keepdims=True)

        observed = self.observed
        numeric = [name for name in observed.users if not observed.levels(name)]
        case = self._case(
            observed.with_values({name: mean(observed.numbers(name)) for name in numeric}), moves, weights
        )
        if not np.isfinite(case.x).all():
            raise InputError("the formula has no value with every variable at its mean")
        changes = [
            Change(
                it.name,
                it.columns,
                None if it.before is None else mean(it.before),
                mean(it.after),
                (mean(it.shifts[0]), mean(it.shifts[1])),
            )
            for it in case.changes
        ]
        offset = None if case.offset is None else np.broadcast_to(mean(case.offset), len(weights))
        return Case(np.broadcast_to(mean(case.x), case.x.shape), offset, weights, changes)

    def _scenario(self, setting: Mapping[str, Label]) -> Scenario:
        observed = self.observed
        moved: dict[str, Column] = {}
        for name, value in setting.items():
            if (rivals := self.ties.rivals(name)) and value != observed.levels(name)[0]:
                moved |= {other: observed.constant(other, observed.levels(other)[0]) for other in rivals}
        scenario = observed.with_values(moved | {name: observed.constant(name, it) for name, it in setting.items()})
        if setting and not all(np.isfinite(it).all() for it in (scenario.x, scenario.offset) if it is not None):
            place = ", ".join(f"{name} = {value}" for name, value in setting.items())
            raise InputError(f"the formula is undefined or infinite at {place}")
        return scenario

    def _settings(self, name: Any, values: Any, weights: Floats) -> list[Label]:
        self._require(name, "at", self._settable)
        listed = _listed(values, f"at[{name!r}]")
        if self.is_categorical(name):
            return [self._level(name, value, self.observed.levels(name)) for value in listed]
        column, settings = self.observed.numbers(name), []
        for value in listed:
            if isinstance(value, str) and value == "mean":
                value = np.average(column, weights=weights)
            elif isinstance(value, str) and value == "median":
                value = np.quantile(column, 0.5, weights=weights, method="inverted_cdf")
            if not isinstance(value, Real) or not math.isfinite(value):
                raise InputError(f'at sets {name!r} to numbers, "mean" or "median", not to {shorten(value)}')
            settings.append(_tidy(float(value)))
        return settings

    def _level(self, name: str, value: Any, levels: Sequence[Label]) -> Label:
        if not isinstance(value, str | Real) or (position := find_levels([value], levels)[0]) < 0:  # type: ignore[list-item]
            raise InputError(f"{name!r} is never {shorten(value)}; it takes {quote_names(levels)}")
        return levels[position]

    def _among(self, among: Any) -> np.ndarray:
        rows = np.ones(len(self._weights), dtype=bool)
        for name, values in _mapping(among, "among", '{"treated": 1}').items():
            levels, column = self._values(name, "among"), self.observed.variables[name]
            wanted = [self._level(name, value, levels) for value in _listed(values, f"among[{name!r}]")]
            rows &= np.any([rows_at(column, level) for level in wanted], axis=0)
        if not rows.any():
            raise InputError("no row meets all the conditions of among")
        return rows

    def _values(self, name: Any, option: str) -> list[Label]:
        self._require(name, option, self.observed.variables)
        return [_tidy(it) for it in self.observed.levels(name) or np.unique(self.observed.numbers(name)).tolist()]

    def _groups(self, by: Any, weights: Floats) -> list[tuple[dict[str, Label], np.ndarray]]:
        """`by` names variables of the model, or maps new names to a label for each row."""
        groups: list[tuple[dict[str, Label], np.ndarray]] = [({}, weights > 0)]
        for name in () if by is None else by if isinstance(by, Mapping) else _listed(by, "by"):
            if isinstance(by, Mapping):
                column: Column = _read_labels(by[name], name, len(weights))
                levels = list(as_labels(column).values)
            else:
                levels, column = self._values(name, "by"), self.observed.variables[name]
            if len(groups) * len(levels) > _MOST_GROUPS:
                raise InputError(f"by makes over {_MOST_GROUPS} groups with {name!r}; for a number, use at")
            split = ((it | {name: level}, rows & rows_at(column, level)) for it, rows in groups for level in levels)
            groups = [(labels, rows) for labels, rows in split if rows.any()]
        return groups


def _read_labels(values: Any, name: str, n_rows: int) -> Labels:
    import pandas as pd

    if np.ndim(values) != 1 or len(values) != n_rows:
        raise InputError(f"by[{name!r}] needs one label for each of the {n_rows:,} rows that were fitted")
    codes, labels = pd.factorize(pd.Series(values), sort=True)
    if not len(labels):
        raise InputError(f"by[{name!r}] is missing in every row")
    return Labels(codes, tuple(it if isinstance(it, str | int | float) else str(it) for it in labels.tolist()))


def _tidy(value: Label) -> Label:
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def _mapping(given: Any, option: str, example: str) -> Mapping[Any, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise InputError(f"{option} takes a dict such as {example}, not {shorten(given)}")
    return given or {}


def _listed(values: Any, option: str) -> list[Any]:
    listed = list(values) if np.iterable(values) and not isinstance(values, str) else [values]
    if not listed:
        raise InputError(f"{option} is empty")
    return [value.item() if isinstance(value, np.generic) else value for value in listed]
