"""The reduced-index model beside least squares, PLS, a forest, separate single indices and R's ppr."""

from functools import partial

import numpy as np
from sklearn.cross_decomposition import PLSRegression
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold
from sklearn.multioutput import MultiOutputRegressor

import indexspan as ix
from benchmarks.harness import run_r
from indexspan.studies.designs import yoo2021
from validation.harness import parse_options, print_table, replicate, sine

TEST_ROWS = 2000
LINKS = {
    "line": lambda v: v,
    "sigmoid": lambda v: 2 * np.tanh(1.5 * v),
    "square": np.square,
    "cosine": lambda v: 2 * np.cos(1.5 * v),
    "wave": lambda v: 1.5 * np.sin(2.5 * v),
    "exponential": lambda v: np.exp(0.7 * v),
}


def m3(rng):
    """Training x and y, test x and its true mean, and the true indices."""
    train, test = (yoo2021("M3", n=n, random_state=rng) for n in (500, TEST_ROWS))
    return train.x, train.y, test.x, test.mean, np.array([[1.0, 1, 0, 0, 0], [0, 0, 1, 0, 0]])


ERRORS = {
    "normal": lambda x, r, rng: rng.standard_normal((len(x), r)),
    "one spread": lambda x, r, rng: np.exp(0.8 * x[:, :1] - 0.64) * rng.standard_normal((len(x), r)),
    "own spreads": lambda x, r, rng: np.exp(0.8 * x[:, :r] - 0.64) * rng.standard_normal((len(x), r)),
    "heavy tails": lambda x, r, rng: rng.standard_t(3, (len(x), r)) / np.sqrt(3),
}


def ridges(links, n, p, r, rng, *, size=1.0, serial=0.0, correlation=0.0, skewed=False, errors="normal"):
    """Random unit-variance indices and random loadings of length `size`, with errors of unit variance."""
    mixing, noise = (
        np.linalg.cholesky(rho ** np.abs(np.subtract.outer(range(k), range(k))))
        for rho, k in ((correlation, p), (serial, r))
    )
    coef, loadings = rng.standard_normal((len(links), p)), rng.standard_normal((len(links), r))
    coef /= np.linalg.norm(coef @ mixing, axis=1, keepdims=True)
    loadings *= size / np.linalg.norm(loadings, axis=1, keepdims=True)
    shape = (n + TEST_ROWS, p)
    x = (rng.exponential(size=shape) - 1 if skewed else rng.standard_normal(shape)) @ mixing.T
    mean = np.column_stack([LINKS[link](x @ beta) for link, beta in zip(links, coef, strict=True)]) @ loadings
    return x[:n], mean[:n] + ERRORS[errors](x[:n], r, rng) @ noise.T, x[n:], mean[n:], coef


CURVED = {
    "Yoo's M3": m3,
    "two sigmoids": partial(ridges, ["sigmoid", "sigmoid"], 500, 5, 5),
    "square, cosine; p = 8": partial(ridges, ["square", "cosine"], 500, 8, 6),
    "wave, line": partial(ridges, ["wave", "line"], 500, 5, 4),
    "three links; skewed, correlated x": partial(
        ridges, ["sigmoid", "square", "line"], 500, 6, 8, correlation=0.5, skewed=True
    ),
    "r = 30": partial(ridges, ["sigmoid", "square"], 500, 6, 30, size=2),
    "r = 30, serial errors, n = 300": partial(ridges, ["exponential", "cosine"], 300, 6, 30, size=2, serial=0.7),
    "errors' spread follows x₁": partial(ridges, ["sigmoid", "square"], 500, 5, 5, errors="one spread"),
    "each response's follows its own x": partial(ridges, ["sigmoid", "square"], 500, 5, 5, errors="own spreads"),
    "errors from t₃": partial(ridges, ["sigmoid", "square"], 500, 5, 5, errors="heavy tails"),
}
LINEAR = {
    "rank 1": partial(ridges, ["line"], 200, 5, 4),
    "rank 2": partial(ridges, ["line"] * 2, 500, 5, 6),
    "rank 3, serial errors": partial(ridges, ["line"] * 3, 200, 8, 10, serial=0.7, correlation=0.5),
    "rank 2, r = 30": partial(ridges, ["line"] * 2, 300, 6, 30, size=2),
    "rank 2, errors' spread follows x₁": partial(ridges, ["line"] * 2, 500, 5, 6, errors="one spread"),
}


def ours():
    return ix.ReducedIndexRegressor(n_jobs=1)


def rivals(p):
    """PLS is tried with each number of components."""
    return {
        "least squares": [LinearRegression()],
        "PLS": [PLSRegression(k) for k in range(1, p + 1)],
        "random forest": [RandomForestRegressor(min_samples_leaf=3, random_state=0)],
        "separate indices": [MultiOutputRegressor(ix.SingleIndexRegressor(n_jobs=1))],
    }


