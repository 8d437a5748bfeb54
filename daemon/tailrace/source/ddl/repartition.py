"""ALTER TABLE's operations on partitions."""

from dataclasses import replace

from tailrace.model.alteration import Alteration
from tailrace.model.schema import Partition, TableSchema
from tailrace.source.ddl.context import Unclear
from tailrace.source.ddl.parser import Parser
from tailrace.source.ddl.partitioning import numbered, read_count, read_partitions, subdivided
from tailrace.source.ddl.removal import removal_of

_VERBS = (
    *("ADD", "DROP", "TRUNCATE", "COALESCE", "REORGANIZE", "EXCHANGE", "REPAIR"),
    *("ANALYZE", "CHECK", "OPTIMIZE", "REBUILD", "DISCARD", "IMPORT"),
)
OPERATIONS = tuple(f"{verb} PARTITION" for verb in _VERBS)


def repartition(parser: Parser, table: TableSchema) -> Alteration:
    """Reads one of OPERATIONS, which ends its statement."""
    verb = parser.expect(*OPERATIONS).split()[0]
    partitioning = table.partitioning
    if partitioning is None or not partitioning.partitions:
        raise Unclear("its partitions were not known")
    old = partitioning.partitions
    optional = parser.take("IF EXISTS", "IF NOT EXISTS")
    parser.take("NO_WRITE_TO_BINLOG", "LOCAL")
    known = {partition.name.lower() for partition in old}

    def read_names() -> set[str]:
        names = known if parser.take("ALL") else set(map(str.lower, parser.series(parser.name)))
        return names & known if optional else names

    def outcome(partitions: tuple[Partition, ...], emptied: set[str] | None = None) -> Alteration:
        parser.expect_end()
        partitions = subdivided(partitions, len(old[0].subpartitions))
        after = replace(table, partitioning=replace(partitioning, partitions=partitions))
        alteration = Alteration.keeping_rows(table, after)
        if not emptied or emptied == known:
            return replace(alteration, truncated=bool(emptied))
        try:
            return replace(alteration, removed=removal_of(table, emptied, parser.session))
        except Unclear as unclear:
            return replace(alteration, unclear=str(unclear))

    match verb:
        case "ADD" if parser.take("PARTITIONS"):
            return outcome(old + numbered(len(old), read_count(parser)))
        case "ADD":
            return outcome(
                old + tuple(p for p in read_partitions(parser) if p.name.lower() not in known)
            )
        case "DROP":
            names = read_names()
            return outcome(tuple(p for p in old if p.name.lower() not in names), names)
        case "TRUNCATE":
            return outcome(old, read_names())
        case "COALESCE":
            return outcome(old[: max(len(old) - parser.integer(), 1)])
        case "REORGANIZE" if parser:
            names = read_names()
            parser.expect("INTO")
            new = read_partitions(parser)
            places = [place for place, p in enumerate(old) if p.name.lower() in names]
            if len(places) < len(names) or not places:
                raise Unclear("it names partitions that were not known")
            rest = tuple(p for p in old[places[0] :] if p.name.lower() not in names)
            alteration = outcome(old[: places[0]] + new + rest)
            members = {member for partition in new for member in partition.values}
            is_covered = all(members.issuperset(old[place].values) for place in places)
            if partitioning.method.startswith("LIST") and not is_covered:
                return replace(alteration, unclear="rows of values no longer listed are lost")
            return alteration
    parser.until()
    if verb in ("EXCHANGE", "REPAIR", "DISCARD", "IMPORT"):
        return replace(outcome(old), unclear=f"{verb} PARTITION changes rows without logging them")
    return outcome(old)
