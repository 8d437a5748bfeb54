"""Values that only MySQL and MariaDB can hold, or that they would change without an error."""

from random import Random

import pytest

from tests.contract.edge_values import TYPES, create_statement, insert_statement
from tests.support.equality import assert_equal
from tests.support.kinds import on_targets

pytestmark = on_targets("mysql", "mariadb")

IRREGULAR = {
    "DATE": ["'2024-00-10'", "'2023-02-30'", "'0000-03-01'", "'2024-12-00'"],
    "DATETIME(3)": ["'2023-02-31 23:59:59.5'", "'0000-00-00 01:02:03'"],
    "ENUM('1','0','b')": ["'wrong'", 1, 2, 3],
    "FLOAT": ["3.4028234663852886e38", "1e-45", "7.038531e-26"],
    "DOUBLE": ["1e23", "1e22"],
    "VARBINARY(9)": ["x'275C090A001A0D'", "x'E2'", "'NULL'"],
}


@pytest.mark.parametrize("uses_csv", [True, False])
def test_every_value_by_load_data_and_by_insert(source, target, task, uses_csv):
    target.settings["loadUsingCSV"] = uses_csv
    # JSON's numbers would send the whole table by INSERT.
    tables = {"t": TYPES | {"JSON": TYPES["JSON"][:2] + TYPES["JSON"][4:5]}, "odd": IRREGULAR}
    if target.kind == "mysql":  # MariaDB shows no negative zero.
        tables["odd"] = IRREGULAR | {"DOUBLE": ["'-0'", 0], "FLOAT(24)": ["'-0'"]}
    tables["keyless"] = tables["staged"] = tables["odd"]

    def insert(first_id):
        for name, types in tables.items():
            for id in range(first_id, first_id + (160 if name == "t" else 400), 20):
                statement = insert_statement(name, types, id)
                source.sql(statement.replace("''", "'ALLOW_INVALID_DATES'", 1))

    def loads():
        return int(target.server.sql("SHOW GLOBAL STATUS LIKE 'Com_load'")[0][1])

    for name, types in tables.items():
        statement = create_statement(name, types)
        source.sql(statement.replace(" PRIMARY KEY", "") if name == "keyless" else statement)
    # A column of the target's own sends updates through a stage.
    target.create_schema()
    target.sql(create_statement("staged", tables["staged"]).replace("touched", "own INT, touched"))
    insert(0)
    source.sql("INSERT INTO keyless SELECT * FROM keyless")
    before = loads()
    task.catch_up()
    assert (loads() > before) == uses_csv
    insert(1000)
    source.sql(
        """UPDATE t SET touched = 1; UPDATE odd SET touched = 1; UPDATE staged SET touched = 1;
        DELETE FROM keyless ORDER BY id DESC LIMIT 130; UPDATE keyless SET touched = 1 LIMIT 70"""
    )
    task.catch_up()
    assert_equal(source, target)
    ordinals = "SELECT id, c2 + 0 FROM odd ORDER BY id"
    assert target.sql(ordinals) == source.sql(ordinals)


def test_json_doubles_keep_every_bit(source, target, task):
    random = Random(1)
    source.sql("CREATE TABLE t (id INT PRIMARY KEY, d DOUBLE, j JSON)")
    numbers = (random.random() * 10 ** random.randint(-30, 30) for _ in range(500))
    source.insert("t", ((id, number, None) for id, number in enumerate(numbers)))
    source.sql("""UPDATE t SET j = JSON_OBJECT('a "\\\\''é', JSON_ARRAY(d, -d), '', d)""")
    task.catch_up()
    assert_equal(source, target)


