"""`indexspan.report`."""

import inspect
import os
from collections.abc import Iterable
from typing import Any

from indexspan.errors import InputError
from indexspan.estimator import Estimator
from indexspan.storage.atomic import require_format, require_writable, write_atomically


def report(model: Estimator[Any], path: str | os.PathLike[str], *, X: Any = None, y: Any = None, **parts: bool) -> None:
    """Write a fitted model's summary and plots as one self-contained HTML page, whole or not at all.

    Parameters
    ----------
    model : fitted estimator
    path : str or path
    X, y : optional
        Rows to plot in place of the training rows, as in the model's `plot`.
    **parts
        Passed to the model's `summary`. An index model's report has its `effects` and `tests` unless they are False,
        and `effects=True` gives a response reduction's every coefficient.
    """
    if not isinstance(model, Estimator):
        raise InputError(f"report takes one of indexspan's estimators and then a path, not a {type(model).__name__}")
    require_format(path, ".html")
    require_writable(path)
    require_parts(model, parts)
    write_atomically(path, report_page(model, repr(model), X, y, **parts))


def require_parts(model: Estimator[Any], names: Iterable[str], prefix: str = "") -> None:
    """Refuse a part, such as `tests`, that this model's summary does not have."""
    for name in names:
        if name not in inspect.signature(model.summary).parameters:
            raise InputError(f"{prefix}{name} does not apply to the summary of a {type(model).__name__}")


def report_page(model: Estimator[Any], command: str, X: Any = None, y: Any = None, **parts: bool) -> str:
    from indexspan.present.report import render_report

    summary, panels = model._report_summary(**parts), model.panels(X, y)
    # Plots that are numbered from 1, as `loadings_1`, `index_1` and `link_1` are, get a row for each number.
    in_a_row = sum(name.endswith("_1") for name in panels) or None
    return render_report(summary, list(panels.values()), command, in_a_row)
