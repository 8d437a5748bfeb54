"""Positions, runs and transactions, on logs that would be costly or impossible to provoke."""

import pytest

from tailrace.model.position import Position
from tailrace.wire.event_walk import ORDINAL
from tailrace.wire.events import EventReader
from tests.support.kinds import on_sources
from tests.wire.logs import START, MadeUpLog, read, recorded


def offsets(runs):
    """Where each row event's transaction begins."""
    return [START.moved_to(int(o)).offset for run in runs for o in run.row_events[:, ORDINAL]]


@pytest.mark.parametrize("per_buffer", [1, 3, None])
def test_offsets_go_on_past_four_gigabytes(per_buffer):
    log, starts = MadeUpLog(), []
    for value in range(4):
        starts.append(log.begin())
        log.offset += 3 << 30  # Stands for that many bytes of events.
        log.insert(value)
        log.commit()
    runs = read(log.events, per_buffer=per_buffer)
    assert offsets(runs) == starts
    assert runs[-1].end.offset == log.offset > 12 << 30

    # A request can't name such an offset, so the file is read from its start.
    resume = Position.at(START.file, starts[2])
    assert EventReader(resume, 0).dump_start == START
    runs = read(log.events, resume, per_buffer=per_buffer)
    assert offsets(runs) == starts[2:]
    assert min(run.end for run in runs) >= resume


def test_events_without_an_offset():
    log, starts = MadeUpLog(), []
    for value in range(2):
        starts.append(log.begin())
        log.insert(value, placed=False)
        log.commit()
    runs = read(log.events)
    assert offsets(runs) == starts and runs[-1].end.offset == log.offset


@pytest.mark.parametrize("flags", [0, 0x80])
@pytest.mark.parametrize("type", [20, 26, 43, 100, 172])
def test_an_unknown_event_or_an_incident_is_never_skipped(type, flags):
    log = MadeUpLog()
    outside = log.offset
    log.add(type, bytes(20), flags=flags)
    inside = log.begin()
    log.add(type, bytes(20), flags=flags)
    log.commit()
    mishaps = [mishap for run in read(log.events) for mishap in run.mishaps]
    assert [(START.moved_to(m.ordinal).offset, m.tables) for m in mishaps] == [
        (outside, None),
        (inside, None),
    ]


def test_an_unannounced_rollback_is_a_fault_only_once_rows_have_left():
    log = MadeUpLog()
    log.begin()
    for value in range(10):
        log.insert(value)
    log.statement(b"ROLLBACK")
    held = read(log.events, per_buffer=2)
    assert not offsets(held) and not any(run.mishaps for run in held)
    assert read(log.events, room=20, per_buffer=2)[-1].mishaps[0].tables == [("d", "t")]


def test_a_transaction_that_a_crash_cut_short_is_left_out():
    log = MadeUpLog()
    log.begin()
    log.insert(1)
    log.add(4, (4).to_bytes(8, "little") + b"binlog.000002", flags=0x20, placed=False)
    runs = read(log.events + MadeUpLog().events, per_buffer=1)
    assert not offsets(runs) and runs[-1].end.file == "binlog.000002"


@on_sources("mysql", "mariadb")
def test_a_run_ends_at_each_statement(source):
    source.sql("CREATE TABLE t (id INT); SET time_zone = '+05:30'")
    if source.server.kind == "mariadb":
        source.sql("SET binlog_alter_two_phase = ON")
    [(before,)] = source.sql("SELECT unix_timestamp()")
    script = """INSERT INTO t VALUES (1); ALTER TABLE t ADD at TIMESTAMP DEFAULT '2024-01-01';
        INSERT INTO t (id) VALUES (2); CREATE TABLE u SELECT id FROM t"""
    altered, created, rest = [
        run for run in read(recorded(source, script)) if run.statements or len(run.row_events)
    ]
    [alter], [create] = altered.statements, created.statements
    assert alter.text.startswith(b"ALTER TABLE t") and alter.time_zone == "+05:30"
    assert before <= alter.time / 1e6 < before + 60
    assert altered.row_events[0, ORDINAL] < alter.ordinal < altered.end.ordinal
    assert [created.maps[0].name.table, len(created.row_events)] == ["t", 1]
    assert create.ordinal == created.end.ordinal == rest.row_events[0, ORDINAL]
