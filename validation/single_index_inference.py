"""Coverage of the single-index intervals, and the size and power of the two tests, at n = 400."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from scipy.special import expit, ndtr, ndtri

import indexspan as ix
from validation.harness import parse_options, print_table, replicate
from validation.index_designs import correlated, gaussian, heavy_noise, heteroskedastic_noise, normal_noise, skewed

N_ROWS = 400
BETA = np.array([0.6, -0.5, 0.0, 0.4, 0.7])


@dataclass(frozen=True)
class Case:
    """Four continuous predictors and a dummy, which enters the index or, with a `treatment` effect, linearly.

    `extra` adds to the mean, or to a binary response's index, something that one index cannot hold.
    """

    name: str
    link: Callable
    predictors: Callable = gaussian
    noise: Callable | None = normal_noise
    cluster_size: int = 1
    treatment: float = 0.0
    extra: Callable = lambda x: 0.0

    @property
    def beta(self):
        return BETA * [1, 1, 1, 1, not self.treatment]

    def draw_x(self, rng, n):
        x = self.share_within_clusters(rng, self.predictors(rng, n, 5))
        x[:, 4] = x[:, 4] + 0.5 * x[:, 0] > 0
        return x

    def share_within_clusters(self, rng, values):
        """Half of each row's variance comes from its cluster."""
        if self.cluster_size == 1:
            return values
        common = rng.standard_normal((len(values) // self.cluster_size, *values.shape[1:])) * values.std()
        return (values + np.repeat(common, self.cluster_size, axis=0)) / np.sqrt(2)

    def mean(self, x):
        if self.noise is None:
            return self.link(x @ self.beta + self.extra(x))
        return self.link(x @ self.beta) + self.treatment * x[:, 4] + self.extra(x)

    def draw_y(self, rng, x):
        if self.noise is None:
            return self.share_within_clusters(rng, rng.standard_normal(len(x))) < ndtri(self.mean(x))
        return self.mean(x) + self.share_within_clusters(rng, self.noise(rng, x))

    def fit(self, rng):
        x = self.draw_x(rng, N_ROWS)
        estimator = ix.SingleIndexRegressor if self.noise else ix.SingleIndexClassifier
        clusters = np.arange(N_ROWS) // self.cluster_size if self.cluster_size > 1 else None
        model = estimator(linear=[4] if self.treatment else None, n_jobs=1)
        return x, model.fit(x, self.draw_y(rng, x), clusters=clusters)


def wave(v):
    return v + 0.5 * np.sin(2 * v)


def steep_probit(v):
    return ndtr(1.5 * v - 0.5)


LINEAR = (
    Case("linear", lambda v: v, correlated),
    Case("linear, heteroskedastic", lambda v: v, noise=heteroskedastic_noise),
    Case("linear, 50 clusters", lambda v: v, cluster_size=8),
    Case("linear, noisy", lambda v: 0.25 * v),
    Case("logit", lambda v: expit(1.5 * v), noise=None),
    Case("logit, 80 clusters", lambda v: expit(2 * v - 1), noise=None, cluster_size=5),
)
CURVED = (
    Case("sigmoid", lambda v: 2 * np.tanh(v)),
    Case("square", lambda v: 0.7 * v**2, correlated),
    Case("cos 2v", lambda v: np.cos(2 * v)),
    Case("exponential, skewed", lambda v: np.exp(v / 2), skewed),
    Case("wave, heteroskedastic", wave, noise=heteroskedastic_noise),
    Case("sine, heavy-tailed", lambda v: 2 * np.sin(v), noise=heavy_noise),
    Case("wave, 50 clusters", wave, cluster_size=8),
    Case("wave, 10 clusters", wave, cluster_size=40),
    Case("sine, partially linear", lambda v: 2 * np.sin(v), treatment=0.5),
    Case("probit", steep_probit, correlated, noise=None),
    Case("probit, 50 clusters", steep_probit, noise=None, cluster_size=8),
    Case("binary, heteroskedastic", lambda v: ndtr(1.5 * v / np.sqrt(0.3 + 0.5 * v**2)), noise=None),
    Case("binary, U shape", lambda v: expit(2 * v**2 - 2), noise=None),
)
NOT_AN_INDEX = (
    Case("plus 0.2 x₁x₃", wave, extra=lambda x: 0.2 * x[:, 0] * x[:, 2]),
    Case("plus 0.15 x₃²", wave, extra=lambda x: 0.15 * x[:, 2] ** 2),
    Case("plus 0.4 sin 2x₂", wave, extra=lambda x: 0.4 * np.sin(2 * x[:, 1])),
    Case("probit, plus 0.5 x₁x₃", steep_probit, noise=None, extra=lambda x: 0.5 * x[:, 0] * x[:, 2]),
)


@cache
def true_effects(case):
    x = case.draw_x(np.random.default_rng(0), 2_000_000)
    slopes = [np.mean(case.mean(x + 1e-4 * step) - case.mean(x - 1e-4 * step)) / 2e-4 for step in np.eye(5)[:4]]
    without = x * [1, 1, 1, 1, 0]
    return np.array([*slopes, np.mean(case.mean(without + np.eye(5)[4]) - case.mean(without))])


def holds(table, truth, prefix=""):
    return ((table[f"{prefix}lower"] <= truth) & (truth <= table[f"{prefix}upper"])).to_numpy()


def measure(case, effects, rng):
    x, model = case.fit(rng)
    scale = np.std(x @ case.beta) * np.sign(np.cov(x @ case.beta, x @ model.coef_)[0, 1])
    coefficients = holds(model.coef_table(), case.beta / scale + np.eye(5)[4] * case.treatment)
    links = model.link_table()
    index = (links["index"] - np.mean(x @ model.coef_)) * scale + np.mean(x @ case.beta)
    link = case.link(index) + case.treatment * x[:, 4].mean()
    predictions = np.nan
    if case.noise:
        new_x = case.draw_x(rng, N_ROWS)
        (lower, upper), new_y = model.predict_interval(new_x).T, case.draw_y(rng, new_x)
        predictions = np.mean((lower <= new_y) & (new_y <= upper))
    tests = [model.test_linearity().p_value < 0.05, model.test_single_index().p_value < 0.05]
    bands = [holds(links, link).mean(), holds(links, link, "band_").all()]
    return [*coefficients, *holds(model.marginal_effects(), effects), *bands, predictions, *tests]


def rows(cases, options):
    for case in cases:
        shares = replicate(partial(measure, case, true_effects(case)), case.name, options).mean(axis=0)
        ranges = [
            f"{100 * part.mean():.1f} ({100 * part.min():.1f}–{100 * part.max():.1f})"
            for part in shares[:10].reshape(2, 5)
        ]
        yield case.name, *ranges, *("" if np.isnan(share) else f"{100 * share:.1f}" for share in shares[10:])


def power(case, rng):
    return case.fit(rng)[1].test_single_index().p_value < 0.05


def main():
    options = parse_options(__doc__, replicates=300)
    intervals = ["coefficients", "effects", "link", "band", "new rows"]
    headings = ["design", *intervals, "linearity rejected", "index rejected"]
    title = "Percentages."
    print_table(f"Linear truths. {title}", headings, rows(LINEAR, options))
    print_table(f"Curved truths. {title}", headings, rows(CURVED, options))
    powers = (
        (case.name, f"{100 * replicate(partial(power, case), case.name, options).mean():.1f}") for case in NOT_AN_INDEX
    )
    print_table("Truths that are not an index.", ["design", "index rejected"], powers)


if __name__ == "__main__":
    main()
