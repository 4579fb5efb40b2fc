"""From a formula's text to its terms.

Column names are swapped for placeholders first, so that they may hold any characters. formulaic then parses the
operators, and `inputs.calls` reads what is inside function calls. No part of a formula is ever executed.
"""

import fnmatch
import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode, OrderedSet, Token
from formulaic.parser.types import Factor as Code
from formulaic.parser.types import Term as Product

from indexspan.errors import InputError
from indexspan.inputs.calls import PLACEHOLDER, read_factor
from indexspan.inputs.design import Factor, Formula, Offset, Terms
from indexspan.inputs.expressions import Expression
from indexspan.inputs.limits import MAX_COLUMNS, MAX_FORMULA_LENGTH, MAX_NESTING, MAX_RESPONSES
from indexspan.inputs.names import Header, fold, shorten

_WORD = r"""(?:[^\s~+\-*/:^(){}\[\],=<>!&|`'".]|\.(?!\.))+"""
_NAME = rf"`[^`]*`|{_WORD}(?:[ ]+{_WORD})*"
_LEXEME = re.compile(
    rf"""(?P<text>"[^"]*"|'[^']*')
    |Q\(\s*(?P<quoted>"[^"]*"|'[^']*')\s*\)
    |(?P<truth>True|TRUE|False|FALSE)(?!{_WORD}|\.|[ ]+{_WORD})
    |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?(?!{_WORD}|\.))
    |(?P<name>(?>{_NAME}))
        (?:\s*\.\.\s*(?P<last>{_NAME})
        |(?P<star>\*)(?=\s*(?:$|[+~)]|-\s))
        |(?P<python>\s*\(|\s*=(?!=)))?
    |(?P<other>&&|\|\||.)""",
    re.VERBOSE | re.DOTALL,
)
# Python's own & and | bind more tightly than comparisons, which is not what `a > 1 & b` means to anyone.
_IN_PYTHON = {"^": "**", "&": " and ", "&&": " and ", "|": " or ", "||": " or ", "as.factor": "factor"}
_CBIND = re.compile(r"\s*cbind\s*\(")
_PARSER = DefaultFormulaParser(include_intercept=False, feature_flags=DefaultFormulaParser.FeatureFlags.NONE)


def mentioned_names(text: str) -> list[str]:
    """The column names that a formula spells out, which tell a file's header from the rows above it."""
    return [name for side in _split(text) for lexeme in side for name in _names_in(lexeme)]


def parse_formula(text: str, header: Header, *, add: Sequence[str] = (), reserved: Collection[str] = ()) -> Formula:
    """Read `responses ~ predictors`. Terms in `add` join the predictors; `.` leaves out the `reserved` columns."""
    left, right = _split(text)
    if all(any(lexeme["name"] == "." for lexeme in side) for side in (left, right)):
        raise InputError("'.' can stand on only one side of the formula")
    extras = {term: _lex(f"`{term}`" if term in header else term) for term in add if term in header or "[" not in term}
    placeholders = _Placeholders(header, [*left, *right, *chain(*extras.values())], [*reserved, *_in_offsets(right)])
    responses = placeholders.terms(left, "left", other_side=right)
    predictors = placeholders.terms(right, "right", other_side=left)
    offsets = [term for term in predictors if len(term) == 1 and isinstance(term[0], Offset)]
    predictors = _without_twins(tuple(term for term in predictors if term not in offsets))
    shorthands = {}
    for written, lexemes in extras.items():
        terms = placeholders.terms(lexemes, "right", other_side=left)
        if (names := [":".join(factor.name for factor in term) for term in terms]) != [written]:
            shorthands[written] = names
        before, predictors = predictors, _without_twins(predictors + terms)
        text += f" + {written}" * (predictors != before)
    if any(isinstance(factor, Offset) for term in responses + predictors for factor in term):
        raise InputError("offset() is a term of its own among the predictors, as in 'y ~ a + offset(log(days))'")
    if not predictors:
        raise InputError("the formula has an offset but no predictor")
    if any(len(term) > 1 for term in responses):
        raise InputError("responses are joined by '+'; for a range of columns write first..last")
    if shared := {factor.name for (factor,) in responses} & {factor.name for term in predictors for factor in term}:
        raise InputError(f"{shorten(min(shared))} is on both sides of the formula")
    known = tuple(Factor(factor.name, factor.expression) for (factor,) in offsets)
    return Formula(
        " ".join(text.split()),
        responses,
        predictors,
        shorthands,
        known,
        len(responses) == 2 and bool(_CBIND.match(text)),
    )


