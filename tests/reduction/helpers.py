import numpy as np
import pandas as pd

from indexspan.numerics.subspaces import trace_correlation

METHODS = ["adaptive", "psrr", "prr", "pfrr", "upfrr", "yoo-cook", "envelope"]


def projector(rows):
    basis = np.linalg.qr(np.transpose(rows))[0]
    return basis @ basis.T


def span_error(rows, truth):
    return 1 - trace_correlation(np.transpose(rows), np.transpose(truth))


def curved_data(n=150, seed=0):
    """Five responses with serial errors, whose mean lies in a plane and has a product in it."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 4))
    truth = np.linalg.qr(rng.normal(size=(5, 2)))[0].T
    errors = rng.normal(size=(n, 5)) @ np.linalg.cholesky(0.6 ** np.abs(np.subtract.outer(range(5), range(5)))).T
    return x, np.column_stack([2 * x[:, 0], x[:, 1] + x[:, 2] * x[:, 3]]) @ truth + errors, truth


def covariances(x, y):
    """S, S_fit and S_res straight from least squares."""
    x, y = x - x.mean(axis=0), y - y.mean(axis=0)
    fitted = x @ np.linalg.lstsq(x, y)[0]
    return [m.T @ m / len(y) for m in (y, fitted, y - fitted)]


WEEKS = ["week1", "week2", "week3", "week4"]


def trial(n=90, seed=0, effect=1.0, gaps=0.0, dropout=False):
    """Three arms, a baseline and four visits. Arm b gains `effect` by the last visit, and arm c half as much."""
    rng, arm = np.random.default_rng(seed), np.arange(n) % 3
    curves = (
        rng.normal(size=(n, 5)) @ np.linalg.cholesky(0.4 + 0.6 * 0.7 ** np.abs(np.subtract.outer(*[range(5)] * 2))).T
    )
    y = curves[:, 1:] + effect * np.outer(np.array([0, 1, 0.5])[arm], np.arange(1, 5) / 4)
    y[:, 1:][rng.random((n, 3)) < gaps] = np.nan
    for visit in range(1, 4) if dropout else ():
        y[~(y[:, visit - 1] + 0.5 * rng.normal(size=n) < 1.2), visit] = np.nan
    return pd.DataFrame(y, columns=WEEKS).assign(arm=np.array(list("abc"))[arm], base=curves[:, 0])
