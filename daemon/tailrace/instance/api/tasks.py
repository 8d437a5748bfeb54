"""Calls on replication tasks."""

import json
import time
from datetime import UTC
from typing import Any

from botocore.utils import parse_to_aware_datetime

from tailrace.config.document import Findings, fold
from tailrace.config.given import KEYS, ROLES
from tailrace.config.positions import parse_start, parse_stop
from tailrace.instance.api import resources
from tailrace.instance.api.endpoints import own_endpoint
from tailrace.instance.api.statistics import carried, described_task, table_statistics
from tailrace.instance.confinement import BOUNDS, json_object, literal
from tailrace.instance.faults import InvalidCombination, InvalidState, InvalidValue
from tailrace.instance.host import Host, endpoint_arns
from tailrace.instance.hosted import HostedTask
from tailrace.instance.shelf import Record
from tailrace.model.progress import StartType
from tailrace.model.schema import TableName

_FILTERS = {
    "replication-task-arn": "ReplicationTaskArn",
    "replication-task-id": "ReplicationTaskIdentifier",
    "migration-type": "MigrationType",
    "endpoint-arn": "SourceEndpointArn TargetEndpointArn",
    "replication-instance-arn": "ReplicationInstanceArn",
}
_TABLE_FILTERS = {
    "schema-name": "SchemaName",
    "table-name": "TableName",
    "table-state": "TableState",
}
_SETTINGS = "ReplicationTaskSettings"
_STARTS = BOUNDS[:2]


def _normalized(given: Record) -> Record:
    resources.check_identifier(given, "ReplicationTaskIdentifier")
    if "CdcStartTime" in given:
        moment = parse_to_aware_datetime(given["CdcStartTime"]).astimezone(UTC)
        given["CdcStartTime"] = moment.replace(tzinfo=None).isoformat()
    if all(given.get(key) for key in _STARTS):
        raise InvalidCombination("give CdcStartPosition or CdcStartTime, not both")
    return given


async def _own_idle_task(host: Host, given: Record, action: str) -> HostedTask:
    task = host.task(given["ReplicationTaskArn"])
    if not task.definition.from_api:
        raise InvalidState(
            f"can't {action} task {task.definition.name}: a file defines it",
            hint=f"{action} {task.definition.file.name} in the instance's folder of tasks",
        )
    await task.refresh()
    task.require_idle(action)
    return task


async def create_replication_task(host: Host, given: Record) -> Record:
    resources.require_this_instance(given)
    for role, endpoint_arn in zip(ROLES, endpoint_arns(given), strict=True):
        if own_endpoint(host, endpoint_arn, "use")["EndpointType"] != role.upper():
            raise InvalidValue(f"{role.title()}EndpointArn should be that of a {role} endpoint")
    tags, arn = resources.take_tags(given), resources.new_arn("task", given)
    made = {"ReplicationTaskArn": arn, "ReplicationTaskCreationDate": time.time()}
    task = await host.save_task({_SETTINGS: "{}"} | _normalized(given) | made)
    host.tags[arn] = tags
    return {"ReplicationTask": described_task(task, "creating")}


async def modify_replication_task(host: Host, given: Record) -> Record:
    task = await _own_idle_task(host, given, "modify")
    old, given = task.definition.record, _normalized(given)
    replaced = _STARTS if given.keys() & _STARTS else ()
    record = {key: value for key, value in old.items() if key not in replaced} | given
    if record["ReplicationTaskIdentifier"] != task.definition.name and task.has_run:
        raise InvalidCombination(
            "a task that has run keeps its name, since the target knows its checkpoint by it"
        )
    if _SETTINGS in given:
        json_object(given, _SETTINGS)
        try:
            before, after = (json.loads(each[_SETTINGS] or "{}") for each in (old, given))
        except ValueError:
            raise InvalidValue(f"{_SETTINGS} holds a number that is out of range") from None
        record[_SETTINGS] = json.dumps(_merged(before, after))
    return {"ReplicationTask": described_task(await host.save_task(record, task), "modifying")}


def _merged(old: Any, new: Any) -> Any:
    """As in DMS, settings that a change doesn't name stay as they are."""
    if not isinstance(old, dict) or not isinstance(new, dict):
        return new
    spellings = {fold(key): key for key in old}
    changed = {spellings.get(fold(key), key): value for key, value in new.items()}
    return old | {key: _merged(old.get(key), value) for key, value in changed.items()}


async def delete_replication_task(host: Host, given: Record) -> Record:
    task = await _own_idle_task(host, given, "delete")
    await host.delete_task(task)
    return {"ReplicationTask": described_task(task, "deleting")}


async def describe_replication_tasks(host: Host, given: Record) -> Record:
    found = resources.filtered(map(described_task, host.tasks.values()), given, _FILTERS)
    if given.get("WithoutSettings"):
        found = [task | {_SETTINGS: None} for task in found]
    return resources.page("ReplicationTasks", found, given, "ReplicationTaskIdentifier")


async def start_replication_task(host: Host, given: Record) -> Record:
    task = host.task(given["ReplicationTaskArn"])
    try:
        start_type = StartType(given["StartReplicationTaskType"])
    except ValueError:
        raise InvalidValue(
            f"StartReplicationTaskType should be one of {', '.join(StartType)}"
        ) from None
    bounds = {key: text for key, text in _normalized(given).items() if key in BOUNDS and text}
    if bounds.keys() & _STARTS and (task.loads or start_type is not StartType.START_REPLICATION):
        raise InvalidCombination("a start position or time is for a cdc task's start-replication")
    findings = Findings()
    for key, text in bounds.items():
        with findings.at(key):
            (parse_start if key in _STARTS else parse_stop)(text)
            if "\0" in text or len(text.encode()) > 100_000:
                raise ValueError("too long, or holds a NUL character")
    findings.raise_problems()
    flags = {flag: literal(bounds[key]) for flag, key in KEYS.items() if key in bounds}
    await host.start(task, start_type, flags)
    return {"ReplicationTask": described_task(task)}


async def stop_replication_task(host: Host, given: Record) -> Record:
    task = host.task(given["ReplicationTaskArn"])
    task.stop()
    return {"ReplicationTask": described_task(task)}


async def reload_tables(host: Host, given: Record) -> Record:
    task, option = host.task(given["ReplicationTaskArn"]), given.get("ReloadOption", "data-reload")
    if option not in ("data-reload", "validate-only"):
        raise InvalidValue("ReloadOption should be data-reload or validate-only")
    tables = [TableName(each["SchemaName"], each["TableName"]) for each in given["TablesToReload"]]
    states = {table.validation_state for table in task.status.tables}
    if option == "validate-only" and states == {"Not enabled"}:
        raise InvalidCombination(
            "validate-only is for a task that validates",
            hint="set ValidationSettings.EnableValidation, or run `tailrace validate`",
        )
    await task.command("revalidate" if option == "validate-only" else "reload", tables)
    return {"ReplicationTaskArn": task.definition.arn}


async def describe_table_statistics(host: Host, given: Record) -> Record:
    task = host.task(given["ReplicationTaskArn"])
    await task.refresh()
    tables = map(table_statistics, carried(task))
    found = resources.filtered(tables, given, _TABLE_FILTERS, must_match=False)
    reply = resources.page("TableStatistics", found, given, "SchemaName", "TableName", most=500)
    return reply | {"ReplicationTaskArn": task.definition.arn}
