"""What the checkpoint remembers of a table that the rules hide columns of."""

from dataclasses import dataclass

from tailrace.model.schema import TableName, TableSchema


@dataclass(frozen=True)
class Hiding:
    """It outlives the table, whose rows may come back under a name that no rule reaches."""

    schema: TableSchema
    peers: tuple[TableName, ...]  # They had the same columns all along, and so are not its copies.
