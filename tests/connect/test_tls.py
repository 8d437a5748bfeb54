"""TLS against real servers. `127.1` is loopback to the resolver, and another host to Tailrace."""

import asyncio
import os
import shutil

import pytest

from tailrace.config.endpoints import MySqlEndpoint, PostgresEndpoint
from tailrace.connect.mysql import MySql
from tailrace.model.errors import ActionNeeded
from tailrace.targets.postgres.session import Session, explained
from tests.support.accounts import HOST, TARGET_PASSWORD, TARGET_USER
from tests.support.certificates import write_certificate
from tests.support.equality import assert_equal
from tests.support.servers import MySQL, PostgreSQL, running
from tests.support.source import Source
from tests.support.targets import PostgresTarget
from tests.support.task import Task

REMOTE = "127.1"


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    return {name: write_certificate(folder / name, name) for name in ("localhost", "stranger")}


@pytest.fixture(scope="module")
def servers(certificates):
    own = certificates["localhost"]
    postgres = PostgreSQL(ssl="on")
    copy = shutil.copy(own, postgres.folder)
    os.chown(copy, postgres.folder.stat().st_uid, -1)
    copy = postgres.folder / own.name
    copy.chmod(0o600)
    postgres.options |= {"ssl_cert_file": copy, "ssl_key_file": copy}
    with running(MySQL(ssl_cert=own, ssl_key=own), postgres) as started:
        yield {server.kind: server for server in started}


def is_encrypted(server, **settings):
    """By the server's own account."""
    settings |= {"port": server.port, "username": TARGET_USER, "password": TARGET_PASSWORD}

    async def on_mysql():
        connection = await MySql.connect(MySqlEndpoint(**settings))
        ((_, cipher),) = await connection.query("SHOW STATUS LIKE 'Ssl_cipher'")
        connection.abort()
        return bool(cipher)

    async def on_postgres():
        endpoint = PostgresEndpoint(database="postgres", **settings)
        with explained(endpoint):
            session = await Session.connect(endpoint, "test")
        ssl = await session.value("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")
        session.abort()
        return ssl

    return asyncio.run(on_postgres() if server.kind == "postgres" else on_mysql())


@pytest.mark.parametrize("kind", ["mysql", "postgres"])
@pytest.mark.parametrize(
    ("mode", "ca", "host", "outcome"),
    [
        (None, None, HOST, False),
        (None, None, REMOTE, True),
        ("none", None, REMOTE, False),
        ("require", None, HOST, True),
        ("verify-ca", "localhost", HOST, True),
        ("verify-ca", "stranger", "localhost", "SslCaFile"),
        ("verify-ca", "absent", "localhost", "can't load SslCaFile"),
        ("verify-full", "localhost", "localhost", True),
        ("verify-full", "localhost", HOST, "SslCaFile"),
        ("verify-full", None, "localhost", "SslCaFile"),
    ],
)
def test_each_mode_does_what_it_promises(servers, certificates, kind, mode, ca, host, outcome):
    settings = {"host": host, "ssl_mode": mode, "ssl_ca_file": certificates.get(ca, ca)}
    if isinstance(outcome, bool):
        assert is_encrypted(servers[kind], **settings) is outcome
    else:
        with pytest.raises(ActionNeeded, match=outcome):
            is_encrypted(servers[kind], **settings)


@pytest.mark.parametrize("kind", ["mariadb", "postgres"])
def test_a_server_without_tls_is_refused(request, monkeypatch, kind):
    monkeypatch.setenv("PGSSLMODE", "prefer")
    server = request.getfixturevalue(f"{kind}_server")
    if kind == "mariadb" and server.sql("SELECT @@have_ssl") == [("YES",)]:
        pytest.skip("this MariaDB makes its own certificate")
    with pytest.raises(ActionNeeded, match=r"doesn't offer TLS.*SslMode=none"):
        is_encrypted(server, host=REMOTE)


def test_a_task_loads_and_streams_over_verified_tls(servers, certificates, tmp_path):
    def verified(url):
        settings = f"SslMode=verify-full&SslCaFile={certificates['localhost']}"
        return f"{url.replace(HOST, 'localhost')}?{settings}"

    with Source(servers["mysql"]) as source, PostgresTarget(source, servers["postgres"]) as target:
        source.server.sql("ALTER USER tailrace REQUIRE SSL")
        source.sql("CREATE TABLE items (id INT PRIMARY KEY, body TEXT)")
        source.insert("items", [(number, "x" * 2000) for number in range(2000)])
        ends = {"SourceEndpoint": verified(source.url), "TargetEndpoint": verified(target.url)}
        with Task(tmp_path, source, target, **ends) as task:
            task.catch_up()
            source.sql("UPDATE items SET body = repeat(id, 500)")
            task.catch_up()
        assert_equal(source, target)
