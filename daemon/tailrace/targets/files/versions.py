"""A table's schema versions: the record of each, and which may share one folder."""

import json
from dataclasses import asdict
from itertools import zip_longest
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.config.files_endpoint import DataFormat, FilesEndpoint
from tailrace.model.alteration import Alteration, Origin
from tailrace.model.schema import DATE_KINDS, Column, Kind, TableSchema
from tailrace.targets.files.store import Staged
from tailrace.targets.files.values import file_type
from tailrace.targets.files.writer import Lake


async def stage_version(
    lake: Lake, staged: list[Staged], prefix: str, moment: str, record: dict[str, Any]
) -> None:
    file = await lake.store.begin(f"{lake.layout.own}schemas/{prefix}{moment}.json")
    file.folder = lake.layout.own
    staged.append(file)
    content = json.dumps({"since": moment} | record, ensure_ascii=False, indent=1)
    await lake.store.append(file, [f"{content}\n".encode()], last=True)


def described(table: TableSchema, origins: tuple[Origin, ...] = ()) -> dict[str, Any]:
    columns = []
    for column, origin in zip_longest(table.columns, origins):
        entry = {"name": column.name, "type": column.declared, "nullable": column.nullable}
        if origin:
            entry |= {"was": origin.column} if origin.column else {"fill": _fill(column, origin)}
        columns.append(entry)
    return {"columns": columns, "key": table.key}


def described_change(alteration: Alteration) -> dict[str, Any]:
    record = described(alteration.after, alteration.origins) if alteration.after else {}
    if removal := alteration.removed:
        where = [list(map(asdict, alternative)) for alternative in removal.alternatives]
        record["removed"] = {"partitions": removal.partitions, "where": where}
    return record


def _fill(column: Column, origin: Origin) -> str | None:
    is_zero_date = column.kind in DATE_KINDS and (origin.value or "").startswith("0000-00-00")
    return None if is_zero_date else origin.value


def misreading(alteration: Alteration, endpoint: FilesEndpoint, retired: list[str]) -> str:
    """Why folding the older files with the newer would give a wrong table, if it would.

    `retired` names the columns that older files hold and the table has lost, in lower case.
    """
    before, after = alteration.before, alteration.after
    assert before
    assert after
    if endpoint.preserve_transactions and alteration.renamed_to:
        return "the files under CdcPath hold its old name"
    if set(before.key) != set(after.key):
        return "its key changed"
    by_position = endpoint.data_format is DataFormat.CSV or endpoint.preserve_transactions
    kept = [origin.column for origin in alteration.origins[: len(before.columns)]]
    if by_position and kept != before.column_names:
        return "its columns changed places in CSV"
    taken = {*retired, *map(str.lower, before.column_names)}
    for column, origin in zip(after.columns, alteration.origins, strict=True):
        if not origin.column:
            if _fill(column, origin) is not None:
                return f"its older files lack the default of the new column {column.name}"
            if column.name.lower() in taken:
                return f"its older files hold another column named {column.name}"
        elif origin.column != column.name:
            return f"its older files call column {column.name} {origin.column}"
        elif not _reads_alike(before.column(origin.column), column, endpoint):
            return f"its older files hold column {column.name} in another form"
    return ""


def _reads_alike(old: Column, new: Column, endpoint: FilesEndpoint) -> bool:
    one, other = file_type(old, False), file_type(new, False)
    if pa.types.is_integer(one) and pa.types.is_integer(other):
        return bool(np.can_cast(str(one), str(other)))
    if pa.types.is_decimal(one) and pa.types.is_decimal(other):
        return new.scale >= old.scale and new.length - new.scale >= old.length - old.scale
    return bool(one == other) and _width(old, endpoint) == _width(new, endpoint)


def _width(column: Column, endpoint: FilesEndpoint) -> int:
    """What values are padded to, where the file's type doesn't tell."""
    if column.kind in (Kind.TIME, Kind.DECIMAL):
        return column.scale
    if column.kind is Kind.BIT:
        return (column.length + 7) // 8
    pads = endpoint.add_trailing_padding_character and column.data_type == "char"
    return column.length if pads else 0
