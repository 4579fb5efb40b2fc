"""Format 1's reduced index, which held its directions in whitened units and its standard errors in one table."""

import numpy as np

from indexspan.storage.migrations.format1 import Record


def upgrade(result: Record, options: Record, schema: Record) -> tuple[Record, Record]:
    """Today's result and options. `schema` is format 1's."""
    matrix, errors, n_clusters = result["matrix"], result["std_errors"], schema.get("n_clusters", 0)
    p, r = len(matrix), len(result["y_mean"])

    def resting_on_clusters(values: np.ndarray) -> Record:
        return {"values": values, "n_units": np.full(values.shape, float(n_clusters))}

    components = [
        {key: part[key] for key in ("link", "loading", "share", "low", "high")}
        | {"coef": matrix @ part["direction"], "curved": part["bandwidth"] is not None}
        for part in result["components"]
    ]
    component_errors = [
        {
            "coef": resting_on_clusters(errors["coef"][k] * (p > 1)),
            "loading": resting_on_clusters(errors["loadings"][k]),
            "link": errors["links"][k],
            "share": errors["shares"][k],
        }
        for k in range(len(components))
    ]
    kept = ("centre", "y_mean", "y_scale", "weights", "explained", "chosen", "converged", "n_trimmed")
    return {key: result[key] for key in kept} | {
        "scales": np.linalg.norm(np.linalg.inv(matrix), axis=0),
        "bounds": np.outer([-np.inf, np.inf], np.ones(r)),
        "components": components,
        "linear": np.zeros((p, r)),
        "adjusted": np.zeros(0, dtype=np.int64),
        "omitted": np.zeros(0, dtype=np.int64),
        "noise": {"scale": result["error_scale"], "whitening": matrix, "spread": result.get("spreads"), "n_units": 0.0},
        "weighted": result.get("row_spread") is not None and bool(components),
        "inference": {"components": component_errors, "adjusted": resting_on_clusters(np.zeros((0, r)))},
    }, options
