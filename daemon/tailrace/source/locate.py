"""Turns the start and stop points that users write into positions."""

import re
from collections import defaultdict
from contextlib import aclosing
from datetime import datetime

from tailrace.config.task import Task
from tailrace.connect.mysql import MySql
from tailrace.connect.pool import Pool
from tailrace.model.errors import ActionNeeded, LogLost
from tailrace.model.position import Position
from tailrace.source import marks
from tailrace.source.dump import read_log

_PAGE = 20_000


async def locate(
    task: Task, pool: Pool[MySql], connection: MySql, where: str | datetime
) -> Position:
    if isinstance(where, datetime):
        return await _locate_time(task, pool, connection, where)
    if match := re.fullmatch(r"(.+\.\d+):(\d+)", where):
        head = await marks.head(connection)
        if match[1].rpartition(".")[0] != head.file.rpartition(".")[0] or int(match[2]) >> 40:
            raise ActionNeeded(
                f"{where} is not in the source's binlog", hint=f"it is now at {head}"
            )
        return Position.at(match[1], max(int(match[2]), 4))
    return await _locate_gtids(connection, where)


async def _locate_time(
    task: Task, pool: Pool[MySql], connection: MySql, moment: datetime
) -> Position:
    """Before the first transaction that committed at or after that moment."""
    micros = round(moment.timestamp() * 1e6)
    if micros > await marks.now(connection):
        raise ActionNeeded(f"the start time {moment} lies in the future", hint="give it in UTC")
    head, files = await marks.head(connection), await marks.log_files(connection)
    for start in reversed(files):
        limits = {"stop_ordinal": head.ordinal, "stop_time": micros - 1}
        async with aclosing(read_log(task, pool, start, **limits)) as log:
            async for run in log:
                position = run.end
                # Creation times are in whole seconds, so a tie might hide earlier commits.
                too_new = position.file == start.file and position.file_created >= micros // 10**6
                if too_new and start != files[0]:
                    break
                if (
                    position.file_created * 10**6 > micros
                    and too_new
                    and not start.file.endswith(".000001")
                ):
                    raise LogLost(
                        f"the source's oldest binlog, {start.file}, begins after {moment}"
                    )
            else:
                return position
    raise AssertionError("the oldest file always gives an answer")


class _GtidSet:
    def __init__(self, text: str = "") -> None:
        self._ranges: defaultdict[str, list[range]] = defaultdict(list)
        for member in filter(None, text.lower().split(",")):
            uuid, *parts = member.split(":")
            origin = uuid
            for part in parts:
                if part[0].isdigit():
                    first, _, last = part.partition("-")
                    self._ranges[origin].append(range(int(first), int(last or first) + 1))
                else:
                    origin = f"{uuid}:{part}"

    def __contains__(self, gtid: str) -> bool:
        origin, _, number = gtid.rpartition(":")
        return any(int(number) in numbers for numbers in self._ranges[origin])

    def add(self, gtid: str) -> None:
        origin, _, number = gtid.rpartition(":")
        ranges, first = self._ranges[origin], int(number)
        if ranges and ranges[-1].stop == first:
            first = ranges.pop().start
        ranges.append(range(first, int(number) + 1))

    def __str__(self) -> str:
        return ",".join(
            f"{o}:{r.start}-{r[-1]}" for o, ranges in self._ranges.items() for r in ranges
        )


async def _locate_gtids(connection: MySql, text: str) -> Position:
    """The point in the log that has exactly these transactions before it."""
    if await connection.value("SELECT @@gtid_mode") != "ON":
        raise ActionNeeded(
            "the source has GTIDs off", hint="give a position like binlog.000042:1234"
        )
    for position in reversed(await marks.log_files(connection)):
        rows = await connection.query("SHOW BINLOG EVENTS IN %s LIMIT 2", position.file)
        earlier = "".join(rows[1][5].split())
        if await connection.value("SELECT gtid_subset(%s, %s)", earlier, text):
            break
    else:
        raise LogLost("the source has purged transactions that the GTID set lacks")
    wanted, passed = _GtidSet(text), _GtidSet(earlier)
    position = await _pass_gtids(connection, position, wanted, passed)
    if rest := await connection.value("SELECT gtid_subtract(%s, %s)", text, str(passed)):
        raise ActionNeeded(
            f"the GTID set is not a point in the source's binlog:"
            f" {rest} doesn't come before {position}",
            hint="give a value that @@gtid_executed once had there, or a file and offset",
        )
    return position


async def _pass_gtids(
    connection: MySql, position: Position, wanted: _GtidSet, passed: _GtidSet
) -> Position:
    sql = "SHOW BINLOG EVENTS IN %s FROM %s LIMIT %s"
    while rows := await connection.query(sql, position.file, position.offset, _PAGE):
        for file, start, type, _, _, info in rows:
            if type.startswith("Gtid"):
                gtid = info.split("'")[1].lower()
                if gtid not in wanted:
                    return Position.at(file, start)
                passed.add(gtid)
        position = Position.at(position.file, rows[-1][4])
    return position
