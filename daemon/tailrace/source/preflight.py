"""What would keep a source from delivering every change."""

from collections.abc import Sequence

from tailrace.connect.mysql import MySql, Refused, quote
from tailrace.model.schema import TableName
from tailrace.model.status import Finding
from tailrace.source import marks

_REQUIRED = {
    "log_bin": "ON",
    "binlog_format": "ROW",
    "binlog_row_image": "FULL",
    "binlog_row_value_options": "",
}
_READ = (*_REQUIRED, "binlog_expire_logs_seconds", "log_slave_updates", "log_replica_updates")
_DAY = 86400


async def check_binlog(connection: MySql, tables: Sequence[TableName]) -> list[Finding]:
    if connection.is_mariadb:
        return [Finding("MariaDB's binlog can't be followed yet", "use MigrationType full-load")]
    settings = dict(
        await connection.query("SHOW GLOBAL VARIABLES WHERE variable_name IN %s", _READ)
    )
    findings = [
        Finding(f"the source has {name}={settings[name]}", f"set {name}='{value}' there")
        for name, value in _REQUIRED.items()
        if settings.get(name, value) != value
    ]
    if settings["log_bin"] != "ON":
        return findings
    if 0 < (seconds := int(settings.get("binlog_expire_logs_seconds", 0))) < _DAY:
        message = f"the source keeps its binlog for only {seconds} seconds"
        findings.append(Finding(message, "keep it longer than your longest outage", fatal=False))
    user = quote(*(await connection.value("SELECT current_user()")).rsplit("@", 1)).replace(
        "`.`", "`@`"
    )
    try:
        findings += await _check_filters(connection, tables, settings)
    except Refused:
        hint = f"GRANT REPLICATION CLIENT ON *.* TO {user}"
        findings.append(Finding("the source user can't see the binlog's position", hint))
    try:
        await connection.query("SHOW BINLOG EVENTS LIMIT 1")
    except Refused:
        hint = f"GRANT REPLICATION SLAVE ON *.* TO {user}"
        findings.append(Finding("the source user can't read the binlog", hint))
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
    logs_replicated = settings.get("log_replica_updates", settings.get("log_slave_updates")) == "ON"
    status = "SHOW REPLICA STATUS" if "log_replica_updates" in settings else "SHOW SLAVE STATUS"
    if not logs_replicated and await connection.query(status):
        message = "the source is a replica that doesn't log the changes it receives"
        findings.append(Finding(message, "start it with log_replica_updates=ON"))
    return findings
