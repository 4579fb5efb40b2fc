"""The fits that are kept as saved models: every method, basis and kind of term, on small simulated data."""

import numpy as np
import pandas as pd

import indexspan as ix


def simulated(n=400):
    random = np.random.default_rng(20)
    a, b, c = random.normal(size=(3, n))
    errors = random.normal(size=(8, n))
    region = random.choice(["north", "south", "서울"], n)
    flag, firm = random.random(n) < 0.4, random.integers(40, size=n)
    index = 0.8 * a - 0.5 * b + 0.3 * c
    mean = 2 * np.tanh(index) + 0.5 * index + 0.6 * flag + 0.4 * (region == "south")
    loadings, other = np.array([[1.0], [0.5], [-0.7], [0.0]]), np.array([[0.0], [1.0], [1.0], [-0.5]])
    # Far from unit scales and zero means, so that a slip between the user's units and internal ones shows.
    units, origins = np.array([[1.0], [20.0], [0.1], [3.0]]), np.array([[5.0], [-100.0], [1.0], [0.0]])
    blocks = {
        "straight": loadings * index + 0.5 * errors[:4],
        "curved": loadings * 2 * np.tanh(2 * index) + other * c**2 + 0.4 * errors[:4],
        "mixed": loadings * 2 * a + other * (c**2 + b * c) + 0.4 * errors[:4],
        "spread": loadings * 2 * np.tanh(index) + 0.4 * np.exp(0.7 * a) * errors[:4],
        "noise": errors[4:],
    }
    return pd.DataFrame(
        {
            "a": 50 + 10 * a,
            "b": 0.02 * b - 1,
            "c": 3 * c,
            "size": np.exp(0.4 * random.normal(size=n)),
            "region": region,
            "flag": flag,
            "grade": random.integers(1, 4, n),
            "dose": random.choice([0.5, 1.5], n),
            "firm": firm,
            "w": random.uniform(0.5, 3, n),
            "count": random.integers(1, 4, n),
            "y": 100 + 7 * (mean + 0.4 * errors[0]),
            "y_spread": 100 + 7 * (mean + 0.3 * np.exp(0.9 * index) * errors[0]),
            "y_heavy": 100 + 7 * (2 * np.tanh(index) + 0.2 * random.standard_t(1.8, n)),
            "y_both": 100 + 7 * (2 * np.tanh(index) + 0.1 * np.exp(index) * random.standard_t(2, n)),
            "y_gaps": np.where(np.arange(n) % 37, 100 + 7 * (mean + 0.4 * errors[1]), np.nan),
            "a_far": np.where(np.arange(n) == 100, 5000, 50 + 10 * a),
            "w_zero": np.arange(n) % 5 / 2,
            "event": np.where(1.5 * mean + random.logistic(size=n) > 0.5, "yes", "no"),
        }
        | {f"{name}{k + 1}": row for name, block in blocks.items() for k, row in enumerate(origins + units * block)}
    )


def new_rows():
    """Rows to predict at: six of the data, and four beyond them on either side."""
    rows = simulated().loc[:9, :"dose"].copy()
    rows.loc[6:, ["a", "b", "c", "size"]] = [[95, -1.08, 9, 5], [5, -0.92, -9, 0.1], [400, -1, 0, 1], [50, -1, -60, 1]]
    return rows.assign(a_far=rows.a).round(6)


def formula(text, method=None, **options):
    return lambda data: ix.fit(text, data, method, **options)


def arrays(estimator, response, **options):
    return lambda data: estimator(**options).fit(data[["a", "b", "c"]].to_numpy(), data[response].to_numpy())


def on_dask(fit):
    import dask.dataframe as dd

    return lambda data: fit(dd.from_pandas(data, npartitions=3))


def streamed(data):
    model = ix.ResponseReducer()
    for part in (data[:150], data[150:]):
        model.partial_fit(part[["a", "b", "c"]], part.filter(like="mixed"))
    return model


def wide(data):
    """More responses than rows."""
    return ix.fit("straight* + curved* + noise* + mixed* ~ a + c", data[:14])


def responses(name):
    return [f"{name}{k}" for k in range(1, 5)]


Y, EVENT = "y ~ a + b + c", "event ~ a + b + c"
STRAIGHT, CURVED, MIXED, SPREAD, NOISE = (
    f"{name}* ~ a + b + c" for name in ("straight", "curved", "mixed", "spread", "noise")
)
BASES = ["linear", "squares", "interactions", "quadratic", "exponentials", "splines", "kmeans", "squares+kmeans"]
TERMS = {
    "transforms": "center(a) + scale(log(size)) + poly(c, 2) + bs(b, df=4, degree=2)",
    "categories": "a + C(region, 'south') + flag + C(grade, 2) + C(dose) + C(floor(size > 1))",
    "products": "a*c + region:b + flag:C(grade) + c^2",
    "arithmetic": "I(-a / size + 2 * c ** 2) + I(region == 'north') + I(a > 50 & c <= 1 | grade != 2) + maximum(c, 0)",
    "functions": "sqrt(size) + tanh(c) + exp(b) + abs(a - 50) + round(c) + log1p(size):sin(a)",
}

