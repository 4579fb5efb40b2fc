"""Dimension reduction for regression: many predictors to one index, many responses to a small span."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from indexspan.comparison import compare
    from indexspan.errors import InputError
    from indexspan.fitting import fit
    from indexspan.models.average_derivative.estimator import AverageDerivativeRegressor
    from indexspan.models.reduced_index.estimator import ReducedIndexRegressor
    from indexspan.models.reduced_index.target import ReducedTargetRegressor
    from indexspan.models.reduction.estimator import ResponseReducer
    from indexspan.models.single_index.estimators import SingleIndexClassifier, SingleIndexRegressor
    from indexspan.storage import load, report, save

# Names load on first use, so that `indexspan --help` does not wait for numba and scikit-learn.
_HOMES = {
    "AverageDerivativeRegressor": "models.average_derivative.estimator",
    "InputError": "errors",
    "ReducedIndexRegressor": "models.reduced_index.estimator",
    "ReducedTargetRegressor": "models.reduced_index.target",
    "ResponseReducer": "models.reduction.estimator",
    "SingleIndexClassifier": "models.single_index.estimators",
    "SingleIndexRegressor": "models.single_index.estimators",
    "compare": "comparison",
    "fit": "fitting",
    "load": "storage",
    "report": "storage",
    "save": "storage",
}

__all__ = [
    "AverageDerivativeRegressor",
    "InputError",
    "ReducedIndexRegressor",
    "ReducedTargetRegressor",
    "ResponseReducer",
    "SingleIndexClassifier",
    "SingleIndexRegressor",
    "compare",
    "fit",
    "load",
    "report",
    "save",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'indexspan' has no attribute {name!r}")
    return getattr(import_module(f"indexspan.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
