"""Format 1's single index and average derivatives, of which only the latter have the key `derivatives`.

That format held the fit in whitened units, with the index and the response standardised.
"""

import numpy as np

from indexspan.storage.migrations.format1 import Record


def upgrade(result: Record, options: Record, schema: Record) -> tuple[Record, Record]:
    """Today's result and options. `schema` is format 1's."""
    old, settings = result["fit"], result["settings"]
    result = {**result, "fit": _fit(old, schema.get("n_clusters", 0)), "n_trimmed": old["n_trimmed"]}
    result["trimmed_ends"] = old["trimming"]["ends"] is not None
    for band in [result["bands"]["link"], result["bands"]["derivative"]] if result.get("bands") else []:
        band["family"] = "binomial" if band.pop("logistic") else "gaussian"
    if "derivatives" in result:
        return result, options
    del result["settings"]
    search, smoother, working = result.pop("search"), settings["smoother"], old["working"]
    result["fit"]["bandwidth"] = bandwidth = settings["bandwidth"] or result["fit"]["bandwidth"]
    order = "fourth-order " * (smoother["fourth_order"] or smoother["degree"] == 2)
    shape = "local linear" if smoother["degree"] else "local constant"
    used = ["estimated inverse variances"] * bool(working["spread"]) + ["heavy tails clipped"] * bool(working["huber"])
    return result | {
        "smoother": f"{shape}, {order}Gaussian kernel, bandwidth {bandwidth:.3g}",
        "weighting": ", ".join(used) or ("as given" if schema.get("weighted_by") else "equal"),
        "starts": search["starts"],
        "agreeing": search["agreeing"],
    }, options


def _fit(old: Record, n_clusters: int) -> Record:
    whitening, mean, metric, column = (
        old["whitening"],
        old["mean"],
        *map(old["normalisation"].get, ("metric", "column")),
    )
    matrix, y_scale, index_columns = whitening["matrix"], whitening["y_scale"], whitening["index_columns"]
    p, n_index, index = len(matrix), len(index_columns), matrix @ mean["direction"]
    scale = float((index @ metric @ index) ** -0.5 if column is None else 1 / index[column])
    coef = index * scale + 0.0
    turning = scale * (np.eye(p) - np.outer(coef, metric @ coef))
    if column is not None:
        coef[column], turning[column] = 1.0, 0.0
    jacobian = np.hstack([turning @ matrix[:, :n_index] * (n_index > 1), matrix[:, n_index:] * y_scale])
    covariance, in_index = jacobian @ old["covariance"] @ jacobian.T, np.isin(np.arange(p), index_columns)
    is_binary, noise = old["working"]["odds"] is not None, old["noise"]
    return {
        "link": {
            "family": "binomial" if is_binary else "gaussian",
            "curve": _rescaled(mean["link"], scale, y_scale, whitening["y_centre"]),
            "bounds": (0.0, 1.0) if is_binary else (-np.inf, np.inf),
        },
        "centre": whitening["centre"],
        "coef": coef,
        "linear_coef": matrix @ mean["linear"] * y_scale,
        "index_columns": index_columns,
        "linear_columns": np.flatnonzero(~in_index),
        "covariance": (covariance + covariance.T) / 2,
        "n_units": np.full(p, float(n_clusters)),
        "normalisation": column if column is not None else "unit" if np.array_equal(metric, np.eye(p)) else "std",
        "fixed": metric @ coef * in_index,
        "scales": np.linalg.norm(np.linalg.inv(matrix), axis=0),
        "index_scale": abs(scale),
        "bandwidth": abs(scale) * mean["bandwidth"],
        "loss": old["loss"],
        "null_loss": old["null_loss"],
        "held_out_loss": None,
        "noise": noise and {"quantiles": y_scale * noise["quantiles"], "spread": _spread(noise["spread"], matrix)},
        "uncertainty": None,
    }


def _spread(old: Record | None, matrix: np.ndarray) -> Record:
    return {} if old is None else {"by_index": old["curve"], "coef": matrix @ old["direction"]}


def _rescaled(curve: Record, across: float, up: float, shift: float) -> Record:
    order = slice(None, None, 1 if across > 0 else -1)
    return {
        "knots": across * curve["knots"][order],
        "values": up * curve["values"][order] + shift,
        "slopes": curve["slopes"][order] * (up / across),
        "reach": curve["reach"] * abs(across),
    }
