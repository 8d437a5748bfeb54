"""The state folder only saves work: it may be damaged or full."""

import resource
import sqlite3
from contextlib import closing
from random import Random

import psutil

from tests.faults.conftest import wait_for_head
from tests.pipeline.test_buffers import TINY, start_slow_load
from tests.support.equality import assert_equal


def test_damage_to_any_file_is_outlived(source, target, make_task):
    task = start_slow_load(source, make_task)
    source.sql("UPDATE t SET v = 'the spilled value'; UPDATE t SET n = 1")
    head = source.server.log_position()
    task.wait_for_status(lambda status: status["read_position"] == head)
    task.kill()
    damaged = 0
    for path in filter(lambda path: path.is_file(), task.state.iterdir()):
        if not path.name.startswith("spill"):
            path.write_bytes(Random(1).randbytes(path.stat().st_size))
    # This damage passes SQLite's own checks.
    with closing(sqlite3.connect(next(task.state.glob("spill*.sqlite")))) as spill, spill:
        for id, rows in spill.execute('SELECT rowid, "rows" FROM batches').fetchall():
            changed = rows.replace(b"spilled", b"spoiled")
            spill.execute('UPDATE batches SET "rows" = ? WHERE rowid = ?', (changed, id))
            damaged += changed != rows
    assert damaged
    task.configure(Tailrace=None)
    task.catch_up()
    assert "damaged" in task.events("retrying")[0]["reason"]
    assert len(task.events("load started")) == 1
    assert_equal(source, target)


def test_a_full_disk_holds_reading_back_until_there_is_room(source, target, make_task):
    source.sql("CREATE TABLE t (id INT, v CHAR(200))")
    task = make_task(ReplicationTaskSettings=TINY).start()
    task.wait_streaming()
    daemon = psutil.Process(task.process.pid)
    daemon.rlimit(resource.RLIMIT_FSIZE, (1 << 20, resource.RLIM_INFINITY))

    with target.connect() as blocker:
        blocker.execute("BEGIN; LOCK t IN SHARE MODE")
        for first in range(0, 10_000, 100):
            source.insert("t", ((first + n, "x" * 200) for n in range(100)))
        task.wait_until(lambda: task.events("spill disk full"))
        assert task.status()["buffered_bytes"] < 500_000
    # Small transactions drain with no more room. A large one waits for some.
    wait_for_head(task, source)
    source.sql("DELETE FROM t WHERE id > 10")
    task.wait_for_status(lambda status: status["buffered_bytes"] > 100_000)
    daemon.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    wait_for_head(task, source)
    assert assert_equal(source, target) == {"t": 11}
    assert task.events("retrying") == []
