"""What a formula computes from columns, as a tree of data. Only the functions listed here can ever be run."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from indexspan.errors import InputError
from indexspan.inputs.columns import Column, Labels, find_levels, is_missing
from indexspan.inputs.names import shorten
from indexspan.inputs.transforms import TRANSFORMS
from indexspan.numerics.arrays import Floats

_COMPARISONS = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "&": np.logical_and,
    "|": np.logical_or,
}
_ROUNDINGS = {"floor": np.floor, "ceil": np.ceil, "round": np.rint, "sign": np.sign}
_SMOOTH = "abs sqrt square exp expm1 log log1p log2 log10 sin cos tan arctan tanh arcsinh minimum maximum"
FUNCTIONS: dict[str, np.ufunc] = {name: getattr(np, name) for name in _SMOOTH.split()} | _ROUNDINGS
_ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "**": np.power}
_OPERATIONS: dict[str, np.ufunc] = _ARITHMETIC | _COMPARISONS | FUNCTIONS


@dataclass(frozen=True)
class Variable:
    name: str


@dataclass(frozen=True)
class Constant:
    value: float | str


@dataclass(frozen=True)
class Call:
    """An operator or a function of `FUNCTIONS`, applied row by row."""

    function: str
    arguments: "tuple[Expression, ...]"

    def __post_init__(self) -> None:
        if self.function not in _OPERATIONS:
            raise InputError(f"a formula cannot call {shorten(self.function)}")
        if (wanted := _OPERATIONS[self.function].nin) != len(self.arguments):
            raise InputError(f"{self.function}() takes {wanted} argument{'s' * (wanted > 1)}")


@dataclass(frozen=True)
class Transform:
    """A function of `TRANSFORMS`, with its `settings` and the `state` that it learned from the training rows."""

    function: str
    argument: "Expression"
    settings: tuple[int, ...] = ()
    state: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if self.function not in TRANSFORMS:
            raise InputError(f"a formula cannot call {shorten(self.function)}")


Expression = Variable | Constant | Call | Transform


def walk(expression: Expression) -> Iterator[Expression]:
    yield expression
    if isinstance(expression, Transform):
        yield from walk(expression.argument)
    elif isinstance(expression, Call):
        for argument in expression.arguments:
            yield from walk(argument)


def variables_of(expression: Expression) -> list[str]:
    return list(dict.fromkeys(node.name for node in walk(expression) if isinstance(node, Variable)))


def compared_label(expression: Expression) -> tuple[str, str] | None:
    """The column's name and the label, for `column == 'label'` and `column != 'label'`."""
    match expression:
        case Call("==" | "!=", (Variable(name), Constant(str(label)))):
            return name, label
    return None


def is_comparison(expression: Expression) -> bool:
    return isinstance(expression, Call) and expression.function in _COMPARISONS


def has_jumps(expression: Expression) -> bool:
    return is_comparison(expression) or (isinstance(expression, Call) and expression.function in _ROUNDINGS)


def is_stepwise(expression: Expression) -> bool:
    """Whether every variable in it passes through a comparison or a rounding."""
    if isinstance(expression, Transform):
        return is_stepwise(expression.argument)
    if isinstance(expression, Call):
        return expression.function in _COMPARISONS | _ROUNDINGS or all(map(is_stepwise, expression.arguments))
    return isinstance(expression, Constant)


def learn(expression: Expression, columns: Mapping[str, Column], frequencies: Floats) -> Expression:
    """The expression with the state of each transform taken from these rows."""
    if isinstance(expression, Call):
        return replace(expression, arguments=tuple(learn(part, columns, frequencies) for part in expression.arguments))
    if not isinstance(expression, Transform):
        return expression
    argument = learn(expression.argument, columns, frequencies)
    values = numbers_of(argument, columns)
    # Rows that are not finite are reported, by name, when the columns are built.
    finite = np.isfinite(values)
    with np.errstate(all="ignore"):
        state = TRANSFORMS[expression.function].learn(values[finite], frequencies[finite], *expression.settings)
    return replace(expression, argument=argument, state=tuple(map(float, state)))


def numbers_of(
    expression: Expression, columns: Mapping[str, Column], steps_at: Mapping[str, Column] | None = None
) -> Floats:
    """The expression's value in each row: shape (n,), or (k, n) for a basis such as `poly`.

    Comparisons and roundings are evaluated at `steps_at`, if given, so that a numerical derivative meets no jump.
    """
    if isinstance(expression, Variable):
        return _numbers_in(expression.name, columns[expression.name])
    if isinstance(expression, Constant):
        if isinstance(expression.value, str):
            raise InputError(f"the text {shorten(expression.value)} can only be compared with a column, by == or !=")
        return np.asarray(expression.value)
    with np.errstate(all="ignore"):
        if isinstance(expression, Transform):
            apply: Callable[..., Floats] = TRANSFORMS[expression.function].apply
            return apply(numbers_of(expression.argument, columns, steps_at), expression.state, *expression.settings)
        if has_jumps(expression):
            columns = steps_at or columns
        if compared := compared_label(expression):
            equal = _equals_label(columns[compared[0]], *compared)
            return equal if expression.function == "==" else 1 - equal
        values = [numbers_of(argument, columns, steps_at) for argument in expression.arguments]
        result: Any = _OPERATIONS[expression.function](*values)
        return np.where(np.isnan(sum(values)), np.nan, result) if is_comparison(expression) else result


def _numbers_in(name: str, column: Column) -> Floats:
    if not isinstance(column, Labels):
        return column
    words = [value for value in column.values if isinstance(value, str)]
    if words:
        raise InputError(f"column {shorten(name)} holds text, such as {shorten(words[0])}, where numbers are needed")
    return column.spread(column.values, np.nan)


def _equals_label(column: Column, name: str, label: str) -> Floats:
    if not isinstance(column, Labels):
        if not is_missing(column).all():
            raise InputError(f"column {shorten(name)} holds numbers, so it cannot equal the text {shorten(label)}")
        return column
    return column.spread(find_levels(column.values, [label]) == 0, np.nan)
