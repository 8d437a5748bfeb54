"""The statements of gh-ost and pt-online-schema-change, run by hand."""

from functools import reduce

import pytest

from tailrace.model.alteration import Alteration, Origin
from tailrace.model.schema import TableName
from tailrace.source.ddl.online import Helper, Role, helper_of, swapped
from tests.ddl.tracker import predict
from tests.support.kinds import on_sources

CHANGES = {
    "ADD n decimal(4,1) NOT NULL DEFAULT 2 FIRST, ADD f float DEFAULT 1.2345678": "",
    "MODIFY id bigint, DROP b, ADD KEY (a), ADD UNIQUE (id, a)": "",
    "CONVERT TO CHARSET utf8mb4; ADD n text; AUTO_INCREMENT = 7": "",
    "ADD UNIQUE (a)": "unique key",
    "DROP PRIMARY KEY, ADD PRIMARY KEY (a)": "NULLs",
    "MODIFY b tinyint": "may change its values",
    "CHANGE b c int": "may or may not",
    "DROP b; ADD b int": "may or may not",
    "ADD n int DEFAULT 1; ALTER n SET DEFAULT 2": "changed during the copy",
    "ADD CHECK (b < 9)": "check",
    "PARTITION BY LIST (id) (PARTITION p VALUES IN (1))": "no partition",
}


@on_sources("mysql", "mariadb")
def test_a_swap_is_an_alteration_unless_the_copy_may_differ(tracker):
    for number, (change, reason) in enumerate(CHANGES.items()):
        tracker.reset()
        tracker.run("CREATE TABLE t (id int PRIMARY KEY, a varchar(5), b int) CHARSET latin1")
        tracker.run("INSERT INTO t VALUES (1, 'é', 1), (2, 'é', 300)")
        real = tracker.tables[tracker.name("t")]
        rows = tracker.rows(real)
        spelt = tracker.source.sql("SHOW CREATE TABLE t")[0][1].replace("`t`", "_t_new")
        history = tracker.run(spelt if number % 2 else "CREATE TABLE _t_new LIKE t")
        for clauses in change.split(";"):
            history += tracker.run(f"ALTER TABLE _t_new {clauses}")
        shared = ", ".join(set(real.column_names) & set(history[-1].after.column_names))
        tracker.run(f"INSERT IGNORE INTO _t_new ({shared}) SELECT {shared} FROM t")
        history.append(tracker.run("RENAME TABLE t TO _t_old, _t_new TO t")[1])
        swap = swapped(real, reduce(Alteration.then, history), tracker.catalog.server)
        assert (swap.before, swap.after) == (real, tracker.tables[real.name])
        assert reason in swap.unclear if reason else not swap.unclear, (change, swap.unclear)
        if not reason:
            tracker.assert_rows(swap.after, predict(swap, rows))


def test_alterations_compose(tracker):
    tracker.run("CREATE TABLE t (a int, b int)")
    steps = ["ALTER TABLE t CHANGE a c int, ADD n int DEFAULT 4", "RENAME TABLE t TO u"]
    steps.append("ALTER TABLE u DROP b, CHANGE n a bigint FIRST")
    whole = reduce(Alteration.then, (a for sql in steps for a in tracker.run(sql)))
    assert (whole.table.table, whole.renamed_to.table, whole.unclear) == ("t", "u", "")
    assert whole.origins == (Origin(value="4"), Origin("a"))


@pytest.mark.parametrize(
    ("name", "role"),
    [
        ("_a_b_gho", Role.SHADOW),
        ("___a_b_new", Role.SHADOW),
        ("_a_b_ghc", Role.LOG),
        ("_a_b_20240102030405_del", Role.RETIRED),
        ("__a_b_old", Role.RETIRED),
        ("a_b_new", None),
        ("_other_gho", None),
    ],
)
def test_helper_names(name, role):
    real = TableName("db", "a_b")
    assert helper_of(TableName("db", name), {real}) == (role and Helper(real, role))
