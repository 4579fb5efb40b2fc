"""A hypothesis about coefficients, as users write it, turned into a matrix of restrictions."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from indexspan.errors import InputError, quote_names
from indexspan.inputs.equations import is_equation, read_equations
from indexspan.inputs.sample import Schema
from indexspan.numerics.arrays import Floats


def read_hypothesis(hypothesis: Any, value: Any, schema: Schema) -> tuple[Floats, Floats, str]:
    """Restrictions (k, p), their values (k,), and the hypothesis in words."""
    value = _numbers(value, "value must hold finite numbers")
    texts = list(hypothesis) if isinstance(hypothesis, list | tuple) else [hypothesis]
    if all(isinstance(text, str) for text in texts) and any(is_equation(text, schema) for text in texts):
        words = ", ".join(texts)
        if value.ndim or (value and "=" in words):
            raise InputError("an equation holds its own value, so leave out `value`")
        restrictions, values = read_equations(words, schema)
        values, words = values + value, words + f" = {value:g}" * ("=" not in words)
    else:
        restrictions, subject = _read_restrictions(hypothesis, schema)
        if value.ndim and value.shape != (len(restrictions),):
            raise InputError(f"value needs one number, or {len(restrictions)}: one for each restriction")
        values = np.zeros(len(restrictions)) + value
        words = f"{subject} are {'as given' if values.any() else 'zero'}"
    _require_consistent(restrictions, values)
    return restrictions, values, words


def _read_restrictions(hypothesis: Any, schema: Schema) -> tuple[Floats, str]:
    if isinstance(hypothesis, Mapping):
        raise InputError("hypothesis takes names, equations or a matrix; give the values in `value`, not in a dict")
    width, is_list = len(schema.predictors), np.iterable(hypothesis) and not isinstance(hypothesis, str)
    items = list(hypothesis) if is_list else [hypothesis]
    if not items:
        raise InputError("hypothesis is empty")
    if getattr(hypothesis, "ndim", 1) == 2 or any(np.ndim(it) or isinstance(it, float | np.floating) for it in items):
        demand = f"a matrix of restrictions needs {width} finite columns, one for each predictor"
        restrictions = np.atleast_2d(_numbers(hypothesis, demand))
        if restrictions.shape[1:] != (width,):
            raise InputError(demand)
        return restrictions, "the given combinations"
    if len(items) == width > 1 and all(isinstance(item, Integral) for item in items):
        raise InputError(f"{width} whole numbers could be positions or one restriction; give names, or a matrix [[…]]")
    positions = schema.positions(items, "hypothesis")
    return np.eye(width)[positions], f"the coefficients of {quote_names(schema.predictors[j] for j in positions)}"


def _numbers(values: Any, demand: str) -> Floats:
    try:
        numbers = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(demand) from None
    if not np.isfinite(numbers).all():
        raise InputError(demand)
    return numbers


def _require_consistent(restrictions: Floats, values: Floats) -> None:
    # Rescaled, so that the rank does not depend on the predictors' units.
    scaled = restrictions / (np.abs(restrictions).max(axis=0) + 1e-300)
    lengths = np.linalg.norm(scaled, axis=1)
    lengths[lengths == 0] = 1
    scaled, targets = scaled / lengths[:, None], values / lengths
    if np.linalg.norm(scaled @ np.linalg.lstsq(scaled, targets)[0] - targets) > 1e-6 * np.linalg.norm(targets):
        raise InputError("the restrictions contradict each other, so no coefficients could meet them")
