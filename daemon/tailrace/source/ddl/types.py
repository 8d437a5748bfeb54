"""Column types: from any spelling to the one that the server reports."""

from dataclasses import dataclass, replace

from tailrace.model.schema import Column, Kind
from tailrace.source.ddl.context import Mode, Server, Unclear
from tailrace.source.ddl.parser import Parser
from tailrace.source.tokens import string_sql

# Bytes, and the display widths when signed and unsigned.
_INTEGERS = {
    "tinyint": (1, 4, 3),
    "smallint": (2, 6, 5),
    "mediumint": (3, 9, 8),
    "int": (4, 11, 10),
    "bigint": (8, 20, 20),
}
_LOB_SIZES = {"tiny": 2**8 - 1, "": 2**16 - 1, "medium": 2**24 - 1, "long": 2**32 - 1}
LOB_BYTES = {size + lob: most for size, most in _LOB_SIZES.items() for lob in ("text", "blob")}
# MariaDB's, which it stores as bytes and prints as text.
PRINTED_LENGTHS = {"uuid": 36, "inet4": 15, "inet6": 39}
_NARROWEST_CHARACTER = {"ucs2": 2, "utf16": 2, "utf16le": 2, "utf32": 4}
_TYPES = {
    Kind.INTEGER: " ".join(_INTEGERS),
    Kind.TEXT: "char varchar tinytext text mediumtext longtext uuid inet4 inet6",
    Kind.BINARY: "binary varbinary tinyblob blob mediumblob longblob vector",
    Kind.GEOMETRY: "geometry point linestring polygon multipoint multilinestring multipolygon"
    " geomcollection geometrycollection",
}
_KINDS = {name: kind for kind in Kind for name in _TYPES.get(kind, kind.value).split()}
# A phrase comes before any that it starts with.
_SPELLINGS = {
    "tinyint": "INT1,BOOL,BOOLEAN",
    "smallint": "INT2",
    "mediumint": "INT3,MIDDLEINT",
    "int": "INT4,INTEGER",
    "bigint": "INT8,SERIAL",
    "decimal": "DEC,NUMERIC,FIXED",
    "float": "FLOAT4",
    "double": "FLOAT8,DOUBLE PRECISION,REAL",
    "year": "SQL_TSI_YEAR",
    "varchar": "CHAR VARYING,CHARACTER VARYING,VARCHARACTER,NVARCHAR,NCHAR VARCHAR,NCHAR VARYING,"
    "NATIONAL VARCHAR,NATIONAL CHAR VARYING,NATIONAL CHARACTER VARYING",
    "char": "CHARACTER,NCHAR,NATIONAL CHAR,NATIONAL CHARACTER",
    "mediumblob": "LONG VARBINARY",
    "mediumtext": "LONG VARCHAR,LONG CHAR VARYING,LONG CHARACTER VARYING,LONG",
}
_SYNONYMS = {phrase: name for name, phrases in _SPELLINGS.items() for phrase in phrases.split(",")}


@dataclass
class Type:
    """As a statement spells it. Its character set may yet come from the table."""

    name: str
    sizes: tuple[int, ...] = ()
    labels: tuple[str, ...] = ()
    unsigned: bool = False
    zerofill: bool = False
    charset: str = ""
    collation: str = ""
    binary: bool = False  # Asks for the character set's binary collation.
    supported: bool = True


def read_type(parser: Parser) -> Type:
    phrase = parser.take(*_SYNONYMS)
    type = Type(_SYNONYMS[phrase] if phrase else parser.name().lower())
    if type.name == "mariadb_schema" and parser.take("."):
        type.name = parser.name().lower()
    type.supported = type.name in _KINDS
    if type.name in ("enum", "set"):
        # The server writes a label that isn't text in hexadecimal: x'ff'.
        labels = parser.listed(lambda: parser.until(",", ")"))
        type.supported = all([token.kind for token in label] == ["string"] for label in labels)
        type.labels = tuple(label[0].text for label in labels if label)
    elif parser.at("(") and type.supported:
        type.sizes = parser.listed(parser.integer)
    if not (type.supported or parser.session.printed):
        raise Unclear("it has a column type that is not supported")
    if phrase.startswith("BOOL"):
        type.sizes = (1,)
    elif phrase.startswith(("NATIONAL", "NCHAR", "NVARCHAR")):
        type.charset = "utf8mb3"
    elif phrase == "REAL" and parser.session.has(Mode.REAL_AS_FLOAT):
        type.name = "float"
    type.unsigned = phrase == "SERIAL"
    return type


def read_type_attribute(parser: Parser, type: Type) -> bool:
    if word := parser.take("UNSIGNED", "ZEROFILL", "SIGNED"):
        type.unsigned |= word != "SIGNED"
        type.zerofill |= word == "ZEROFILL"
    elif parser.take("CHARACTER SET", "CHAR SET", "CHARSET"):
        type.charset = parser.setting()
    elif parser.take("COLLATE"):
        type.collation = parser.setting()
    elif word := parser.take("ASCII", "UNICODE", "BYTE"):
        type.charset = {"ASCII": "latin1", "UNICODE": "ucs2", "BYTE": "binary"}[word]
    elif parser.take("BINARY"):
        type.binary = True
    else:
        return False
    return True


