from tests.errors.kept import control_rows
from tests.support.kinds import on_targets

ENABLED = dict.fromkeys(
    ("StatusTableEnabled", "SuspendedTablesTableEnabled", "HistoryTableEnabled"), True
)


@on_targets("postgres", "mysql", "file-csv")
def test_control_tables_follow_the_task(source, target, make_task):
    source.sql("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    task = make_task(
        ReplicationTaskSettings={"ControlTablesSettings": ENABLED}, Tailrace={"AutoReload": False}
    )
    task.start().wait_streaming()
    source.sql("INSERT INTO t VALUES (3); ALTER TABLE t ADD r DOUBLE AS (id / 3) STORED")
    task.wait_until(lambda: task.table_status("t")["state"] == "suspended")
    task.wait_until(lambda: control_rows(task, "awsdms_suspended_tables"))
    [(schema, table, reason, _)] = control_rows(task, "awsdms_suspended_tables")
    assert (schema, table, reason) == (source.name, "t", task.table_status("t")["error"])
    task.wait_until(lambda: control_rows(task, "awsdms_status")[0][0] == "CHANGE PROCESSING")
    task.stop()
    [status] = control_rows(task, "awsdms_status")
    assert (status[0], status[7]) == ("NOT RUNNING", task.status()["position"])
    history = {row[0]: int(row[4]) for row in control_rows(task, "awsdms_history")}
    assert history == {"FULL LOAD": 2, "CHANGE PROCESSING": 1}

    task.command("reload", f"{source.name}.t")
    task.catch_up()
    assert control_rows(task, "awsdms_suspended_tables") == []
    assert len(control_rows(task, "awsdms_status")) == 1
    assert task.events("can't write a control table") == []
