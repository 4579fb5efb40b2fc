"""Format 1's response reduction."""

import numpy as np

from indexspan.storage.migrations.format1 import Record

_UNCHANGED = ("settings", "basis", "n_offered", "term_mean", "response_mean", "tests", "dropped", "tied", "singular")


def upgrade(result: Record, options: Record, schema: Record) -> tuple[Record, Record]:
    """Today's result and options. `schema` is format 1's.

    Format 1 held the terms whitened, the span in the frame and unsigned, and intervals that assume the whole model.
    """
    regression, span, frame, spreads = result["regression"], result["span"], result["frame"], result["spreads"]
    root, effects = np.linalg.inv(regression["whitener"]), regression["effects"]
    components, weights = span["components"] @ frame.T, span["weights"] @ frame.T
    sizes = np.abs(components)
    largest = np.argmax(sizes >= (1 - 1e-6) * sizes.max(axis=1, keepdims=True), axis=1)
    signs = np.sign(np.take_along_axis(components, largest[:, None], axis=1))
    upgraded = {key: result[key] for key in _UNCHANGED} | {
        "size": regression["size"],
        "n_rows": schema["n_rows"],
        "design_effect": regression["design_effect"],
        "frame": frame if result["tied"] else None,
        "term_covariance": root @ root.T,
        "cross_covariance": root @ effects,
        "response_covariance": regression["total"],
        "components": signs * components,
        "weights": signs * weights,
        "coefficients": regression["whitener"].T @ effects @ span["weights"].T @ components,
        "selected": span["selected"],
        "assumes": "model",
        "sampling": spreads or {},
        "std_errors": result.get("slope_errors"),
    }
    if candidates := result["hypotheses"]:
        upgraded["candidates"] = candidates | {key: frame @ candidates[key] for key in ("bases", "scorings")}
        odds, names = np.exp(candidates["log_odds"] - candidates["log_odds"].max()), np.array(candidates["structures"])
        totals = [(name, odds[names == name].sum() / odds.sum()) for name in dict.fromkeys(candidates["structures"])]
        upgraded["structures"] = sorted(totals, key=lambda item: -item[1])
    return upgraded, options
