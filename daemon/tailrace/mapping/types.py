"""DMS's types, as columns."""

from dataclasses import replace
from typing import Any

from tailrace.config.transformations import DataType, DmsType
from tailrace.model.schema import Column, Kind

_INTEGERS = {1: "tinyint", 2: "smallint", 4: "int", 8: "bigint"}
# The most that MySQL's VARCHAR, in utf8mb4, and VARBINARY hold.
_LONGEST_VARCHAR, _LONGEST_VARBINARY = 16383, 65532
_BY_KIND = {
    Kind.FLOAT: DmsType.REAL4,
    Kind.DOUBLE: DmsType.REAL8,
    Kind.DECIMAL: DmsType.NUMERIC,
    Kind.YEAR: DmsType.INT2,
    Kind.DATE: DmsType.DATE,
    Kind.DATETIME: DmsType.DATETIME,
    Kind.TIMESTAMP: DmsType.DATETIME,
    Kind.TIME: DmsType.STRING,
    Kind.JSON: DmsType.CLOB,
    Kind.GEOMETRY: DmsType.BLOB,
}


def dms_type(column: Column) -> DmsType:
    is_large = column.data_type.startswith(("medium", "long"))
    match column.kind:
        case Kind.INTEGER:
            size = 4 if column.length == 3 else column.length
            return DmsType(f"{'u' * column.unsigned}int{size}")
        case Kind.BIT:
            return DmsType.BOOLEAN if column.length == 1 else DmsType.BYTES
        case Kind.BINARY:
            return DmsType.BLOB if is_large else DmsType.BYTES
        case Kind.TEXT if is_large:
            return DmsType.NCLOB
    return _BY_KIND.get(column.kind, DmsType.WSTRING)


def is_lob(column: Column) -> bool:
    return dms_type(column) in (DmsType.BLOB, DmsType.CLOB, DmsType.NCLOB)


def plain(column: Column) -> Column:
    """The column's type, without whatever gives it values."""
    return replace(
        column,
        generated=False,
        expression="",
        virtual=False,
        default=None,
        on_update="",
        auto_increment=False,
    )


def as_text_column(column: Column, length: int) -> Column:
    """With a collation under which different texts never collide in a key."""
    fits = 0 < length <= _LONGEST_VARCHAR
    return _like(
        column,
        Kind.TEXT,
        f"varchar({length})" if fits else "longtext",
        length=length or 2**32 - 1,
        charset="utf8mb4",
        collation="utf8mb4_bin",
    )


def retyped(column: Column, wanted: DataType) -> Column:
    kind, length = wanted.type, wanted.length
    match kind:
        case DmsType.STRING | DmsType.WSTRING:
            return as_text_column(column, length)
        case DmsType.CLOB | DmsType.NCLOB:
            return as_text_column(column, 0)
        case DmsType.BYTES | DmsType.BLOB:
            length = length if kind is DmsType.BYTES else 0
            declared = f"varbinary({length})" if 0 < length <= _LONGEST_VARBINARY else "longblob"
            return _like(column, Kind.BINARY, declared, length=length or 2**32 - 1)
        case DmsType.BOOLEAN:
            return _like(column, Kind.BIT, "bit(1)", length=1)
        case DmsType.DATE:
            return _like(column, Kind.DATE, "date")
        case DmsType.TIME | DmsType.DATETIME:
            given = [digits for digits in (wanted.precision, wanted.scale) if digits is not None]
            scale = min(max(given, default=6 if kind is DmsType.DATETIME else 0), 6)
            declared = f"{kind}({scale})" if scale else kind.value
            return _like(column, Kind(kind.value), declared, scale=scale)
        case DmsType.NUMERIC:
            length, scale = wanted.precision or 0, wanted.scale or 0
            declared = f"decimal({length},{scale})"
            return _like(column, Kind.DECIMAL, declared, length=length, scale=scale)
        case DmsType.REAL4:
            return _like(column, Kind.FLOAT, "float")
        case DmsType.REAL8:
            return _like(column, Kind.DOUBLE, "double")
    size, unsigned = int(kind[-1]), kind.startswith("u")
    declared = _INTEGERS[size] + " unsigned" * unsigned
    return _like(column, Kind.INTEGER, declared, length=size, unsigned=unsigned)


def _like(column: Column, kind: Kind, declared: str, **details: Any) -> Column:
    bare = declared.partition("(")[0].removesuffix(" unsigned")
    return Column(
        column.name, kind, bare, declared, column.nullable, comment=column.comment, **details
    )


TEXT = as_text_column(Column("", Kind.TEXT, "", ""), 0)
MOMENT = _like(TEXT, Kind.DATETIME, "datetime(6)", scale=6)
