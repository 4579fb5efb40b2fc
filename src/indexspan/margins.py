"""Marginal effects and adjusted predictions, for any estimator that can measure a change in its predictions."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from indexspan.errors import InputError, require_choice, require_number
from indexspan.estimator import Estimator, Result
from indexspan.inference.effects import Effects
from indexspan.inference.estimates import Estimates
from indexspan.inputs.cases import Case, Variables
from indexspan.inputs.changes import Move
from indexspan.inputs.columns import Label
from indexspan.inputs.expressions import Call
from indexspan.inputs.sample import Schema
from indexspan.numerics.parallel import serial_blas
from indexspan.present.effects import prediction_chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Stata's names say whether the change in the mean (y) and in the variable (x) is a difference (d) or relative (e).
_KINDS = {"effect": "dydx", "elasticity": "eyex", "semi-elasticity": "eydx"} | {
    name: name for name in ("dydx", "eyex", "eydx", "dyex")
}
_PLOTTED_VALUES, _MOST_LINES = 25, 12


class Margins(Estimator[Result]):
    """An estimator whose predictions can be averaged, and compared between values of the variables."""

    @abstractmethod
    def _measure(self, cases: Iterable[Case]) -> Iterable[Estimates]:
        """For each case, the average of each change on the first response, then on the second, and so on."""

    def marginal_effects(
        self,
        level: float = 0.95,
        *,
        variables: Any = None,
        at: Any = None,
        by: Any = None,
        among: Any = None,
        kind: str = "effect",
        step: Any = None,
    ) -> pd.DataFrame:
        """Each variable's average effect on the predicted mean, through all the terms that hold it.

        Parameters
        ----------
        level : float
        variables : name or list of names, optional
            The variables to move, if not all.
        at : dict or "means", optional
            Values to give variables in every row: for each name a value, "mean", "median" or a list of them.
        by : name, list of names or dict, optional
            Average within the groups of these variables. A dict gives any other column's label in each fitted row.
        among : dict, optional
            Average over only the rows with these values, as in `{"treated": 1}`.
        kind : {"effect", "elasticity", "semi-elasticity"}, or Stata's "dydx", "eyex", "eydx" or "dyex"
        step : dict, optional
            For numeric variables, the rise to report the effect of, or 0 for the derivative.

        Returns
        -------
        DataFrame
            The columns of `coef_table`, and the `step` that each effect is for. That is 0 for a derivative, and 1 for
            a level against its baseline. Any `at`, `by` and responses are outer levels of the index.
        """
        require_number("level", level, 0, 1)
        require_choice("kind", kind, _KINDS)
        if _KINDS[kind] == "dydx" and all(option is None for option in (variables, at, by, among, step)):
            return effects_frame([({}, self._effects())], self.schema_, level)
        rows = Variables(self._training_sample("a marginal effect with these options"))
        moves = rows.moves(variables, step, in_logs=_KINDS[kind].endswith("ex"))
        logarithm = _KINDS[kind].startswith("ey") and not _is_logged(self.schema_)
        cases = ((labels, replace(case, logarithm=logarithm)) for labels, case in rows.cases(moves, at, by, among))
        found = [(labels, described(estimates, moves, rows)) for labels, estimates in self._measured(cases)]
        return effects_frame(found, self.schema_, level)

    def adjusted_predictions(
        self, at: Any = None, *, by: Any = None, among: Any = None, level: float = 0.95
    ) -> pd.DataFrame:
        """The average predicted mean with some variables set `at` given values, and the others as observed.

        The options are those of `marginal_effects`. `at` may also be a variable's name, for its levels or a range of
        its values. The columns are `estimate`, `std_error`, `lower` and `upper`.
        """
        require_number("level", level, 0, 1)
        rows = Variables(self._training_sample("an adjusted prediction"))
        if isinstance(at, str) and (at != "means" or at in rows.observed.users):
            at = {at: rows.grid(at, _PLOTTED_VALUES)}
        frame = effects_frame(self._measured(rows.cases(None, at, by, among)), self.schema_, level)
        if frame.index.nlevels > 1:
            frame = frame.droplevel("variable")
        frame[["lower", "upper"]] = frame[["lower", "upper"]].clip(*self._mean_bounds())
        return frame.drop(columns=["z", "p_value"])

    def plot_predictions(
        self, variable: str, *, at: Any = None, by: Any = None, among: Any = None, ax: "Axes | None" = None
    ) -> "Figure":
        """Draw `adjusted_predictions` along a `variable`, with a line for each value of `at` and each group of `by`."""
        from indexspan.present.plots import draw

        if at is not None and not isinstance(at, dict):
            raise InputError('at takes a dict such as {"sex": ["F", "M"]}')
        rows, schema = Variables(self._training_sample("an adjusted prediction")), self.schema_
        grid = rows.grid(variable, _PLOTTED_VALUES)
        frame = self.adjusted_predictions({variable: grid} | (at or {}), by=by, among=among)
        if (n_lines := len(frame) // len(frame.index.unique(0))) > _MOST_LINES:
            raise InputError(f"that makes {n_lines} lines, above {_MOST_LINES}; plot from adjusted_predictions()")
        are_levels = rows.is_categorical(variable) or len(grid) == 2
        return draw([prediction_chart(frame, mean_label(schema), are_levels)], ax)

    def _mean_bounds(self) -> tuple[float, float]:
        return -np.inf, np.inf

    def _effects(self) -> Effects:
        """The default marginal effects."""
        rows = Variables(self._training_sample("a marginal effect"))
        moves = rows.moves()
        return described(self._measured(rows.cases(moves))[0][1], moves, rows)

    @serial_blas
    def _measured(self, cases: Iterable[tuple[dict[str, Label], Case]]) -> list[tuple[dict[str, Label], Estimates]]:
        """One case is in memory at a time."""
        labels: list[dict[str, Label]] = []

        def unlabelled() -> Iterable[Case]:
            for label, case in cases:
                labels.append(label)
                yield case

        found = list(self._measure(unlabelled()))
        return list(zip(labels, found, strict=True))


def mean_label(schema: Schema) -> str:
    response = schema.responses[0]
    return f"P({response} = {schema.classes[1]})" if schema.classes else "mean" if schema.responses[1:] else response


def described(estimates: Estimates, moves: Sequence[Move], rows: Variables) -> Effects:
    n_responses = len(estimates.names) // len(moves)
    steps, spans = (np.tile([getattr(move, key) for move in moves], n_responses) * 1.0 for key in ("step", "span"))
    baselines = ", ".join(dict.fromkeys(move.note for move in moves if move.note))
    notes = [f"Levels are set against {baselines}."] * bool(baselines) + rows.ties.notes
    return Effects(**vars(estimates), steps=steps, spans=spans, ties=rows.ties.groups, notes=tuple(notes))


def effects_frame(found: Sequence[tuple[dict[str, Label], Estimates]], schema: Schema, level: float) -> pd.DataFrame:
    """The cases one under another, indexed by their labels, by the response if there are several, and by name."""
    frames, keys, several = [], [], len(schema.responses) > 1
    for labels, estimates in found:
        frames.append(estimates.to_frame(level))
        if isinstance(estimates, Effects) and estimates.steps is not None:
            frames[-1]["step"] = estimates.steps
        responses = np.repeat(schema.responses, len(estimates.names) // len(schema.responses)).tolist()
        keys += [(*labels.values(), *[y] * several, name) for y, name in zip(responses, estimates.names, strict=True)]
    frame, names = pd.concat(frames), [*found[0][0], *["response"] * several, "variable"]
    return frame.set_axis(pd.MultiIndex.from_tuples(keys, names=names)) if names[1:] else frame


def _is_logged(schema: Schema) -> bool:
    """Whether the formula takes the responses' natural logarithms, so that their changes are relative already."""
    factors = schema.response_design.factors if schema.response_design else ()
    return bool(factors) and all(isinstance(it.expression, Call) and it.expression.function == "log" for it in factors)