CASES = {
    "sls": formula(Y),
    "sls-degree0": formula(Y, degree=0),
    "sls-gaussian4": formula(Y, kernel="gaussian4"),
    "sls-gaussian4-degree0": formula(Y, kernel="gaussian4", degree=0),
    "sls-bandwidth": formula(Y, bandwidth=0.4, refine=False),
    "sls-trim-unit": formula(Y, trim=0.1, normalize="unit"),
    "sls-normalize-column": formula(Y, normalize="b", bandwidth=0.01),
    "sls-linear": formula(Y, linear=["flag", "region"]),
    "sls-weights-missing": formula("y_gaps ~ a + b + c", weights="w_zero"),
    "sls-clusters": formula(Y, clusters="firm", linear="flag", normalize="a"),
    "sls-heteroscedastic": formula("y_spread ~ a + b + c", weighting="efficient", linear="flag"),
    "sls-heavy-tails": formula("y_heavy ~ a + b + c"),
    "sls-heteroscedastic-heavy-tails": formula("y_both ~ a + b + c"),
    "sls-far-row": formula("y ~ a_far + b + c"),
    "sls-no-signal": formula("noise1 ~ a + b + c"),
    "sls-one-predictor": formula("y ~ a"),
    "sls-arrays": arrays(ix.SingleIndexRegressor, "y", linear=[2]),
    "sls-dask": on_dask(formula(Y)),
    "sls-terms": formula("log(y) ~ scale(a) + poly(c, 2) + bs(b, df=3) + flag * log(size) + region"),
    "klein-spady": formula(EVENT),
    "klein-spady-linear": formula(EVENT, linear="region", clusters="firm"),
    "klein-spady-degree0": formula(EVENT, degree=0, weights="w"),
    "klein-spady-arrays": arrays(ix.SingleIndexClassifier, "flag", normalize="unit", trim=0.04),
    "wade": formula(Y, "wade"),
    "wade-bandwidth": formula(Y, "wade", bandwidth=np.array([6, 0.012, 2]), kernel="gaussian4", cov_type="classical"),
    "wade-powell-stoker": formula(Y, "wade", bandwidth="powell-stoker", rescale="density", normalize="a"),
    "wade-cv": formula("y ~ scale(a) + scale(b)", "wade", bandwidth="cv", bandwidth_offset=0.1, normalize="unit"),
    "wade-equal": formula(Y, "wade", weighting="equal", weights="w"),
    "wade-discrete": formula("y ~ a + b + flag + grade", "wade", discrete=["flag", "grade"], clusters="firm"),
    "wade-arrays": arrays(ix.AverageDerivativeRegressor, "y_spread", max_pairs=40_000),
    **{
        f"reduction-{method}": formula(MIXED, method)
        for method in ("adaptive", "psrr", "prr", "pfrr", "upfrr", "yoo-cook", "envelope")
    },
    **{f"reduction-basis-{basis.replace('+', '-')}": formula(MIXED, basis=basis) for basis in BASES},
    "reduction-basis-list": formula(CURVED + " + flag", "pfrr", basis=["squares", "splines"], linear="b"),
    "reduction-weights": formula(MIXED, weights="w"),
    "reduction-whole-weights": formula(STRAIGHT, "upfrr", weights="count"),
    "reduction-clusters": formula(MIXED, clusters="firm"),
    "reduction-clusters-prr": formula(STRAIGHT, "prr", clusters="firm", n_components="bic"),
    "reduction-streamed": streamed,
    "reduction-dask": on_dask(formula(STRAIGHT, "psrr", correlation="vector")),
    "reduction-heteroscedastic": formula(SPREAD),
    "reduction-no-signal": formula(NOISE),
    "reduction-full": formula(MIXED, n_components=4),
    "reduction-cv": formula(CURVED, n_components="cv"),
    "reduction-collinear": formula("straight* + I(straight1 + straight3) ~ a + c + I(a - c)"),
    "reduction-wide": wide,
    "reduction-arrays": arrays(ix.ResponseReducer, responses("mixed"), alpha=0.01),
    **{
        f"terms-{name}": formula(f"log(y) + scale(straight2) + mixed1 ~ {terms}", "upfrr")
        for name, terms in TERMS.items()
    },
    "reduced-index-none": formula(NOISE, "reduced-index"),
    "reduced-index-straight": formula(STRAIGHT, "reduced-index"),
    "reduced-index-curved": formula(CURVED, "reduced-index"),
    "reduced-index-mixed": formula(MIXED + " + region", "reduced-index", n_components=2, weights="w"),
    "reduced-index-heteroscedastic": formula(SPREAD, "reduced-index"),
    "reduced-index-clusters": formula("curved* ~ a_far + b + c", "reduced-index", clusters="firm"),
    "reduced-index-arrays": arrays(ix.ReducedIndexRegressor, responses("straight"), n_components=2),
}
