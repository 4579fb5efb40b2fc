"""The change in each of the user's variables that its marginal effect is of, and how the columns move with it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from indexspan.errors import InputError
from indexspan.inputs.columns import Column, Label, Labels
from indexspan.inputs.design import has_steps
from indexspan.inputs.scenario import Encoded, Scenario, plain_columns, two_values
from indexspan.inputs.ties import Ties
from indexspan.numerics.arrays import Floats

_RELATIVE_STEP = 1e-5
# Whole numbers with a median up to this are a count, for which one more is a large step.
_COUNT_MEDIAN = 3
# A derivative this many times the slope over a step is suspect: it may be set by a few rows at a steep end.
_STEEP = 3.0


@dataclass(frozen=True)
class Change:
    """How the `columns` of `Sample.x` move with one of the user's variables, for marginal effects.

    They hold `before` and then `after`, of shape (n or 1, k), or where `before` is None `after` is their derivative.
    `shifts` (n or 1,) add to the offset in the same way. With no columns, the figure is the mean itself.
    """

    name: str
    columns: list[int]
    before: Floats | None
    after: Floats
    shifts: tuple[Floats, Floats] = (np.zeros(1), np.zeros(1))

    @classmethod
    def between(cls, name: str, before: Encoded, after: Encoded) -> "Change":
        return cls(name, after.columns, before.values, after.values, (before.shift, after.shift))


@dataclass(frozen=True)
class Move:
    """One marginal effect, chosen from the observed rows, whose `change` can be found in any scenario.

    `step` is 0 for a derivative, and `span` is a typical number of the units that the effect is for.
    """

    name: str
    variable: str
    step: float
    change: Callable[[Scenario], Change]
    span: float = 1.0
    note: str = ""


def moves_of(
    observed: Scenario, ties: Ties, steps: Mapping[str, float] | None = None, in_logs: bool = False
) -> list[Move]:
    """The moves of all variables. `steps` override their sizes, and `in_logs` takes derivatives in logarithms."""
    plain, steps = plain_columns(observed.design), steps or {}
    moves: dict[str, Move] = {}
    for name, users in observed.users.items():
        jumps = {} if name in plain else {f: _jumps(observed, f, name) for f in users}
        only_jumps = bool(jumps) and all(jumps.values())
        levels = [] if name in steps or only_jumps else observed.levels(name)
        if levels:
            found = list(_level_moves(observed, name, levels, ties))
        else:
            found = [move for of_factor in jumps.values() for move in of_factor]
            if name in steps or not only_jumps:
                step = steps.get(name)
                if step is None:
                    is_stepped = any(has_steps(users[f]) and not jumps[f] for f in jumps)
                    step = 0 if in_logs and not is_stepped else _choose_step(observed, name, name in plain, is_stepped)
                found.insert(0, _numeric_move(observed, name, step, in_logs))
        moves |= {move.name: move for move in found if move.name not in moves}
    return list(moves.values())


def _level_moves(observed: Scenario, name: str, levels: list[Label], ties: Ties) -> Iterator[Move]:
    def setting(level: Label) -> dict[str, Column]:
        return rivals | {name: observed.constant(name, level)}

    rivals = {other: observed.constant(other, observed.levels(other)[0]) for other in ties.rivals(name)}
    baseline, *others = levels
    is_named = isinstance(observed.variables[name], Labels) or any(
        factor.categorical and factor.variable for factor in observed.users[name].values()
    )
    for level in others:
        label, step = (f"{name}[{level}]", 1.0) if is_named else (name, float(level) - float(baseline))
        note = f"{name} = {baseline}" if is_named else ""
        yield Move(label, name, step, partial(_between_settings, label, setting(baseline), setting(level)), note=note)


def _between_settings(name: str, before: Mapping[str, Column], after: Mapping[str, Column], rows: Scenario) -> Change:
    ends = rows.encode(before), rows.encode(after)
    return _defined(name, *ends)


def _defined(name: str, before: Encoded, after: Encoded) -> Change:
    """Rows in which the formula has no value at either end, as a ratio may not, stay as they are."""
    undefined = ~(before.is_defined & after.is_defined)
    if undefined.any():
        before, after = (
            Encoded(end.columns, np.where(undefined[:, None], 0, end.values), np.where(undefined, 0, end.shift))
            for end in (before, after)
        )
    return Change.between(name, before, after)


def _jumps(observed: Scenario, f: int, variable: str) -> list[Move]:
    """A factor such as `I(age > 65)` or `floor(age / 10)` has an effect of its own, if its values are evenly spaced."""
    factor = observed.design.factors[f]
    if not has_steps(factor) or (factor.width > 1 and not factor.categorical):
        return []
    column = factor.evaluate(observed.variables)
    if factor.categorical:
        ends = [(name, 0.0, float(code)) for code, name in enumerate(factor.column_names())][1:]
    elif pair := two_values(column):
        ends = [(factor.name, pair[0], pair[1])]
    else:
        values = np.unique(column)
        gaps = np.diff(values) / (gap := np.diff(values).min())
        is_even = np.allclose(gaps, np.round(gaps), rtol=0, atol=1e-6)
        return [Move(factor.name, variable, gap, partial(_next_value, f, gap, values[-1]))] * is_even
    moves = []
    for name, low, high in ends:
        held = _implied(observed, f, variable, (column == high, column == low))
        change = partial(_between_factors, name, held | {f: np.full(1, low)}, held | {f: np.full(1, high)})
        note = f"{factor.name} = {factor.levels[0]}" if factor.categorical else ""
        moves.append(Move(name, variable, 1.0 if factor.categorical else high - low, change, note=note))
    return moves


def _implied(observed: Scenario, f: int, variable: str, sides: tuple[np.ndarray, ...]) -> dict[int, Floats]:
    """The variable's other steps that one side of this one fixes, as over 65 fixes over 40."""
    held = {}
    for g, other in observed.users[variable].items():
        if g != f and has_steps(other) and (column := other.evaluate(observed.variables)).ndim == 1:
            for side in sides:
                if g not in held and side.any() and np.ptp(column[side]) == 0:
                    held[g] = column[side][:1]
    return held


