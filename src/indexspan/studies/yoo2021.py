"""The simulation study of Yoo (2021), with the adaptive reduction added."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from indexspan.models.reduction.fit import adaptive_span
from indexspan.models.reduction.published import AGREEMENT, select
from indexspan.models.reduction.regression import Regression
from indexspan.present.panels import Chart, Line
from indexspan.present.plots import detached_figure
from indexspan.present.summary import Summary, Table
from indexspan.studies import designs, runner
from indexspan.studies.output import Findings, table_of
from indexspan.studies.published import YOO_TABLE_1, YOO_VALUES
from indexspan.studies.scoring import Measures, span_distance

REPLICATES = 500

_SWEEPS = {"sigma": "σ", "sigma0": "σ₀", "sigma_x": "σₓ"}
_AXES = {
    "sigma": "σ, the errors' spread within the span",
    "sigma0": "σ₀, the errors' spread across the span",
    "sigma_x": "σₓ, the predictors' spread",
}
_DRAWN = {"prr": "PRR", "pfrr": "PFRR", "upfrr": "UPFRR", "psrr": "PSRR", "adaptive": "adaptive"}
_METHODS = {**_DRAWN, "psrr-literal": "PSRR, literal tie rule"}
# The published table behaves as if this share of the ties had been counted for PRR.
_TIES_AS_PRR = 0.75

_CELLS = pd.DataFrame(
    {"varied": varied, "model": model, "value": value, "published": share, **dict.fromkeys(_SWEEPS, 1.0), varied: value}
    for (varied, model), shares in YOO_TABLE_1.items()
    for value, share in zip(YOO_VALUES, shares, strict=True)
)
_CELL = ["varied", "model", "value"]


def simulate(replicates: int = REPLICATES, *, random_state: int = 0, n_jobs: int | None = -1) -> runner.Results:
    """Fit every method, at the true dimension, in the paper's 108 cells."""
    settings = _CELLS[["model", *_SWEEPS]].to_dict("records")
    return runner.run(
        designs.yoo2021, settings, _score, replicates=replicates, random_state=random_state, n_jobs=n_jobs
    )


def report(results: runner.Results) -> Findings:
    """Table 1, Figures 1 to 3, and the mean errors behind them."""
    means = _CELLS.merge(results.summary(), on=["model", *_SWEEPS])
    errors = means.loc[means["measure"] == "distance", [*_CELL, "estimator", "mean", "std_error"]]
    shares = 100 * means[means["estimator"] == "psrr"].pivot(index=_CELL, columns="measure", values="mean")
    table1 = _CELLS[[*_CELL, "published"]].join(shares[["prr", "pfrr", "tie"]], on=_CELL)
    by_method = errors.pivot(index=_CELL, columns="estimator", values="mean")
    summary = Summary(
        "Yoo (2021): principal selected response reduction",
        {"Replicates": f"{means['replicates'].max():,} in each of {len(_CELLS)} cells, with 100 rows"},
        [_accuracy_table(by_method), *(_selection_table(table1, varied) for varied in _SWEEPS)],
        _reading(table1, by_method),
    )
    figures = {f"figure{number}": _figure(by_method, varied) for number, varied in enumerate(_SWEEPS, 1)}
    return Findings(summary, {"table1": table1, "errors": errors}, figures)


def _score(draw: designs.Draw) -> dict[str, Measures]:
    dimension = len(draw.truth)
    selection = select(Regression.of_rows(draw.x, draw.y), dimension)
    psrr = selection.psrr
    tie = psrr.selected in (AGREEMENT, "upfrr")
    spans = {
        "prr": selection.prr,
        "pfrr": selection.pfrr,
        "upfrr": selection.upfrr,
        "psrr": psrr,
        "psrr-literal": selection.upfrr if tie else psrr,
        "adaptive": adaptive_span(draw.x, draw.y, dimension),
    }
    scores = {name: {"distance": span_distance(span.components, draw.truth)} for name, span in spans.items()}
    return {
        **scores,
        "psrr": {**scores["psrr"], "tie": tie, **{name: psrr.selected == name for name in ("prr", "pfrr")}},
    }


def _counted_as_published(table1: pd.DataFrame) -> pd.Series:
    return table1["prr"] + _TIES_AS_PRR * table1["tie"]


def _selection_table(table1: pd.DataFrame, varied: str) -> Table:
    rows = {}
    for model, cells in table1[table1["varied"] == varied].groupby("model"):
        rows[f"{model} paper"] = cells["published"].to_numpy() / 100
        rows[f"{model} here"] = _counted_as_published(cells).to_numpy() / 100
    frame = pd.DataFrame(rows, index=[f"{value:g}" for value in YOO_VALUES]).rename_axis(_SWEEPS[varied])
    title = f"How often PRR is selected as {_SWEEPS[varied]} varies (here: its wins and {_TIES_AS_PRR:.0%} of the ties)"
    return table_of(varied, title, frame, "percent")


def _accuracy_table(by_method: pd.DataFrame) -> Table:
    ratios = by_method[list(_METHODS)].div(by_method["psrr"], axis=0)
    means = np.exp(np.log(ratios).groupby("model").mean()).T
    frame = means.assign(**{"all cells": np.exp(np.log(ratios).mean()), "worst cell": ratios.max()})
    title = "Mean error as a multiple of PSRR's (geometric means over the cells)"
    return table_of("accuracy", title, frame.rename(index=_METHODS).rename_axis("method"), "statistic")


def _reading(table1: pd.DataFrame, by_method: pd.DataFrame) -> list[str]:
    gap = (_counted_as_published(table1) - table1["published"]).abs().mean()
    strict_gap = (table1["prr"] - table1["published"]).abs().mean()
    psrr_wins = by_method["psrr"] < by_method["upfrr"]
    adaptive_wins = by_method[["prr", "pfrr", "upfrr", "psrr"]].gt(by_method["adaptive"], axis=0)
    return [
        f"PRR and PFRR tie in {table1['tie'].mean():.0f}% of the data sets. With {_TIES_AS_PRR:.0%} of the ties "
        f"counted for PRR, the selection rates are within {gap:.1f} points of Table 1 on average; outright wins alone "
        f"are {strict_gap:.1f} points off.",
        f"PSRR has a lower mean error than UPFRR in {psrr_wins.sum()} of {len(by_method)} cells.",
        f"The adaptive reduction has a lower mean error than PSRR in {adaptive_wins['psrr'].sum()} cells, and than all "
        f"four published methods in {adaptive_wins.all(axis=1).sum()}.",
    ]


def _figure(by_method: pd.DataFrame, varied: str) -> Figure:
    values = np.array(YOO_VALUES)
    charts = [
        Chart(
            str(model),
            _AXES[varied],
            "mean 1 − trace correlation",
            [Line(values, cells[method].to_numpy(), label, markers=True) for method, label in _DRAWN.items()],
            log_y=True,
        )
        for model, cells in by_method.loc[varied].groupby("model")
    ]
    return detached_figure(charts)
