"""Reading one factor of a formula, such as `log(wage + 1)`, into an expression. Anything not listed is refused."""

import ast
import math
import re
from collections.abc import Sequence
from functools import reduce

from indexspan.errors import InputError
from indexspan.inputs.columns import Label
from indexspan.inputs.design import Factor, Offset, has_state
from indexspan.inputs.expressions import FUNCTIONS, Call, Constant, Expression, Transform, Variable, variables_of, walk
from indexspan.inputs.limits import MAX_BASIS_COLUMNS, MAX_NESTING
from indexspan.inputs.names import shorten, suggest
from indexspan.inputs.transforms import TRANSFORMS

PLACEHOLDER = re.compile(r"\b_([0-9]+)_\b")

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Pow: "**",
    ast.And: "&",
    ast.Or: "|",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
_TEXT_OR_OPERATOR = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"| (?:\*\*|and|or) """)
_BASELINE_KEYWORDS = ("base", "baseline", "ref", "reference")
# Other programs' functions, whose nearest name here does something else.
_NOT_MISSPELT = (
    "lag",
    "lead",
    "diff",
    "logit",
    "expit",
    "logb",
    "ns",
    "s",
    "cs",
    "sd",
    "min",
    "max",
    "sinh",
    "cosh",
    "atanh",
)
_SYNONYMS = {"ln": "log", "asinh": "arcsinh", "factor": "C", "power": "**", "standardize": "scale"}


def read_factor(code: str, names: Sequence[str], power: str) -> Factor:
    """Read Python syntax in which `_3_` stands for the column `names[3]`. The factor's name spells ** as `power`."""
    if (found := PLACEHOLDER.fullmatch(code)) and int(found[1]) < len(names):
        return Factor(names[int(found[1])], Variable(names[int(found[1])]))
    try:
        tree = ast.parse(code.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(f"cannot read {shorten(_with_names(code, names))} in the formula") from None
    reader, kind = _Reader(names), Factor
    match tree:
        case ast.Call(function, [argument], []) if _function_name(function) == "offset":
            kind, baseline = Offset, None
            expression, shown, categorical = reader.read(argument), argument, False
        case ast.Call(function, [argument, *others], keywords) if _function_name(function) == "C":
            baseline = _baseline(others, keywords)
            expression, shown, categorical = reader.read(argument), argument, True
        case _:
            baseline = None
            expression, shown, categorical = reader.read(tree), tree, False
    signs = {" ** ": power, " and ": " & ", " or ": " | "}
    written = _TEXT_OR_OPERATOR.sub(lambda found: signs.get(found[0], found[0]), ast.unparse(shown))
    factor = kind(_with_names(written, names), expression, categorical, baseline)
    if not variables_of(expression):
        raise InputError(f"{shorten(factor.name)} in the formula uses no column")
    if any(isinstance(node, Transform) and node.settings for node in list(walk(expression))[1:]):
        raise InputError(f"in {shorten(factor.name)}, poly() and bs() make several columns and must stand outermost")
    if (categorical or kind is Offset) and has_state(factor):
        function_name = "C" if categorical else "offset"
        raise InputError(f"{function_name}() cannot take {shorten(factor.name)}, whose values depend on the other rows")
    return factor


def _with_names(code: str, names: Sequence[str]) -> str:
    return PLACEHOLDER.sub(lambda found: names[int(found[1])] if int(found[1]) < len(names) else "…", code)


def _function_name(node: ast.expr) -> str:
    match node:
        case ast.Name(name) | ast.Attribute(ast.Name("np" | "numpy"), name):
            return _SYNONYMS.get(name, name)
    return ""


def _baseline(arguments: list[ast.expr], named: list[ast.keyword]) -> Label | None:
    """The level named in `C(x, 'a')`, `C(x, base='a')`, `C(x, Treatment('a'))` or `C(x, contr.treatment('a'))`."""
    for keyword in named:
        if keyword.arg not in _BASELINE_KEYWORDS and not isinstance(keyword.value, ast.Call):
            raise InputError(f"C() has no argument {shorten(keyword.arg)}; name a baseline as in C(region, 'south')")
    match [*arguments, *(keyword.value for keyword in named)]:
        case []:
            return None
        case [ast.Constant(str() | int() | float() as level)]:
            return level
        case [ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as size))]:
            return -size
        case [ast.Call(ast.Name("Treatment") | ast.Attribute(ast.Name("contr"), "treatment"), inner, keywords)]:
            return _baseline(inner, keywords)
    raise InputError("C() takes a column and, if you wish, its baseline in quotes, as in C(region, 'south')")


