"""A masked table's rows come back under a name that no rule reaches."""

import pytest

from tests.mapping.rules import mapped, read, rule

MASK = rule("data-masking-digits-mask", "t", "card", value="#")
CREATE = "CREATE TABLE t (id INT PRIMARY KEY, card CHAR(40))"


def tables(target):
    query = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema"
    return {name for (name,) in target.sql(query)}


def test_a_table_that_is_renamed_during_its_load_stays_hidden(source, target, sharer):
    source.sql(CREATE)
    source.insert("t", [(n, "4111" * 10) for n in range(20_000)])
    slowly = {"SegmentRows": 500, "MaxLoadMBps": 0.1}
    task = sharer("a", MASK, MigrationType="full-load", Tailrace=slowly)  # It reads no log.
    task.start().wait_until(lambda: task.events("load started"))
    task.kill()
    source.sql("RENAME TABLE t TO u")
    task.configure(Tailrace=None)
    for _ in range(2):
        assert "would reveal card" in task.run(expect=2).stderr
    assert "u" not in tables(target)
    task.configure(TableMappings=mapped(source, MASK, rule("remove-column", "u", "card")))
    task.run()
    assert read(target, "u")[0] == {"id": 0}


@pytest.mark.parametrize("kind", ["full-load-and-cdc", pytest.param("cdc", marks=pytest.mark.slow)])
def test_a_later_copy_stays_hidden_until_a_rule_says_otherwise(source, target, sharer, kind):
    source.sql(f"{CREATE}; CREATE TABLE peer LIKE t; INSERT INTO t VALUES (1, '4111')")
    task = sharer("a", MASK, MigrationType=kind)
    task.catch_up()
    source.sql("""
        CREATE TABLE backup LIKE t; INSERT INTO backup TABLE t;
        CREATE TABLE other (card CHAR(40)); INSERT INTO peer VALUES (1, '7')""")
    assert "t renamed or copied" in task.catch_up(expect=2).stderr
    assert tables(target) == {"t", "peer", "other"}
    same = rule("rename", "backup", "card", value="card")
    task.configure(TableMappings=mapped(source, MASK, same))
    task.command("retry", f"{source.name}.backup")
    task.catch_up()
    assert [row["card"].strip() for row in read(target, "backup")] == ["4111"]
