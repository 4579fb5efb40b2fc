"""How often the reduced index rejects true nulls, on the grid and in real tables, and how well it predicts those."""

from functools import partial
from itertools import groupby
from types import SimpleNamespace

import numpy as np

from validation.grid_designs import CELLS, RESPONSES
from validation.harness import parse_options, print_table, replicate
from validation.reduced_index import ours

N_RESPONSES = 4
# A cell whose first samples reject more than this is run again on four times as many fresh ones, which stand.
_SECOND_LOOK = 0.07
# They span every response, size and strength.
SOME_CELLS = [cell for k, cell in enumerate(CELLS) if k % (5 if cell.n < 2000 else 23) == 0]


def null_rejections(model, nulls):
    """The shares of the predictors `nulls` that are significant: in the components' indices, and as effects."""
    p = model.n_features_in_
    tables = (model.coef_table(), model.marginal_effects())
    rejected = [table["p_value"].to_numpy(dtype=float).reshape(-1, p)[:, nulls] < 0.05 for table in tables]
    return [it.mean() if it.size else 0.0 for it in rejected]


def draw(cell, rng):
    """Several responses, each drawn from the cell's one signal."""
    x, first, beta = cell.draw(rng)
    signal = x @ beta / ((x @ beta).std() or 1) * np.sqrt(cell.r_squared / (1 - cell.r_squared))
    others = [RESPONSES[cell.response][0](rng, signal) for _ in range(N_RESPONSES - 1)]
    return x, np.column_stack([first, *others])


def in_cell(cell, rng):
    model = ours().fit(*draw(cell, rng))
    return *null_rejections(model, slice(cell.active, None)), model.n_components_, model.curved_.sum()


def placebo(x, y, rng):
    """With a shuffled copy of a predictor beside the real ones."""
    x = np.column_stack([x, rng.permutation(x[:, rng.integers(x.shape[1])])])
    return null_rejections(ours().fit(x, y), slice(-1, None))


def measure(cell, options):
    """`options.replicates` is the number of true nulls to test, in a thirtieth to a fifth as many samples."""
    count = options.replicates // np.clip(cell.p - cell.active, 5, 30)
    for look, samples in (("", count), (" again", 4 * count)):
        settings = SimpleNamespace(**vars(options) | {"replicates": samples})
        figures = replicate(partial(in_cell, cell), cell.name + look, settings).mean(axis=0)
        print(f"<!-- {cell.name}: {figures.round(3).tolist()} in {samples} -->", flush=True)
        if figures[:2].max() <= _SECOND_LOOK:
            break
    return figures[:2]


def grid_rows(cells, options):
    for response, group in groupby(cells, lambda cell: cell.response):
        sizes = np.transpose([measure(cell, options) for cell in group])
        yield response, *(f"{100 * it.mean():.1f} ({100 * it.max():.1f})" for it in sizes)


def table_rows(options):
    from validation.reduction_tables import TABLES, ratios, read

    found = []
    for table in TABLES:
        x, y = read(*table)
        samples, repeats = (
            SimpleNamespace(**vars(options) | {"replicates": options.replicates // k}) for k in (10, 75)
        )
        sizes = replicate(partial(placebo, x, y), table[1], samples).mean(axis=0)
        found.append([*ratios(x, y, repeats, ours()), *100 * sizes])
        yield f"{table[1]} ({table[0]})", len(x), y.shape[1], *_formatted(found[-1])
    yield "mean", "", "", *_formatted(np.mean(found, axis=0))


def _formatted(figures):
    return [f"{figure:.{digits}f}" for figure, digits in zip(figures, (3, 3, 1, 1), strict=True)]


def main():
    options = parse_options(__doc__, replicates=150)
    headings = ["response", "coefficients (worst)", "effects (worst)"]
    print_table("True nulls rejected at 5%, in percent", headings, list(grid_rows(SOME_CELLS, options)))
    headings = ["table", "rows", "responses", "standardised", "raw", "placebo's coefficient", "its effects"]
    print_table("Held-out error ÷ least squares', and placebos rejected in percent", headings, table_rows(options))


if __name__ == "__main__":
    main()
