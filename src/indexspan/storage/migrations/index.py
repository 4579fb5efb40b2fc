"""Format 1's single index and average derivatives, of which only the latter have the key `derivatives`."""

from indexspan.storage.migrations.format1 import Record


def upgrade(result: Record, options: Record, schema: Record) -> tuple[Record, Record]:
    """Today's result and options. `schema` is format 1's."""
    return result, options
