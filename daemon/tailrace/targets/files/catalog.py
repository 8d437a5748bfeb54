"""The files as tables of Athena, Glue and Redshift."""

import re
from dataclasses import dataclass

import pyarrow as pa

from tailrace.config.files_endpoint import CompressionType, DataFormat, FilesEndpoint
from tailrace.model.schema import Column, Kind, TableSchema
from tailrace.targets.files.layout import Layout
from tailrace.targets.files.shape import Shape

_HIVE = "org.apache.hadoop.hive"
# Neither engine has unsigned integers, so those take the next size where there is one.
_TYPES = {
    pa.bool_(): ("boolean", "BOOLEAN"),
    pa.int8(): ("tinyint", "SMALLINT"),
    pa.uint8(): ("smallint", "SMALLINT"),
    pa.int16(): ("smallint", "SMALLINT"),
    pa.uint16(): ("int", "INTEGER"),
    pa.int32(): ("int", "INTEGER"),
    pa.uint32(): ("bigint", "BIGINT"),
    pa.int64(): ("bigint", "BIGINT"),
    pa.uint64(): ("bigint", "BIGINT"),
    pa.float32(): ("float", "REAL"),
    pa.float64(): ("double", "DOUBLE PRECISION"),
    pa.date32(): ("date", "DATE"),
    pa.timestamp("ms", "UTC"): ("timestamp", "TIMESTAMP"),
    pa.timestamp("us", "UTC"): ("timestamp", "TIMESTAMP"),
    pa.large_string(): ("string", "VARCHAR(65535)"),
    pa.large_binary(): ("binary", "VARBYTE(1024000)"),
}


@dataclass(frozen=True)
class HiveTable:
    database: str
    name: str
    location: str
    columns: list[tuple[str, str]]
    serde: str
    serde_properties: dict[str, str]
    input_format: str
    output_format: str
    properties: dict[str, str]


def hive_table(shape: Shape, endpoint: FilesEndpoint, layout: Layout) -> HiveTable:
    database, name = (
        re.sub(r"[^a-z0-9_]", "_", part.lower()) for part in layout.renamed(shape.table.name)
    )
    properties = {"classification": endpoint.data_format.value}
    serde_properties = {}
    if endpoint.data_format is DataFormat.PARQUET:
        columns = [(field.name.lower(), _type_names(field.type)[0]) for field in shape.schema]
        serde = f"{_HIVE}.ql.io.parquet.serde.ParquetHiveSerDe"
        formats = [f"{_HIVE}.ql.io.parquet.MapredParquet{way}Format" for way in ("Input", "Output")]
    else:
        # The one SerDe that understands quotes has no NULL, so it can only be read as text.
        columns = [(field.name.lower(), "string") for field in shape.schema]
        formats = [
            "org.apache.hadoop.mapred.TextInputFormat",
            f"{_HIVE}.ql.io.HiveIgnoreKeyTextOutputFormat",
        ]
        if endpoint.rfc4180:
            serde = f"{_HIVE}.serde2.OpenCSVSerde"
            serde_properties = {"separatorChar": endpoint.csv_delimiter, "quoteChar": '"'}
        else:
            serde = f"{_HIVE}.serde2.lazy.LazySimpleSerDe"
            serde_properties = {
                "field.delim": endpoint.csv_delimiter,
                "serialization.null.format": endpoint.csv_null_value,
            }
        if endpoint.add_column_name:
            properties["skip.header.line.count"] = "1"
    location = layout.url(layout.prefix(shape.table.name))
    return HiveTable(
        database,
        name,
        location,
        columns,
        serde,
        serde_properties,
        formats[0],
        formats[1],
        properties,
    )


def widest_shape(table: TableSchema, endpoint: FilesEndpoint, *, streams: bool) -> Shape:
    """The shape with every column that a file in the table's folder can have."""
    return Shape(table, endpoint, changes=streams and not endpoint.preserve_transactions)


def athena_script(shapes: list[Shape], endpoint: FilesEndpoint, layout: Layout) -> str:
    def name(text: str) -> str:
        return "`" + text.replace("`", "``") + "`"

    def pairs(properties: dict[str, str]) -> str:
        return ", ".join(f"{_literal(k)} = {_literal(v)}" for k, v in properties.items())

    tables = [hive_table(shape, endpoint, layout) for shape in shapes]
    databases = dict.fromkeys(table.database for table in tables)
    statements = [f"CREATE DATABASE IF NOT EXISTS {name(database)};" for database in databases]
    for table in tables:
        columns = ",\n".join(f"  {name(column)} {kind}" for column, kind in table.columns)
        options = table.serde_properties
        statements.append(
            f"CREATE EXTERNAL TABLE IF NOT EXISTS {name(table.database)}.{name(table.name)} (\n"
            f"{columns}\n)\n"
            f"ROW FORMAT SERDE '{table.serde}'\n"
            + (f"WITH SERDEPROPERTIES ({pairs(options)})\n" if options else "")
            + f"STORED AS {'TEXTFILE' if options else 'PARQUET'}\n"
            f"LOCATION {_literal(table.location)}\n"
            f"TBLPROPERTIES ({pairs(table.properties)});"
        )
    return "\n\n".join(statements)


def redshift_script(
    shapes: list[Shape], endpoint: FilesEndpoint, layout: Layout, names: str = ""
) -> str:
    """Copies the files whose names begin with `names`."""

    def name(text: str) -> str:
        return '"' + text.replace('"', '""') + '"'

    options = "FORMAT AS PARQUET"
    if endpoint.data_format is DataFormat.CSV:
        wanted = {
            "FORMAT AS CSV": endpoint.rfc4180,
            f"DELIMITER {_literal(endpoint.csv_delimiter)}": True,
            f"NULL AS {_literal(endpoint.csv_null_value)} TIMEFORMAT 'auto'": True,
            "IGNOREHEADER 1": endpoint.add_column_name,
            "GZIP": endpoint.compression_type is CompressionType.GZIP,
        }
        options = " ".join(option for option, on in wanted.items() if on)
    schemas = dict.fromkeys(layout.renamed(shape.table.name).schema for shape in shapes)
    statements = [f"CREATE SCHEMA IF NOT EXISTS {name(schema)};" for schema in schemas]
    for shape in shapes:
        table = ".".join(map(name, layout.renamed(shape.table.name)))
        fields = shape.schema
        kinds = ["VARCHAR(26)"] * len(shape.added) + [
            _redshift_type(column, fields.field(index).type)
            for index, column in enumerate(shape.table.columns, len(shape.added))
        ]
        columns = ",\n".join(f"  {name(n)} {k}" for n, k in zip(fields.names, kinds, strict=True))
        statements.append(
            f"CREATE TABLE IF NOT EXISTS {table} (\n{columns}\n);\n"
            f"COPY {table} FROM {_literal(layout.url(layout.prefix(shape.table.name) + names))}\n"
            f"IAM_ROLE default {options};"
        )
    return "\n\n".join(statements)


def _type_names(kind: pa.DataType) -> tuple[str, str]:
    if pa.types.is_decimal(kind):
        decimal = f"decimal({kind.precision},{kind.scale})"
        return decimal, decimal.upper()
    return _TYPES[kind]


def _redshift_type(column: Column, kind: pa.DataType) -> str:
    if column.kind is Kind.TEXT and column.length:
        # Redshift counts bytes.
        return f"VARCHAR({min(4 * column.length, 65535)})"
    return _type_names(kind)[1]


def _literal(text: str) -> str:
    """Both engines take backslash escapes."""
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"