class _Reader:
    def __init__(self, names: Sequence[str]) -> None:
        self._names = names

    def read(self, node: ast.expr, depth: int = 0) -> Expression:
        if depth > MAX_NESTING:
            raise InputError(f"the formula is nested more than {MAX_NESTING} deep")
        match node:
            case ast.Name(name) if (found := PLACEHOLDER.fullmatch(name)) and int(found[1]) < len(self._names):
                return Variable(self._names[int(found[1])])
            case ast.Constant(str(text)):
                return Constant(text)
            case ast.Constant(int() | float() as number) if abs(number) < 1e308 and math.isfinite(number):
                return Constant(float(number))
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                return Call("-" if isinstance(sign, ast.USub) else "+", (Constant(0.0), self.read(operand, depth + 1)))
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]) if (
                type(operator) in _OPERATORS
            ):
                return Call(_OPERATORS[type(operator)], (self.read(left, depth + 1), self.read(right, depth + 1)))
            case ast.BoolOp(operator, operands):
                parts = [self.read(operand, depth + len(operands) - 1) for operand in operands]
                return reduce(lambda left, right: Call(_OPERATORS[type(operator)], (left, right)), parts)
            case ast.Compare(_, [_, _, *_]):
                raise InputError("comparisons cannot be chained; join them with &, as in I(age > 30 & age < 50)")
            case ast.Call(function) if _function_name(function):
                return self._read_call(node, _function_name(function), depth + 1)
        raise InputError("a formula may hold only columns, numbers, arithmetic, comparisons and its listed functions")

    def _read_call(self, call: ast.Call, function: str, depth: int) -> Expression:
        if function in TRANSFORMS and call.args:
            argument = self.read(call.args[0], depth)
            if not variables_of(argument):
                raise InputError(f"{function}() needs a column")
            return Transform(function, argument, _settings(call, function))
        if function in ("I", "C", "offset", *TRANSFORMS):
            if function != "I" or len(call.args) != 1 or call.keywords:
                raise InputError(
                    f"{function}() takes one column" + " and must stand outermost" * (function in ("C", "offset"))
                )
            inner = self.read(call.args[0], depth)
            # I(column) asks for the column as a number, whatever it looks like.
            return Call("+", (Constant(0.0), inner)) if isinstance(inner, Variable) else inner
        if function not in (*FUNCTIONS, "**"):
            if function.lower() in _NOT_MISSPELT:
                raise InputError(f"a formula cannot call {shorten(function)}; add such a column to the data first")
            known = ["I", "C", "offset", *TRANSFORMS, *FUNCTIONS]
            raise InputError(f"a formula cannot call {shorten(function)}; {suggest(function, known)}")
        if call.keywords:
            raise InputError(f"{function}() takes no named arguments")
        return Call(function, tuple(self.read(argument, depth) for argument in call.args))


def _settings(call: ast.Call, function: str) -> tuple[int, ...]:
    defaults = TRANSFORMS[function].settings
    given = dict(zip(defaults, call.args[1:], strict=False)) | {str(k.arg): k.value for k in call.keywords}
    if len(given) != len(call.args) - 1 + len(call.keywords) or not given.keys() <= defaults.keys():
        raise InputError(f"{function}() takes {', '.join(['a column', *defaults])} and nothing else")
    settings = dict(defaults)
    for name, node in given.items():
        match node:
            case ast.Constant(int(count)) if 1 <= count <= MAX_BASIS_COLUMNS:
                settings[name] = int(count)
            case _:
                raise InputError(f"in {function}(), {name} must be a whole number from 1 to {MAX_BASIS_COLUMNS}")
    if function == "bs" and "df" not in given:
        settings["df"] = settings["degree"]
    return tuple(settings.values())