def _in_offsets(side: list[re.Match[str]]) -> Iterator[str]:
    """The names that stand inside `offset(...)`."""
    depth = 0
    for lexeme in side:
        if depth or (lexeme["python"] and lexeme["name"] == "offset"):
            depth += lexeme[0].endswith("(") - (lexeme[0] == ")")
            yield from _names_in(lexeme)


def _without_twins(terms: Terms) -> Terms:
    """Where a column is there both as a number and as `C(column)`, as in `y ~ . + C(race)`, keep the categories."""
    kept: dict[frozenset[str], tuple[Factor, ...]] = {}
    for term in terms:
        key = frozenset(factor.name for factor in term)
        if key not in kept or any(factor.categorical for factor in term):
            kept[key] = term
    return tuple(kept.values())


def _lex(text: str) -> list[re.Match[str]]:
    if len(text) > MAX_FORMULA_LENGTH:
        raise InputError(f"the formula is longer than {MAX_FORMULA_LENGTH:,} characters; use '.' or first..last")
    return list(_LEXEME.finditer(text))


def _split(text: str) -> tuple[list[re.Match[str]], list[re.Match[str]]]:
    if not isinstance(text, str):
        raise InputError(f"the formula must be text such as 'y ~ a + b', not {type(text).__name__}")
    lexemes = _lex(text)
    tildes = [position for position, lexeme in enumerate(lexemes) if lexeme["other"] == "~"]
    if len(tildes) != 1:
        raise InputError(f"a formula has one '~', as in 'y ~ a + b', but {shorten(text)} has {len(tildes) or 'none'}")
    return _in_own_dialect(lexemes[: tildes[0]]), lexemes[tildes[0] + 1 :]


def _in_own_dialect(left: list[re.Match[str]]) -> list[re.Match[str]]:
    """R's ways of writing several responses, `cbind(a, b)` and `a:z`, as `(a + b)` and `a..z`."""
    pieces: list[str] = []
    brackets: list[str] = []
    start, is_arithmetic = 0, False
    for lexeme in left:
        piece = lexeme[0]
        if brackets == ["cbind"] and piece in (",", ")"):
            # Each argument is one response, so `total - cases` is a difference.
            if is_arithmetic and not "".join(pieces[start:]).rstrip().endswith("*"):
                pieces[start:] = ["I(", *pieces[start:], ")"]
            start, is_arithmetic = len(pieces) + 1, False
        is_arithmetic |= brackets == ["cbind"] and piece in ("+", "-", "*", "/")
        if piece.endswith("("):
            brackets.append(lexeme["name"])
        elif piece == ")":
            del brackets[-1:]
        if brackets == ["cbind"] and (piece == "," or piece.endswith("(")):
            piece, start = "+" if piece == "," else "(", len(pieces) + 1
        pieces.append(".." if piece == ":" else piece)
    return _lex("".join(pieces))


def _names_in(lexeme: re.Match[str]) -> list[str]:
    if lexeme["quoted"]:
        return [lexeme["quoted"][1:-1]]
    if not lexeme["name"] or lexeme["python"] or lexeme["star"] or lexeme["name"] == ".":
        return []
    return [name.strip("`") for name in (lexeme["name"], lexeme["last"]) if name]


