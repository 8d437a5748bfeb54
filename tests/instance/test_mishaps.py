"""One task's trouble, or one caller's mistake, stays theirs."""

import asyncio
import json
import signal
import socket
import subprocess
from urllib.parse import urlsplit

import psutil
import pytest

from tailrace.config.state_folder import NOTE
from tailrace.instance import hosted
from tailrace.instance.host import Host
from tailrace.model.progress import StartType
from tailrace.observe.health import health
from tailrace.pipeline import control
from tests.instance.serving import LOGIN, SECRET, Instance, endpoint_keys, fault, wait_equal
from tests.instance.test_access import signed
from tests.instance.test_hosting import UNUSED
from tests.support.task import TAILRACE, table_mappings
from tests.support.waiting import wait_until

INVALID = "InvalidParameterValueException"


def test_a_file_or_a_state_folder_that_cannot_be_read_spoils_only_its_task(tmp_path):
    instance = Instance(tmp_path)
    instance.write_task("sound", *UNUSED)
    (instance.tasks / "loop.yaml").symlink_to("loop.yaml")
    (instance.tasks / "dangling.yaml").symlink_to("gone.yaml")
    for name, file in (("note", NOTE), ("status", control.STATUS)):
        (folder := tmp_path / name).mkdir()
        (folder / file).write_text("[1]")
        source = "oracle://" if name == "note" else UNUSED[0]
        instance.write_task(name, source, UNUSED[1], StateDirectory=str(folder))
    with instance:
        tasks = instance.described()
        assert tasks.pop("sound")["Status"] == "ready"
        assert tasks.keys() == {"loop", "dangling", "note", "status"}
        for task in tasks.values():
            assert task["Status"] == "failed" and task["LastFailureMessage"], task


def test_names_of_the_api_and_of_files_never_stand_for_each_other(tmp_path):
    with Instance(tmp_path) as instance:
        source = instance.endpoint("from", ResourceIdentifier="shop-source", **LOGIN)
        instance.write_task("shop", *UNUSED)
        assert instance.wait_for("shop", "ready")["SourceEndpointArn"] != source
        instance.dms.modify_endpoint(EndpointArn=source, Port=10)
        # Filters, and so waiters, ignore case.
        with fault("ResourceAlreadyExistsFault"):
            instance.create_task("Shop", source, instance.endpoint("to", "target", **LOGIN))


def test_a_state_folder_that_takes_no_writes_is_explained(tmp_path):
    with Instance(tmp_path) as instance:
        (instance.state / "endpoints").touch()
        with fault("StorageQuotaExceededFault", "can't write"):
            instance.endpoint("from", **LOGIN)
        assert instance.dms.describe_endpoints()["Endpoints"] == []


def test_values_out_of_range_are_refused(shared):
    ends = shared.endpoint("range-from", **LOGIN), shared.endpoint("range-to", "target", **LOGIN)
    arn = shared.create_task("range", *ends, MigrationType="cdc")
    with fault(INVALID, "ReplicationTaskSettings"):
        long = '{"FullLoadSettings": {"CommitRate": %s}}' % ("9" * 5000)
        shared.dms.modify_replication_task(ReplicationTaskArn=arn, ReplicationTaskSettings=long)
    body = json.dumps({"ReplicationTaskArn": arn, "CdcStartTime": "9999-12-31T23:59:59-01:00"})
    call = {"X-Amz-Target": "AmazonDMSv20160101.ModifyReplicationTask"}
    assert "in range" in shared.http("/", body.encode(), signed(shared, body.encode(), call))[2]
    with fault(INVALID, "KB"):
        shared.endpoint("range-long", ExternalTableDefinition="x" * 2**20, **LOGIN)


def test_broken_http_leaves_no_traceback_and_no_header_in_the_log(tmp_path):
    login = "POST /console/login HTTP/1.1\r\nHost: h\r\nContent-Type: application/json\r\n"
    with Instance(tmp_path) as instance:
        address = urlsplit(instance.url)
        for request in (
            f"GET /metrics HTTP/1.1\r\nHost: h\r\nAuthorization : Bearer {SECRET}\r\n\r\n",
            f"GET / HTTP/1.1\r\nHost: h\r\nCookie: a={SECRET}{'x' * 9000}\r\n\r\n",
            f"{login}Content-Length: 99\r\n\r\n{{",
            f"{login}Transfer-Encoding: chunked\r\n\r\n{SECRET}\r\n",
        ):
            with socket.create_connection((address.hostname, address.port), 30) as link:
                link.sendall(request.encode())
                assert instance.http("/health")[0] == 200
        assert instance.http("/health")[0] == 200


