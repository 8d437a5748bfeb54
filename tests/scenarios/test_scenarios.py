"""Every SQL file below this folder. SCENARIOS, a regular expression, chooses some by their path."""

import os

import pytest

from tests.conftest import serve
from tests.scenarios.harness import find_scenarios, play
from tests.support.kinds import TARGETS
from tests.support.servers import MySQL

QUICK = [("mysql", target, "backlog") for target in TARGETS] + [("mariadb", "postgres", "live")]
SLOW = [
    *[("mysql-gtid", target, "live") for target in ("postgres", "mysql", "s3-parquet")],
    *[("mariadb", target, "backlog") for target in ("mysql", "mariadb", "file-parquet")],
    *[
        (source, target, "backlog")
        for source in ("mysql-8-0", "mysql-9-6")
        for target in ("postgres", "mysql", "file-parquet")
    ],
]


@pytest.fixture(scope="module")
def mysql_8_0_server():
    yield from serve(MySQL(version="8.0"))


@pytest.fixture(scope="module")
def mysql_9_6_server():
    yield from serve(MySQL(version="9.6"))


@pytest.mark.parametrize(
    ("source", "target", "timing"),
    QUICK + [pytest.param(*cell, marks=pytest.mark.slow) for cell in SLOW],
    indirect=["source", "target"],
)
def test_scenarios(source, target, make_task, timing):
    scenarios = find_scenarios(os.environ.get("SCENARIOS", ""))
    play(scenarios, source, target, make_task, live=timing == "live")
