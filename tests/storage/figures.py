"""All that a model tells its user, as JSON values. It uses public names only, so any release can run it."""

import inspect
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd

import indexspan as ix

ATTRIBUTES = [
    "bandwidth_",
    "classes_",
    "coef_",
    "components_",
    "cov_",
    "curved_",
    "delta_",
    "delta_bandwidth_",
    "delta_cov_",
    "dimension_tests_",
    "feature_names_in_",
    "intercept_",
    "linear_coef_",
    "log_likelihood_",
    "loss_",
    "mean_density_",
    "n_components_",
    "n_features_in_",
    "selected_",
    "shares_",
    "slope_",
    "slope_cov_",
    "terms_",
    "weights_",
]
OF_ROWS = ["predict", "predict_proba", "decision_function", "predict_interval"]
TABLES = ["coef_table", "marginal_effects", "delta_table", "loadings_table"]
OTHERS = ["confusion_table", "test_linearity", "test_single_index", "test_block_structure"]
PROSE = ["title", "facts", "reading", "warnings", "null", "reason"]


def questions(model, rows):
    """A function for each figure, by name. Some do not apply to this model."""

    def call(method, *arguments, **options):
        return lambda: getattr(model, method)(*arguments, **options)

    x = rows if hasattr(model, "feature_names_in_") else rows[["a", "b", "c"]].to_numpy()
    asked = {name: partial(getattr, model, name) for name in ATTRIBUTES}
    asked |= {name: call(name, x) for name in OF_ROWS}
    asked |= {name: call(name) for name in TABLES + OTHERS}
    asked["link_table"] = lambda: model.link_table().iloc[::4]
    asked["predict_interval at 0.5"] = call("predict_interval", x, level=0.5)
    asked["coef_table at 0.5"] = call("coef_table", level=0.5)
    asked["wald_test"] = lambda: model.wald_test(np.eye(len(model.coef_table()))[-1:], 0.01)
    asked["wald_test of two"] = lambda: model.wald_test(np.eye(len(model.coef_table()))[1:3])
    asked["transform_y"] = lambda: model.transform_y(1.1 * model.predict(x) + 1)
    asked["inverse_transform_y"] = lambda: model.inverse_transform_y(np.tri(3, model.n_components_) - 0.3)
    parts = {part: True for part in ("effects", "tests") if part in inspect.signature(model.summary).parameters}
    asked["summary"] = lambda: model.summary().to_dict()
    if parts:
        asked["summary in full"] = lambda: model.summary(**parts).to_dict()["tables"]
    return asked


def figures_of(model, rows):
    figures = {}
    for name, ask in questions(model, rows).items():
        with suppress(AttributeError, ix.InputError):
            figures[name] = plain(ask())
    return figures


def plain(value):
    """Without the prose, and with numbers to 11 digits."""
    if isinstance(value, pd.DataFrame):
        return {"rows": plain(list(value.index))} | {str(name): plain(list(column)) for name, column in value.items()}
    if hasattr(value, "p_value"):
        return {name: plain(getattr(value, name)) for name in ("statistic", "df", "p_value")}
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items() if key not in PROSE}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.11g}") if np.isfinite(value) else None if np.isnan(value) else str(value)
    return value
