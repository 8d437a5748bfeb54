"""A replica that can be promoted."""

from tests.support.accounts import ADMIN_PASSWORD, HOST
from tests.support.servers import MariaDB, MySQL
from tests.support.source import Source
from tests.support.waiting import wait_until


def executed(server):
    name = "gtid_binlog_pos" if server.kind == "mariadb" else "gtid_executed"
    return server.sql(f"SELECT @@global.{name}")[0][0]


def replica_server(primary):
    """Its binlog has another name than the primary's."""
    if primary.kind == "mariadb":
        return MariaDB(log_bin="replica", log_slave_updates="ON", read_only="ON")
    return MySQL(gtid=True, log_bin="replica", read_only="ON")


def replicate(source, server):
    """Start as if from a backup of the still empty `source`. Returns its database on `server`."""
    primary = source.server
    with server.connect() as connection, connection.cursor() as cursor:
        cursor.execute("SET sql_log_bin = 0")
        cursor.execute(f"CREATE DATABASE {source.name}")
        role, variable, options = (
            ("MASTER", "gtid_slave_pos", "MASTER_USE_GTID = slave_pos")
            if server.kind == "mariadb"
            else ("SOURCE", "gtid_purged", "SOURCE_AUTO_POSITION = 1, GET_SOURCE_PUBLIC_KEY = 1")
        )
        cursor.execute(f"SET GLOBAL {variable} = %s", [executed(primary)])
        cursor.execute(
            f"CHANGE {'MASTER' if role == 'MASTER' else 'REPLICATION SOURCE'} TO"
            f" {role}_HOST = %s, {role}_PORT = %s, {role}_USER = 'admin',"
            f" {role}_PASSWORD = %s, {options}",
            [HOST, primary.port, ADMIN_PASSWORD],
        )
        # This logs a transaction of the replica's own, as an administrator often does.
        copy = Source(server, source.name)
        cursor.execute("START REPLICA")
    return copy


def wait_for_replica(primary, replica):
    mariadb = replica.kind == "mariadb"
    function = "master_gtid_wait" if mariadb else "wait_for_executed_gtid_set"
    sql, gtids = f"SELECT {function}(%s, 1)", [executed(primary)]
    wait_until(lambda: replica.sql(sql, gtids) == [(0,)], what="the replica")


def promote(primary, replica):
    wait_for_replica(primary, replica)
    replica.sql("STOP REPLICA")
    replica.sql("SET GLOBAL read_only = OFF")
