"""A column is numbers or labels. This module holds labels, and decides which of them are the same level."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from indexspan.inputs.names import fold
from indexspan.inputs.numerals import plain_number
from indexspan.inputs.spellings import are_one_label, spelling_key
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

    def renamed(self, rename: Callable[[Label], Label | None]) -> "Labels":
        """The rows under new labels, which may fall together. None makes a label missing."""
        names = list(map(rename, self.values))
        positions = {name: code for code, name in enumerate(dict.fromkeys(n for n in names if n is not None))}
        if len(positions) == len(names):
            return replace(self, values=tuple(positions))
        codes = self.spread([-1 if name is None else positions[name] for name in names], -1)
        return replace(self, codes=codes, values=tuple(positions))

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


def _number(label: Label) -> float:
    return plain_number(label.replace(",", ".") if isinstance(label, str) else label)


def _sort_key(label: Label) -> tuple[int, float, str, str]:
    """Numbers by size, whether or not they are written as text, and then words by the alphabet."""
    number = _number(label)
    return (1, 0.0, fold(str(label)), str(label)) if math.isnan(number) else (0, number, "", str(label))


def choose_levels(counts: Counter[Label], *, ordered: bool) -> tuple[Label, ...]:
    """The labels that occur, in order. The first is the baseline."""
    levels = [label for label, count in counts.items() if count]
    return tuple(levels if ordered else sorted(levels, key=_sort_key))


def as_numbers(levels: tuple[Label, ...]) -> tuple[Label, ...]:
    """A sheet's levels as numbers, if a program could have written them so: in their shortest form, or all as long.

    >>> as_numbers(("0,5", "1,0", "1,25")), as_numbers(("01", "02")), as_numbers(("1.10", "1.2"))
    ((0.5, 1, 1.25), ('01', '02'), ('1.10', '1.2'))
    """
    found = [re.fullmatch(r"-?(?:0|[1-9][0-9]{0,14})(?:[.,]([0-9]+))?", str(level)) for level in levels]
    decimals = [match[1] or "" for match in found if match]
    is_padded = any(len(digits) > 1 and digits.endswith("0") for digits in decimals)
    if len(decimals) < len(levels) or (is_padded and len(set(map(len, decimals))) > 1):
        return levels
    numbers = tuple(int(number) if number.is_integer() else number for number in map(_number, levels))
    return numbers if len(set(numbers)) == len(levels) else levels


def find_levels(labels: Sequence[Label], levels: Sequence[Label]) -> Ints:
    """Each label's position in `levels`, or -1. Another spelling will do where it can mean only one level.

    >>> find_levels(["MALE", "Aa", "1.10", "02", True], ["male", "AA", "1.1", 2, "TRUE"]).tolist()
    [0, -1, -1, 3, 4]
    """
    exact: dict[Label, int] = {str(level): position for position, level in enumerate(levels)}
    exact |= {level: position for position, level in enumerate(levels)}
    positions = [exact.get(label, exact.get(str(label), -1)) for label in labels]
    if -1 in positions:
        similar: dict[object, int] = {}
        for position, level in enumerate(levels):
            for key in _loose_keys(level):
                similar[key] = -1 if key in similar else position
        for k in np.flatnonzero(np.array(positions) < 0).tolist():
            found = (similar.get(key, -1) for key in _loose_keys(labels[k]))
            positions[k] = next((p for p in found if p >= 0 and _may_stand_for(labels[k], levels[p])), -1)
    return np.array(positions, dtype=np.int64)


def _loose_keys(label: Label) -> list[float | str]:
    number = _number(label)
    # Long identifiers differ in digits that a float would lose.
    return [spelling_key(str(label)), *[number] * (abs(number) < 2**53)]


def _may_stand_for(label: Label, level: Label) -> bool:
    return not (isinstance(label, str) and isinstance(level, str)) or are_one_label([label, level])