def test_a_quiet_change_suspends_the_table_and_shows_no_value(source, target, task):
    cases = {
        "fraction": ("DATETIME(6)", "DATETIME(3)", "'2024-01-02 03:04:05.6789'"),
        "narrowed": ("DOUBLE", "FLOAT", "0.1"),
        "spaces": ("VARCHAR(20)", "CHAR(20)", "'private '"),
        "padded": ("VARBINARY(9)", "BINARY(9)", "'private'"),
        "recoded": ("VARCHAR(20)", "VARCHAR(20) CHARSET latin1", "'private 中'"),
        "label": ("VARCHAR(20)", "ENUM('PRIVATE') COLLATE utf8mb4_general_ci", "'private'"),
        "stamped": ("TIMESTAMP NULL", "TIMESTAMP NOT NULL", "NULL"),
        "twice": ("VARCHAR(20)", "VARCHAR(20) UNIQUE", "'private'"),
        "emoji": ("ENUM('a', '😀')", None, "'😀'"),
    }
    target.create_schema()
    for name, (ours, theirs, value) in cases.items():
        source.sql(f"CREATE TABLE {name} (id INT PRIMARY KEY, v {ours})")
        source.sql(f"INSERT INTO {name} VALUES {', '.join(f'({n}, {value})' for n in range(60))}")
        if theirs:
            target.sql(f"CREATE TABLE {name} (id INT PRIMARY KEY, v {theirs})")
    task.catch_up(expect=2)
    assert {t["table"]: t["state"] for t in task.status()["tables"]} == dict.fromkeys(
        cases, "suspended"
    )
    assert not any(target.sql(f"SELECT 1 FROM {name}") for name in cases)
    assert "private" not in task.log.read_text()


def test_tables_of_the_user_with_awkward_keys(source, target, task):
    source.sql(
        """CREATE TABLE emoji (id INT PRIMARY KEY, v ENUM('😀', '😎'));
        CREATE TABLE unindexed (k VARCHAR(9) PRIMARY KEY, v INT); CREATE TABLE log (a INT);
        CREATE TABLE looser (k VARCHAR(9) COLLATE utf8mb4_bin PRIMARY KEY);
        INSERT INTO emoji VALUES (1, '😀'), (2, '😎'); INSERT INTO looser VALUES ('a');
        INSERT INTO unindexed VALUES ('a', 1), ('b', 2);
        INSERT INTO log VALUES (1), (1), (2), (3)"""
    )
    target.create_schema()
    target.sql("CREATE TABLE emoji (id INT PRIMARY KEY, v ENUM('😀', '😎') COLLATE utf8mb4_bin)")
    target.sql("CREATE TABLE unindexed (k TEXT, v INT, own INT)")
    target.sql("CREATE TABLE log (own INT AUTO_INCREMENT PRIMARY KEY, a BIGINT)")
    target.sql("CREATE TABLE looser (k VARCHAR(9) COLLATE utf8mb4_general_ci PRIMARY KEY)")
    task.catch_up()
    target.sql("UPDATE unindexed SET own = 5")
    source.sql(
        """UPDATE unindexed SET v = 3; DELETE FROM unindexed WHERE k = 'b';
        DELETE FROM log WHERE a = 1 LIMIT 1; DELETE FROM log WHERE a = 2;
        INSERT INTO looser VALUES ('A')"""
    )
    task.catch_up(expect=2)
    assert_equal(source, target, ["emoji", "unindexed", "log"])
    assert target.sql("SELECT own FROM unindexed") == [(5,)]
    assert task.table_status("looser")["state"] == "suspended"
    assert target.rows("looser") == [("a",)]


def test_inserts_stay_within_the_packet_limit(source, target, task):
    source.sql("CREATE TABLE t (id INT PRIMARY KEY, v BLOB); CREATE TABLE large (v LONGBLOB)")
    source.insert("t", ((id, b"'" * 1000) for id in range(500)))
    source.sql("INSERT INTO large VALUES (REPEAT('x', 70000))")
    ((limit, infile),) = target.server.sql("SELECT @@max_allowed_packet, @@local_infile")
    target.server.sql("SET GLOBAL max_allowed_packet = 65536, GLOBAL local_infile = 0")
    try:
        task.catch_up(expect=2)
    finally:
        target.server.sql(f"SET GLOBAL max_allowed_packet = {limit}, local_infile = {infile}")
    assert_equal(source, target, ["t"])
    assert "max_allowed_packet" in task.table_status("large")["error"]
