"""Rules as DMS spells them, and mapped tables as a client of the target sees them."""

import re
from datetime import datetime

from tests.support.lake import FilesTarget, connect_duckdb, files_in_order
from tests.support.task import table_mappings, table_settings

RANGES = """PARTITION BY RANGE (id) (PARTITION a VALUES LESS THAN (10),
    PARTITION b VALUES LESS THAN (20), PARTITION c VALUES LESS THAN MAXVALUE)"""


def rule(action, table="%", column=None, on="column", schema="%", of_type=None, **keys):
    locator = {"schema-name": schema, "table-name": table, "column-name": column}
    return {
        "rule-type": "transformation",
        "rule-action": action,
        "rule-target": on,
        "object-locator": locator | {"data-type": of_type},
    } | {key.replace("_", "-"): value for key, value in keys.items()}


def data_type(text):
    """ "numeric(8,2)", "string(5)" or "datetime(3)"."""
    name, *sizes = re.findall(r"\w+", text)
    keys = ("precision", "scale") if name in ("numeric", "datetime", "time") else ("length",)
    return {"type": name} | dict(zip(keys, sizes, strict=False))


def retype(table, column, wanted, **keys):
    return rule("change-data-type", table, column, data_type=data_type(wanted), **keys)


def add(table, name, expression, wanted="string(80)"):
    return rule("add-column", table, value=name, expression=expression, data_type=data_type(wanted))


def define_key(schema, table, *columns):
    definition = {"name": "pk", "columns": columns}
    return rule("define-primary-key", table, on="table", schema=schema, primary_key_def=definition)


def where(column, *conditions):
    """A filter. Each condition is an operator and its values."""

    def spelt(operator, *values):
        keys = ("value",) if len(values) == 1 else ("start-value", "end-value")
        return {"filter-operator": operator} | dict(zip(keys, values, strict=False))

    listed = [spelt(*condition) for condition in conditions]
    return {"filter-type": "source", "column-name": column, "filter-conditions": listed}


def filtered(source, table, *filters):
    return table_mappings(source.name, table)["rules"][0] | {"rule-id": None, "filters": filters}


def listing(source, table, *partitions):
    load = {"type": "partitions-list", "partitions": partitions}
    return table_settings(source.name, table, {"parallel-load": load})


def mapped(source, *rules):
    """The selection is rule 1, so these are numbered from 2."""
    return table_mappings(source.name, rules=rules)


def read(target, table, key=("id",), schema=None):
    """The rows as dicts, in order of `key`. Files are folded by it, or by whole row if empty."""
    schema = schema or target.source.name
    if isinstance(target, FilesTarget):
        rows = _fold(_records(target, f"{schema}/{table}"), key)
    else:
        quote = '"' if target.kind == "postgres" else "`"
        connect = target.connect if target.kind == "postgres" else target.server.connect
        with connect() as connection, connection.cursor() as cursor:
            cursor.execute(f"SELECT * FROM {quote}{schema}{quote}.{quote}{table}{quote}")
            names = [column[0] for column in cursor.description]
            rows = [dict(zip(names, map(_plain, row), strict=True)) for row in cursor.fetchall()]
    return sorted(rows, key=lambda row: [str(row[name]) for name in key or row])


def ids(target, table):
    return sorted(row["id"] for row in read(target, table))


def _plain(value):
    if value in (b"\0", b"\1"):  # MySQL's BIT(1).
        return value == b"\1"
    return value.replace(tzinfo=None) if isinstance(value, datetime) else value


def _records(target, prefix):
    with target.fetch(prefix) as folder, connect_duckdb() as duck:
        for path in files_in_order(folder):
            for row in duck.read_parquet(str(path)).to_arrow_table().to_pylist():
                yield {name: _plain(value) for name, value in row.items()}


def _fold(records, key):
    rows = []
    for record in records:
        op = record.pop("Op", "I")
        same = [row for row in rows if all(row[name] == record[name] for name in key or row)]
        assert same if op != "I" else not (key and same), f"{op} of {record} among {rows}"
        if op != "I":
            rows.remove(same[0])
        if op != "D":
            rows.append(record)
    return rows


def low_and_high_shares(source, make_task):
    """Two tasks that share the table t: one has the ids up to 10, and the other the rest."""
    for name, condition in ("low", ("ste", 10)), ("high", ("gte", 11)):
        rule = filtered(source, "t", where("id", condition)) | {"rule-id": "1"}
        yield make_task(ReplicationTaskIdentifier=name, TableMappings={"rules": [rule]})
