"""Registers tables in the Glue Data Catalog."""

from contextlib import suppress
from typing import Any

from tailrace.connect import aws
from tailrace.model.errors import TableError, TransientError
from tailrace.model.schema import TableName
from tailrace.targets.files.catalog import HiveTable

# What an update keeps of a table that is already there.
_USERS_FIELDS = ("Description", "Owner", "Retention", "PartitionKeys")


async def find_table(glue: Any, name: TableName, table: HiveTable) -> dict[str, Any] | None:
    """Glue's entry for these files. An entry of that name for other files is an error."""
    with aws.explained(f"read the Glue table {table.database}.{table.name}"):
        try:
            reply = await glue.get_table(DatabaseName=table.database, Name=table.name)
        except glue.exceptions.EntityNotFoundException:
            return None
    found: dict[str, Any] = reply["Table"]
    location = found.get("StorageDescriptor", {}).get("Location", "")
    if location.rstrip("/") != table.location.rstrip("/"):
        raise TableError(
            name,
            f"the Glue table {table.database}.{table.name} is for {location or 'other data'}, "
            f"not for {table.location}",
            hint="delete it, or set TargetSchema to use another database",
        )
    return found


async def register(glue: Any, name: TableName, table: HiveTable) -> None:
    found = await find_table(glue, name, table)
    old = found or {}
    definition = {
        **{field: old[field] for field in _USERS_FIELDS if field in old},
        "Name": table.name,
        "TableType": "EXTERNAL_TABLE",
        "Parameters": {**old.get("Parameters", {}), "EXTERNAL": "TRUE", **table.properties},
        "StorageDescriptor": {
            "Columns": [{"Name": column, "Type": kind} for column, kind in table.columns],
            "Location": table.location,
            "InputFormat": table.input_format,
            "OutputFormat": table.output_format,
            "SerdeInfo": {
                "SerializationLibrary": table.serde,
                "Parameters": table.serde_properties,
            },
        },
    }
    errors = glue.exceptions
    with aws.explained(f"register the Glue table {table.database}.{table.name}"):
        with suppress(errors.AlreadyExistsException):
            if not found:
                await glue.create_database(DatabaseInput={"Name": table.database})
        try:
            write = glue.update_table if found else glue.create_table
            await write(DatabaseName=table.database, TableInput=definition)
        except (errors.AlreadyExistsException, errors.ConcurrentModificationException) as error:
            raise TransientError(f"{table.database}.{table.name} changed in Glue") from error
