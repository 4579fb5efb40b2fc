"""A grid of designs where an index is likeliest to lie, with the generalised linear model that suits each."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import expit, ndtr, stdtr

from validation.index_designs import correlated

SIZES = ((100, 3), (100, 25), (400, 10), (400, 50), (2000, 6), (2000, 50))
STRENGTHS = (0.0, 0.1, 0.4, 0.8)


def _rare(rng, signal):
    grid = np.linspace(-40, 0, 401)
    rates = expit(grid[:, None] + 1.8 * signal[:500]).mean(axis=1)
    return rng.random(len(signal)) < expit(np.interp(0.01, rates, grid) + 1.8 * signal)


def _noise(rng, signal):
    return rng.standard_normal(len(signal))


# From a signal whose variance is R² / (1 − R²), to a response; and the family of the GLM that is then true.
RESPONSES = {
    "Gaussian": (lambda rng, t: t + _noise(rng, t), "gaussian"),
    "curved": (lambda rng, t: t.std() * np.sin(1.5 * t / (t.std() or 1)) * 1.4 + _noise(rng, t), None),
    "skewed": (lambda rng, t: t + (rng.chisquare(1, len(t)) - 1) / np.sqrt(2), "gaussian"),
    "censored": (lambda rng, t: np.maximum(t + _noise(rng, t) + 0.2, 0), None),
    "count": (lambda rng, t: rng.poisson(np.exp(0.5 + 0.6 * t) * rng.gamma(1.5, 1 / 1.5, len(t))), "poisson"),
    "zero-inflated": (lambda rng, t: rng.poisson(np.exp(1 + 0.6 * t)) * (rng.random(len(t)) < 0.5), "poisson"),
    "binary": (lambda rng, t: rng.random(len(t)) < expit(1.8 * t - 0.5), "binomial"),
    "1% events": (_rare, "binomial"),
}


@dataclass(frozen=True)
class Cell:
    """The first `active` predictors matter. They are correlated; the last is a dummy and the one before is skewed."""

    response: str
    n: int
    p: int
    r_squared: float

    @property
    def name(self):
        return f"{self.response}, {self.n} × {self.p}, R² {self.r_squared}"

    @property
    def active(self):
        return min(self.p - 1, 3) if self.r_squared else 0

    @property
    def family(self):
        return RESPONSES[self.response][1]

    def draw(self, rng):
        """Predictors, a response that varies, and the true coefficients."""
        beta = np.zeros(self.p)
        beta[: self.active] = [1.0, 0.6, -0.8][: self.active]
        while True:
            x = correlated(rng, self.n, self.p)
            if self.p > 4:
                x[:, -1], x[:, -2] = x[:, -1] > 0.5, -np.log(ndtr(-x[:, -2]))
            signal = x @ beta / ((x @ beta).std() or 1) * np.sqrt(self.r_squared / (1 - self.r_squared))
            y = RESPONSES[self.response][0](rng, signal).astype(float)
            if y.std():
                return x, y, beta


CELLS = [Cell(name, *size, strength) for name, size, strength in product(RESPONSES, SIZES, STRENGTHS)]


def fit_glm(x, y, family):
    """The slopes by Newton's method, and their p-values from the HC3 sandwich."""
    design, coef = np.column_stack([np.ones(len(y)), x]), np.zeros(x.shape[1] + 1)
    coef[0] = np.log(y.mean()) if family == "poisson" else 0
    for _ in range(25):
        linear = np.clip(design @ coef, -30, 30) if family != "gaussian" else design @ coef
        mean = {"gaussian": np.asarray, "poisson": np.exp, "binomial": expit}[family](linear)
        weights = {"gaussian": np.ones(len(y)), "poisson": mean, "binomial": mean * (1 - mean)}[family]
        levers = design @ np.linalg.inv((design.T * weights) @ design + 1e-9 * np.eye(len(coef)))
        step = (y - mean) @ levers
        coef += step
        if np.abs(step).max() < 1e-6:
            break
    left_out = (y - mean) / np.maximum(1 - weights * np.sum(levers * design, axis=1), 1e-6)
    std_errors = np.sqrt(left_out**2 @ levers**2) + 1e-300
    return coef[1:], 2 * stdtr(len(y) - len(coef), -np.abs(coef / std_errors))[1:]
