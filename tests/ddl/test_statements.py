"""What needs no server: odd and broken text, and settings that the test servers lack."""

import random
import re
from dataclasses import replace

import pytest

from tailrace.model.schema import TableName
from tailrace.source.ddl.context import Charset, Mode, Server, Session
from tailrace.source.ddl.create import read_printed_table
from tailrace.source.ddl.interpret import interpret
from tailrace.source.statements import effect_of
from tests.ddl.test_migrations import MIGRATIONS

CHARSETS = {
    "utf8mb4": Charset("utf8mb4_general_ci", 4),
    "utf8": Charset("utf8_general_ci", 3),
    "latin1": Charset("latin1_swedish_ci", 1),
    "ascii": Charset("ascii_general_ci", 1),
    "binary": Charset("binary", 1),
}
OLD_MYSQL = Server(False, 50744, CHARSETS, collation="latin1_swedish_ci")
DATABASES = {"db": "utf8mb4_general_ci"}


def follow(*statements, server=OLD_MYSQL):
    """The last statement's outcome."""
    tables = {}
    for sql in statements:
        outcome = interpret(sql, Session(server, "db"), tables, DATABASES)
        for alteration in outcome.alterations:
            alteration.record(tables)
    return outcome


def test_no_text_raises():
    chance = random.Random(1)
    words = re.findall(r"\w+|\S", "\n".join(MIGRATIONS))
    words += ["/*", "/*!", "`", '"', "\\", "9" * 5000, "1e999", "\ud800", "²", "''", "``", "x''"]
    exact = 0
    for mariadb in (False, True):
        server = replace(OLD_MYSQL, mariadb=mariadb, version=101100 if mariadb else 80400)
        session = Session(server, "db", Mode.STRICT_ALL_TABLES, "Europe/Oslo")
        for paragraph in MIGRATIONS:
            tables = {}
            for line in paragraph.splitlines():
                sql = re.sub(r"^(\w+: )?(\? )?", "", line)
                for _ in range(25):
                    parts = re.findall(r"\s+|\w+|.", sql)
                    start = chance.randrange(len(parts))
                    end = start + chance.choice([0, 1, 1, 1, 3, 999])
                    parts[start:end] = chance.choices(words, k=chance.randrange(3))
                    outcome = interpret("".join(parts), session, tables, DATABASES)
                    exact += any(not alteration.unclear for alteration in outcome.alterations)
                for alteration in interpret(sql, session, tables, DATABASES).alterations:
                    alteration.record(tables)
    assert exact > 500


@pytest.mark.parametrize("filler", ["(", "/* ", "'\\", "`", "1", "1.", "/*!99999", "a,"])
def test_long_nonsense_is_unclear_at_once(filler):
    outcome = follow(
        "CREATE TABLE t (a int)", "ALTER TABLE t ADD b int DEFAULT (" + filler * 50_000
    )
    assert outcome.alterations[0].unclear


def test_names_are_folded_only_where_the_server_folds_them():
    statements = ["CREATE TABLE DB.Orders (id int) CHARSET utf8", "TRUNCATE ORDERS"]
    [alteration] = follow(*statements, server=replace(OLD_MYSQL, ignores_case=True)).alterations
    assert (alteration.table, alteration.truncated) == (("db", "orders"), True)
    assert follow(*statements).alterations[0].before is None


def test_databases():
    outcome = follow("CREATE TABLE a (x int)", "CREATE TABLE b LIKE a", "DROP SCHEMA IF EXISTS db")
    assert [(a.table.table, a.drops) for a in outcome.alterations] == [("a", True), ("b", True)]
    assert outcome.databases == {"db": None}
    assert follow("CREATE DATABASE n").databases == {"n": "latin1_swedish_ci"}
    assert follow("CREATE DATABASE IF NOT EXISTS db").databases == {}


def test_a_table_that_is_not_understood_is_still_followed_by_name():
    outcome = follow("CREATE TABLE t (a int)", "ALTER TABLE t FROBNICATE 'secret', RENAME x.u")
    [alteration] = outcome.alterations
    assert (alteration.renamed_to, alteration.after, alteration.drops) == (("x", "u"), None, False)
    assert "FROBNICATE" in alteration.unclear and "secret" not in alteration.unclear


def test_a_cascade_from_an_unknown_table_is_unclear():
    sql = "CREATE TABLE t (a int, FOREIGN KEY (a) REFERENCES p (id) ON DELETE CASCADE)"
    assert "db.p" in follow(sql).alterations[0].unclear


def test_an_old_definition_with_unknown_options():
    table = read_printed_table(
        """CREATE TABLE `t` (
          `id` int(11) NOT NULL,
          `s` varchar(5) CHARACTER SET utf8 /*!50633 COLUMN_FORMAT COMPRESSED */ DEFAULT NULL,
          PRIMARY KEY (`id`) NOVELTY=(1,2) COMMENT 'c',
          CLUSTERING KEY `k` (`s`)
        ) /*!50100 TABLESPACE `x` */ ENGINE=InnoDB DEFAULT CHARSET=latin1 `NEW`='y' COMMENT='z'
        /*!50100 PARTITION BY KEY */ /*!50611 ALGORITHM = 1 */ /*!50100 () PARTITIONS 2 */""",
        TableName("db", "t"),
        OLD_MYSQL,
    )
    assert [(c.declared, c.collation) for c in table.columns] == [
        ("int(11)", ""),
        ("varchar(5)", "utf8_general_ci"),
    ]
    assert (table.key, table.comment, len(table.partitioning.partitions)) == (("id",), "z", 2)


@pytest.mark.parametrize(
    ("sql", "tables"),
    [
        ("UPDATE t SET a = 1", ["t"]),
        ("SET STATEMENT a = 1 FOR DELETE FROM t WHERE a", ["t"]),
        ("ANALYZE FORMAT=JSON DELETE FROM t", ["t"]),
        ("CREATE OR REPLACE TABLE t (a int)", ["t"]),
        ("RENAME TABLE a WAIT 1 TO b, c TO a", ["a", "b", "c", "a"]),
        ("DROP /*!40005 TEMPORARY */ TABLE IF EXISTS t", []),
        ("CREATE SEQUENCE s", []),
        ("ALTER USER u IDENTIFIED BY 'TABLE t'", []),
    ],
)
def test_touched_tables(sql, tables):
    effect = effect_of(sql, "db", 0)
    assert ([name.table for name in effect.tables], effect.unknown) == (tables, False)
