"""From a statement in the binlog to what it does to each table."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from tailrace.model.alteration import Alteration
from tailrace.model.errors import TableError
from tailrace.model.schema import IndexKind, TableName, TableSchema
from tailrace.source.ddl.alter import alter
from tailrace.source.ddl.cascades import cascades_of, changes_cascades
from tailrace.source.ddl.clauses import Clauses
from tailrace.source.ddl.constraints import read_index, read_index_type
from tailrace.source.ddl.context import Mode, Session, Unclear
from tailrace.source.ddl.create import Options, read_table
from tailrace.source.ddl.parser import Parser
from tailrace.source.ddl.renaming import copied, renamed, with_parent_columns, with_parent_name
from tailrace.source.ddl.repartition import repartition
from tailrace.source.statements import Effect, effect_of

_NOT_KNOWN = "its definition was not known"


@dataclass
class Outcome:
    effect: Effect  # For what isn't DDL: writes logged as statements, and unknown statements.
    # In order. They include the tables whose foreign keys or cascades change as a result.
    alterations: list[Alteration] = field(default_factory=list)
    # New default collations, or None for a database that is gone or whose default isn't known.
    databases: dict[str, str | None] = field(default_factory=dict)


def interpret(
    sql: str,
    session: Session,
    tables: Mapping[TableName, TableSchema],
    databases: Mapping[str, str],
) -> Outcome:
    """Takes a statement that succeeded. It changes no argument, and raises for no text.

    Names are folded as by `Server.fold`, and `databases` gives default collations. `tables`
    should hold the ancestors of tables with cascades. CREATE TABLE IF NOT EXISTS is taken to
    create any table that it lacks, and other DDL on such a table is unclear.
    """
    outcome = Outcome(effect_of(sql, session.database, session.sql_mode, session.server))
    if outcome.effect.is_definition:
        _Interpreter(outcome, session, dict(tables), databases).run()
    return outcome


class _Interpreter:
    def __init__(
        self,
        outcome: Outcome,
        session: Session,
        tables: dict[TableName, TableSchema],
        databases: Mapping[str, str],
    ) -> None:
        self._outcome, self._effect = outcome, outcome.effect
        self._session, self._server = session, session.server
        self._tables, self._databases = tables, databases
        self._parser = Parser(self._effect.body, session)
        self._names = [self._server.table_name(*name) for name in self._effect.tables]
        self._subject = self._server.table_name(*self._effect.subject or ("", ""))

    def run(self) -> None:
        match self._effect.what:
            case "CREATE DATABASE" | "ALTER DATABASE" | "DROP DATABASE":
                self._database()
            case "CREATE TABLE":
                self._create()
            case "ALTER TABLE" | "CREATE INDEX" | "DROP INDEX":
                self._alter()
            case "RENAME TABLE":
                for old, new in zip(self._names[::2], self._names[1::2], strict=False):
                    self._rename(old, new)
            case "DROP TABLE":
                for name in self._names:
                    self._emit(Alteration(name, self._tables.get(name), None))
            case "TRUNCATE TABLE":
                self._rows_change(self._names[0], truncated=True)
            case "REPAIR TABLE":
                for name in self._names:
                    if name not in self._tables or self._tables[name].engine != "innodb":
                        self._rows_change(name, "REPAIR TABLE may have removed rows")
        self._refresh_cascades()

    def _emit(self, alteration: Alteration) -> None:
        after = alteration.after and self._with_parents_spelling(alteration.after)
        alteration = replace(alteration, after=after)
        self._outcome.alterations.append(alteration)
        alteration.record(self._tables)
        names = {
            origin.column.lower(): column.name
            for origin, column in zip(
                alteration.origins, after.columns if after else (), strict=False
            )
            if origin.column not in ("", column.name)
        }
        if not (names or alteration.renamed_to):
            return
        old, new = alteration.table, alteration.renamed_to or alteration.table
        for child in [t for t in self._tables.values() if t.foreign_keys and t.name != new]:
            follower = with_parent_name(with_parent_columns(child, old, names), old, new)
            if follower != child:
                self._emit(Alteration.keeping_rows(child, follower))

    def _with_parents_spelling(self, table: TableSchema) -> TableSchema:
        keys = []
        for key in table.foreign_keys:
            parent = table if key.parent == table.name else self._tables.get(key.parent)
            spellings = {name.lower(): name for name in parent.column_names} if parent else {}
            given = key.parent_columns or (parent.key if parent else ())
            columns = tuple(spellings.get(name.lower(), name) for name in given)
            keys.append(replace(key, parent_columns=columns))
        return replace(table, foreign_keys=tuple(keys))

    def _lose(self, name: TableName, reason: str, renamed_to: TableName | None = None) -> None:
        before = self._tables.get(name)
        self._emit(Alteration(name, before, None, renamed_to=renamed_to, unclear=reason))

    def _rows_change(self, name: TableName, unclear: str = "", truncated: bool = False) -> None:
        if table := self._tables.get(name):
            same = Alteration.keeping_rows(table, table)
            self._emit(replace(same, unclear=unclear, truncated=truncated))
        else:
            self._lose(name, _NOT_KNOWN)

    def _rename(self, old: TableName, new: TableName) -> None:
        if table := self._tables.get(old):
            self._emit(Alteration.keeping_rows(table, renamed(table, new, self._server)))
        else:
            self._lose(old, _NOT_KNOWN, new)

    def _database(self) -> None:
        name, verb = self._subject.schema, self._effect.what.split()[0]
        if self._effect.schemas:
            for table in [table for table in self._tables.values() if table.name.schema == name]:
                self._emit(Alteration(table.name, table, None))
        elif "IF" in self._effect.modifiers and name in self._databases:
            return
        self._outcome.databases[name] = None
        if verb != "DROP":
            options, default = Options(), self._server.collation
            inherited = default if verb == "CREATE" else self._databases.get(name, "")
            with suppress(Unclear):
                while options.read(self._parser):
                    pass
                if self._parser.take("READ ONLY"):
                    self._parser.setting()
                self._parser.expect_end()
                _, collation = options.encoding(self._server, inherited, default)
                self._outcome.databases[name] = collation

    def _check_mode(self) -> None:
        if self._session.has(Mode.ORACLE | Mode.MAXDB):
            raise Unclear("its SQL mode gives types other meanings")

    def _create(self) -> None:
        name, parser = self._subject, self._parser
        if name in self._tables:
            if "IF" in self._effect.modifiers:
                return
            self._emit(Alteration(name, self._tables[name], None))
        try:
            self._check_mode()
            if parser.take("LIKE", "( LIKE"):
                if (model := self._tables.get(parser.table_name())) is None:
                    raise Unclear("it is made like a table whose definition was not known")
                parser.take(")")
                parser.expect_end()
                table = copied(model, name, self._server)
            else:
                table = read_table(parser, name, self._databases.get(name.schema, ""))
        except Unclear as unclear:
            self._lose(name, str(unclear))
        else:
            self._emit(Alteration.keeping_rows(None, table))

    def _alter(self) -> None:
        others = [name for name in self._names[1:] if name != self._subject]
        exchanges = any(token.keyword == "TABLE" for token in self._effect.body)
        try:
            alteration = self._read_alteration()
        except Unclear as unclear:
            renamed_to = others[-1] if others and not exchanges else None
            self._lose(self._subject, str(unclear), renamed_to)
            mark: Callable[[TableName, str], None] = self._lose
        else:
            if "IGNORE" in self._effect.modifiers:
                alteration = replace(alteration, unclear="ALTER IGNORE may remove or change rows")
            self._emit(alteration)
            mark = self._rows_change
        for name in others if exchanges else ():
            mark(name, f"its rows were exchanged with a partition of {self._subject}")

    def _read_alteration(self) -> Alteration:
        effect, parser = self._effect, self._parser
        if (table := self._tables.get(self._subject)) is None:
            raise Unclear(_NOT_KNOWN)
        self._check_mode()
        clauses, optional = Clauses(table), "IF" in effect.modifiers
        if effect.what == "DROP INDEX" or "REPLACE" in effect.modifiers:
            clauses.drop(table.indexes, effect.index, optional or "REPLACE" in effect.modifiers)
        if effect.what == "CREATE INDEX" and "VECTOR" in effect.modifiers:
            parser.until()
        elif effect.what == "CREATE INDEX":
            kind = next((k for k in IndexKind if k.name in effect.modifiers), IndexKind.PLAIN)
            clauses.add([read_index(parser, effect.index, kind, read_index_type(parser))], optional)
        clauses.read(parser)
        if not parser:
            return alter(clauses, self._session, self._databases.get(table.name.schema, ""))
        if clauses != Clauses(table):
            raise parser.unknown()
        return repartition(parser, table)

    def _refresh_cascades(self) -> None:
        alterations = self._outcome.alterations
        linked = [table for table in self._tables.values() if table.foreign_keys or table.cascades]
        for table in linked:
            if not any(changes_cascades(alteration, table) for alteration in alterations):
                continue
            try:
                cascades, unclear = cascades_of(table, self._tables.get), ""
            except TableError as error:
                cascades, unclear = table.cascades, error.message
            if cascades == table.cascades and not unclear:
                continue
            places = [i for i, alteration in enumerate(alterations) if alteration.after is table]
            if not places:
                places = [len(alterations)]
                alterations.append(Alteration.keeping_rows(table, table))
            last = alterations[places[-1]]
            after = replace(table, cascades=cascades)
            alterations[places[-1]] = replace(last, after=after, unclear=last.unclear or unclear)
