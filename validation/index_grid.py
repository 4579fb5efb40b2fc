"""How often the default single index rejects true nulls, its power beside the GLM's, and how honest its R² is."""

from functools import partial
from itertools import groupby
from types import SimpleNamespace

import numpy as np
from sklearn.model_selection import KFold

import indexspan as ix
from validation.grid_designs import CELLS, fit_glm
from validation.harness import parse_options, print_table, replicate, sine

# A cell whose first samples reject more than this is run again on four times as many fresh ones, which stand.
_SECOND_LOOK = 0.07


def default_estimator(cell):
    return (ix.SingleIndexClassifier if cell.family == "binomial" else ix.SingleIndexRegressor)(n_jobs=1)


def rejections(make, cell, rng):
    """The shares of null coefficients and effects rejected, the power and the error, and the GLM's last three."""
    x, y, beta = cell.draw(rng)
    model, k = make(cell).fit(x, y), cell.active
    coefficients, effects = (
        table["p_value"].to_numpy() < 0.05 for table in (model.coef_table(), model.marginal_effects())
    )
    figures = [coefficients[k:].mean(), effects[k:].mean()]
    if not (k and cell.family):
        return figures + [np.nan] * 5
    slopes, p_values = fit_glm(x, y, cell.family)
    theirs = [np.mean(p_values[:k] < 0.05), sine(slopes, beta), np.mean(p_values[k:] < 0.05)]
    return [*figures, coefficients[:k].mean(), sine(model.coef_, beta), *theirs]


def r_squared_gap(make, cell, rng):
    """The printed R² less that of five folds with everything refitted, both by the loss that is printed."""
    x, y, _ = cell.draw(rng)
    model, means = make(cell).fit(x, y), np.empty(len(y))
    for training, held in KFold(5).split(x):
        if not y[training].std():
            return [np.nan]
        refitted = make(cell).fit(x[training], y[training])
        means[held] = refitted.predict_proba(x[held])[:, 1] if cell.family == "binomial" else refitted.predict(x[held])

    def loss(mean):
        return -np.mean(np.log(np.where(y, mean, 1 - mean))) if cell.family == "binomial" else np.mean((y - mean) ** 2)

    return [model.summary().to_dict()["r_squared"] - (1 - loss(means) / loss(y.mean()))]


def measure(make, cell, options):
    """`options.replicates` is the number of true nulls to test, in at least a thirtieth as many samples."""
    count = max(options.replicates // (cell.p - cell.active), options.replicates // 30)

    def run(function, samples, look=""):
        return replicate(
            partial(function, make, cell), cell.name + look, SimpleNamespace(**vars(options) | {"replicates": samples})
        )

    figures = run(rejections, count).mean(axis=0)
    if figures[:2].max() > _SECOND_LOOK:
        figures = run(rejections, 4 * count, " again").mean(axis=0)
    gaps = run(r_squared_gap, max(options.replicates * 4 // cell.n, 2), " folds")
    figures = np.append(figures, np.nanmean(gaps) if np.isfinite(gaps).any() else 0)
    print(f"<!-- {cell.name}: {figures.round(3).tolist()} -->", flush=True)
    return figures


def rows(make, cells, options):
    for response, group in groupby(cells, lambda cell: cell.response):
        coefficients, effects, power, _, glm_power, _, glm_size, gaps = np.transpose(
            [measure(make, it, options) for it in group]
        )
        sizes = [f"{100 * it.mean():.1f} ({100 * it.max():.1f})" for it in (coefficients, effects)]
        fair = (glm_size < 0.08) & (glm_power > 0.2)
        ratios = power[fair] / glm_power[fair]
        yield (
            response,
            *sizes,
            f"{ratios.mean():.2f} ({ratios.min():.2f})" if fair.any() else "",
            f"{gaps[np.argmax(np.abs(gaps))]:+.3f}",
        )


def main(make=default_estimator, cells=CELLS):
    headings = ["response", "coefficients (worst)", "effects (worst)", "power ÷ the GLM's (worst)", "largest gap in R²"]
    options = parse_options(__doc__, replicates=300)
    print_table("True nulls rejected at 5%, in percent.", headings, list(rows(make, cells, options)))


if __name__ == "__main__":
    main()
