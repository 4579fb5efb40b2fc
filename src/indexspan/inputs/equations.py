"""Linear equations in a model's coefficients, such as "2 a - b = 1, region[south] = region[west] = 0"."""

import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from indexspan.errors import InputError
from indexspan.inputs.limits import MAX_NESTING
from indexspan.inputs.names import shorten
from indexspan.inputs.sample import Schema
from indexspan.numerics.arrays import Floats

_NUMBER = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_SIGN = re.compile(r"==?|[-−+*/(),;&]|and\b")
_WORD = r"[\w.]+(?:\^[0-9]+)?(?:\((?:[^()]|\([^()]*\))*\))?(?:\[[^\]]*\])?"
_TERM = re.compile(rf"`([^`]*)`|{_WORD}(?::{_WORD})*")
_SPELLINGS = {"==": "=", "−": "-", ";": ",", "&": ",", "and": ","}


def is_equation(text: str, schema: Schema) -> bool:
    """Whether the text is more than the name of a predictor or a term."""
    try:
        schema.positions(text, "hypothesis")
    except InputError:
        return bool(re.search("[-−+*/=,;`]", text))
    return False


def read_equations(text: str, schema: Schema) -> tuple[Floats, Floats]:
    """Restrictions (k, p) and their values (k,). An expression without = is set to 0."""
    rows = _Parser(text, schema).equations()
    if not np.isfinite(rows).all():
        raise InputError(f"{shorten(text)} divides by zero, or holds a number that is too large")
    return rows[:, :-1], -rows[:, -1]


class _Parser:
    """A value is a matrix with a row for each column of a term: its weights on the coefficients, then a constant."""

    def __init__(self, text: str, schema: Schema) -> None:
        self._text, self._schema, self._units = text, schema, np.eye(len(schema.predictors) + 1)
        self._tokens = [*self._read(), "end"][::-1]

    def equations(self) -> Floats:
        rows: list[Floats] = []
        while not rows or self._take(","):
            sides = [self._sum(0)]
            while self._take("="):
                sides.append(self._sum(0))
            rows += [self._add(left, -right) for left, right in pairwise(sides)] or sides
        self._expect("end")
        return np.vstack(rows)

    def _read(self) -> Iterator[str | Floats]:
        # A predictor's name is taken whole, whatever signs and spaces it holds.
        names = sorted(
            (it for it in self._schema.predictors if it and not _NUMBER.fullmatch(it)), key=len, reverse=True
        )
        rest = self._text.strip()
        while rest:
            name = next(
                (it for it in names if rest.startswith(it) and not re.match(r"[\w.(\[:^]", rest[len(it) :])), ""
            )
            if name:
                yield self._units[self._schema.positions(name, "the hypothesis")]
            elif found := _SIGN.match(rest):
                yield _SPELLINGS.get(found[0], found[0])
            elif found := _NUMBER.match(rest):
                yield np.append(np.zeros(len(self._units) - 1), float(found[0]))[None]
            elif found := _TERM.match(rest):
                yield self._units[self._schema.positions(found[1] or found[0], "the hypothesis")]
            else:
                raise self._error(f"it holds {rest[0]!r}")
            rest = rest[len(name) or (found.end() if found else 0) :].lstrip()

    def _sum(self, depth: int) -> Floats:
        total = self._product(depth)
        while self._next_is("+", "-"):
            total = self._add(total, self._product(depth))
        return total

    def _add(self, left: Floats, right: Floats) -> Floats:
        if len(left) != len(right) and min(len(left), len(right)) > 1:
            raise self._error("it combines terms with different numbers of columns")
        return left + right

    def _product(self, depth: int) -> Floats:
        value = self._factor(depth)
        while not self._next_is("+", "-", "=", ",", ")", "end"):
            divides = not self._take("*") and self._take("/")
            other = self._factor(depth)
            if other[:, :-1].any() and (divides or value[:, :-1].any()):
                raise self._error("it multiplies or divides by a coefficient; write a / b = 2 as a = 2 * b")
            with np.errstate(all="ignore"):
                is_number = not other[:, :-1].any()
                value = value / other[0, -1] if divides else value * other[0, -1] if is_number else other * value[0, -1]
        return value

    def _factor(self, depth: int) -> Floats:
        if depth > MAX_NESTING:
            raise self._error("it is nested too deeply")
        token = self._tokens.pop()
        if not isinstance(token, str):
            return token
        if token in ("+", "-"):
            return self._factor(depth + 1) * (1 if token == "+" else -1)
        if token != "(":
            raise self._error("a name or a number is missing")
        value = self._sum(depth + 1)
        self._expect(")")
        return value

    def _next_is(self, *signs: str) -> bool:
        return isinstance(token := self._tokens[-1], str) and token in signs

    def _take(self, sign: str) -> bool:
        if found := self._next_is(sign):
            self._tokens.pop()
        return found

    def _expect(self, sign: str) -> None:
        if not self._take(sign):
            raise self._error("its brackets do not match")

    def _error(self, cause: str) -> InputError:
        return InputError(f"cannot read {shorten(self._text)} as linear equations: {cause}")
