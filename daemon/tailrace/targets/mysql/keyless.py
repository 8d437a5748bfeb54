"""Deletes from a table without a key, where each deleted row stands for one identical copy.

MySQL has no name for a row. So rows are found by a digest, all copies are removed, and those that
should stay are put back. That takes two scans, however many rows go.
"""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.model.schema import Kind, TableName
from tailrace.targets.mysql.layout import Field, Layout
from tailrace.targets.mysql.session import Session
from tailrace.targets.mysql.stages import Stages, definitions, numbered

_PRINTED_EXACTLY = ("decimal", "double", "date", "datetime", "timestamp", "time", "year")
_MOST_LISTED = 20_000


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
    narrowing = _narrowing(layout, rows)
    if len(rows) == 1:
        await session.run(
            f"SELECT {theirs} INTO @digest FROM {stage} s;"
            f"DELETE FROM {name} WHERE {narrowing} AND {ours} = @digest LIMIT 1"
        )
        return
    stored = fields + layout.own
    names = ", ".join(field.sql for field in stored)
    gone = await stages.empty("gone", "digest BINARY(32) PRIMARY KEY, copies BIGINT", len(rows))
    columns = "n BIGINT AUTO_INCREMENT PRIMARY KEY, digest BINARY(32), copies BIGINT"
    found = await stages.empty("found", f"{columns}, {definitions(numbered(stored))}", len(rows))
    spared = await stages.empty("spared", "n BIGINT PRIMARY KEY", len(rows))
    staged = ", ".join(field.sql for field in numbered(stored))
    joined = f"{name} STRAIGHT_JOIN {gone} g ON g.digest = {ours} WHERE {narrowing}"
    await session.run(
        f"""INSERT INTO {gone} SELECT {theirs}, count(*) FROM {stage} s GROUP BY 1;
        INSERT INTO {found} (digest, copies, {staged})
            SELECT g.digest, g.copies, {", ".join(f"{name}.{f.sql}" for f in stored)} FROM {joined};
        DELETE {name} FROM {joined};
        INSERT INTO {spared} SELECT n FROM (
            SELECT n, copies, row_number() OVER (PARTITION BY digest ORDER BY n) AS copy
            FROM {found}) counted WHERE copy > copies;
        INSERT INTO {name} ({names}) SELECT {staged} FROM {spared} JOIN {found} USING (n)"""
    )