def ppr(x, y, new_x, terms):
    """The predictions of R's ppr, told the true number of terms, or NaN without R."""
    (n, p), r = x.shape, y.shape[1]
    code = f"""
    fit <- ppr(data[1:{n}, 1:{p}], data[1:{n}, -(1:{p})], nterms = {terms}, max.terms = {terms + 2})
    cat(sprintf("%.10g", t(predict(fit, data[-(1:{n}), 1:{p}]))))"""
    output = run_r(code, np.block([[x, y], [new_x, np.zeros((len(new_x), r))]]))
    return np.full((len(new_x), r), np.nan) if output is None else output.reshape(-1, r)


def error(predicted, mean):
    return np.mean(np.sum((predicted - mean) ** 2, axis=1))


def measure_recovery(design, rng):
    x, y, new_x, mean, coef = design(rng)
    model = ours().fit(x, y)
    worst = max(min((sine(truth, found) for found in model.coef_), default=1) for truth in coef)
    return model.n_components_ == len(coef), worst, coverage(model, x, coef), error(model.predict(new_x), mean)


def measure_errors(design, rng):
    x, y, new_x, mean, coef = design(rng)
    others = [min(error(it.fit(x, y).predict(new_x), mean) for it in models) for models in rivals(x.shape[1]).values()]
    return error(ours().fit(x, y).predict(new_x), mean), *others, error(ppr(x, y, new_x, len(coef)), mean)


def measure_linear(design, rng):
    x, y, new_x, mean, coef = design(rng)
    model, plain = ours().fit(x, y), LinearRegression().fit(x, y)
    axes = np.linalg.svd(plain.predict(x) - y.mean(axis=0), full_matrices=False)[2][: len(coef)]
    reduced = y.mean(axis=0) + (plain.predict(new_x) - y.mean(axis=0)) @ axes.T @ axes
    right = model.n_components_ == len(coef) and not model.curved_.any()
    return error(model.predict(new_x), mean), error(reduced, mean), right


def coverage(model, x, coef):
    """Over the coefficients of the true indices, each matched to the nearest fitted one."""
    table, covered = model.coef_table(), []
    for truth in coef / np.std(x @ coef.T, axis=0)[:, None]:
        k = np.argmin([sine(truth, found) for found in model.coef_])
        signed, limits = truth * np.sign(truth @ model.coef_[k]), table.loc[k + 1]
        covered += list((limits.lower <= signed) & (signed <= limits.upper))
    return np.mean(covered)


def real_data():
    tumours, patients = load_breast_cancer(as_frame=True).data, load_diabetes(as_frame=True, scaled=False).data
    worst = [f"worst {name}" for name in ("radius", "perimeter", "area", "compactness", "concavity", "concave points")]
    means = [f"mean {name}" for name in ("radius", "texture", "smoothness", "compactness", "concavity")]
    yield "tumours", tumours[means].to_numpy(), tumours[worst].to_numpy()
    yield "blood serum", patients.iloc[:, :4].to_numpy(), patients.iloc[:, 4:].to_numpy()


def cross_validate(x, y):
    """Ten-fold error of the standardised responses, as a share of their variance."""
    y, folds = (y - y.mean(axis=0)) / y.std(axis=0), list(KFold(10, shuffle=True, random_state=0).split(x))

    def score(predict):
        return sum(np.sum((predict(x[old], y[old], x[new]) - y[new]) ** 2) for old, new in folds) / y.size

    groups = [[ours()], *rivals(x.shape[1]).values()]
    errors = [min(score(lambda a, b, c, it=it: it.fit(a, b).predict(c)) for it in models) for models in groups]
    return [*errors, score(partial(ppr, terms=ours().fit(x, y).n_components_))]


def main():
    options = parse_options(__doc__, 20)
    headings = ["ours", *rivals(1), "ppr"]

    def recovery(name, design):
        right, worst, covered, _ = replicate(partial(measure_recovery, design), name, options).T
        return (
            name,
            f"{right.mean():.0%}",
            f"{np.median(worst):.3f}",
            f"{np.mean(worst < 0.15):.0%}",
            f"{covered.mean():.1%}",
        )

    def errors(name, design):
        return name, *(
            f"{value:.3f}" for value in replicate(partial(measure_errors, design), name, options).mean(axis=0)
        )

    def linear(name, design):
        own, reduced, right = replicate(partial(measure_linear, design), name, options).mean(axis=0)
        return name, f"{own / reduced:.2f}", f"{right:.0%}"

    titles = ["design", "right number", "median worst sine", "all sines under 0.15", "95% intervals cover"]
    print_table("Recovery", titles, (recovery(*item) for item in CURVED.items()))
    print_table("Error of the mean at new rows", ["design", *headings], (errors(*item) for item in CURVED.items()))
    titles = ["design", "error ÷ reduced-rank least squares'", "right rank, all straight"]
    print_table("Linear models", titles, (linear(*item) for item in LINEAR.items()))
    rows = ((name, *(f"{value:.4f}" for value in cross_validate(x, y))) for name, x, y in real_data())
    print_table("Cross-validated error", ["data", *headings], rows)


if __name__ == "__main__":
    main()