def _between_factors(name: str, before: Mapping[int, Floats], after: Mapping[int, Floats], rows: Scenario) -> Change:
    return Change.between(name, rows.encode_factors(before), rows.encode_factors(after))


def _next_value(f: int, gap: float, highest: float, rows: Scenario) -> Change:
    factor = rows.design.factors[f]
    start = np.minimum(factor.evaluate(rows.variables), highest - gap)
    return _between_factors(factor.name, {f: start}, {f: start + gap}, rows)


def _choose_step(observed: Scenario, name: str, is_plain: bool, is_stepped: bool) -> float:
    """0 where the derivative means something, and otherwise a round step."""
    values = observed.numbers(name)
    is_whole = all(np.array_equal(part, np.round(part)) for part in (values[:100], values))
    is_count = is_whole and values.min() >= 0 and np.mean(values <= _COUNT_MEDIAN) >= 0.5
    mostly_zero = np.mean(values == 0) > 0.5
    if is_plain and not (is_count or mostly_zero):
        return 0
    typical = float(np.median(np.abs(values[values != 0])))
    if is_plain:
        return float(typical >= 1)
    size = min(typical, float(np.ptp(values)))
    step = 1.0 if 1 <= size < 100 else 10.0 ** np.floor(np.log10(size))
    if is_count or mostly_zero or is_stepped:
        return step
    slope, chord = _derivative(name, values.std(), False, observed, one_sided=False), _increase(name, step, observed)
    assert chord.before is not None
    sizes = np.abs(slope.after)
    if not np.isfinite(sizes).all() or not sizes.any():
        return step
    rises = np.abs(chord.after - chord.before).mean(axis=0)[np.isin(chord.columns, slope.columns)]
    is_steep = sizes.mean(axis=0) > _STEEP * rises / step
    steepest = np.sort(sizes[:, is_steep], axis=0)[-1 - len(sizes) // 100 :]
    is_narrow = np.any(values == 0) or np.any(2 * steepest.sum(axis=0) > sizes[:, is_steep].sum(axis=0))
    return step * bool(is_steep.any() and is_narrow)


def _numeric_move(observed: Scenario, name: str, step: float, in_logs: bool) -> Move:
    if step:
        return Move(name, name, step, partial(_increase, name, step))
    spread = float(observed.numbers(name).std())
    return Move(name, name, 0.0, partial(_derivative, name, spread, in_logs), spread)


def _increase(name: str, step: float, rows: Scenario) -> Change:
    """From each row's value to `step` more or, where the formula has no value there, from `step` less."""
    start = rows.numbers(name)
    after = rows.encode({name: start + step})
    if not after.is_defined.all():
        start = np.where(after.is_defined, start, start - step)
        after = rows.encode({name: np.where(after.is_defined, start + step, rows.numbers(name))})
    return _defined(name, rows.encode({name: start}), after)


def _derivative(name: str, spread: float, in_logs: bool, rows: Scenario, one_sided: bool = True) -> Change:
    values = rows.numbers(name)
    users = list(rows.users[name].values())
    if len(users) == 1 and users[0].variable and not rows.offsets and not in_logs:
        # The columns are linear in the variable, so any two values give their slope.
        zero, one = (rows.encode({name: np.full(1, value)}) for value in (0.0, 1.0))
        return Change(name, one.columns, None, one.values - zero.values)
    step = _RELATIVE_STEP * (np.abs(values) if in_logs else np.clip(np.abs(values), 1e-4 * spread, spread))
    ends = []
    for moved in (values - step, values + step):
        end = rows.encode({name: moved}, without_jumps=True)
        if one_sided and not end.is_defined.all():
            moved = np.where(end.is_defined, moved, values)
            end = rows.encode({name: moved}, without_jumps=True)
        ends.append((moved, end))
    (below, lower), (above, upper) = ends
    if not upper.columns:
        raise InputError(f"the prediction has no derivative in {name!r}; give it a step above 0")
    rate = np.divide(values if in_logs else 1.0, above - below, out=np.zeros(len(above)), where=above > below)
    shifts = np.zeros(1), (upper.shift - lower.shift) * rate if rows.offsets else np.zeros(1)
    return Change(name, upper.columns, None, (upper.values - lower.values) * rate[:, None], shifts)
