"""Columns that were made from others before the fit, and so cannot move alone: squares, products, sets of dummies."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from indexspan.errors import quote_names
from indexspan.inputs.columns import Column, Label, Labels, as_labels, find_levels
from indexspan.inputs.expressions import Call, Constant, Expression, Transform, Variable, numbers_of, variables_of
from indexspan.inputs.scenario import Scenario
from indexspan.numerics.arrays import Floats

# Candidates are found on so many rows, and then checked on all.
_TRIAL_ROWS = 200
# What rounding in a file may leave unexplained: of a column's spread, and of what a straight line leaves.
_ROUNDING, _ROUNDING_OF_CURVE = 1e-3, 0.03
_CHANCE = 0.01


@dataclass(frozen=True)
class Ties:
    """Each of the `followers` is an expression in other variables. At most one of a set of `dummies` is ever on."""

    followers: Mapping[str, Expression]
    dummies: tuple[tuple[str, ...], ...]

    @classmethod
    def of(cls, scenario: Scenario) -> "Ties":
        levels = {name: scenario.levels(name) for name in scenario.users}
        numeric = {
            name: column
            for name, users in scenario.users.items()
            if not isinstance(column := scenario.variables[name], Labels)
            and not any(factor.categorical and factor.variable for factor in users.values())
        }
        followers: dict[str, Expression] = {}
        curves = _curves({name: column for name, column in numeric.items() if not levels[name]})
        for name, expression in (*curves, *_products(numeric)):
            expression = _substitute(expression, followers)
            if name not in followers and name not in variables_of(expression):
                followers = {other: _substitute(it, {name: expression}) for other, it in followers.items()}
                followers[name] = expression
        on = {
            name: rows_at(scenario.variables[name], values[1])
            for name, values in levels.items()
            if len(values) == 2 and name not in followers
        }
        return cls(followers, tuple(_exclusive_sets(on)))

    def applied(self, scenario: Scenario) -> Scenario:
        """The same rows, with each follower computed from its sources."""
        if not self.followers:
            return scenario
        factors = [replace(f, expression=_substitute(f.expression, self.followers)) for f in scenario.design.factors]
        return replace(scenario, design=replace(scenario.design, factors=tuple(factors)))

    def rivals(self, name: str) -> list[str]:
        """The other dummies of this one's set."""
        return [other for members in self.dummies if name in members for other in members if other != name]

    @property
    def groups(self) -> tuple[tuple[str, ...], ...]:
        """Each follower, and then its sources."""
        return tuple((name, *variables_of(expression)) for name, expression in self.followers.items())

    @property
    def notes(self) -> list[str]:
        return [
            *(
                f"{name!r} is computed from {quote_names(sources)}, and moves in step."
                for name, *sources in self.groups
            ),
            *(
                f"{quote_names(names)} exclude each other, so each is set against none of them."
                for names in self.dummies
            ),
        ]


def rows_at(column: Column, level: Label) -> np.ndarray:
    if not isinstance(column, Labels) and not isinstance(level, str):
        return column == level
    labels = as_labels(column)
    return labels.spread(find_levels(labels.values, [level]) == 0, False)


def _substitute(expression: Expression, followers: Mapping[str, Expression]) -> Expression:
    if isinstance(expression, Variable):
        return followers.get(expression.name, expression)
    if isinstance(expression, Call):
        return replace(expression, arguments=tuple(_substitute(part, followers) for part in expression.arguments))
    if isinstance(expression, Transform):
        return replace(expression, argument=_substitute(expression.argument, followers))
    return expression


