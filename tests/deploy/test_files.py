"""What deploy/ holds, as far as it can be checked without AWS."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tailrace.model.status import Status, TableStatus
from tailrace.observe.metrics import prometheus
from tests.support.accounts import SOURCE_PASSWORD, SOURCE_USER
from tests.support.equality import assert_equal
from tests.support.kinds import on_sources

REPOSITORY = Path(__file__).parents[2]
DEPLOY = REPOSITORY / "deploy"


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
@pytest.mark.parametrize("name", ["tailrace@.service", "tailrace.service"])
def test_a_unit_passes_verify(tmp_path, name):
    unit = tmp_path / name.replace("@", "@shop")
    # verify wants the programs to exist.
    unit.write_text(re.sub(r"/opt/tailrace/bin/\w+", sys.executable, (DEPLOY / name).read_text()))
    result = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    # An unknown key or a bad value is only a warning, with exit code 0.
    assert [line for line in result.stderr.splitlines() if unit.name in line] == []
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
def test_the_template_passes_cfn_lint():
    command = [Path(sys.executable).with_name("cfn-lint"), DEPLOY / "host.yaml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_alerts_name_only_series_that_exist():
    status = Status("shop", "running", "streaming", tables=[TableStatus("s", "t", "streaming")])
    status.lag_seconds = status.retention_seconds = status.complete_until = 1
    status.spilled_limit_bytes = 1
    lines = prometheus([status]).decode().splitlines()
    (group,) = yaml.safe_load((DEPLOY / "alerts.yaml").read_text())["groups"]
    for rule in group["rules"][1:]:
        named = re.findall(r"(tailrace_\w+)(?:\{(.*?)\})?", rule["expr"])
        labels = [f'{name}="' for name in re.findall(r"\$labels\.(\w+)", str(rule))]
        assert named
        for name, selector in named:
            series = [line for line in lines if line.startswith(name + "{") and selector in line]
            assert series, rule
            assert all(label in series[0] for label in labels), rule


@on_sources("mysql", "mariadb")
def test_the_grants_are_enough(source, target, task):
    user = source.name
    source.server.sql(f"CREATE USER {user} IDENTIFIED BY '{SOURCE_PASSWORD}'")
    script = re.sub(r"--.*", "", (DEPLOY / "source-grants.sql").read_text())
    for statement in script.replace("shop", user).replace("tailrace", user).split(";")[:-1]:
        source.server.sql(statement)
    source.sql("CREATE TABLE items (id INT PRIMARY KEY)")
    source.sql(
        "CREATE TABLE notes (item INT, FOREIGN KEY (item) REFERENCES items (id) ON DELETE CASCADE)"
    )
    for table in ("items", "notes"):
        source.insert(table, [(1,), (2,)])
    task.configure(SourceEndpoint=source.url.replace(f"//{SOURCE_USER}:", f"//{user}:"))
    task.catch_up()
    source.sql("DELETE FROM items WHERE id = 1")
    task.catch_up()
    assert_equal(source, target)
    assert [line for line in task.events() if line["level"] != "info"] == []
