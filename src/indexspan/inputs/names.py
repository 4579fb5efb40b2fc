"""Matching the names that people type with the names in their data."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

from indexspan.errors import InputError, quote_names

_NUMBER_IN_TEXT = re.compile(r"((?:(?<!\w)-)?[0-9]+(?:\.[0-9]+)?)")
# Names that stand for something made from a column. To suggest the column itself would fit another model.
_DERIVED = {
    r"i(?:b\w*)?\.(.+)": "for its categories write C({})",
    r"c\.(.+)#.*|i?\.?(.+?)##?.*": "write a product as {}:other, or with its parts as {}*other",
    r"[lfds]\d*\.(.+)|lag[_.]?(.+)|(.+?)[_.]?lag\d*": "a lag or a difference of {} must be a column of the data",
    r"(?:log|ln|l)[_.]?(.+)|(.+?)[_.]?(?:log|ln)": "for its logarithm write log({})",
    r"(.+?)[_.]?(?:sq|squared|2)": "for its square write {}^2",
}


def fold(text: str) -> str:
    """The form in which texts are equal if they differ only in letter case, spacing or Unicode form.

    >>> fold(" Blood  Pressure") == fold("blood pressure")
    True
    """
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def natural_key(label: object) -> list[object]:
    """
    >>> sorted(["day 10", "day 2", "day -1", "day 0.5"], key=natural_key)
    ['day -1', 'day 0.5', 'day 2', 'day 10']
    """
    if not isinstance(label, str):
        return ["", label]
    return [float(piece) if k % 2 else piece for k, piece in enumerate(_NUMBER_IN_TEXT.split(fold(label)))]


def shorten(text: object, most: int = 60) -> str:
    """Quote a user's text for a one-line message."""
    text = str(text)
    return repr(text if len(text) <= most else text[:most] + "…")


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else a list of them.

    >>> suggest("agee", ["age", "sex"])
    "did you mean 'age'?"
    """
    by_fold = {fold(candidate): candidate for candidate in known if candidate}
    near = difflib.get_close_matches(fold(name)[:100], by_fold, n=1)
    if near:
        return f"did you mean {by_fold[near[0]]!r}?"
    return f"the choices are {quote_names((choice[:40] for choice in by_fold.values()), most=12) or 'none'}"


class Header:
    """The names of a table's columns. `advice` ends the message about a name that is missing.

    `listed` are the positions that a formula's `.` and patterns take in: all but the nameless and the `unlisted`.
    """

    def __init__(self, names: Sequence[str], advice: str = "", unlisted: Sequence[str] = ()) -> None:
        self.names = tuple(names)
        self.listed = [position for position, name in enumerate(self.names) if name and name not in unlisted]
        self._advice = advice
        self._by_fold = defaultdict(list)
        for position, name in enumerate(self.names):
            self._by_fold[fold(name)].append(position)

    def __contains__(self, name: str) -> bool:
        return fold(name) in self._by_fold

    def position(self, name: str) -> int:
        """Where a column is. The exact spelling is preferred, and then any that folds to the same."""
        similar = self._by_fold.get(fold(name), [])
        found = [position for position in similar if self.names[position] == name] or similar
        if not found:
            raise InputError(f"there is no column {shorten(name)}{self._advice}; {self._hint(name)}")
        if len(found) > 1:
            raise InputError(f"columns {found[0] + 1} and {found[1] + 1} are both named {shorten(name)}; rename one")
        return found[0]

    def _hint(self, name: str) -> str:
        for pattern, hint in _DERIVED.items():
            if (found := re.fullmatch(pattern, name[:200], re.IGNORECASE)) and (
                stem := found[found.lastindex or 0]
            ) in self:
                return hint.format(stem, stem)
        return suggest(name, self.names)
