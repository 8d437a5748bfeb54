import pytest

from tests.support.servers import MySQL


@pytest.fixture
def set_global(source):
    """Changes server variables until the test ends."""
    before = {}

    def change(**values):
        for name, value in values.items():
            before.setdefault(name, source.server.sql(f"SELECT @@global.{name}")[0][0])
            source.server.sql(f"SET GLOBAL {name} = %s", [value])

    yield change
    change(**before)


@pytest.fixture
def items(source):
    source.sql("CREATE TABLE t (id INT PRIMARY KEY, v INT)")


def needs_mysql(*versions):
    return pytest.mark.skipif(MySQL.version not in versions, reason=f"needs MySQL {versions}")


def ids(target, table="t"):
    return [row[0] for row in target.rows(table)]


def suspended(task):
    """Each suspended table's error."""
    tables = task.status()["tables"]
    return {table["table"]: table["error"] for table in tables if table["state"] == "suspended"}
