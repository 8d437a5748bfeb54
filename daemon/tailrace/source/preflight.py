"""What would keep a source from delivering every change."""

from collections.abc import Sequence
from contextlib import aclosing

from tailrace.config.files_endpoint import FilesEndpoint
from tailrace.config.task import Task
from tailrace.connect.mysql import MySql, Refused, quote
from tailrace.connect.pool import Pool
from tailrace.model.schema import TableName
from tailrace.model.status import Finding
from tailrace.source import marks
from tailrace.source.dump import read_log
from tailrace.source.retention import retention_seconds
from tailrace.wire.columns import BEYOND_CATALOGUE

_IN_GROUP = "on RDS, in the parameter group; on Aurora, in the cluster's"
_REQUIRED = {
    "log_bin": (
        "ON",
        "start it with log_bin (on RDS, turn on automated backups; on Aurora, set"
        " binlog_format=ROW in the cluster's parameter group and reboot the writer)",
    ),
    "binlog_format": ("ROW", f"set binlog_format=ROW ({_IN_GROUP}), and reconnect its clients"),
    "binlog_storage_engine": ("", "start it without that, so that its binlog is in plain files"),
}
_READ = (
    *_REQUIRED,
    *("binlog_row_image", "binlog_row_metadata"),
    *("log_slave_updates", "log_replica_updates"),
)
_DAY = 86400
_ODD_COLUMNS = """
    SELECT table_schema, table_name, column_name, data_type IN ('enum', 'set')
    FROM information_schema.columns WHERE table_schema IN %s AND (
        data_type IN ('enum', 'set') AND column_type LIKE '%%?%%' AND character_set_name IN %s
        OR data_type IN ('time', 'datetime', 'timestamp') AND column_type LIKE '%%/*%%')"""


async def check_binlog(
    task: Task, pool: Pool[MySql], connection: MySql, tables: Sequence[TableName]
) -> list[Finding]:
    if not connection.is_mariadb and marks.version(connection) < (5, 7):
        return [Finding("the source is older than MySQL 5.7", "use MigrationType full-load")]
    settings = dict(
        await connection.query("SHOW GLOBAL VARIABLES WHERE variable_name IN %s", _READ)
    )
    findings = [
        Finding(f"the source has {name}={settings[name]}", hint)
        for name, (value, hint) in _REQUIRED.items()
        if settings.get(name, value) != value
    ]
    if settings["log_bin"] != "ON":
        return findings
    if (image := settings["binlog_row_image"]) != "FULL":
        to_files = isinstance(task.target, FilesEndpoint)
        effect = (
            "files need whole rows"
            if to_files
            else "filters and some rules need whole rows, and a busy table may be loaded twice"
        )
        message = f"the source has binlog_row_image={image}, but {effect}"
        findings.append(Finding(message, f"set binlog_row_image=FULL ({_IN_GROUP})", to_files))
    findings += await _check_retention(connection)
    findings += await _check_columns(connection, tables, settings)
    user = "@".join(map(quote, (await connection.value("SELECT current_user()")).rsplit("@", 1)))
    try:
        findings += await _check_filters(connection, tables, settings)
    except Refused:
        hint = f"GRANT REPLICATION CLIENT, REPLICATION SLAVE ON *.* TO {user}"
        return [*findings, Finding("the source user can't see the binlog's position", hint)]
    try:
        async with aclosing(read_log(task, pool, await marks.head(connection))) as log:
            await anext(log)
    except Refused:
        hint = f"GRANT REPLICATION SLAVE ON *.* TO {user}"
        findings.append(Finding("the source user can't read the binlog", hint))
    return findings


async def _check_retention(connection: MySql) -> list[Finding]:
    rds_fix = "CALL mysql.rds_set_configuration('binlog retention hours', 168)"
    hint = f"raise binlog_expire_logs_seconds above your longest outage (on RDS, {rds_fix})"
    seconds = await retention_seconds(connection)
    if seconds is None:
        message = "RDS may purge the source's binlog at once, and the user can't see that setting"
        hint = f"{rds_fix}, and grant the source user SELECT on mysql.rds_configuration"
    elif seconds == 0:
        message, hint = "RDS purges the source's binlog as soon as it can", rds_fix
    elif seconds < _DAY:
        message = f"the source keeps its binlog for only {seconds:.0f} seconds"
    else:
        return []
    return [Finding(message, hint, fatal=False)]


async def _check_columns(
    connection: MySql, tables: Sequence[TableName], settings: dict[str, str]
) -> list[Finding]:
    """Those that the binlog may not describe well enough."""
    findings, selected = [], set(tables)
    knows_labels = connection.is_mariadb or settings.get("binlog_row_metadata") == "FULL"
    schemas = sorted({table.schema for table in tables}) or [""]
    rows = await connection.query(_ODD_COLUMNS, schemas, sorted(BEYOND_CATALOGUE))
    for schema, name, column, has_labels in rows:
        if (table := TableName(schema, name)) not in selected or (has_labels and knows_labels):
            continue
        if has_labels:
            cause = f"a change involves a label of {column} that shows as '?' and no row holds"
            hint = f"set binlog_row_metadata=FULL ({_IN_GROUP})"
        else:
            cause = f"it changes, since {column} is stored in the format of old servers"
            hint = f"ALTER TABLE {quote(*table)} FORCE"
        findings.append(Finding(f"{table} will be suspended if {cause}", hint, fatal=False))
    return findings


async def _check_filters(
    connection: MySql, tables: Sequence[TableName], settings: dict[str, str]
) -> list[Finding]:
    _, _, only, ignored = await marks.log_status(connection)
    findings = [
        Finding(
            f"the source doesn't log the database {schema}",
            "change binlog-do-db or binlog-ignore-db",
        )
        for schema in sorted({table.schema for table in tables})
        if (schema not in only.split(",") if only else schema in ignored.split(","))
    ]
    word = "replica" if "log_replica_updates" in settings else "slave"
    # MariaDB asks a further privilege for SHOW SLAVE STATUS.
    is_replica = (
        "SHOW STATUS WHERE variable_name = 'Slaves_running' AND value > 0"
        if connection.is_mariadb
        else f"SHOW {word} STATUS"
    )
    if settings[f"log_{word}_updates"] != "ON" and await connection.query(is_replica):
        message = "the source is a replica that doesn't log the changes it receives"
        findings.append(Finding(message, f"start it with log_{word}_updates=ON"))
    return findings
