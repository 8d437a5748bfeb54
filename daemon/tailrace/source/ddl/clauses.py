"""Reads ALTER TABLE's clauses. They act together, and name columns as they were before."""

from dataclasses import dataclass, field

from tailrace.model.schema import Check, Default, Index, Partitioning, TableName, TableSchema
from tailrace.source.ddl.columns import ColumnDefinition, read_column, read_default
from tailrace.source.ddl.constants import Literal
from tailrace.source.ddl.constraints import Constraint, at_constraint, read_constraint
from tailrace.source.ddl.context import Unclear
from tailrace.source.ddl.create import Options
from tailrace.source.ddl.parser import Parser
from tailrace.source.ddl.partitioning import read_partitioning
from tailrace.source.ddl.repartition import OPERATIONS

_HARMLESS = (
    *("FORCE", "ENABLE KEYS", "DISABLE KEYS", "WITH VALIDATION", "WITHOUT VALIDATION"),
    *("UPGRADE PARTITIONING", "SECONDARY_LOAD", "SECONDARY_UNLOAD"),
)
_VISIBILITIES = {"VISIBLE": "", "NOT IGNORED": "", "INVISIBLE": "INVISIBLE", "IGNORED": "IGNORED"}


@dataclass
class Placed:
    definition: ColumnDefinition
    old_name: str = ""  # Empty for a new column.
    after: str | None = None  # Empty for FIRST.


