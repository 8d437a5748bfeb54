"""How long the source keeps its binlog."""

import math
from contextlib import suppress

from tailrace.connect.mysql import MySql, Refused

_HOUR, _DAY = 3600, 86400
_SETTINGS = (
    *("basedir", "binlog_expire_logs_auto_purge"),
    *("binlog_expire_logs_seconds", "expire_logs_days"),
)
_RDS = "SELECT value FROM mysql.rds_configuration WHERE name = 'binlog retention hours'"


async def retention_seconds(connection: MySql) -> float | None:
    """Infinite if it never expires. None on RDS, if the user may not read its setting."""
    with suppress(Refused):
        for (hours,) in await connection.query(_RDS):
            return float(hours or 0) * _HOUR
    sql = "SHOW GLOBAL VARIABLES WHERE variable_name IN %s"
    settings = dict(await connection.query(sql, _SETTINGS))
    if settings["basedir"].startswith("/rdsdbbin"):
        return None
    if settings.get("binlog_expire_logs_auto_purge") == "OFF":
        return math.inf
    seconds = float(settings.get("binlog_expire_logs_seconds", 0))
    return seconds or float(settings.get("expire_logs_days", 0)) * _DAY or math.inf
