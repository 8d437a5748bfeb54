"""The tables that the task creates."""

import re

from tests.support.equality import assert_equal
from tests.support.kinds import on_sources, on_targets
from tests.support.source import backquoted

TABLES = r"""
    CREATE TABLE plain (
        id INT UNSIGNED AUTO_INCREMENT PRIMARY KEY COMMENT 'it''s \\ 100%',
        name VARCHAR(20) CHARSET latin1 COLLATE latin1_bin NOT NULL DEFAULT 'é''',
        bytes BINARY(2) DEFAULT x'00FF', bits BIT(9) DEFAULT b'101',
        price DECIMAL(6, 2) DEFAULT 1.5,
        seen TIMESTAMP(3) NOT NULL DEFAULT CURRENT_TIMESTAMP(3) ON UPDATE CURRENT_TIMESTAMP(3),
        twice DECIMAL(8, 2) AS (price * 2) STORED, body TEXT, hidden INT INVISIBLE,
        UNIQUE KEY a (name), KEY b (price DESC, body(5)) COMMENT 'invisible', FULLTEXT KEY c (body),
        CONSTRAINT positive CHECK (price > 0)
    ) COLLATE utf8mb4_general_ci COMMENT 'all of it';
    CREATE TABLE counted (k INT PRIMARY KEY, n INT NOT NULL AUTO_INCREMENT, UNIQUE KEY n (n));
    CREATE TABLE ranged (id INT, day DATE NOT NULL, PRIMARY KEY (id, day))
        PARTITION BY RANGE (year(day)) SUBPARTITION BY HASH (id) (
            PARTITION old VALUES LESS THAN (2000) (SUBPARTITION a, SUBPARTITION b),
            PARTITION new VALUES LESS THAN MAXVALUE (SUBPARTITION c, SUBPARTITION d));
    CREATE TABLE listed (a INT, b CHAR(1)) PARTITION BY LIST COLUMNS (a, b) (
        PARTITION p VALUES IN ((1, 'a'), (2, 'b')), PARTITION q VALUES IN ((3, NULL)));
    CREATE TABLE hashed (id INT PRIMARY KEY) PARTITION BY KEY () PARTITIONS 3;
    INSERT INTO plain (name, body) VALUES ('a', 'one'), ('b', 'two');
    INSERT INTO counted (k) VALUES (1), (2); INSERT INTO ranged VALUES (1, '1999-01-01');
    INSERT INTO listed VALUES (3, NULL); INSERT INTO hashed VALUES (1), (2)"""
CATALOGUE = {
    "columns": "column_name, column_type, is_nullable, column_default, collation_name, extra,"
    " generation_expression, column_comment",
    "statistics": "index_name, non_unique, seq_in_index, column_name, collation, sub_part,"
    " index_type, index_comment",
    "partitions": "partition_name, subpartition_name, partition_method, partition_expression,"
    " partition_description",
    "table_constraints": "constraint_name, constraint_type",
    "tables": "table_collation, table_comment",
}


def catalogue(server, schema):
    return {
        (view, *row)
        for view, columns in CATALOGUE.items()
        for row in server.sql(
            f"SELECT table_name, {columns} FROM information_schema.{view} WHERE table_schema = %s",
            [schema],
        )
        if "tailrace_rows" not in row
    }


def definition(target, table):
    return target.sql(f"SHOW CREATE TABLE {backquoted(table)}")[0][1]


def check_same_definitions(source, target, task):
    source.sql(TABLES)
    task.catch_up()
    assert catalogue(target.server, source.name) == catalogue(source.server, source.name)
    source.sql(
        """UPDATE plain SET name = 'c', seen = seen WHERE id = 1;
        UPDATE plain SET name = 'a', price = 7 WHERE id = 2; UPDATE counted SET n = 0 WHERE k = 1"""
    )
    task.catch_up()
    assert_equal(source, target)


@on_targets("mysql")
def test_mysql_keeps_a_definition(source, target, task):
    check_same_definitions(source, target, task)


@on_sources("mariadb")
@on_targets("mariadb")
def test_mariadb_keeps_a_definition(source, target, task):
    check_same_definitions(source, target, task)


@on_targets("mysql", "mariadb")
def test_what_only_mysql_has(source, target, task):
    source.sql(
        f"""{TABLES}; CREATE TABLE t (
            k VARCHAR(9) COLLATE utf8mb4_0900_ai_ci PRIMARY KEY, p POINT NOT NULL SRID 0, n INT,
            note TEXT DEFAULT ('x'), SPATIAL KEY s (p), KEY f ((n + 1)), KEY h (n) INVISIBLE);
        CREATE TABLE child (id INT PRIMARY KEY, k VARCHAR(9) COLLATE utf8mb4_0900_ai_ci,
            seen DATETIME DEFAULT '2001-01-01' ON UPDATE CURRENT_TIMESTAMP,
            FOREIGN KEY (k) REFERENCES t (k) ON DELETE SET NULL);
        INSERT INTO t (k, p) VALUES ('a', POINT(1, 2)), ('a ', POINT(3, 4));
        INSERT INTO child (id, k) VALUES (1, 'Á'), (2, 'a ')"""
    )
    task.catch_up()
    source.sql("DELETE FROM t WHERE k = 'a'")
    task.catch_up()
    assert_equal(source, target)
    assert target.sql("SELECT k FROM child ORDER BY id") == [(None,), ("a ",)]
    created = definition(target, "t")
    indexes = set(re.findall(r"KEY `(\w)`", created))
    if target.kind == "mysql":
        assert indexes == {"s", "f", "h"} and "SRID 0" in created and "INVISIBLE" in created
    else:
        assert indexes == {"s", "h"} and "utf8mb4_nopad_bin" in created and "IGNORED" in created
    assert "FOREIGN KEY" not in definition(target, "child")


@on_targets("mysql")
def test_tables_can_go_to_one_database(source, target, make_task):
    source.sql("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    make_task(
        TargetEndpoint=f"{target.server.target_url('one')}?TargetDbType=specific-database"
    ).catch_up()
    make_task(
        ReplicationTaskIdentifier="second",
        ReplicationTaskSettings={"TargetMetadata": {"TargetSchema": "two"}},
    ).catch_up()
    assert target.server.sql("SELECT * FROM one.t, two.t") == [(1, 1)]
    assert target.tables() == []
