"""What a source database has that its binlog doesn't carry."""

from collections.abc import Collection
from dataclasses import dataclass

from tailrace.config.endpoints import MySqlEndpoint
from tailrace.connect.mysql import MySql
from tailrace.model.schema import TableName

_COUNTERS = """SELECT table_schema, table_name, auto_increment FROM information_schema.tables
    WHERE table_schema IN %s AND auto_increment IS NOT NULL"""
_OBJECTS = (
    "SELECT 'trigger', trigger_schema, trigger_name FROM information_schema.triggers"
    " WHERE trigger_schema IN %s",
    "SELECT lower(table_type), table_schema, table_name FROM information_schema.tables"
    " WHERE table_schema IN %s AND table_type IN ('VIEW', 'SEQUENCE')",
    "SELECT lower(routine_type), routine_schema, routine_name FROM information_schema.routines"
    " WHERE routine_schema IN %s",
    "SELECT 'event', event_schema, event_name FROM information_schema.events"
    " WHERE event_schema IN %s",
)
# Without these, the catalogue hides such objects.
_RIGHTS = {"TRIGGER": "triggers", "EVENT": "events", "EXECUTE": "routines"}


@dataclass(frozen=True)
class Inventory:
    counters: dict[TableName, int]  # Each table's next AUTO_INCREMENT value.
    notes: list[str]


async def take_inventory(endpoint: MySqlEndpoint, schemas: Collection[str]) -> Inventory:
    if not (names := tuple(schemas)):
        return Inventory({}, [])
    connection = await MySql.connect(endpoint)
    try:
        counters = {TableName(s, t): int(n) for s, t, n in await connection.query(_COUNTERS, names)}
        notes = [
            f"{kind} {schema}.{name} is not copied"
            for query in _OBJECTS
            for kind, schema, name in sorted(await connection.query(query, names))
        ]
        grants = [line.partition(" ON ")[0] for (line,) in await connection.query("SHOW GRANTS")]
    finally:
        connection.abort()
    held = {right for line in grants for right in line.removeprefix("GRANT ").split(", ")}
    lacking = [] if "ALL PRIVILEGES" in held else [right for right in _RIGHTS if right not in held]
    if lacking:
        notes.append(
            f"this list may lack {', '.join(map(_RIGHTS.__getitem__, lacking))}, since the source"
            f" user has no {', '.join(lacking)} grant"
        )
    return Inventory(counters, notes)
