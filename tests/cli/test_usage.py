"""Commands that need no server."""

import json
from importlib.metadata import version

import pytest

URL = "mysql://user:hunter2@127.0.0.1:9/shop"
ENDPOINTS = ["--source", URL, "--target", "postgresql://user:hunter2@127.0.0.1:9/warehouse"]
HEAVY = {"numba", "numpy", "pyarrow", "asyncmy", "asyncpg", "botocore"}


def test_version(tailrace):
    assert tailrace("--version").stdout == f"tailrace {version('tailrace')}\n"


@pytest.mark.parametrize(
    "arguments",
    [
        [URL],
        ["run", URL],
        ["run", f"--sorce={URL}"],
        ["run", f"--start-type={URL}"],
        ["run", "--start-type", URL],
        ["run", "shop", "--source", "mysql://user:two", "hunter2@127.0.0.1/shop"],
        ["status", URL],
        ["stop"],
        ["reload", "--name", URL, "shop.items"],
        ["reload", *ENDPOINTS],
        ["check", "--offline", "--source", URL, "--target", URL.replace("mysql", "oracle")],
    ],
)
def test_a_usage_error_exits_2_without_the_password(tailrace, arguments):
    done = tailrace(*arguments, expect=2)
    said = done.stdout + done.stderr
    assert "error" in said
    assert "hunter2" not in said
    assert "Traceback" not in said


@pytest.mark.parametrize("arguments", [["--help"], ["status", *ENDPOINTS], ["stop", *ENDPOINTS]])
def test_light_commands_import_nothing_heavy(tailrace, arguments):
    trace = tailrace(*arguments, PYTHONPROFILEIMPORTTIME="1").stderr
    imported = {line.rpartition("|")[2].strip() for line in trace.splitlines()}
    assert "typer" in imported
    assert not imported & HEAVY


def test_a_task_that_has_not_run(tailrace, tmp_path):
    status = json.loads(tailrace("status", "--json", *ENDPOINTS).stdout)
    assert (status["state"], status["tables"]) == ("stopped", [])
    assert "has not run yet" in tailrace("status", *ENDPOINTS).stdout
    assert "already stopped" in tailrace("stop", *ENDPOINTS).stdout
    assert "has not run yet" in tailrace("reload", *ENDPOINTS, "shop.items", expect=2).stderr
    assert "is valid" in tailrace("check", "--offline", *ENDPOINTS).stdout
    assert list(tmp_path.iterdir()) == []


def test_check_lists_every_mistake_in_the_configuration(tailrace):
    arguments = ["check", "--offline", "--source", URL, "--migration-type", "both"]
    as_json = json.loads(tailrace(*arguments, "--json", expect=2).stdout)
    assert all(finding["fatal"] for finding in as_json["findings"])
    for said in (str(as_json["findings"]), tailrace(*arguments, expect=2).stdout):
        assert "no target" in said
        assert "full-load-and-cdc" in said


def test_a_state_folder_that_is_a_file(tailrace, tmp_path):
    (tmp_path / "taken").touch()
    for command in ("run", "status"):
        done = tailrace(command, *ENDPOINTS, "--state-dir", "taken", expect=2)
        assert "--state-dir" in done.stderr
