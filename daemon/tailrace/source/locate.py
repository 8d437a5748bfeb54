"""Turns the start and stop points that users write into positions."""

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import aclosing, suppress
from datetime import datetime

from tailrace.config.task import Task
from tailrace.connect.mysql import MySql, Refused
from tailrace.connect.pool import Pool
from tailrace.model.errors import ActionNeeded, LogLost
from tailrace.model.position import Position
from tailrace.source import marks
from tailrace.source.dump import read_log
from tailrace.wire.event_walk import ORDINAL
from tailrace.wire.events import FIRST_EVENT

_EVENTS = "SHOW BINLOG EVENTS IN %s FROM %s LIMIT %s"
_PAGE = 20_000
_PURGED = "the source has purged transactions that the GTID set lacks"
_GIVE_AN_OFFSET = "give a position like binlog.000042:1234"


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
        position = Position.at(match[1], max(int(match[2]), FIRST_EVENT))
        return await _boundary(task, pool, connection, position) if position < head else position
    # Statements in the log may hold any bytes, and SHOW BINLOG EVENTS quotes them.
    lister = await pool.connect()
    try:
        await lister.query("SET character_set_results = binary")
        flavour = _locate_mariadb_gtids if connection.is_mariadb else _locate_gtids
        return await flavour(connection, lister, where)
    finally:
        lister.abort()


async def _boundary(
    task: Task, pool: Pool[MySql], connection: MySql, position: Position
) -> Position:
    """A position inside a transaction moves back to its start, unless only the commit is left."""
    sizes = {name: size for name, size, *_ in await connection.query("SHOW BINARY LOGS")}
    if sizes.get(position.file, position.offset) == position.offset:  # Purged, or at its end.
        return position
    events = []
    with suppress(Refused):
        events = await connection.query(_EVENTS, position.file, position.offset, 1)
    if not events or events[0][1] != position.offset:
        raise ActionNeeded(
            f"no event of the source's binlog begins at {position}",
            hint="take an offset from SHOW BINLOG EVENTS or mysqlbinlog",
        )
    if re.search("(?i)gtid|xid|format_desc|rotate|stop|checkpoint", events[0][2]):
        return position
    begins = start = Position.at(position.file, FIRST_EVENT)
    log = read_log(task, pool, start, verbatim=True, stop_ordinal=position.ordinal)
    async with aclosing(log):
        async for run in log:
            ordinals = [
                *run.row_events[-1:, ORDINAL].tolist(),
                *(s.ordinal for s in run.statements),
            ]
            ordinals += [run.end.ordinal] if run.end < position else []
            begins = start.moved_to(max([begins.ordinal, *ordinals]))
    return begins


async def _end_of_reading(
    task: Task, pool: Pool[MySql], start: Position, **limits: int
) -> Position:
    async with aclosing(read_log(task, pool, start, **limits)) as log:
        async for run in log:
            start = run.end
    return start


async def _locate_time(
    task: Task, pool: Pool[MySql], connection: MySql, moment: datetime
) -> Position:
    """Before the first transaction that committed at or after that moment."""
    micros = round(moment.timestamp() * 1e6)
    if micros > await marks.now(connection):
        raise ActionNeeded(f"the start time {moment} lies in the future", hint="give it in UTC")
    head, files = await marks.head(connection), await marks.log_files(connection)
    for file in reversed(files):
        header = await _end_of_reading(task, pool, file, stop_ordinal=file.ordinal)
        # Creation times are in whole seconds, so a tie might hide earlier commits.
        if header.file_created < micros // 10**6:
            break
    if header.file_created * 10**6 > micros and not file.file.endswith(".000001"):
        raise LogLost(f"the source's oldest binlog, {file.file}, begins after {moment}")
    return await _end_of_reading(task, pool, file, stop_ordinal=head.ordinal, stop_time=micros - 1)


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


async def _locate_gtids(connection: MySql, lister: MySql, text: str) -> Position:
    """The point in the log that has exactly these transactions before it."""
    if ":" not in text or await connection.value("SELECT @@gtid_mode") != "ON":
        raise ActionNeeded(f"the source logs no GTIDs like {text}", hint=_GIVE_AN_OFFSET)
    # These include transactions that a restored server never had in a log.
    purged = "".join((await connection.value("SELECT @@global.gtid_purged")).split())
    for start in reversed(await marks.log_files(connection)):
        rows = await connection.query(_EVENTS, start.file, FIRST_EVENT, 2)
        earlier = f"{''.join(rows[1][5].split())},{purged}".strip(",")
        if await connection.value("SELECT gtid_subset(%s, %s)", earlier, text):
            break
    else:
        raise LogLost(_PURGED)
    wanted, passed = _GtidSet(text), _GtidSet(earlier)

    def passes(info: str) -> bool:
        if (gtid := info.split("'")[1].lower()) in wanted:
            passed.add(gtid)
        return gtid in wanted

    position = await _first_other_gtid(lister, start, passes)
    if rest := await connection.value("SELECT gtid_subtract(%s, %s)", text, str(passed)):
        raise _not_a_point(f"{rest} doesn't come before {position}", "gtid_executed")
    return position


def _domains(text: str) -> dict[int, tuple[int, int]]:
    """MariaDB's GTIDs: for each domain, a sequence number and a server."""
    gtids = (map(int, found) for found in re.findall(r"(\d+)-(\d+)-(\d+)", text))
    return {domain: (number, server) for domain, server, number in gtids}


async def _locate_mariadb_gtids(connection: MySql, lister: MySql, text: str) -> Position:
    if ":" in text:
        raise ActionNeeded(f"MariaDB logs no GTIDs like {text}", hint=_GIVE_AN_OFFSET)
    wanted = _domains(text)

    def passes(gtids: str) -> bool:
        return all(gtid <= wanted.get(domain, (0, 0)) for domain, gtid in _domains(gtids).items())

    async def gtids_before(position: Position) -> str:
        sql = "SELECT binlog_gtid_pos(%s, %s)"
        return await connection.value(sql, position.file, position.offset) or ""

    for start in reversed(await marks.log_files(connection)):
        if passes(await gtids_before(start)):
            break
    else:
        raise LogLost(_PURGED)
    position = await _first_other_gtid(lister, start, passes)
    if _domains(found := await gtids_before(position)) != wanted:
        raise _not_a_point(f"the nearest is {found}, at {position}", "gtid_binlog_pos")
    return position


def _not_a_point(detail: str, variable: str) -> ActionNeeded:
    return ActionNeeded(
        f"the GTID set is not a point in the source's binlog: {detail}",
        hint=f"give a value that @@{variable} once had there, or a file and offset",
    )


async def _first_other_gtid(
    lister: MySql, position: Position, passes: Callable[[str], bool]
) -> Position:
    """Where the file's first GTID event that doesn't pass begins, or else the file's end."""
    while rows := await lister.query(_EVENTS, position.file, position.offset, _PAGE):
        for _, start, type, _, _, info in rows:
            if type in (b"Gtid", b"Gtid_tagged_log_event") and not passes(info.decode()):
                return Position.at(position.file, start)
        # An event's end has only 32 bits, and inside MariaDB's transactions it may be 0.
        _, start, _, _, end, _ = rows[-1]
        position = Position.at(position.file, start + ((end - start) & 0xFFFFFFFF if end else 0))
    return position
