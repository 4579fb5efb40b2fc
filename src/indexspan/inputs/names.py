"""Matching the names that people type with the names in their data."""

import difflib
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

from indexspan.errors import InputError, quote_names


def fold(text: str) -> str:
    """The form in which texts are equal if they differ only in letter case, spacing or Unicode form.

    >>> fold(" Blood  Pressure") == fold("blood pressure")
    True
    """
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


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
    """The names of a table's columns. `advice` ends the message about a name that is missing."""

    def __init__(self, names: Sequence[str], advice: str = "") -> None:
        self.names = tuple(names)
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
            raise InputError(f"there is no column {shorten(name)}{self._advice}; {suggest(name, self.names)}")
        if len(found) > 1:
            raise InputError(f"columns {found[0] + 1} and {found[1] + 1} are both named {shorten(name)}; rename one")
        return found[0]
