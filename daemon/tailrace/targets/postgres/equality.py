"""Equality that `=` doesn't give: of text as MySQL collates it, and of rows without a key.

Whole rows compare exactly as text, NULLs included. An index on a hash of the row finds the
candidates. Without one, each window scans the table once.
"""

from collections.abc import Mapping

from tailrace.model.schema import Column, Kind
from tailrace.targets.postgres.layout import Layout
from tailrace.targets.postgres.session import Session, quote
from tailrace.targets.relational import collation
from tailrace.wire.pg_copy import postgres_type

ROW_INDEX_NAMES = """
    SELECT indexrelid::regclass::text, pg_get_expr(indexprs, indrelid) FROM pg_index
    WHERE indrelid = to_regclass($1) AND indisvalid AND indnatts = 1 AND indpred IS NULL
    AND starts_with(pg_get_expr(indexprs, indrelid), 'hash_record_extended(ROW(')"""
# The index's definition has to fit in one row of the catalogue.
_MOST_HASHED = 100


def comparable(column: Column, value: str) -> str:
    """The same as `collation.folded`, in SQL."""
    if column.kind is not Kind.TEXT:
        return value
    if collation.ignores_padding(column):
        value = f"rtrim({value}::text)"
    return f'lower({value}::text COLLATE "C")' if collation.ignores_case(column) else value


def uncertain(column: Column, value: str) -> str | None:
    """A condition that holds where `comparable` might miss an equal value."""
    if collation.is_binary(column):
        return None
    if collation.is_neutral(column):
        return f"""{value}::text COLLATE "C" ~ '{collation.UNPRINTABLE}'"""
    return f"{value} IS NOT NULL"


def row_index(table: str, columns: Mapping[str, Column]) -> str | None:
    """`table` and the names of `columns` are quoted. Bit strings have no hash function."""
    hashed = [name for name, c in columns.items() if not postgres_type(c).startswith("bit")]
    row = ", ".join(hashed[:_MOST_HASHED])
    return f"CREATE INDEX ON {table} (hash_record_extended(ROW({row}), 0))" if row else None


async def delete_copies(
    session: Session, layout: Layout, stage: str, values: dict[str, str]
) -> None:
    """Each row of the stage removes one copy. `values` has each column's value in it."""
    image = f"ROW({', '.join(values)})::text"
    indexes = await session.fetch(ROW_INDEX_NAMES, layout.sql_name)
    if indexes and len(values) >= len(layout.stored_columns):
        # Its column names are unqualified, so it suits the stage as it does the table.
        hash = indexes[0][1]
        named = ", ".join(f"{value} AS {name}" for name, value in values.items())
        found = f"""SELECT part, place FROM (
                SELECT {hash}, {image}, count(*) FROM (SELECT {named} FROM {stage} s) s
                GROUP BY 1, 2
            ) g (hash, image, copies), LATERAL (
                SELECT tableoid AS part, ctid AS place FROM {layout.sql_name} t
                WHERE {hash} = g.hash AND {image} = g.image LIMIT g.copies
            ) t"""
        await session.execute(
            f"""SET LOCAL enable_seqscan = off;
            DELETE FROM {layout.sql_name} d USING ({found} OFFSET 0) f
            WHERE d.tableoid = f.part AND d.ctid = f.place;
            SET LOCAL enable_seqscan = DEFAULT"""
        )
        return
    # Plain equality on a whole number first spares most rows their conversion to text.
    numbers = [
        quote(m.name)
        for m in layout.matches.values()
        if m.type.endswith(("int", "integer")) and not m.source.nullable
    ]
    narrowing = "".join(f" AND t.{n} IN (SELECT {values[n]} FROM {stage} s)" for n in numbers[:2])
    await session.execute(
        f"""DELETE FROM {layout.sql_name} d USING (
            SELECT t.tableoid AS part, t.ctid AS place, g.copies,
                row_number() OVER (PARTITION BY g.image) AS copy
            FROM {layout.sql_name} t JOIN (
                SELECT ROW({", ".join(values.values())})::text AS image, count(*) AS copies
                FROM {stage} s GROUP BY 1
            ) g ON ROW({", ".join(f"t.{name}" for name in values)})::text = g.image{narrowing}
        ) f WHERE d.tableoid = f.part AND d.ctid = f.place AND f.copy <= f.copies"""
    )
