"""How often default average derivatives reject true nulls, and how honest their R² is."""

from argparse import Namespace
from functools import partial
from itertools import product

import numpy as np

import indexspan as ix
from validation.grid_designs import RESPONSES, SIZES, STRENGTHS, Cell, fit_glm
from validation.harness import parse_options, print_table, replicate
from validation.index_grid import r_squared_gap
from validation.index_tables import TABLES, read

KINDS = ["coefficients", "effects", "slopes", "δ"]
# Each response meets each strength once, and the sizes take turns.
CELLS = [
    Cell(response, *SIZES[(k + k // 12) % len(SIZES)], strength)
    for k, (response, strength) in enumerate(product(RESPONSES, STRENGTHS))
]


def estimator(_=None):
    return ix.AverageDerivativeRegressor(n_jobs=1)


def significant(x, y):
    """For each of the `KINDS` of table, which predictors it calls significant at 5%."""
    model = estimator().fit(x, y)
    slopes = next(table for table in model.summary().tables if table.key == "slopes").to_frame()
    tables = (model.coef_table(), model.marginal_effects(), slopes, model.delta_table())
    # Columns that are tied to each other share one effect.
    return np.array([table["p_value"].reindex(tables[0].index) for table in tables]) < 0.05


def rejections(cell, rng):
    """The shares of nulls rejected; then the number of true effects found, and that by least squares with HC3."""
    (x, y, _), k = cell.draw(rng), cell.active
    found = significant(x, y)
    return [*found[:, k:].mean(axis=1), found[0, :k].sum(), np.sum(fit_glm(x, y, "gaussian")[1][:k] < 0.05)]


def numeric_gap(cell, rng):
    """The printed R² is of squared errors whatever the response."""
    return r_squared_gap(estimator, Namespace(draw=cell.draw, family=None), rng)


def run(measure, name, count, options):
    return replicate(measure, name, Namespace(**vars(options) | {"replicates": max(int(count), 1)}))


def grid(options):
    """`options.replicates` true nulls a cell, as far as a sixth as many samples of a hundred rows would cost."""
    for cell in CELLS:
        nulls = cell.p - cell.active
        count = np.clip(options.replicates / nulls, 5, options.replicates / 6 * (100 / cell.n) ** 0.3)
        *sizes, power, rival = run(partial(rejections, cell), cell.name, count, options).mean(axis=0)
        if max(sizes) > 0.08:
            # The first samples are few, so a high figure is measured again on fresh ones, which stand.
            count *= 4
            *sizes, power, rival = run(partial(rejections, cell), cell.name + " again", count, options).mean(axis=0)
        gap = np.nanmean(
            run(partial(numeric_gap, cell), cell.name + " folds", 2.5 * options.replicates / cell.n, options)
        )
        powers = f"{100 * power / cell.active:.0f}, {100 * rival / cell.active:.0f}" if cell.active else ""
        yield [cell.name, int(count) * nulls, *(f"{100 * size:.1f}" for size in sizes), powers, f"{gap:+.3f}"]


def placebo(x, y, rng):
    """A normal column, and a shuffled copy of a real one."""
    added = [rng.standard_normal(len(y)), rng.permutation(x[:, rng.integers(x.shape[1])])]
    return significant(np.column_stack([x, *added]), y)[:, -2:].mean(axis=1)


def placebos(options):
    shares = [
        run(partial(placebo, *read(table)), table["table"], options.replicates / 20, options).mean(axis=0)
        for table in TABLES[3::6][:20]
    ]
    for kind, part in zip(KINDS, 100 * np.transpose(shares), strict=True):
        yield kind, f"{part.mean():.1f}", f"{part.max():.1f}"


if __name__ == "__main__":
    chosen = parse_options(__doc__, replicates=400)
    headings = ["cell", "nulls", *KINDS, "power, and least squares'", "gap in R²"]
    print_table("True nulls rejected at 5%, in percent", headings, grid(chosen))
    print_table("Placebos called significant over twenty tables", ["", "mean", "most"], placebos(chosen))