def column_of(name: str, type: Type, server: Server, table_collation: str) -> Column:
    """A column with nothing but its type. An unsupported one has no `data_type`."""
    if not type.supported:
        return Column(name, Kind.BINARY, "", type.name)
    kind = _KINDS[type.name]
    column = Column(name, kind, type.name, type.name)
    size = type.sizes[0] if type.sizes else None
    if type.name in PRINTED_LENGTHS:
        length = PRINTED_LENGTHS[type.name]
        return replace(column, length=length, charset="ascii", collation="ascii_general_ci")
    match kind:
        case Kind.INTEGER | Kind.DECIMAL | Kind.FLOAT | Kind.DOUBLE:
            return _number(column, type, server)
        case Kind.TEXT | Kind.ENUM | Kind.SET:
            charset, collation = server.encoding(type.charset, type.collation, table_collation)
            if type.binary and not type.collation and charset != "binary":
                charset, collation = server.encoding("", f"{charset}_bin", "")
            column = replace(column, charset=charset, collation=collation)
            if kind is Kind.TEXT:
                return string_column(column, size, server)
            return _labelled(column, type.labels)
        case Kind.BINARY if type.name == "vector":
            return replace(column, declared=f"vector({size or 2048})", length=4 * (size or 2048))
        case Kind.BINARY:
            return string_column(column, size, server)
        case Kind.JSON if server.mariadb:
            return column_of(name, Type("longtext", collation="utf8mb4_bin"), server, "")
        case Kind.BIT:
            return replace(column, declared=f"bit({size or 1})", length=size or 1)
        case Kind.YEAR if _shows_widths(server):
            return replace(column, declared=f"year({2 if size == 2 else 4})")
        case Kind.DATETIME | Kind.TIMESTAMP | Kind.TIME if size:
            if size > 6:
                raise Unclear(f"column {name} has too many digits")
            return replace(column, declared=f"{type.name}({size})", scale=size)
        case Kind.GEOMETRY if type.name.endswith("collection"):
            short = not server.mariadb and server.version >= 80011
            spelling = "geomcollection" if short else "geometrycollection"
            return replace(column, data_type=spelling, declared=spelling)
    return column


def _shows_widths(server: Server) -> bool:
    return server.mariadb or server.version < 80019


def _number(column: Column, type: Type, server: Server) -> Column:
    name, sizes = type.name, type.sizes
    if column.kind is Kind.INTEGER:
        length, scale = _INTEGERS[name][0], 0
        is_boolean = name == "tinyint" and sizes == (1,) and not type.unsigned
        sizes = sizes if any(sizes) else (_INTEGERS[name][1 + type.unsigned],)
        if not (_shows_widths(server) or type.zerofill or is_boolean):
            sizes = ()
    elif column.kind is Kind.DECIMAL:
        sizes = length, scale = (*sizes, 0)[:2] if any(sizes) else (10, 0)
    elif len(sizes) == 2:
        length, scale = sizes
    else:
        name = "double" if sizes and sizes[0] > 24 else name
        sizes, length, scale = (), 12 if name == "float" else 22, 0
    if length > 255 or scale > length:
        raise Unclear(f"column {column.name} has too many digits")
    declared = name + (f"({','.join(map(str, sizes))})" if sizes else "")
    declared += " unsigned" * type.unsigned + " zerofill" * type.zerofill
    return Column(
        column.name, _KINDS[name], name, declared, True, type.unsigned, length=length, scale=scale
    )


def string_column(column: Column, size: int | None, server: Server) -> Column:
    """Settles the type of a text or binary column, given how many characters it must hold."""
    name = column.data_type
    if column.charset == "binary":
        name = name.replace("char", "binary").replace("text", "blob")
        column = replace(column, kind=Kind.BINARY, charset="", collation="")
    needed = (size or 0) * character_width(column, server)
    if name not in LOB_BYTES and needed <= LOB_BYTES["text"]:
        size = 1 if size is None else size
        return replace(column, data_type=name, declared=f"{name}({size})", length=size)
    if size:
        prefix = next((prefix for prefix, most in _LOB_SIZES.items() if needed <= most), "long")
        name = prefix + ("text" if column.kind is Kind.TEXT else "blob")
    length = LOB_BYTES[name] // _NARROWEST_CHARACTER.get(column.charset, 1)
    return replace(column, data_type=name, declared=name, length=length)


def character_width(column: Column, server: Server) -> int:
    return server.charsets[server.charset(column.charset)].width if column.charset else 1


def _labelled(column: Column, labels: tuple[str, ...]) -> Column:
    if column.charset != "binary":
        labels = tuple(label.rstrip(" ") for label in labels)
    length = len(",".join(labels)) if column.kind is Kind.SET else max(map(len, labels))
    declared = f"{column.data_type}({','.join(map(string_sql, labels))})"
    return replace(column, declared=declared, length=length, labels=labels)
