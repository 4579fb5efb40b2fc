"""What the user says about a file, and how a table's cells are to be read."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from indexspan.errors import InputError, require_choice, require_count
from indexspan.inputs.names import fold, shorten
from indexspan.inputs.numerals import MISSING_WORDS, read_numbers
from indexspan.numerics.arrays import Floats

_MISSING_WORDS = frozenset(map(fold, MISSING_WORDS))


@dataclass(frozen=True)
class FileOptions:
    """None leaves an option to be found from the file. A model keeps those of its training file."""

    encoding: str | None = None
    sep: str | None = None
    decimal: str | None = None
    skip: int | None = None
    sheet: str | None = None
    missing: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    fill: bool | None = None
    keep_totals: bool | None = None

    def __post_init__(self) -> None:
        require_choice("decimal", self.decimal, (None, ".", ","))
        require_choice("fill", self.fill, (None, True, False))
        require_choice("keep_totals", self.keep_totals, (None, True, False))
        if self.skip is not None:
            require_count("skip", self.skip, least=0)

    def require_only(self, allowed: Collection[str], what: str) -> None:
        for option, value in vars(self).items():
            if value not in (None, ()) and option not in allowed:
                raise InputError(f"the option {option} does not apply to {what}")


@dataclass(frozen=True)
class Conventions:
    """What stands for a missing value in a table, and what a message calls one of its rows.

    A sheet is a text file or a workbook, whose columns have no declared types. `decimal` is its usual decimal mark.
    """

    is_sheet: bool = False
    decimal: str = "."
    missing: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    row_word: str = "row"

    def __post_init__(self) -> None:
        for code in self.missing:
            is_list = "," in code and np.isfinite(read_numbers([part.strip() for part in code.split(",")], ".")).all()
            if is_list and (self.decimal == "." or np.isnan(read_numbers([code], ",")[0])):
                raise InputError(
                    f"missing has {shorten(code)} as one code; for several, repeat --missing or give a list"
                )

    @cached_property
    def missing_numbers(self) -> Floats:
        """The codes that are numbers. One that a program gave has a decimal point, whatever the file's mark."""
        codes = np.array([read_numbers([code], "," if "," in code else ".")[0] for code in self.missing])
        return codes[~np.isnan(codes)]

    @cached_property
    def _missing_words(self) -> frozenset[str]:
        return _MISSING_WORDS.union(map(fold, self.missing))

    def is_missing(self, label: object, *, among_numbers: bool = False) -> bool:
        """A label such as `NA` that the user keeps is still missing among numbers."""
        if not isinstance(label, str):
            return not isinstance(label, bool) and label in self.missing_numbers.tolist()
        if not label or label in self.missing:
            return True
        if not self.is_sheet or (label in self.keep and not among_numbers):
            return False
        is_code = len(self.missing_numbers) and read_numbers([label], self.decimal)[0] in self.missing_numbers
        return bool(is_code) or fold(label) in self._missing_words
