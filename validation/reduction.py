"""The adaptive span against PSRR's and UPFRR's, at the true dimension. Error is 1 − trace correlation."""

from collections import defaultdict
from functools import partial

import numpy as np

from indexspan.models.reduction.fit import adaptive_span
from indexspan.models.reduction.published import select
from indexspan.models.reduction.regression import Regression
from indexspan.numerics.subspaces import trace_correlation
from validation.harness import parse_options, print_table, replicate
from validation.reduction_designs import HARDER_STRUCTURES, STRUCTURES, grid, random_designs

RANDOM_DESIGNS = 150


def errors(design, rng):
    draw = design(random_state=rng)
    d = len(draw.truth)
    published = select(Regression.of_rows(draw.x, draw.y), d)
    spans = adaptive_span(draw.x, draw.y, d), published.psrr, published.upfrr
    return [1 - trace_correlation(span.components.T, draw.truth.T) for span in spans]


def mean_errors(name, design, options):
    return replicate(partial(errors, design), name, options).mean(axis=0)


def describe(ratios, limit):
    values, worst = np.array(list(ratios.values())), max(ratios, key=ratios.get)
    return len(values), f"{np.exp(np.log(values).mean()):.3f}", f"{ratios[worst]:.2f}", (values > limit).sum(), worst


def own_rows(designs, options):
    ratios = defaultdict(dict)
    for structure, name, design in designs:
        ours, *published = mean_errors(structure + name, design, options)
        ratios[structure][name] = ours / min(published)
    for structure, found in ratios.items():
        yield structure, *describe(found, 1.25)


def main():
    options = parse_options(__doc__, replicates=200)
    headings = ["designs", "number", "geometric mean", "worst", "above the target", "worst design"]
    title = "adaptive ÷ the better of PSRR and UPFRR (target for the worst: 1.25)"
    print_table(f"The grid: {title}", headings, own_rows(grid(options.seed), options))
    designs = random_designs(options.seed, STRUCTURES + HARDER_STRUCTURES, RANDOM_DESIGNS)
    print_table(f"Random designs: {title}", headings, own_rows(designs, options))


if __name__ == "__main__":
    main()