@dataclass
class Clauses:
    """Old names are in lower case."""

    table: TableSchema
    defined: list[Placed] = field(default_factory=list)
    dropped_columns: set[str] = field(default_factory=set)
    column_names: dict[str, str] = field(default_factory=dict)
    defaults: dict[str, Literal | Default | None] = field(default_factory=dict)
    invisible: dict[str, bool] = field(default_factory=dict)
    added: list[Constraint] = field(default_factory=list)
    dropped: list[Constraint] = field(default_factory=list)
    index_names: dict[str, str] = field(default_factory=dict)
    index_visibility: dict[str, str] = field(default_factory=dict)
    enforced: dict[str, bool] = field(default_factory=dict)
    options: Options = field(default_factory=Options)
    conversion: Options | None = None
    partitioning: Partitioning | None = None
    unpartitioned: bool = False
    new_name: TableName | None = None

    def read(self, parser: Parser) -> None:
        """Up to the end, or to an operation on partitions."""
        while parser and not parser.at(*OPERATIONS):
            if not (parser.take(",", ";", *_HARMLESS) or parser.pass_locking()):
                self._read_clause(parser)

    def _read_clause(self, parser: Parser) -> None:
        if parser.take("ADD"):
            self._read_add(parser)
        elif parser.take("DROP"):
            self._read_drop(parser)
        elif verb := parser.take("CHANGE", "MODIFY"):
            self._read_change(parser, verb)
        elif parser.take("ALTER"):
            self._read_alter(parser)
        elif parser.take("RENAME"):
            self._read_rename(parser)
        elif parser.take("CONVERT TO"):
            self.conversion = Options()
            while parser.at("CHARACTER", "CHAR", "CHARSET", "COLLATE"):
                if not self.conversion.read(parser):
                    raise parser.unknown()
        elif parser.take("ORDER BY"):
            parser.until("PARTITION", "REMOVE")
        elif parser.take("PARTITION BY"):
            self.partitioning = read_partitioning(parser)
        elif parser.take("REMOVE PARTITIONING"):
            self.unpartitioned = True
        elif not self.options.read(parser):
            raise parser.unknown()

    def _has_column(self, name: str) -> bool:
        return any(column.name.lower() == name.lower() for column in self.table.columns)

    def _old_column(self, parser: Parser, *, consume: bool = True) -> str:
        """Empty if IF EXISTS finds none."""
        parser.take("COLUMN")
        optional = parser.take("IF EXISTS")
        name = parser.name() if consume else parser.token.text
        if self._has_column(name):
            return name.lower()
        if optional:
            return ""
        raise Unclear("it names a column that was not known")

    def _read_add(self, parser: Parser) -> None:
        if parser.take("SYSTEM VERSIONING"):
            self.options.versioned = True
            return
        parser.take("COLUMN")
        optional = bool(parser.take("IF NOT EXISTS"))

        def read_item() -> None:
            if at_constraint(parser):
                self.add(*read_constraint(parser, self.table.name.schema))
                return
            placed = self._read_placed(parser, "")
            name = placed.definition.name.lower()
            is_repeat = any(other.definition.name.lower() == name for other in self.defined)
            constraints = placed.definition.constraints
            if optional and (is_repeat or self._has_column(name)):
                constraints = [item for item in constraints if not isinstance(item, Check)]
            else:
                self.defined.append(placed)
            self.add(constraints, optional)

        if parser.at("("):
            parser.listed(read_item)
        else:
            read_item()

    def add(self, constraints: list[Constraint], optional: bool) -> None:
        if optional and constraints:
            first = constraints[0]
            name = first.name or (first.parts[0].column if isinstance(first, Index) else "")
            for other in (*self._constraints(), *self.added):
                is_same = type(other) is type(first) and other.name.lower() == name.lower()
                if is_same and name and other not in self.dropped:
                    return
        self.added += constraints

    def _read_placed(self, parser: Parser, old_name: str) -> Placed:
        placed = Placed(read_column(parser, self.table.name.schema), old_name)
        if word := parser.take("FIRST", "AFTER"):
            placed.after = parser.name() if word == "AFTER" else ""
        return placed

    def _read_change(self, parser: Parser, verb: str) -> None:
        old_name = self._old_column(parser, consume=verb == "CHANGE")
        placed = self._read_placed(parser, old_name)
        if old_name:
            self.defined.append(placed)
            self.added += placed.definition.constraints

    def _constraints(self) -> tuple[Constraint, ...]:
        return (*self.table.checks, *self.table.foreign_keys, *self.table.indexes)

    def _read_drop(self, parser: Parser) -> None:
        table = self.table
        kinds: dict[str, tuple[Constraint, ...]] = {
            "INDEX": table.indexes,
            "KEY": table.indexes,
            "FOREIGN KEY": table.foreign_keys,
            "CHECK": table.checks,
            "CONSTRAINT": self._constraints(),
        }
        if parser.take("PRIMARY KEY"):
            self.drop(table.indexes, "PRIMARY", optional=False)
        elif kind := parser.take(*kinds):
            optional = bool(parser.take("IF EXISTS"))
            self.drop(kinds[kind], parser.name(), optional)
        elif parser.at("SYSTEM VERSIONING", "PERIOD FOR"):
            raise parser.unknown()
        else:
            self.dropped_columns.add(self._old_column(parser))
            parser.take("RESTRICT", "CASCADE")

    def drop(self, among: tuple[Constraint, ...], name: str, optional: bool) -> None:
        found = [item for item in among if item.name.lower() == name.lower()]
        if not (found or optional):
            raise Unclear(f"it drops {name}, which was not known")
        self.dropped += found[:1]

    def _read_alter(self, parser: Parser) -> None:
        if parser.take("INDEX", "KEY"):
            parser.take("IF EXISTS")
            name = parser.name().lower()
            self.index_visibility[name] = _VISIBILITIES[parser.expect(*_VISIBILITIES)]
        elif parser.take("CHECK", "CONSTRAINT"):
            name = parser.name().lower()
            self.enforced[name] = parser.expect("ENFORCED", "NOT ENFORCED") == "ENFORCED"
        else:
            name = self._old_column(parser)
            action = parser.expect("SET DEFAULT", "DROP DEFAULT", "SET VISIBLE", "SET INVISIBLE")
            if action.endswith("DEFAULT"):
                self.defaults[name] = read_default(parser) if action == "SET DEFAULT" else None
            else:
                self.invisible[name] = action == "SET INVISIBLE"

    def _read_rename(self, parser: Parser) -> None:
        if parser.at("COLUMN"):
            name = self._old_column(parser)
            parser.expect("TO")
            self.column_names[name] = parser.name()
        elif parser.take("INDEX", "KEY"):
            parser.take("IF EXISTS")
            name = parser.name().lower()
            parser.expect("TO")
            self.index_names[name] = parser.name()
        else:
            parser.take("TO", "AS", "=")
            self.new_name = parser.table_name()
