"""Reads indexes, foreign keys and checks. One that the statement doesn't name has the name ""."""

from tailrace.model.schema import Action, Check, ForeignKey, Index, IndexKind, IndexPart
from tailrace.source.ddl.parser import Parser
from tailrace.source.tokens import spell, string_sql

Constraint = Index | ForeignKey | Check

_NAMED_KINDS = ("PRIMARY", "UNIQUE", "FOREIGN", "CHECK")
_INDEX_KINDS = {
    "PRIMARY": IndexKind.PRIMARY,
    "UNIQUE": IndexKind.UNIQUE,
    "FULLTEXT": IndexKind.FULLTEXT,
    "SPATIAL": IndexKind.SPATIAL,
}
_ACTIONS = {"CASCADE": Action.CASCADE, "SET NULL": Action.SET_NULL}
_FOLLOWERS = ("ALGORITHM", "LOCK", "WAIT", "NOWAIT", "PARTITION", "REMOVE")
HASHED = "USING HASH"
HIDDEN = ("INVISIBLE", "IGNORED")


def at_constraint(parser: Parser) -> bool:
    starts = ("CONSTRAINT", "KEY", "INDEX", "FOREIGN", "CHECK", "VECTOR KEY", "VECTOR INDEX")
    return bool(parser.at(*starts, *_INDEX_KINDS, "PERIOD FOR"))


def read_constraint(parser: Parser, schema: str) -> tuple[list[Constraint], bool]:
    """Also returns whether it says IF NOT EXISTS. `schema` is the table's."""
    name, optional = "", False
    if parser.take("CONSTRAINT"):
        optional = bool(parser.take("IF NOT EXISTS"))
        name = "" if parser.at(*_NAMED_KINDS) else parser.name()
    if parser.take("PERIOD", "VECTOR"):  # MariaDB's, which no other server could rebuild.
        parser.until(",", ")")
        return [], optional
    if parser.at("CHECK"):
        return [read_check(parser, name)], optional
    is_foreign = parser.take("FOREIGN")
    kind = read_index_kind(parser)
    parser.take("KEY", "INDEX")
    optional |= bool(parser.take("IF NOT EXISTS"))
    index_name = "" if parser.at("(", "USING") else parser.name()
    if not is_foreign:
        return [read_index(parser, index_name or name, kind, read_index_type(parser))], optional
    columns = parser.listed(parser.name)
    names_key = parser.server.mariadb or parser.server.version < 80016
    key_name = name or (index_name if names_key else "")
    return read_reference(parser, schema, key_name, name or index_name, columns), optional


def read_index_kind(parser: Parser) -> IndexKind:
    return _INDEX_KINDS.get(parser.take(*_INDEX_KINDS), IndexKind.PLAIN)


def read_index_type(parser: Parser) -> str:
    return f"USING {parser.name().upper()}" if parser.take("USING", "TYPE") else ""


def read_index(parser: Parser, name: str, kind: IndexKind, using: str) -> Index:
    """From its list of parts on."""
    parts = parser.listed(lambda: _read_part(parser))
    plugin = comment = hidden = ""
    while not (parser.at_item_end or parser.at(*_FOLLOWERS)):
        if parser.at("USING", "TYPE"):
            using = read_index_type(parser)
        elif parser.take("WITH PARSER"):
            plugin = "WITH PARSER " + spell([parser.advance()._replace(kind="quoted")])
        elif parser.take("COMMENT"):
            text = parser.string()
            comment = f"COMMENT {string_sql(text)}" if text else ""
        elif word := parser.take(*HIDDEN, "VISIBLE", "NOT IGNORED"):
            hidden = word if word in HIDDEN else ""
        elif parser.take("KEY_BLOCK_SIZE", "ENGINE_ATTRIBUTE", "SECONDARY_ENGINE_ATTRIBUTE"):
            parser.setting()
        else:
            parser.pass_unknown()
    options = " ".join(filter(None, (using, plugin, comment, hidden)))
    return Index("PRIMARY" if kind is IndexKind.PRIMARY else name, kind, parts, options)


def _read_part(parser: Parser) -> IndexPart:
    column, prefix, expression = "", 0, ""
    if parser.at("("):
        expression = spell(parser.group())
    elif parser.peek().keyword == "WITHOUT":  # A period, WITHOUT OVERLAPS.
        expression = spell(parser.until(",", ")"))
    else:
        column = parser.name()
        prefix = parser.listed(parser.integer)[0] if parser.at("(") else 0
    descends = parser.server.version >= (100800 if parser.server.mariadb else 80000)
    return IndexPart(column, prefix, parser.take("ASC", "DESC") == "DESC" and descends, expression)


def read_reference(
    parser: Parser, schema: str, name: str, index_name: str, columns: tuple[str, ...]
) -> list[Constraint]:
    """A foreign key from REFERENCES on, and the index that it gets if it has none."""
    parser.expect("REFERENCES")
    parent = parser.table_name(schema)
    parent_columns = parser.listed(parser.name) if parser.at("(") else ()
    if parser.take("MATCH"):
        parser.advance()
    actions = {"ON DELETE": Action.NONE, "ON UPDATE": Action.NONE}
    while event := parser.take(*actions):
        action = parser.expect(*_ACTIONS, "RESTRICT", "NO ACTION", "SET DEFAULT")
        actions[event] = _ACTIONS.get(action, Action.NONE)
    key = ForeignKey(name, columns, parent, parent_columns, *actions.values())
    index = Index(index_name, IndexKind.PLAIN, tuple(map(IndexPart, columns)), implicit=True)
    return [key] if parser.session.printed else [key, index]


def read_check(parser: Parser, name: str) -> Check:
    parser.expect("CHECK")
    expression = spell(parser.group())
    return Check(name, expression, parser.take("ENFORCED", "NOT ENFORCED") != "NOT ENFORCED")
