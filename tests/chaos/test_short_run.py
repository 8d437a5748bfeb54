"""A short round of the campaign. `make chaos` runs the long one."""

import pytest

from tests.chaos.round import Round, Tally


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("mysql-gtid", "postgres"),
        pytest.param("mysql", "mysql", marks=pytest.mark.slow),
        pytest.param("mariadb", "s3-parquet", marks=pytest.mark.slow),
    ],
    indirect=True,
)
def test_kills_and_faults_leave_no_difference(source, target, tmp_path):
    tally = Tally()
    Round(source, target, tmp_path, 1, tally).run(kills=10, faults=2)
    assert (tally.kills.total(), tally.faults.total()) == (10, 2)
