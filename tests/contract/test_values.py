"""Every value arrives exactly, and the same by load and by change, on every target."""

from tests.contract.edge_values import TYPES, create_statement, insert_statement
from tests.support.equality import assert_equal
from tests.support.kinds import on_targets


@on_targets()
def test_every_type_by_load_insert_update_and_delete(source, target, task):
    source.sql(create_statement("t", TYPES))
    source.sql(insert_statement("t", TYPES, 1))
    task.environment["TZ"] = "Europe/Berlin"
    task.catch_up()
    loaded = assert_equal(source, target)["t"]

    source.sql(insert_statement("t", TYPES, 100))
    source.sql("UPDATE t SET touched = 1 WHERE id < 100; DELETE FROM t WHERE id = 2")
    task.catch_up()
    assert assert_equal(source, target) == {"t": 2 * loaded - 1}


@on_targets()
def test_rows_of_every_type_are_matched_without_a_key(source, target, task):
    source.sql(create_statement("t", TYPES).replace(" PRIMARY KEY", ""))
    source.sql(insert_statement("t", TYPES, 1))
    source.sql("INSERT INTO t SELECT * FROM t")
    task.catch_up()
    source.sql(
        "UPDATE t SET touched = 1 ORDER BY id LIMIT 15; DELETE FROM t ORDER BY id DESC LIMIT 9"
    )
    task.catch_up()
    assert_equal(source, target)


@on_targets("postgres", "mysql", "s3-parquet")
def test_values_larger_than_a_packet(source, target, task):
    source.sql("CREATE TABLE t (id INT PRIMARY KEY, b LONGBLOB, n INT)")
    # The first row's packet is exactly full, so an empty one follows it.
    source.sql("INSERT INTO t VALUES (1, REPEAT('x', 16777215 - 14), 0), (2, REPEAT('y', 20e6), 0)")
    task.catch_up()
    assert_equal(source, target)
    source.sql("UPDATE t SET n = 1; INSERT INTO t VALUES (3, 'small', 0)")
    task.catch_up()
    assert_equal(source, target)


@on_targets()
def test_hidden_generated_and_oddly_named_columns(source, target, task):
    source.sql(
        """CREATE TABLE `Odd "name" %s` (
            `user Id` INT PRIMARY KEY, `a``b'c` INT, h INT INVISIBLE DEFAULT 7,
            s INT AS (`user Id` * 2) STORED, v INT AS (`user Id` + 1) VIRTUAL, KEY ((h + 1)));
        SET sql_generate_invisible_primary_key = ON;
        CREATE TABLE hidden_key (a INT);
        INSERT INTO `Odd "name" %s` (`user Id`, `a``b'c`) VALUES (1, 1), (2, 2);
        INSERT INTO hidden_key VALUES (1), (1)"""
    )
    task.catch_up()
    source.sql(
        """UPDATE `Odd "name" %s` SET `user Id` = 5, h = 8 WHERE `user Id` = 1;
        UPDATE hidden_key SET a = 2 LIMIT 1"""
    )
    task.catch_up()
    assert_equal(source, target)