@pytest.mark.slow
def test_a_restart_resumes_the_file_that_ran_and_not_its_copy(tmp_path, source, target):
    source.sql("CREATE TABLE items (id INT PRIMARY KEY)")
    instance = Instance(tmp_path)
    instance.write_task("shop", source.url, target.url)
    with instance:
        instance.start_task("shop")
        instance.wait_for("shop", "running")
        instance.write_task("shop-copy", *UNUSED, ReplicationTaskIdentifier="shop")
        instance.stop()
        instance.start()
        assert instance.events("shop-copy.json is left out: another task is named shop")
        source.sql("INSERT INTO items VALUES (1)")
        wait_equal(source, target)


@pytest.mark.slow
def test_a_task_that_finds_differences_is_stopped_and_shows_them(tmp_path, source, target):
    source.sql("CREATE TABLE items (id INT PRIMARY KEY); INSERT INTO items VALUES (1), (2)")
    instance = Instance(tmp_path)
    instance.write_task("load", source.url, target.url, MigrationType="full-load")
    validation = {"EnableValidation": True, "ValidationOnly": True}
    settings = {
        "ValidationSettings": validation,
        "FullLoadSettings": {"TargetTablePrepMode": "DO_NOTHING"},
    }
    instance.write_task(
        "check", source.url, target.url, MigrationType="full-load", ReplicationTaskSettings=settings
    )
    with instance:
        instance.start_task("load")
        instance.wait_for("load", "stopped")
        source.sql("INSERT INTO items VALUES (3)")
        arn = instance.start_task("check")
        wait_until(lambda: "StopReason" in instance.described()["check"], 120)
        assert instance.described()["check"]["Status"] == "stopped"
        (table,) = instance.dms.describe_table_statistics(ReplicationTaskArn=arn)["TableStatistics"]
        assert table["ValidationState"] == "Mismatched records"
        assert table["ValidationFailedRecords"] == 1
        assert not instance.events("restarting")


@pytest.mark.slow
def test_a_shell_does_not_lend_its_password_to_a_task_of_the_api(tmp_path, source, target):
    source.sql("CREATE TABLE items (id INT PRIMARY KEY)")
    login = endpoint_keys(target.url)
    with Instance(tmp_path) as instance:
        instance.create_task(
            "open",
            instance.endpoint("from", **endpoint_keys(source.url)),
            instance.endpoint("to", "target", **login | {"Password": ""}),
            TableMappings=json.dumps(table_mappings(source.name)),
        )
        instance.start_task("open")
        instance.wait_for("open", "failed")
        shell = instance.environment | {"PGPASSWORD": login["Password"]}
        done = subprocess.run([*TAILRACE, "check", "open"], env=shell, capture_output=True)
        assert b"password authentication failed" in done.stdout + done.stderr


@pytest.mark.slow
def test_a_task_that_hangs_is_unhealthy_and_then_restarted(tmp_path, source, target, monkeypatch):
    source.sql("CREATE TABLE items (id INT PRIMARY KEY)")
    instance = Instance(tmp_path)
    instance.write_task("shop", source.url, target.url, StateDirectory=str(tmp_path / "shop"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))

    async def until(condition):
        await asyncio.to_thread(wait_until, condition, 60)

    async def scenario():
        host = Host(instance.tasks, instance.state, None)
        await host.open()
        try:
            task = host.tasks["shop"]
            await host.start(task, StartType.START_REPLICATION, {})
            await until(lambda: task.status.phase == "streaming")
            (child,) = [c for c in psutil.Process().children() if "run" in c.cmdline()]
            monkeypatch.setattr(control, "REPLY_SECONDS", 1)
            monkeypatch.setattr("tailrace.observe.health.STUCK_SECONDS", 1)
            child.send_signal(signal.SIGSTOP)
            try:
                await until(lambda: health([task.reported]).verdict == "degraded")
                monkeypatch.setattr(hosted, "HUNG_SECONDS", 1)
                await until(lambda: not child.is_running())
            finally:
                if child.is_running():
                    child.kill()
            monkeypatch.setattr(hosted, "HUNG_SECONDS", 120)
            source.sql("INSERT INTO items VALUES (1)")
            await asyncio.to_thread(wait_equal, source, target)
        finally:
            await host.close()

    asyncio.run(scenario())