def _trial_rows(columns: Mapping[str, Floats]) -> Floats:
    return np.column_stack([column[:: max(1, len(column) // _TRIAL_ROWS)] for column in columns.values()])


def _curves(columns: Mapping[str, Floats]) -> Iterator[tuple[str, Expression]]:
    """Polynomials, logarithms, roots and reciprocals. Of two that give each other, the shorter name is the source."""
    if len(columns) < 2:
        return
    names, trial = list(columns), _trial_rows(columns)
    values, ranks = (
        _standardised(it) for it in (trial, np.column_stack([np.searchsorted(np.sort(it), it) * 1.0 for it in trial.T]))
    )
    in_order = np.abs(ranks.T @ ranks) > 0.95
    for j in sorted(range(len(names)), key=lambda j: len(names[j])):
        source, found = names[j], set[int]()
        n_values, few = len(np.unique(trial[:, j])), {source: trial[:, j]}
        # Any such function keeps the source's order or is near a quartic in it, which few columns are.
        quartic = np.linalg.qr(np.vander(values[:, j], 5))[0]
        near = np.setdiff1d(np.flatnonzero(in_order[j] | (np.sum((quartic.T @ values) ** 2, axis=0) > 0.99)), j)
        if n_values < 3 or not len(near):
            continue
        targets = trial[:, near]
        straight = _regress([Variable(source)], few, targets)[1]
        allowed = np.minimum(_ROUNDING * targets.std(axis=0), _ROUNDING_OF_CURVE * straight)
        allowed[straight <= 1e-9 * targets.std(axis=0)] = 0
        for form in _forms(Variable(source), trial[:, j]):
            if n_values <= len(form) + 1:
                continue
            for k in sorted(set(np.flatnonzero(_regress(form, few, targets)[1] < allowed).tolist()) - found):
                coef, error = _regress(form, columns, columns[names[near[k]]][:, None])
                if error[0] < allowed[k]:
                    found.add(k)
                    parts: list[Expression] = [
                        Call("*", (Constant(b), part)) for b, part in zip(coef[1:, 0].tolist(), form, strict=True)
                    ]
                    yield names[near[k]], reduce(_sum, [Constant(float(coef[0, 0])), *parts])


def _standardised(columns: Floats) -> Floats:
    centred = columns - columns.mean(axis=0)
    return centred / (np.linalg.norm(centred, axis=0) + 1e-300)


def _sum(left: Expression, right: Expression) -> Expression:
    return Call("+", (left, right))


def _forms(source: Variable, values: Floats) -> list[list[Expression]]:
    standard = Transform("scale", source, (), (float(values.mean()), float(values.std())))
    powers: list[Expression] = [Call("**", (standard, Constant(float(power)))) for power in range(1, 5)]
    single: list[list[Expression]] = [[Call(name, (source,))] for name in ("square", "log", "log1p", "sqrt")]
    return [single[0], powers[:2], *single[1:], [Call("/", (Constant(1.0), source))], powers[:3], powers]


def _regress(form: list[Expression], columns: Mapping[str, Floats], targets: Floats) -> tuple[Floats, Floats]:
    """The coefficients, intercept first, and each target's root mean squared error."""
    basis = np.column_stack([np.ones(len(targets)), *(numbers_of(part, columns) for part in form)])
    if not np.isfinite(basis).all():
        return basis[:0], np.full(targets.shape[1], np.inf)
    sizes = np.abs(basis).max(axis=0) + 1e-300
    coef = np.linalg.pinv(basis / sizes) @ targets / sizes[:, None]
    return coef, (targets - basis @ coef).std(axis=0)


def _products(columns: Mapping[str, Floats]) -> Iterator[tuple[str, Expression]]:
    """A column that is the product of two others has the same weighted sum, which finds it among all pairs at once."""
    if len(columns) < 3:
        return
    names, trial = list(columns), _trial_rows(columns)
    weights = np.sqrt(np.arange(2, len(trial) + 2))
    first, second = np.triu_indices(len(names), 1)
    sums = ((trial.T * weights) @ trial)[first, second]
    order = np.argsort(sums)
    totals, slack = weights @ trial, 1e-4 * weights @ np.abs(trial)
    starts, stops = np.searchsorted(sums[order], [totals - slack, totals + slack])
    for k, name in enumerate(names):
        for pair in order[starts[k] : stops[k]]:
            a, b = first[pair], second[pair]
            if k in (a, b) or not _same(trial[:, a] * trial[:, b], trial[:, k]):
                continue
            if _same(columns[names[a]] * columns[names[b]], columns[name]):
                yield name, Call("*", (Variable(names[a]), Variable(names[b])))
                break


def _same(made: Floats, column: Floats) -> bool:
    return bool(np.abs(made - column).max() < _ROUNDING * column.std())


def _exclusive_sets(on: Mapping[str, np.ndarray]) -> Iterator[tuple[str, ...]]:
    """Sets of dummies that are never on together, each member more clearly so than chance allows."""
    counts = {name: int(rows.sum()) for name, rows in on.items()}
    left = sorted(on, key=lambda name: -counts[name])
    while len(left) > 1:
        members, taken = [left[0]], on[left[0]].copy()
        for name in left[1:]:
            if not (taken[:1000] & on[name][:1000]).any() and not (taken & on[name]).any():
                members.append(name)
                taken |= on[name]
        while len(members) > 1:
            # The chance that the rarest member would miss all the others if it were independent of them.
            others = sum(counts[name] for name in members[:-1]) / len(taken)
            if (1 - others) ** counts[members[-1]] < _CHANCE / len(on):
                yield tuple(name for name in on if name in members)
                break
            members.pop()
        left = [name for name in left if name not in members]
