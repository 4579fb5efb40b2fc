"""Format 1's description of the columns."""

from indexspan.storage.migrations.format1 import Record


def upgrade(schema: Record) -> Record:
    """Today's schema."""
    return schema
