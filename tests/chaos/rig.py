"""Servers that start when they are first needed."""

from contextlib import ExitStack, contextmanager

from tests.support.lake import FolderTarget, S3Target
from tests.support.servers import MariaDB, MinIO, MySQL, PostgreSQL
from tests.support.source import Source
from tests.support.targets import MySQLTarget, PostgresTarget

SOURCES = {"mysql": MySQL, "mysql-gtid": lambda: MySQL(gtid=True), "mariadb": MariaDB}
TARGETS = {
    "postgres": (PostgreSQL, PostgresTarget),
    "mysql": (lambda: MySQL(local_infile="ON"), MySQLTarget),
    "mariadb": (MariaDB, MySQLTarget),
    "s3": (MinIO, S3Target),
}


class Rig(ExitStack):
    def __init__(self):
        super().__init__()
        self._servers = {}

    def _server(self, role, make):
        if role not in self._servers:
            self._servers[role] = self.enter_context(make())
        return self._servers[role]

    def target(self, source, name):
        kind, _, data_format = name.partition("-")
        settings = {"DataFormat": data_format} if data_format else {}
        if kind == "file":
            return FolderTarget(source, **settings)
        make_server, make_target = TARGETS[kind]
        return make_target(source, self._server(f"to {kind}", make_server), **settings)

    @contextmanager
    def ends(self, source_kind, target_kind):
        """An empty source and target, of the kinds in tests.support.kinds."""
        server = self._server(source_kind, SOURCES[source_kind])
        with Source(server) as source, self.target(source, target_kind) as target:
            yield source, target
