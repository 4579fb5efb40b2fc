"""The default reducer's choice of dimension, its intervals, and many responses from few rows."""

from functools import partial

import numpy as np
from scipy import special

from indexspan import ResponseReducer
from indexspan.models.reduction.dimension import rank_tests
from indexspan.models.reduction.regression import Regression
from indexspan.numerics.subspaces import trace_correlation
from validation.harness import parse_options, print_table, replicate
from validation.reduction_designs import ERROR_SPREADS, STRUCTURES, Design, covariance, grid, paper_cells, rotation


def dimension_outcomes(design, rng):
    """Whether we and UPFRR's plain χ² tests find the true dimension, and whether we reject it."""
    draw = design(random_state=rng)
    d, model = len(draw.truth), ResponseReducer(n_jobs=1).fit(draw.x, draw.y)
    plain = rank_tests(Regression.of_rows(draw.x, draw.y))
    accepted = np.append(special.chdtrc(plain.df, plain.statistic) >= 0.05, True)
    return model.n_components_ == d, accepted.argmax() == d, model.result_.tests.p_value[d] < 0.05


def dimension_rows(options):
    rng = np.random.default_rng(options.seed)
    groups = {model: [cell for cell in paper_cells() if cell[0][:2] == model] for model in ("M1", "M2", "M3", "M4")}
    for structure in STRUCTURES:
        groups[structure] = [(s + name, d) for s, name, d in grid(options.seed) if s == structure and d.n == 100]
    for p in (10, 20):
        groups[f"p = {p}"] = [(f"p{p}", Design(100, rotation(rng, 6)[:, :1], np.eye(p, 1), np.eye(6)))]
    for spread in list(ERROR_SPREADS)[1:]:
        groups[spread] = [(spread, Design(100, rotation(rng, 6)[:, :1], np.eye(5, 1), np.eye(6), spread=spread))]
    for group, designs in groups.items():
        rates = np.array([replicate(partial(dimension_outcomes, d), name, options).mean(axis=0) for name, d in designs])
        ours, plain, rejected = rates.T
        shares = (f"{rate:.1%}" for rate in (ours.mean(), plain.mean(), rejected.mean(), rejected.max()))
        yield group, len(designs), *shares, np.count_nonzero(ours < plain - 0.05)


def coverage(design, method, cluster_size, rng):
    """The coverage of the coefficients and of new responses, and the median gain on least squares."""
    draw, new, clusters = design(random_state=rng), design(random_state=rng), None
    x, y = draw.x, draw.y
    if cluster_size > 1:
        clusters = np.arange(len(x)) // cluster_size
        x[:, 0] = x[clusters, 0]
        y = x @ design.slopes @ design.span.T + (y - draw.mean + (new.y - new.mean)[clusters]) / np.sqrt(2)
        new = design(random_state=rng)
    model = ResponseReducer(method=method, n_components=len(draw.truth), basis="linear", n_jobs=1)
    table = model.fit(x, y, clusters=clusters).coef_table()
    truth, limits = (design.span @ design.slopes.T).ravel(), model.predict_interval(new.x)
    covered = (table.lower <= truth) & (truth <= table.upper)
    inside = (limits[..., 0] <= new.y) & (new.y <= limits[..., 1])
    return covered.mean(), covered[truth != 0].mean(), inside.mean(), table.ols_ratio.median()


def coverage_rows(options):
    rng = np.random.default_rng(options.seed)
    axes = rotation(rng, 6)
    cases = [(structure, "adaptive", 1) for structure in STRUCTURES] + [("serial", "upfrr", 1), ("serial", "upfrr", 5)]
    cases += [("general blocks", "envelope", 1), ("serial", "yoo-cook", 1), ("general blocks", "psrr", 1)]
    errors = {structure: covariance(structure, rng, axes, 2, 8 / 9) for structure in STRUCTURES}
    cases += [(spread, "adaptive", 1) for spread in list(ERROR_SPREADS)[1:]]
    for structure, method, cluster_size in cases:
        spread = structure if structure in ERROR_SPREADS else "even"
        design = Design(200, axes[:, :2], np.eye(4, 2), errors.get(structure, errors["serial"]), spread=spread)
        name = f"{method}, {structure}" + f", clusters of {cluster_size}" * (cluster_size > 1)
        *rates, ratio = replicate(partial(coverage, design, method, cluster_size), name, options).mean(axis=0)
        yield name, *(f"{rate:.1%}" for rate in rates), f"{ratio:.2f}"


def wide_outcomes(design, rng):
    draw = design(random_state=rng)
    x, y, d = draw.x - draw.x.mean(axis=0), draw.y - draw.y.mean(axis=0), len(draw.truth)
    spans = [np.linalg.svd(m, full_matrices=False)[2][:d] for m in (y, np.linalg.qr(x)[0].T @ y)]
    model = ResponseReducer(n_components=d, n_jobs=1).fit(x, y)
    errors = [1 - trace_correlation(span.T, draw.truth.T) for span in (model.components_, *spans)]
    return *errors, np.append(model.result_.tests.p_value >= 0.05, True).argmax() == d


def wide_rows(options, n, r, signal):
    rng = np.random.default_rng(options.seed)
    axes = rotation(rng, r)
    span = axes[:, :2]
    errors = {structure: covariance(structure, rng, axes, 2, 8 / 9) for structure in (*STRUCTURES, "exchangeable")}
    errors |= {"spherical": np.eye(r), "noisy scores": np.eye(r) + 25 * span @ span.T}
    for name, matrix in errors.items():
        design = Design(n, span, signal * np.eye(5, 2), matrix)
        *found, right = replicate(partial(wide_outcomes, design), name, options).mean(axis=0)
        yield name, *(f"{error:.3f}" for error in found), f"{right:.0%}"


def main():
    options = parse_options(__doc__, replicates=600)
    headings = ["designs", "number", "right", "χ² right", "true d rejected", "in the worst design", "5 points behind"]
    print_table(
        "The dimension at n = 100 (targets: right as often as χ²; 7.5% rejected)", headings, dimension_rows(options)
    )
    options.replicates = max(1, options.replicates // 3)
    headings = ["design", "coefficients", "non-zero ones", "new responses", "least squares' s.e. ÷ ours"]
    print_table("Coverage of 95% intervals at n = 200", headings, coverage_rows(options))
    options.replicates = max(1, options.replicates // 4)
    headings = ["errors", "adaptive", "principal components", "least squares", "dimension right"]
    for n, r, signal in ((60, 120, 3), (40, 400, 6)):
        title = f"The span's error with {r} responses, {n} rows and d = 2"
        print_table(title, headings, wide_rows(options, n, r, signal))


if __name__ == "__main__":
    main()
