"""PostgreSQL can't retype a column that a view reads, so the view is made again around that."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tailrace.targets.postgres.session import Session

# Each view that reads those columns, directly or not, and the script that restores it. A view
# with more than that script covers is left out, so that the server refuses the change.
_VIEWS = """
    WITH RECURSIVE reading (view, depth) AS (
        SELECT ev_class, 1 FROM pg_depend JOIN pg_rewrite r ON r.oid = objid
        JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
        WHERE classid = 'pg_rewrite'::regclass AND refobjid = to_regclass($1) AND attname = ANY ($2)
        UNION
        SELECT ev_class, depth + 1 FROM reading JOIN pg_depend ON refobjid = view
        JOIN pg_rewrite r ON r.oid = objid
        WHERE classid = 'pg_rewrite'::regclass AND ev_class <> view AND depth < 100)
    SELECT name, concat_ws(';',
            format('CREATE VIEW %s %s AS %s', name,
                'WITH (' || array_to_string(reloptions, ',') || ')', pg_get_viewdef(c.oid)),
            format('COMMENT ON VIEW %s IS %L', name, obj_description(c.oid, 'pg_class')),
            (SELECT string_agg(format('COMMENT ON COLUMN %s.%I IS %L', name, attname,
                col_description(c.oid, attnum)), ';') FROM pg_attribute WHERE attrelid = c.oid)),
        concat_ws(';',
            format('ALTER VIEW %s OWNER TO %s', name, relowner::regrole),
            (SELECT string_agg(format('GRANT %s %s ON %s TO %s %s', privilege_type, columns, name,
                    CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
                    CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END), ';')
                FROM (SELECT '', relacl UNION ALL SELECT format('(%I)', attname), attacl
                    FROM pg_attribute WHERE attrelid = c.oid) lists (columns, acl),
                aclexplode(acl)))
    FROM (SELECT view, max(depth) AS depth FROM reading GROUP BY 1) v
    JOIN pg_class c ON c.oid = view,
    format('%s.%I', relnamespace::regnamespace, relname) name
    WHERE relkind = 'v' AND NOT relhastriggers
    AND (SELECT count(*) FROM pg_rewrite WHERE ev_class = c.oid) = 1
    AND NOT EXISTS (SELECT FROM pg_attrdef WHERE adrelid = c.oid)
    ORDER BY depth"""
# Default privileges must not open a view to those whom it was closed to.
_REVOCATIONS = """
    SELECT string_agg(DISTINCT format('REVOKE ALL ON %s FROM %s;', $1::text,
        CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END), '')
    FROM pg_class, aclexplode(relacl) WHERE oid = to_regclass($1) AND grantee <> relowner"""


@asynccontextmanager
async def views_set_aside(session: Session, table: str, columns: list[str]) -> AsyncIterator[None]:
    """Within a transaction, so that nobody finds them missing."""
    views = await session.fetch(_VIEWS, table, columns)
    if views:
        await session.execute(f"DROP VIEW {', '.join(name for name, _, _ in views)}")
    yield
    for name, create, grant in views:
        await session.execute(create)
        await session.execute((await session.value(_REVOCATIONS, name) or "") + grant)
