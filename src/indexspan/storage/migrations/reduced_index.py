"""Format 1's reduced index."""

from indexspan.storage.migrations.format1 import Record


def upgrade(result: Record, options: Record, schema: Record) -> tuple[Record, Record]:
    """Today's result and options. `schema` is format 1's."""
    return result, options
