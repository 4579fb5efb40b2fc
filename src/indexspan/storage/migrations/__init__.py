"""From the entries of a format 1 file to today's, as dicts. Nothing here imports a model's classes.

Each module's `upgrade` gets records as plain dicts, sequences as lists, arrays as NumPy's and NaN and infinities as
floats, and returns the same forms. What it returns is then checked as the content of any file is.
"""

from typing import Any

import numpy as np

from indexspan.storage.codec import MismatchError, encode
from indexspan.storage.migrations import index, reduced_index, reduction, schema
from indexspan.storage.migrations.format1 import unpack

_UPGRADES = {
    "SingleIndexRegressor": index.upgrade,
    "SingleIndexClassifier": index.upgrade,
    "AverageDerivativeRegressor": index.upgrade,
    "ResponseReducer": reduction.upgrade,
    "ReducedIndexRegressor": reduced_index.upgrade,
}


def from_format1(body: dict[str, Any]) -> dict[str, Any]:
    # The upgrades take format 1's keys and shapes for granted, so in a file without them they can fail in any way.
    try:
        with np.errstate(all="ignore"):
            result, options, old_schema = (unpack(body[key], key) for key in ("result", "options", "schema"))
            result, options = _UPGRADES[body["estimator"]](result, options, old_schema)
            entries = {"options": options, "schema": schema.upgrade(old_schema), "result": result}
    except (LookupError, TypeError, AttributeError, ArithmeticError, MemoryError) as error:
        raise MismatchError("it does not have the entries of format 1") from error
    return body | {key: encode(entry, key) for key, entry in entries.items()}
