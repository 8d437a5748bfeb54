"""Throwaway MySQL, MariaDB, PostgreSQL and MinIO servers on free loopback ports.

`python -m tests.support.servers` starts a set, prints how to reach it, and waits.
"""

import base64
import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import boto3
import botocore.config
import botocore.exceptions
import psutil
import psycopg
import pymysql

from tests.support.binaries import cached, programs
from tests.support.waiting import wait_until

HOST = "127.0.0.1"
ADMIN_PASSWORD = "admin-pw-3f9c1e"
# Distinctive, so that a test can search logs and state files for them.
SOURCE_USER, SOURCE_PASSWORD = "tailrace", "source-pw-7d41b9"
TARGET_USER, TARGET_PASSWORD = "loader", "target-pw-c2e85a"
S3_ACCESS_KEY, S3_SECRET_KEY = "tailrace-test", "s3-secret-91b6f0"
SECRETS = (SOURCE_PASSWORD, TARGET_PASSWORD, S3_SECRET_KEY)
KMS_KEY_ID = "tailrace-test-key"
REGION = "us-east-1"

SOURCE_GRANTS = "SELECT, PROCESS, RELOAD, LOCK TABLES, REPLICATION CLIENT, REPLICATION SLAVE"


def free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def aws_environment(endpoint=f"http://{HOST}:9"):
    """Variables that keep every AWS client on loopback, away from the user's own account."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": S3_ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": S3_SECRET_KEY,
        "AWS_REGION": REGION,
        "AWS_DEFAULT_REGION": REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


def isolate_aws():
    """Replace this process's AWS settings, and so those of its children."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(aws_environment())


def run_setup(command, **arguments):
    done = subprocess.run(command, capture_output=True, text=True, **arguments)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")


