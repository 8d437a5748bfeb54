"""Deletes from a table without a key, where each deleted row stands for one identical copy.

MySQL has no name for a row. So rows are found by a digest, all copies are removed, and those that
should stay are put back. An index on the columns' beginnings finds the candidates. Without it, each
window takes two scans, however many rows go.
"""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.model.schema import Index, IndexKind, IndexPart, Kind, TableName, TableSchema
from tailrace.targets.mysql.layout import Field, Layout
from tailrace.targets.mysql.session import Session
from tailrace.targets.mysql.stages import Stages, definitions, numbered

_PRINTED_EXACTLY = ("decimal", "double", "date", "datetime", "timestamp", "time", "year")
_MOST_LISTED = 20_000
ROW_INDEX = "tailrace_rows"
# InnoDB's limits are 16 columns and 3072 bytes, and a character takes up to four.
_MOST_INDEXED, _INDEXED_CHARACTERS, _LONGEST_PREFIX = 16, 640, 255
_UNINDEXED = (Kind.JSON, Kind.GEOMETRY)


def row_index(table: TableSchema) -> Index | None:
    """MariaDB can't index an expression, and a hidden column would stand in the way of DDL."""
    columns = [
        column
        for column in table.columns
        if column.kind not in _UNINDEXED and column.data_type != "vector" and not column.generated
    ][:_MOST_INDEXED]
    strings = [c for c in columns if c.data_type.endswith(("char", "binary", "text", "blob"))]
    most = min(_LONGEST_PREFIX, _INDEXED_CHARACTERS // max(1, len(strings)))
    prefixes = {
        column.name: min(most, 63 if column.data_type == "tinytext" else most)
        for column in strings
        if column.length > most or column.data_type.endswith(("text", "blob"))
    }
    # A CHAR(0) can't be indexed.
    kept = [c.name for c in columns if c.length or c not in strings or c.name in prefixes]
    parts = tuple(IndexPart(name, prefixes.get(name, 0)) for name in kept)
    return Index(ROW_INDEX, IndexKind.PLAIN, parts) if parts else None


def listed(numbers: pa.Array) -> str:
    """Whole numbers, as the list of an IN."""
    texts = numbers.cast(pa.string())
    whole = pa.ListArray.from_arrays([0, len(texts)], texts)
    return str(pc.binary_join(whole, ",")[0].as_py())


def _digest(fields: Sequence[Field], alias: str) -> str:
    def printed(field: Field) -> str:
        value = f"{alias}.{field.sql}"
        if field.data_type in ("float", "double"):
            return f"CAST({value} AS DOUBLE)"
        if field.is_integer or field.data_type in _PRINTED_EXACTLY:
            return value
        return f"SHA2(CAST({value} AS BINARY), 256)"

    parts = ", ".join(f"IFNULL(CAST({printed(field)} AS BINARY), 'N')" for field in fields)
    return f"UNHEX(SHA2(CONCAT_WS(',', {parts}), 256))"


def _narrowing(layout: Layout, rows: pa.RecordBatch) -> str:
    """A cheap condition that spares most rows their digest, and that an index may serve."""
    candidates = [
        (match.target.sql, rows.column(match.source.name).unique())
        for match in layout.written
        if match.source.kind is Kind.INTEGER and match.target.is_integer
    ]
    conditions = [
        f"{name} IN ({listed(values)})"
        for name, values in candidates
        if not values.null_count and len(values) <= _MOST_LISTED
    ]
    return " AND ".join(f"{layout.sql_name}.{c}" for c in conditions[:3]) or "TRUE"


async def delete_copies(
    session: Session, stages: Stages, table: TableName, layout: Layout, rows: pa.RecordBatch
) -> None:
    fields, name = [match.target for match in layout.written], layout.sql_name
    stage = await stages.fill(table, layout.written, rows)
    theirs, ours = _digest(numbered(fields), "s"), _digest(fields, name)
    sought = [field for field in fields if field.name in layout.indexes.get(ROW_INDEX, ())]
    narrowing = "" if sought else _narrowing(layout, rows)
    if len(rows) == 1 and not sought:
        await session.run(
            f"SELECT {theirs} INTO @digest FROM {stage} s;"
            f"DELETE FROM {name} WHERE {narrowing} AND {ours} = @digest LIMIT 1"
        )
        return
    stored = fields + layout.own
    names = ", ".join(field.sql for field in stored)
    keys = [copy for field, copy in zip(fields, numbered(fields), strict=True) if field in sought]
    columns = "digest BINARY(32) PRIMARY KEY, copies BIGINT"
    gone = await stages.empty("gone", f"{columns}, {definitions(keys)}".rstrip(", "), len(rows))
    columns = "n BIGINT AUTO_INCREMENT PRIMARY KEY, digest BINARY(32), copies BIGINT"
    found = await stages.empty("found", f"{columns}, {definitions(numbered(stored))}", len(rows))
    spared = await stages.empty("spared", "n BIGINT PRIMARY KEY", len(rows))
    staged = ", ".join(field.sql for field in numbered(stored))
    joined = f"{name} STRAIGHT_JOIN {gone} g ON g.digest = {ours} WHERE {narrowing}"
    if sought:
        same = (f"{name}.{f.sql} <=> g.{key.sql}" for f, key in zip(sought, keys, strict=True))
        joined = (
            f"{gone} g STRAIGHT_JOIN {name} FORCE INDEX ({ROW_INDEX})"
            f" ON {' AND '.join(same)} AND g.digest = {ours}"
        )
    await session.run(
        f"""INSERT INTO {gone} SELECT {theirs}, 1{"".join(f", s.{key.sql}" for key in keys)}
            FROM {stage} s ON DUPLICATE KEY UPDATE copies = copies + 1;
        INSERT INTO {found} (digest, copies, {staged})
            SELECT g.digest, g.copies, {", ".join(f"{name}.{f.sql}" for f in stored)} FROM {joined};
        DELETE {name} FROM {joined};
        INSERT INTO {spared} SELECT n FROM (
            SELECT n, copies, row_number() OVER (PARTITION BY digest ORDER BY n) AS copy
            FROM {found}) counted WHERE copy > copies;
        INSERT INTO {name} ({names}) SELECT {staged} FROM {spared} JOIN {found} USING (n)"""
    )
