"""How to read a sheet's column of text, decided from the whole of it so that no part of a file is read differently."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from indexspan.inputs.columns import Labels
from indexspan.inputs.names import fold, shorten
from indexspan.inputs.numerals import looks_numeric, read_numbers
from indexspan.inputs.options import Conventions
from indexspan.inputs.spellings import merge_spellings

# Far above the limit on levels, so that a column whose count stops here can be no category.
_MOST_LABELS = 100_000


@dataclass(frozen=True)
class Reading:
    """`doubt` is an ambiguous number and its place, and `clash` says why the column's labels cannot be read."""

    holds_numbers: bool = False
    holds_truths: bool = False
    decimal: str = "."
    doubt: tuple[str, str] | None = None
    spellings: Mapping[str, str] = field(default_factory=dict)
    clash: str = ""
    read_as_missing: tuple[str, ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class Marks:
    """What is known of a sheet's decimal mark: that the user named it, that some cell shows it, or nothing.

    Between semicolons, 1.234 may well be a thousand even with no whole number beside it. The columns that are
    `settled` have a number such as 2.5, whose mark can only be a decimal one.
    """

    is_named: bool = False
    is_shown: bool = False
    between_semicolons: bool = False
    settled: frozenset[int] = frozenset()


class Census:
    """Counts of what one column holds, part by part."""

    def __init__(self, conventions: Conventions, marks: Marks) -> None:
        self._conventions, self._marks = conventions, marks
        self._words: Counter[str] = Counter()
        self._numerals: set[object] = set()
        self._blanks: set[str] = set()
        self._n_rows = self._n_word_rows = 0
        self._failures = {".": 0, ",": 0}
        self._in_doubt: dict[str, tuple[str, str]] = {}
        self._largest_whole = self._largest_marked = -1.0

    def add(self, labels: Labels, place: Callable[[int], str]) -> None:
        texts = []
        for cell, count in labels.counts().items():
            label = str(cell) if isinstance(cell, bool) else cell
            if self._conventions.is_missing(label, among_numbers=True):
                self._blanks.add(label if isinstance(label, str) and not looks_numeric(label) else "")
                continue
            self._n_rows += count
            if isinstance(label, str) and not looks_numeric(label):
                self._n_word_rows += count
                if len(self._words) < _MOST_LABELS or label in self._words:
                    self._words[label] += count
                continue
            if len(self._numerals) < _MOST_LABELS:
                self._numerals.add(label)
            if isinstance(label, str):
                texts.append(label)
        marked = [text for text in texts if "." in text or "," in text]
        wholes = [abs(float(text)) for text in texts if text.removeprefix("-").isdecimal()]
        self._largest_whole = max([self._largest_whole, *wholes])
        points, commas = read_numbers(marked, "."), read_numbers(marked, ",")
        self._failures["."] += int(np.isnan(points).sum())
        self._failures[","] += int(np.isnan(commas).sum())
        for k in np.flatnonzero(np.abs(points - commas) > 0):
            self._largest_marked = max(self._largest_marked, min(abs(points[k]), abs(commas[k])))
            if (mark := "." if "." in marked[k] else ",") not in self._in_doubt:
                row = int((labels.codes == labels.values.index(marked[k])).argmax())
                self._in_doubt[mark] = shorten(marked[k]), place(row)

    def reading(self) -> Reading:
        """Numbers, if half of the distinct cells or nearly all the rows look like numbers; then all must be."""
        usual = self._conventions.decimal
        other = "," if usual == "." else "."
        spellings, clash = merge_spellings(self._words, self._conventions.keep)
        return Reading(
            len(self._words) <= len(self._numerals) or self._n_word_rows <= 0.2 * self._n_rows,
            bool(self._words) and not self._numerals and {"true", "false"}.issuperset(map(fold, self._words)),
            other if self._failures[other] < self._failures[usual] and not self._marks.is_named else usual,
            self._doubt(usual, other),
            spellings,
            clash,
            tuple(sorted(self._blanks.difference(["", *self._conventions.missing, *self._conventions.keep]))),
        )

    def _doubt(self, usual: str, other: str) -> tuple[str, str] | None:
        if self._marks.is_named or any(self._failures.values()):
            return None
        if self._marks.is_shown:
            may_be_thousands = self._largest_whole > self._largest_marked
        else:
            may_be_thousands = self._largest_whole >= 0 or self._marks.between_semicolons
        return self._in_doubt.get(other) or (self._in_doubt.get(usual) if may_be_thousands else None)


class ThousandsWatch:
    """Whether columns that a parser took for decimals might be 1.157 among 987 and 650, which only their text tells."""

    def __init__(self, positions: list[int]) -> None:
        self._largest = {position: [0.0, 0.0] for position in positions}

    @property
    def positions(self) -> list[int]:
        return list(self._largest)

    def add(self, position: int, values: np.ndarray) -> None:
        sizes = np.abs(values[np.isfinite(values)].astype(np.float64))
        is_whole = sizes == np.rint(sizes)
        marked = sizes[~is_whole]
        if values.dtype.kind == "f" and is_whole.sum() == len(values):
            # With no gap, only a mark makes the parser take whole numbers for floats: 2.000 may be the smallest.
            marked = np.sort(sizes[(sizes >= 1) & (sizes < 1000)])[:1]
        if ((marked < 1) | (marked >= 1000) | (np.abs(marked * 1000 - np.rint(marked * 1000)) > 1e-6)).any():
            del self._largest[position]
        else:
            whole, fraction = self._largest[position]
            self._largest[position] = [sizes[is_whole].max(initial=whole), marked.max(initial=fraction)]

    def suspects(self) -> set[int]:
        return {position for position, (whole, fraction) in self._largest.items() if whole > fraction > 0}
