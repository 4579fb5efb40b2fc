"""A column is numbers or labels. This module holds labels, and decides which of them are the same level."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from indexspan.inputs.names import fold
from indexspan.numerics.arrays import Floats, Ints

Label = str | bool | int | float


@dataclass(frozen=True)
class Labels:
    """Each row's position in `values`, or -1 where it is missing. `ordered` says that the user chose their order."""

    codes: Ints
    values: tuple[Label, ...]
    ordered: bool = False

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Ints | slice) -> "Labels":
        return replace(self, codes=self.codes[rows])

    def spread(self, per_value: Sequence[object] | np.ndarray, missing: float) -> np.ndarray:
        """Give each row its label's entry of `per_value`."""
        return np.append(np.asarray(per_value, dtype=type(missing)), missing)[self.codes]

    def counts(self) -> Counter[Label]:
        """The number of rows with each label, zeros included, in the order of `values`."""
        tally = np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:]
        counts: Counter[Label] = Counter()
        for value, count in zip(self.values, tally.tolist(), strict=True):
            counts[value] += count
        return counts


Column = Floats | Labels


def is_missing(column: Column) -> np.ndarray:
    return column.codes < 0 if isinstance(column, Labels) else np.isnan(column)


def as_labels(column: Column) -> Labels:
    """Treat each distinct number as a label; whole numbers are labelled without a decimal point."""
    if isinstance(column, Labels):
        return column
    import pandas as pd

    codes, values = pd.factorize(column)
    return Labels(codes.astype(np.int64), tuple(int(v) if v.is_integer() else v for v in values.tolist()))


def _sort_key(label: Label) -> tuple[int, float, str]:
    """Numbers by size, whether or not they are written as text, and then words by the alphabet."""
    try:
        if math.isfinite(number := float(label)):
            return 0, number, ""
    except ValueError:
        pass
    return 1, 0.0, fold(str(label))


def _loose_key(label: Label) -> float | str:
    is_word, number, word = _sort_key(label)
    # Long identifiers differ in digits that a float would lose.
    return word.removesuffix(".") if is_word else number if abs(number) < 2**53 else str(label)


def choose_levels(counts: Counter[Label], *, ordered: bool, typed_by_hand: bool) -> tuple[Label, ...]:
    """The labels that occur, in order. The first is the baseline.

    In a file, spellings that differ only in letter case or a final full stop are one level, named by the commonest.
    The exception is a column where that is all that tells any labels apart, as with genotypes.

    >>> choose_levels(Counter(["m", "F", "M", "M", "M."]), ordered=False, typed_by_hand=True)
    ('F', 'M')
    >>> choose_levels(Counter(["aa", "AA", "Aa"]), ordered=False, typed_by_hand=True)
    ('AA', 'Aa', 'aa')
    """
    levels = [label for label, count in counts.items() if count]
    if not ordered:
        levels.sort(key=lambda label: (_sort_key(label), str(label)))
    if typed_by_hand:
        spellings = defaultdict(list)
        for label in levels:
            spellings[_loose_key(label)].append(label)
        if len(spellings) > 1:
            levels = [max(group, key=counts.__getitem__) for group in spellings.values()]
    return tuple(levels)


def find_levels(labels: Sequence[Label], levels: Sequence[Label]) -> Ints:
    """Each label's position in `levels`, by its exact spelling or else a loose one, or -1."""
    exact = {level: position for position, level in enumerate(levels)}
    positions = [exact.get(label, -1) for label in labels]
    if -1 in positions:
        loose: dict[float | str, int] = {}
        for position, level in enumerate(levels):
            for key in {_loose_key(level), fold(str(level))}:
                loose[key] = -1 if key in loose else position
        positions = [
            position if position >= 0 else loose.get(_loose_key(label), loose.get(fold(str(label)), -1))
            for label, position in zip(labels, positions, strict=True)
        ]
    return np.array(positions, dtype=np.int64)