class _Placeholders:
    """`_3_` stands for the column at position 3, and a placeholder beyond the last column for a group of them."""

    def __init__(self, header: Header, lexemes: list[re.Match[str]], reserved: Collection[str]) -> None:
        self._header, self._most_terms = header, MAX_COLUMNS
        self._reserved = {header.position(name) for name in reserved}
        self._groups: dict[str, list[int]] = {}
        self._power = "^" if any(lexeme["other"] == "^" for lexeme in lexemes) else " ** "
        self._spellings: dict[Expression, str] = {}
        # Results are labelled as the formula spells a name, whatever its letter case in the data.
        self._names = list(header.names)
        for lexeme in reversed(lexemes):
            for name in filter(header.__contains__, _names_in(lexeme)):
                self._names[header.position(name)] = name

    def terms(self, side: list[re.Match[str]], which: str, other_side: list[re.Match[str]]) -> Terms:
        self._most_terms = MAX_RESPONSES if which == "left" else MAX_COLUMNS
        code = "".join(self._replace(lexeme, other_side) for lexeme in side)
        try:
            tree = _PARSER.get_ast(code) if code.strip() else None
        except (FormulaicError, SyntaxError, ValueError, RecursionError, MemoryError):
            written = shorten("".join(lexeme[0] for lexeme in side).strip())
            raise InputError(
                f"cannot read {written}: check its brackets and operators, and put `backticks` around unusual names"
            ) from None
        if which == "left":
            _refuse_constants(tree)
        products = self._expand(tree, 0) if tree else ()
        if not products:
            raise InputError(f"the formula names no column on the {which} of '~'")
        factors = {code: self._factor(code) for term in products for code in term.factors}
        return tuple(dict.fromkeys(tuple(dict.fromkeys(map(factors.__getitem__, p.factors))) for p in products))

    def _factor(self, code: Code) -> Factor:
        """One expression has one name, the first that it is given, so that `a^2` and `I(a^2)` are one term."""
        factor = read_factor(code.expr, self._names, self._power)
        return replace(factor, name=self._spellings.setdefault(factor.expression, factor.name))

    def _replace(self, lexeme: re.Match[str], other_side: list[re.Match[str]]) -> str:
        if lexeme["truth"]:
            is_column = lexeme[0] in self._header.names and not re.match(r"\s*[,)]", lexeme.string[lexeme.end() :])
            return f" _{self._header.position(lexeme[0])}_ " if is_column else lexeme["truth"].title()
        if lexeme["python"]:
            return _IN_PYTHON.get(lexeme["name"], lexeme["name"]) + lexeme["python"].strip()
        if not (lexeme["name"] or lexeme["quoted"]):
            return " " if lexeme[0].isspace() else _IN_PYTHON.get(lexeme[0], lexeme[0])
        if lexeme["name"] == ".":
            used = {position for other in other_side for position in self._positions(other)} | self._reserved
            positions = [position for position in self._header.listed if position not in used]
        else:
            positions = self._positions(lexeme)
        if len(positions) == 1:
            return f" _{positions[0]}_ "
        placeholder = f"_{len(self._names) + len(self._groups)}_"
        self._groups[placeholder] = positions
        return f" {placeholder} "

    def _positions(self, lexeme: re.Match[str]) -> list[int]:
        """The columns that a name, a range or a pattern stands for."""
        names = _names_in(lexeme)
        if lexeme["last"]:
            first, last = map(self._header.position, names)
            if first > last:
                raise InputError(f"in the range {shorten(lexeme[0])}, the first column comes after the last")
            return [position for position in range(first, last + 1) if self._header.names[position]]
        if lexeme["star"] or any("*" in name and name not in self._header for name in names):
            pattern = fold(lexeme[0].replace("`", "")).replace("[", "[[]")
            found = [j for j in self._header.listed if fnmatch.fnmatch(fold(self._header.names[j]), pattern)]
            if not found:
                raise InputError(f"no column matches the pattern {shorten(lexeme[0])}")
            return found
        return [self._header.position(name) for name in names]

    def _expand(self, node: Any, depth: int) -> OrderedSet[Product]:
        if depth > MAX_NESTING:
            raise InputError(f"the formula is nested more than {MAX_NESTING} deep")
        # A long sum leans left; walking it in a loop keeps the recursion shallow.
        links = []
        while isinstance(node, ASTNode) and node.operator.symbol in "+-" and len(node.args) == 2:
            links.append(node)
            node = node.args[0]
        terms = dict.fromkeys(self._expand_product(node, depth))
        for link in reversed(links):
            operand = self._expand(link.args[1], depth + 1)
            if link.operator.symbol == "+":
                terms.update(dict.fromkeys(operand))
                self._require_size(len(terms))
            elif not operand or any(term in terms for term in operand):
                terms = {term: None for term in terms if term not in operand}
            else:
                raise InputError(
                    f"the formula removes {self._describe(operand)}, which it does not hold; write I(a - b) for a "
                    "difference, first..last for a range, and `backticks` around a name with a hyphen"
                )
        return OrderedSet(terms)

    def _expand_product(self, node: Any, depth: int) -> OrderedSet[Product]:
        if isinstance(node, Token):
            return OrderedSet(Product([Code(code)]) for code in self._spread(node))
        if node.operator.symbol not in "+-":
            _refuse_constants(node)
        if node.operator.symbol == "**":
            return self._expand_power(self._expand(node.args[0], depth + 1), node.args[1])
        operands = [self._expand(argument, depth + 1) for argument in node.args]
        if len(operands) == 1 and (node.operator.symbol == "+" or not operands[0]):
            return operands[0]
        if node.operator.symbol not in ("*", ":") or not all(operands):
            raise InputError(
                f"'{node.operator.symbol}' is arithmetic here, so it belongs inside I(...), as in I(a / b)"
            )
        if len(operands[0]) == 1 and list(operands[0]) == list(operands[1]):
            raise InputError(f"the formula multiplies {self._describe(operands[0])} by itself; write a square as a^2")
        self._require_size(math.prod(map(len, operands)))
        return node.operator.to_terms(*operands)

    def _expand_power(self, base: OrderedSet[Product], exponent: Any) -> OrderedSet[Product]:
        """`x^2` is the square of x, and `(a + b + c)^2` is the terms with their interactions."""
        power = exponent.token if isinstance(exponent, Token) and exponent.kind is Token.Kind.VALUE else ""
        codes = [code for term in base for code in term.factors]
        if power and len(codes) == 1:
            return OrderedSet([Product([Code(f"({codes[0].expr}) ** {power}")])])
        if len(base) < 2:
            raise InputError("this power is arithmetic, so it belongs inside I(...), as in I((a * b)^(1 / 3))")
        if not power.isdecimal() or not 1 <= float(power) <= MAX_NESTING:
            raise InputError("a power of several terms must be a small whole number; arithmetic belongs inside I(...)")
        terms = dict.fromkeys(base)
        for _ in range(min(int(power), len(base)) - 1):
            for lower in list(terms):
                terms.update(dict.fromkeys(lower * term for term in base))
                self._require_size(len(terms))
        return OrderedSet(terms)

    def _spread(self, token: Token) -> Iterator[str]:
        """A token's code, once for each column of the group that it holds."""
        if token.kind is Token.Kind.VALUE:
            if token.token not in ("0", "1"):
                raise _stray_constant(token)
            return  # No model here has an intercept to add or remove.
        groups = [found[0] for found in PLACEHOLDER.finditer(token.token) if found[0] in self._groups]
        if len(groups) > 1:
            raise InputError("a function can take only one range or pattern of columns")
        if not groups:
            yield token.token
            return
        self._require_size(len(self._groups[groups[0]]))
        yield from (token.token.replace(groups[0], f"_{position}_") for position in self._groups[groups[0]])

    def _require_size(self, n_terms: int) -> None:
        if n_terms > self._most_terms:
            raise InputError(f"the formula expands to more than {self._most_terms:,} terms, which is the limit")

    def _describe(self, terms: OrderedSet[Product]) -> str:
        return shorten(":".join(self._factor(code).name for code in next(iter(terms)).factors))


def _refuse_constants(node: Any) -> None:
    """A 1 or a 0 stands for the intercept only in the sum of the predictors; `(a - 1)^2` is not the square of a."""
    pending = [node]
    while pending:
        node = pending.pop()
        if isinstance(node, ASTNode):
            pending += node.args[:1] if node.operator.symbol == "**" else node.args
        elif isinstance(node, Token) and node.kind is Token.Kind.VALUE:
            raise _stray_constant(node)


def _stray_constant(token: Token) -> InputError:
    return InputError(
        f"{shorten(token.token)} is not a column; arithmetic belongs inside I(...), as in I((a - 1)^2), "
        "and `backticks` around a name like a number"
    )
