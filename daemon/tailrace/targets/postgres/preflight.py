"""What would keep a task from writing to PostgreSQL."""

from tailrace.model.schema import TableSchema
from tailrace.model.status import Finding
from tailrace.targets.postgres.layout import Layout
from tailrace.targets.postgres.session import Session, quote

_SERVER = """
    SELECT current_user, current_database(), current_setting('server_encoding'),
        pg_is_in_recovery(), has_database_privilege(current_database(), 'TEMP')"""
_MAY_CREATE = """
    SELECT coalesce(
        (SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace WHERE nspname = $1),
        has_database_privilege(current_database(), 'CREATE'))"""
_TABLE = """
    SELECT current_user, EXISTS (
            SELECT FROM pg_trigger WHERE tgenabled = 'O'
            AND (tgrelid = $1::text::regclass OR tgrelid IN (
                SELECT relid FROM pg_partition_tree($1::text::regclass)))),
        (SELECT bool_and(has_table_privilege($1::text, right_))
            FROM unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) right_)"""


async def check_server(session: Session, schemas: set[str]) -> list[Finding]:
    """`schemas` are those in which tables will be created."""
    ((user, database, encoding, is_standby, may_stage),) = await session.fetch(_SERVER)
    grantee = f"ON DATABASE {quote(database)} TO {quote(user)}"
    findings = []
    if is_standby:
        findings.append(
            Finding("the target is a read-only standby", "point the task at the primary")
        )
    if not may_stage:
        findings.append(Finding(f"{user} can't make temporary tables", f"GRANT TEMP {grantee}"))
    if encoding != "UTF8":
        message = f"the target's encoding is {encoding}, which can't hold every character"
        findings.append(Finding(message, "use a UTF8 database", fatal=False))
    for schema in sorted(schemas):
        if not await session.value(_MAY_CREATE, schema):
            hint = f"GRANT CREATE {grantee}, or on the schema if it exists"
            findings.append(Finding(f"{user} can't create tables in the schema {schema}", hint))
    return findings


async def check_table(session: Session, source: TableSchema, layout: Layout) -> list[Finding]:
    ((user, has_triggers, may_write),) = await session.fetch(_TABLE, layout.sql_name)
    findings = list(layout.findings)
    if not may_write:
        hint = f"GRANT SELECT, INSERT, UPDATE, DELETE ON {layout.sql_name} TO {quote(user)}"
        findings.append(Finding(f"{user} can't write to {layout.sql_name}", hint))
    if has_triggers and not session.bypasses_triggers:
        findings.append(
            Finding(
                f"{layout.sql_name} has foreign keys or triggers, which would reject rows that"
                " arrive in bulk or repeat what the source already did",
                f"GRANT SET ON PARAMETER session_replication_role TO {quote(user)}, so that they"
                " stay off for this task alone",
            )
        )
    if source.key and not layout.has_key_index:
        findings.append(
            Finding(
                f"{layout.sql_name} has no unique index on ({', '.join(source.key)}), so applying"
                " changes scans it",
                "add one",
                fatal=False,
            )
        )
    return findings
