"""Format 1's reduced index."""

import numpy as np

from indexspan.storage.migrations.format1 import Record


def upgrade(result: Record, options: Record, schema: Record) -> tuple[Record, Record]:
    """Today's result and options. `schema` is format 1's."""
    low, high = result["fences"]["low"], result["fences"]["high"]
    middle = (np.nan_to_num(low, neginf=0) + np.nan_to_num(high, posinf=0)) / 2
    return result | {"fences": {"middle": middle, "reach": high - middle}}, options
