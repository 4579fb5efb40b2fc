"""Deciding whether a formula's one response has two values, and which."""

from collections import Counter

import numpy as np

from indexspan.errors import InputError
from indexspan.inputs.columns import Label, as_numbers, choose_levels, find_levels
from indexspan.inputs.design import Factor
from indexspan.inputs.names import shorten
from indexspan.inputs.numerals import looks_numeric
from indexspan.inputs.table import Rows

# Far more than the spellings of two labels, so that a tally cut short here still shows that there are too many.
_MOST_LABELS = 100


class Tally:
    """The labels of a response, with their counts and first places. The tallies of a table's parts merge."""

    def __init__(self, response: Factor, rows: Rows) -> None:
        self._response, self._is_sheet = response, rows.table.conventions.is_sheet
        labels = response.labels(rows.take(np.arange(min(len(rows), 10 * _MOST_LABELS))).columns)
        if len(+labels.counts()) <= _MOST_LABELS:
            labels = response.labels(rows.columns)
        self._counts: Counter[Label] = Counter(dict((+labels.counts()).most_common(_MOST_LABELS)))
        # A categorical column declares which class comes second.
        self._order = labels.values if labels.ordered else None
        self._places = {
            label: rows.place(int((labels.codes == labels.values.index(label)).argmax())) for label in self._counts
        }

    @property
    def is_final(self) -> bool:
        """Whether the response is already known to have more than two values."""
        return len(self._levels()) > 2

    def merge(self, later: "Tally") -> None:
        self._counts.update(later._counts)
        self._order = self._order if later._order == self._order else None
        self._places = later._places | self._places

    def as_binary(self, *, required: bool) -> Factor | None:
        """The response as a factor of two levels, or None where it has more and may be taken as a number."""
        response, levels = self._response, self._levels()
        name = shorten(response.name)
        if len(levels) == 1:
            raise InputError(f"the response {name} is {shorten(levels[0])} in every row that is used")
        if len(levels) > 2 and not (required or response.categorical):
            return None
        if len(levels) > 2 and not required and all(isinstance(v, str) and looks_numeric(v) for v in levels):
            raise InputError(f"the response {name} is text, such as {shorten(levels[0])}; make it numbers")
        if len(levels) > 2:
            rarest = min(levels, key=self._counts.__getitem__)
            raise InputError(
                f"the response {name} must {'have' if required else 'be numbers or have'} two labels, but it has "
                f"{', '.join(map(shorten, levels[:3]))}{', …' * (len(levels) > 3)}; "
                f"{shorten(rarest)} is in {self._places[rarest]}"
            )
        if response.baseline is not None:
            if (position := find_levels([response.baseline], levels)[0]) < 0:
                raise InputError(f"the response {name} has no level {shorten(response.baseline)}")
            levels = levels[::-1] if position else levels
        return Factor(response.name, response.expression, True, response.baseline, levels)

    def _levels(self) -> tuple[Label, ...]:
        if self._order:
            return tuple(label for label in self._order if self._counts[label])
        levels = choose_levels(self._counts, ordered=False)
        return as_numbers(levels) if self._is_sheet and len(levels) == 2 else levels