class Server:
    """A server process. `with` starts it, then ends it and removes its data.

    Data in a `folder` of the caller's is kept, and used again by the next server there.
    """

    stop_signal = signal.SIGTERM
    discard_signal = signal.SIGKILL
    host = HOST

    def __init__(self, folder=None):
        self.keeps_data = folder is not None
        self.folder = Path(folder or tempfile.mkdtemp(prefix="tailrace-")).resolve()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.data = self.folder / "data"
        self.log = self.folder / "server.log"
        self.port = free_port()
        self.process = None
        self.process_arguments = {}

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()

    @property
    def pid(self):
        return self.process.pid

    def start(self):
        if not self.data.exists():
            self.initialize()
        with self.log.open("ab") as log:
            # In its own session, so that Ctrl-C reaches only the owner, who then cleans up.
            self.process = subprocess.Popen(
                self.command(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                start_new_session=True,
                **self.process_arguments,
            )
        wait_until(self._is_ready, 120, f"{type(self).__name__} to start")
        return self

    def _is_ready(self):
        if self.process.poll() is not None:
            tail = self.log.read_text(errors="replace")[-3000:]
            raise RuntimeError(f"{type(self).__name__} ended while starting:\n{tail}")
        try:
            self.ping()
        except (
            pymysql.OperationalError,
            psycopg.OperationalError,
            botocore.exceptions.ClientError,
            botocore.exceptions.BotoCoreError,
        ):
            return False
        return True

    def stop(self, how=None):
        if self.process:
            self.process.send_signal(how or self.stop_signal)
            self.process.wait(300)
            self.process = None

    def crash(self):
        self.stop(self.discard_signal)

    def restart(self):
        """Stop cleanly, then start on the same port."""
        self.stop()
        self.start()

    def close(self):
        if self.keeps_data:
            self.stop()
        else:
            self.crash()
            shutil.rmtree(self.folder)

    def cpu_seconds(self):
        """CPU used so far, by the server and by its children, living or not."""
        server = psutil.Process(self.pid)
        total = sum(server.cpu_times()[:4])
        for child in server.children():
            try:
                total += sum(child.cpu_times()[:2])
            except psutil.NoSuchProcess:
                return self.cpu_seconds()
        return total


class MySQL(Server):
    """Stock MySQL 8.4. Keywords are server options: `MySQL(gtid=True, local_infile="ON")`.

    Unless `durable`, commits are not synced: that survives a killed server, though not a
    crashed host. Changes to `options` apply at the next start.
    """

    kind = "mysql"

    def __init__(self, folder=None, *, gtid=False, durable=False, **options):
        super().__init__(folder)
        self.options = {
            "server_id": self.port,
            "character_set_server": "utf8mb4",
            **self.flavour_options(gtid),
            **({} if durable else {"innodb_flush_log_at_trx_commit": 2, "sync_binlog": 0}),
            **options,
        }

    def flavour_options(self, gtid):
        return {
            "mysqlx": "OFF",
            "collation_server": "utf8mb4_0900_ai_ci",
            **({"gtid_mode": "ON", "enforce_gtid_consistency": "ON"} if gtid else {}),
        }

    def program(self):
        return programs("mysql-8.4") / "mysqld"

    def base_command(self, data):
        as_root = ["--user=root"] if os.geteuid() == 0 else []
        return [self.program(), "--no-defaults", f"--datadir={data}", *as_root]

    def create_system_tables(self, data):
        run_setup(
            [*self.base_command(data), "--initialize-insecure", "--innodb-redo-log-capacity=8M"]
        )

    def initialize(self):
        shutil.copytree(cached(f"{self.kind}-template", self.create_system_tables), self.data)
        # Each server needs a UUID of its own.
        (self.data / "auto.cnf").unlink(missing_ok=True)

    def command(self):
        accounts = [
            ("admin", ADMIN_PASSWORD, "ALL", " WITH GRANT OPTION"),
            (SOURCE_USER, SOURCE_PASSWORD, SOURCE_GRANTS, ""),
            (TARGET_USER, TARGET_PASSWORD, "ALL", ""),
        ]
        script = self.folder / "accounts.sql"
        script.write_text(
            "SET sql_log_bin = 0;\n"
            "DROP USER IF EXISTS ''@'localhost';\n"
            f"ALTER USER 'root'@'localhost' IDENTIFIED BY '{ADMIN_PASSWORD}';\n"
            + "".join(
                f"CREATE USER IF NOT EXISTS {user} IDENTIFIED BY '{password}';\n"
                f"GRANT {grants} ON *.* TO {user}{option};\n"
                for user, password, grants, option in accounts
            )
        )
        return [
            *self.base_command(self.data),
            f"--bind-address={HOST}",
            f"--port={self.port}",
            # Relative to the data folder, since a socket's path must be short.
            "--socket=server.sock",
            f"--tmpdir={self.folder}",
            f"--init-file={script}",
            *(
                f"--{name}" if value is None else f"--{name}={value}"
                for name, value in self.options.items()
            ),
        ]

    def connect(self, database=None, **arguments):
        """An administrator's connection, in UTC and in autocommit mode."""
        defaults = {"autocommit": True, "init_command": "SET time_zone = '+00:00'"}
        return pymysql.connect(
            host=HOST,
            port=self.port,
            user="admin",
            password=ADMIN_PASSWORD,
            database=database,
            charset="utf8mb4",
            **defaults | arguments,
        )

    def ping(self):
        self.connect().close()

    def sql(self, statement, parameters=None):
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute(statement, parameters)
            return list(cursor.fetchall())

    def source_url(self, database="", port=None):
        return f"mysql://{SOURCE_USER}:{SOURCE_PASSWORD}@{HOST}:{port or self.port}/{database}"

    def target_url(self, database="", port=None):
        return f"mysql://{TARGET_USER}:{TARGET_PASSWORD}@{HOST}:{port or self.port}/{database}"


class MariaDB(MySQL):
    """The machine's own MariaDB, which always writes GTIDs and has no TLS by default."""

    kind = "mariadb"

    @staticmethod
    def program():
        return shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin")

    def flavour_options(self, gtid):
        return {"log_bin": "binlog", "binlog_format": "ROW", "innodb_log_file_size": "16M"}

    def create_system_tables(self, data):
        options = ["--skip-test-db", "--auth-root-authentication-method=socket"]
        run_setup(
            [
                "mariadb-install-db",
                *self.base_command(data)[1:],
                *options,
                "--innodb-log-file-size=16M",
            ]
        )


class PostgreSQL(Server):
    """PostgreSQL 17 with password logins. Keywords are server settings."""

    kind = "postgres"
    stop_signal = signal.SIGINT
    # Unlike SIGKILL, this ends the backends and frees the shared memory.
    discard_signal = signal.SIGQUIT

    def __init__(self, folder=None, *, durable=False, **options):
        super().__init__(folder)
        self.options = {"fsync": "on" if durable else "off", "max_connections": 200, **options}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self.process_arguments = {
                "user": nobody.pw_uid,
                "group": nobody.pw_gid,
                "extra_groups": [],
            }

    def initialize(self):
        password = self.folder / "password"
        password.write_text(ADMIN_PASSWORD)
        password.chmod(0o644)
        run_setup(
            [
                programs("postgresql-17") / "initdb",
                f"--pgdata={self.data}",
                "--username=admin",
                f"--pwfile={password}",
                "--auth=scram-sha-256",
                "--encoding=UTF8",
                "--locale=C",
                "--no-sync",
            ],
            cwd=self.folder,
            **self.process_arguments,
        )

    def command(self):
        options = {"listen_addresses": HOST, "port": self.port, "unix_socket_directories": ""}
        return [
            programs("postgresql-17") / "postgres",
            f"-D{self.data}",
            *(f"--{name}={value}" for name, value in (options | self.options).items()),
        ]

    def start(self):
        super().start()
        if not self.sql("SELECT 1 FROM pg_roles WHERE rolname = %s", [TARGET_USER]):
            self.sql(f"CREATE ROLE {TARGET_USER} LOGIN PASSWORD '{TARGET_PASSWORD}'")
        return self

    def connect(self, database="postgres", user="admin", password=ADMIN_PASSWORD):
        return psycopg.connect(
            host=HOST,
            port=self.port,
            user=user,
            password=password,
            dbname=database,
            options="-c TimeZone=UTC",
            autocommit=True,
        )

    def ping(self):
        self.connect().close()

    def sql(self, statement, parameters=None):
        with self.connect() as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else []

    def create_database(self, name):
        """The target user owns it, and is no superuser."""
        self.sql(f'CREATE DATABASE "{name}" OWNER {TARGET_USER}')

    def drop_database(self, name):
        self.sql(f'DROP DATABASE IF EXISTS "{name}" WITH (FORCE)')

    def target_url(self, database, port=None):
        return f"postgresql://{TARGET_USER}:{TARGET_PASSWORD}@{HOST}:{port or self.port}/{database}"


class MinIO(Server):
    """S3, with one static KMS key so that SSE-S3 and SSE-KMS work."""

    kind = "minio"

    def __init__(self, folder=None):
        super().__init__(folder)
        self.endpoint = f"http://{HOST}:{self.port}"
        self.environment = aws_environment(self.endpoint)
        self.process_arguments = {
            "env": {
                "HOME": str(self.folder),
                "PATH": os.environ["PATH"],
                "MINIO_ROOT_USER": S3_ACCESS_KEY,
                "MINIO_ROOT_PASSWORD": S3_SECRET_KEY,
                "MINIO_KMS_SECRET_KEY": f"{KMS_KEY_ID}:{base64.b64encode(bytes(32)).decode()}",
                "MINIO_BROWSER": "off",
                "MINIO_UPDATE": "off",
                "MINIO_CALLHOME_ENABLE": "off",
                "AWS_EC2_METADATA_DISABLED": "true",
            }
        }
        self.client = boto3.Session(S3_ACCESS_KEY, S3_SECRET_KEY, region_name=REGION).client(
            "s3",
            endpoint_url=self.endpoint,
            config=botocore.config.Config(retries={"total_max_attempts": 1}, proxies={}),
        )

    def initialize(self):
        self.data.mkdir()

    def command(self):
        address = f"--address={HOST}:{self.port}"
        return [programs("minio-2025") / "minio", "server", "--quiet", address, self.data]

    def ping(self):
        self.client.list_buckets()


@contextmanager
def running(*servers):
    """Start the servers side by side, and close them all at the end."""
    with ExitStack() as stack:
        for server in servers:
            stack.callback(server.close)
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda server: server.start(), servers))
        yield servers


def exit_on_sigterm():
    """Let `with` blocks clean up when a script is terminated."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def main():
    isolate_aws()
    exit_on_sigterm()
    servers = MySQL(gtid=True), MySQL(local_infile="ON"), PostgreSQL(), MinIO()
    with running(*servers) as (source, mysql, postgres, minio):
        source.sql("CREATE DATABASE shop")
        postgres.create_database("warehouse")
        minio.client.create_bucket(Bucket="lake")
        print(f"source      {source.source_url('shop')}")
        print(f"mysql       {mysql.target_url()}")
        print(f"postgresql  {postgres.target_url('warehouse')}")
        print(f"s3          s3://lake/raw  (KMS key: {KMS_KEY_ID})")
        print("export", *(f"{name}={value}" for name, value in minio.environment.items()))
        print(f"administrator of each database server: admin / {ADMIN_PASSWORD}")
        for server in servers:
            print(f"pid {server.pid}: {server.command()[0]} on {server.port}, in {server.folder}")
        print(f"Ctrl-C or `kill {os.getpid()}` stops them and removes their data.", flush=True)
        signal.pause()


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
