"""DDL, repeated in place. Each table has to end as a fresh load would leave it."""

import re
from dataclasses import replace

import pytest

from tailrace.model.errors import TableError, TransientError, Unreplayable
from tailrace.model.progress import Claim
from tailrace.model.schema import TableName
from tailrace.model.target import Preparation
from tailrace.targets.mysql.journal import Journal
from tests.databases.driver import leftovers
from tests.ddl.test_migrations import MIGRATIONS
from tests.support.equality import assert_equal
from tests.support.kinds import on_targets

on_both = on_targets("postgres", "mysql")
EXTRA = """CREATE TABLE t (id int PRIMARY KEY, a bit(1) DEFAULT 1, b bit(3), f float, d date, n int DEFAULT 4, s varchar(9), KEY (s), UNIQUE (n))
INSERT INTO t VALUES (1, 1, 5, 0.1, '2020-01-02', 7, 'x'), (2, 0, NULL, NULL, NULL, NULL, NULL)
ALTER TABLE t MODIFY a bit(4) DEFAULT 1, MODIFY b bit(64), MODIFY f double, MODIFY d datetime, MODIFY n varchar(20) DEFAULT '4'
ALTER TABLE t MODIFY s varchar(760) COMMENT 'wide', MODIFY id bigint unsigned
ALTER TABLE t DROP PRIMARY KEY
ALTER TABLE t DROP f, ADD x int NOT NULL DEFAULT 3 FIRST
ALTER TABLE t ADD PRIMARY KEY (x, id), DROP KEY n"""  # noqa: E501
POSTGRES_SHAPE = """
    SELECT concat_ws(' ', attname, format_type(atttypid, atttypmod), attnotnull,
        pg_get_expr(adbin, adrelid), col_description(attrelid, attnum))
    FROM pg_attribute LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
    WHERE attrelid = quote_ident(%(t)s)::regclass AND attnum > 0 AND NOT attisdropped
    UNION ALL SELECT concat_ws(' ', indisprimary, indisunique, indisvalid,
        regexp_replace(pg_get_indexdef(indexrelid), '.* USING ', ''))
    FROM pg_index WHERE indrelid = quote_ident(%(t)s)::regclass
    UNION ALL SELECT coalesce(obj_description(quote_ident(%(t)s)::regclass, 'pg_class'), '')"""


def shape(target, table):
    if target.kind == "postgres":
        return {line for (line,) in target.sql(POSTGRES_SHAPE, {"t": table})}
    printed = target.sql(f"SHOW CREATE TABLE `{table}`")[0][1]
    noise = r"(?m) AUTO_INCREMENT=\d+| CHARACTER SET \w+|,$|\w+_chk_\d+| COLLATE utf8mb4_0900_ai_ci"
    lines = re.sub(f"{noise}|_utf8mb4", "", printed).lower().splitlines()
    return {*lines, tuple(target.column_types(table))}


def replay(driver, source, target, paragraphs):
    """Returns the statements that had to be reloaded."""
    tracker, reloaded = driver.tracker, []
    for paragraph in paragraphs:
        tracker.reset()
        for line in (line.removeprefix("mysql: ") for line in paragraph.splitlines()):
            if line.startswith("mariadb:"):
                continue
            alterations = tracker.run(line.removeprefix("? "))
            altered = {each.after.name.table for each in alterations if each.after}
            if line.startswith(("CREATE TABLE", "INSERT")):
                for name in altered or re.findall(r"^INSERT INTO (\w+)", line):
                    driver.load(name)
                continue
            if line.startswith("?") or " UPDATE t " in line:
                for name in source.tables():
                    driver.reload(name)
                altered = set(source.tables())
            else:
                try:
                    driver.repeat(alterations)
                except Unreplayable as error:
                    reloaded.append(f"{line}: {error}")
                    driver.reload(alterations[0].after.name)
            for name in altered & set(source.tables()):
                try:
                    assert_equal(source, target, [name])
                    found = shape(target, name)
                    fresh = driver.describe(name)
                    twin = replace(fresh.schema, name=TableName(source.name, "twin"), checks=())
                    cascades = (replace(c, child=twin.name) for c in fresh.schema.own_cascades)
                    twin = replace(fresh, schema=replace(twin, cascades=tuple(cascades)))
                    driver.run(driver.target.prepare(twin, Preparation.CREATE))
                    driver.run(driver.target.finish_load(twin))
                    driver.run(driver.target.finish_catch_up(twin))
                    checks = {each for each in found if "  constraint " in each}
                    assert len(checks) == len(fresh.schema.checks) or target.kind != "mysql"
                    differences = (found - checks) ^ shape(target, "twin")
                    assert not {each for each in differences if "create table" not in each}
                except AssertionError as error:
                    error.add_note(line)
                    raise
        for name in target.tables():
            target.sql(f"DROP TABLE {name}")
        assert not leftovers(target)
    return reloaded


