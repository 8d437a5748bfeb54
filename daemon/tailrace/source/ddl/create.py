"""Reads CREATE TABLE, as users write it and as SHOW CREATE TABLE prints it."""

from dataclasses import dataclass, replace

from tailrace.model.schema import Partitioning, TableName, TableSchema
from tailrace.source.ddl.assembly import assemble, with_timestamp_magic
from tailrace.source.ddl.columns import ColumnDefinition, read_column
from tailrace.source.ddl.constraints import Constraint, at_constraint, read_constraint
from tailrace.source.ddl.context import Mode, Server, Session, Unclear
from tailrace.source.ddl.parser import Parser
from tailrace.source.ddl.partitioning import read_partitioning

_HARMLESS_OPTIONS = (
    *("AUTO_INCREMENT", "AUTOEXTEND_SIZE", "AVG_ROW_LENGTH", "CHECKSUM", "TABLE_CHECKSUM"),
    *("COMPRESSION", "DATA DIRECTORY", "INDEX DIRECTORY", "DELAY_KEY_WRITE", "ENCRYPTION"),
    *("ENGINE_ATTRIBUTE", "SECONDARY_ENGINE_ATTRIBUTE", "SECONDARY_ENGINE", "INSERT_METHOD"),
    *("KEY_BLOCK_SIZE", "MAX_ROWS", "MIN_ROWS", "PACK_KEYS", "PASSWORD", "ROW_FORMAT"),
    *("STATS_AUTO_RECALC", "STATS_PERSISTENT", "STATS_SAMPLE_PAGES", "TABLESPACE", "STORAGE"),
    *("PAGE_CHECKSUM", "PAGE_COMPRESSED", "PAGE_COMPRESSION_LEVEL", "TRANSACTIONAL"),
    *("ENCRYPTED", "ENCRYPTION_KEY_ID", "CONNECTION"),
)
_CHARSET = ("CHARACTER SET", "CHAR SET", "CHARSET")
_ENGINE_SYNONYMS = {"heap": "memory", "innobase": "innodb", "merge": "mrg_myisam"}


@dataclass
class Options:
    engine: str = ""
    charset: str = ""
    collation: str = ""
    comment: str | None = None
    versioned: bool = False

    def read(self, parser: Parser) -> bool:
        """Reads one option of a table or database, if one comes next."""
        if parser.take(*_CHARSET, *(f"DEFAULT {phrase}" for phrase in _CHARSET)):
            self.charset = parser.setting().lower()
        elif parser.take("COLLATE", "DEFAULT COLLATE"):
            self.collation = parser.setting()
        elif parser.take("ENGINE", "STORAGE ENGINE"):
            engine = parser.setting().lower()
            self.engine = _ENGINE_SYNONYMS.get(engine, engine)
        elif parser.take("COMMENT"):
            self.comment = parser.setting()
        elif parser.take("WITH SYSTEM VERSIONING"):
            self.versioned = True
        elif parser.take(*_HARMLESS_OPTIONS, "DEFAULT ENCRYPTION"):
            parser.setting()
        elif parser.token.kind == "quoted" and parser.token.text.upper() in _HARMLESS_OPTIONS:
            parser.advance()
            parser.setting()
        else:
            return False
        return True

    def encoding(self, server: Server, inherited: str, of_database: str) -> tuple[str, str]:
        """The arguments are collations, and are empty if unknown."""
        charset = self.charset
        if charset == "default":
            charset, inherited = of_database.partition("_")[0] * server.mariadb, of_database
        if not (charset or self.collation or inherited):
            raise Unclear("its database's character set is not known")
        return server.encoding(charset, self.collation, inherited)

    def apply(self, table: TableSchema, server: Server, of_database: str) -> TableSchema:
        charset, collation = self.encoding(server, table.collation or of_database, of_database)
        return replace(
            table,
            charset=charset,
            collation=collation,
            engine=self.engine or table.engine,
            comment=table.comment if self.comment is None else self.comment,
            system_versioned=table.system_versioned or self.versioned,
        )


def read_table(parser: Parser, name: TableName, database_collation: str) -> TableSchema:
    """From the list of columns on."""
    session = parser.session
    definitions: list[ColumnDefinition] = []
    constraints: list[Constraint] = []
    options = Options()

    def read_item() -> None:
        if at_constraint(parser):
            constraints.extend(read_constraint(parser, name.schema)[0])
        elif session.printed and parser.token.kind == "word":  # A column's name has quotes.
            parser.until(",", ")")
        else:
            definitions.append(definition := read_column(parser, name.schema))
            constraints.extend(definition.constraints)
            options.versioned |= definition.versioned

    parser.listed(read_item)
    partitioning = None
    while parser:
        if parser.take("PARTITION BY"):
            partitioning = _read_partitioning(parser)
        elif not (options.read(parser) or parser.take(",", ";", "START TRANSACTION")):
            parser.pass_unknown()
    table = TableSchema(name, (), engine=parser.server.engine, partitioning=partitioning)
    table = options.apply(table, parser.server, database_collation)
    is_certain = session.printed or session.has(Mode.NO_ENGINE_SUBSTITUTION)
    if not (is_certain or table.engine in ("innodb", "myisam", "memory", parser.server.engine)):
        raise Unclear(f"the source may have used another engine than {table.engine}")
    columns = [definition.column(session, table.collation) for definition in definitions]
    names = [column.name for column in columns]
    table = replace(table, columns=with_timestamp_magic(columns, names, session))
    return assemble(table, constraints, session)


def _read_partitioning(parser: Parser) -> Partitioning:
    try:
        return read_partitioning(parser)
    except Unclear:
        if not parser.session.printed:
            raise
        parser.until()
        return Partitioning("UNKNOWN", "", ())


def read_printed_table(definition: str, name: TableName, server: Server) -> TableSchema:
    """From SHOW CREATE TABLE, in UTC and an empty SQL mode. It has no cascades yet."""
    parser = Parser(definition, Session(server, name.schema, time_zone="UTC", printed=True))
    parser.until("(")
    # Some engines print no character set for a table that has no text.
    return read_table(parser, name, "binary")
