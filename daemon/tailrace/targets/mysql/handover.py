"""What MySQL and MariaDB need at cutover: counters and foreign keys."""

from collections.abc import Callable

from tailrace.connect.mysql import quote
from tailrace.model.progress import Claim
from tailrace.model.schema import TableName
from tailrace.targets.handover import Handover, Job, Link
from tailrace.targets.mysql.ddl import Dialect
from tailrace.targets.mysql.journal import definition
from tailrace.targets.mysql.keyless import ROW_INDEX
from tailrace.targets.mysql.layout import table_condition
from tailrace.targets.mysql.preflight import check_created
from tailrace.targets.mysql.session import Session, literal

_COUNTER = "SELECT auto_increment FROM information_schema.tables WHERE {}"
_STAGING_TABLES = """SELECT table_name FROM information_schema.tables
    WHERE table_schema = {} AND locate({}, table_name) = 1"""


async def plan(
    session: Session,
    dialect: Dialect,
    place: Callable[[TableName], tuple[str, str]],
    handover: Handover,
    staging: tuple[str, str],
) -> None:
    """`staging` is the schema of staging tables, and how their names begin."""

    def destination(table: TableName) -> str:
        return quote(*place(table))

    jobs = handover.jobs
    for name, table in handover.tables.items():
        alter = f"ALTER TABLE {destination(name)}"
        for column in (column for column in table.schema.columns if column.auto_increment):
            counter = handover.counters.get(name, 1)
            if own := await session.value(_COUNTER.format(table_condition(*place(name)))):
                # The server raises it past the highest value in any case.
                counter = max(counter, int(own))
                sql = f"{alter} AUTO_INCREMENT = {counter}"
                jobs.append(Job(name, f"number {column.name} from {counter}", sql))
            else:
                handover.note(name, f"{column.name}, next at {counter}, is not AUTO_INCREMENT")
        if table.claim is not Claim.TABLE:
            continue
        handover.notes += [finding.message for finding in check_created(dialect, table.schema)]
        if not (table.schema.key or name in handover.shared) and (
            f"KEY {quote(ROW_INDEX)}" in await definition(session, destination(name))
        ):
            what = "drop the index that only replication needed"
            jobs.append(Job(name, what, f"{alter} DROP KEY {ROW_INDEX}"))
    for child, key in handover.foreign_keys():
        link, constraint = Link.of(child, key, destination, quote), quote(key.name)
        is_there = f"CONSTRAINT {constraint} FOREIGN" in await definition(session, link.child)
        # With foreign key checks off this takes a moment, and the probe locks nobody out.
        add = f"ALTER TABLE {link.child} ADD CONSTRAINT {constraint} {link.definition}"
        drop = f"ALTER TABLE {link.child} DROP FOREIGN KEY {constraint}"
        jobs += [
            Job(child, f"add foreign key {key.name}", add * (not is_there), drop * is_there),
            Job(child, f"check foreign key {key.name}", probe=link.orphans, caveat=link.caveat),
        ]
    for (left,) in await session.rows(_STAGING_TABLES.format(*map(literal, staging))):
        sql = f"DROP TABLE IF EXISTS {quote(staging[0], left)}"
        jobs.append(Job(TableName(staging[0], left), "drop this abandoned reload", sql))