@on_both
def test_everyday_migrations_need_no_reload(driver, source, target):
    assert replay(driver, source, target, [MIGRATIONS[0], EXTRA]) == []


@pytest.mark.slow
@on_targets("postgres", "mysql", "mariadb")
def test_every_migration(driver, source, target):
    reloaded = replay(driver, source, target, MIGRATIONS[1:])
    assert [line for line in reloaded if "a NULL in d may be in any" not in line] == []


@on_both
def test_a_table_of_the_users_gets_only_what_its_rows_need(driver, source, target):
    target.create_schema()
    target.sql(
        "CREATE TABLE t (id int PRIMARY KEY, a varchar(3) NOT NULL DEFAULT 'me', b int NOT NULL,"
        " wide varchar(50), early int, own int DEFAULT 9)"
    )
    driver.claims["t"] = driver.claims["u"] = Claim.ROWS
    driver.set_up(
        "CREATE TABLE t (id int PRIMARY KEY, a varchar(3) NOT NULL, b int NOT NULL, wide char(2))",
        "INSERT INTO t VALUES (1, 'a', 2, 'w')",
    )
    driver.alter(
        "ALTER TABLE t CHANGE a c varchar(9), DROP b, MODIFY wide varchar(5), ADD UNIQUE (wide),"
        " ADD early int DEFAULT 4, ADD late int NOT NULL"
    )
    driver.alter("RENAME TABLE t TO u")
    assert_equal(source, target)
    target.sql("INSERT INTO u (id, c, wide) VALUES (2, 'ninechars', 'w'), (3, NULL, 'w')")
    target.sql("INSERT INTO u (id, wide) VALUES (4, 'more than five')")
    assert list(target.sql("SELECT c, b, own FROM u WHERE id IN (1, 4) ORDER BY id")) == [
        ("a", 2, 9),
        ("me", None, 9),
    ]
    driver.tracker.run("ALTER TABLE u ADD stamp datetime DEFAULT now()")
    driver.reload("u")
    assert_equal(source, target)
    assert "own" in target.column_types("u")

    driver.claims["u"] = Claim.SHARED
    with pytest.raises(Unreplayable, match="rows of others"):
        driver.alter("TRUNCATE u")
    assert len(target.rows("u")) == 1
    driver.claims["u"] = Claim.ROWS
    driver.alter("DROP TABLE u")
    assert not target.sql("SELECT * FROM u")


@on_both
def test_renames_cross_schemas_and_overwrite_nothing(driver, source, target):
    other = f"{source.name}_2"
    source.sql(f"CREATE DATABASE {other}")
    driver.set_up(
        "CREATE TABLE t (id int PRIMARY KEY, n int, KEY (n))", "INSERT INTO t VALUES (1, 2)"
    )
    target.sql("CREATE TABLE mine (x int)")
    with pytest.raises(Unreplayable, match="already exists"):
        driver.repeat([driver.tracker.foresee("RENAME TABLE t TO mine")])
    assert target.tables() == ["mine", "t"]
    driver.repeat([driver.tracker.foresee(f"RENAME TABLE t TO {other}.t")])
    driver.load("t")
    driver.repeat([driver.tracker.foresee(f"ALTER TABLE t ADD z int DEFAULT 3, RENAME {other}.u")])
    assert list(target.sql(f"SELECT * FROM {other}.t, {other}.u")) == [(1, 2, 1, 2, 3)]
    assert target.tables() == ["mine"]
    source.sql(f"DROP DATABASE {other}")


@on_both
def test_dropped_partitions_leave_a_table_of_the_users(driver, source, target):
    target.create_schema()
    target.sql("CREATE TABLE t (d date NOT NULL)")
    driver.claims["t"] = Claim.ROWS
    driver.set_up(
        "CREATE TABLE t (d date NOT NULL) PARTITION BY RANGE (TO_DAYS(d))"
        " (PARTITION a VALUES LESS THAN (737791), PARTITION b VALUES LESS THAN MAXVALUE)",
        "INSERT INTO t VALUES ('2020-01-01'), ('2020-01-02')",
    )
    driver.alter("ALTER TABLE t DROP PARTITION a")
    assert assert_equal(source, target) == {"t": 1}


@on_both
def test_an_emptied_table_loses_the_unique_index_that_the_source_dropped(driver, source, target):
    driver.set_up("CREATE TABLE t (id int PRIMARY KEY, u int UNIQUE)")
    source.sql("ALTER TABLE t DROP KEY u; INSERT INTO t VALUES (1, 1), (2, 1)")
    driver.fill(driver.describe("t"), Preparation.EMPTY)
    assert_equal(source, target)


@on_targets("mysql", "mariadb")
@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_crash_at_any_statement_is_finished_once(driver, source, target, monkeypatch, moment):
    driver.set_up(
        *(f"CREATE TABLE {name} (a int, b int, id int PRIMARY KEY)" for name in "tu"),
        "INSERT INTO t VALUES (1, 2, 3)",
        "INSERT INTO u VALUES (4, 5, 6)",
    )
    execute = Journal._execute

    def crashes(call, at):
        left = iter(range(at, -1, -1))

        async def failing(journal, sql):
            is_last = next(left) == 0
            if not is_last or moment == "after":
                await execute(journal, sql)
            if is_last:
                raise TransientError("crash")

        with monkeypatch.context() as patch:
            patch.setattr(Journal, "_execute", failing)
            with pytest.raises(TransientError):
                driver.run(call)

    for sql, count in {
        "ALTER TABLE t CHANGE b a int FIRST, CHANGE a b int": 2,
        "RENAME TABLE t TO tmp, u TO t, tmp TO u": 3,
    }.items():
        for at in range(count):
            steps = driver.steps(driver.tracker.run(sql))
            crashes(driver.target.alter(steps, {"done": f"{sql} {at}"}), at)
            assert driver.restart() == {"done": f"{sql} {at}"}
            assert_equal(source, target)
            assert "COMMENT" not in str([target.sql(f"SHOW CREATE TABLE {t}") for t in "tu"])
    for at in range(2):
        source.sql("UPDATE t SET a = a + 1")
        driver.fill(table := driver.describe("t", staged=True))
        crashes(driver.target.promote([table], {"done": str(at)}), at)
        assert driver.restart() == {"done": str(at)}
        assert_equal(source, target)
        assert not leftovers(target)


@on_both
def test_a_reload_keeps_views_grants_and_the_live_rows_until_promoted(driver, source, target):
    driver.set_up(
        "CREATE TABLE t (id int PRIMARY KEY, price decimal(8,2), n int, CONSTRAINT c CHECK (n>0))",
        "INSERT INTO t VALUES (1, 1.25, 1)",
    )
    target.sql("CREATE VIEW v AS SELECT id, price FROM t")
    target.sql("CREATE VIEW w AS SELECT price FROM v")
    target.sql("CREATE INDEX mine ON t (n)")
    if is_postgres := target.kind == "postgres":
        target.sql("GRANT SELECT ON t, w TO PUBLIC; GRANT SELECT (id) ON v TO PUBLIC")
        target.sql("ALTER DEFAULT PRIVILEGES GRANT INSERT ON TABLES TO PUBLIC")
        grants = """SELECT table_name, column_name, privilege_type
            FROM information_schema.column_privileges WHERE grantee = 'PUBLIC'
            AND table_schema = current_schema ORDER BY 1, 2, 3"""
        granted = target.sql(grants)
    driver.alter("ALTER TABLE t MODIFY id bigint")
    driver.tracker.run("ALTER TABLE t MODIFY price decimal(8,1)")
    driver.fill(table := driver.describe("t", staged=True))
    assert str(target.sql("SELECT price FROM w")[0][0]) == "1.25"
    driver.run(driver.target.promote([table], {}))
    assert str(target.sql("SELECT price FROM w")[0][0]) == "1.3"
    assert not leftovers(target)
    target.sql("DROP INDEX mine" if is_postgres else "DROP INDEX mine ON t")
    if is_postgres:
        assert target.sql(grants) == granted
        with pytest.raises(TableError, match="v depends on column price") as refusal:
            driver.repeat([driver.tracker.foresee("ALTER TABLE t DROP price")])
        assert not isinstance(refusal.value, Unreplayable)

    driver.fill(table)
    assert leftovers(target)
    driver.restart()
    driver.fill(replace(table, staged=False), Preparation.EMPTY)
    assert not leftovers(target)
    assert_equal(source, target)
