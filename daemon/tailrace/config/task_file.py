"""A task's file, of whichever kind, under its flags."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tailrace.config.document import Findings, fold, lookup, unknown_key
from tailrace.config.export import exported_endpoints, exported_task, join_endpoints
from tailrace.config.given import KEYS, PARAMETER, Entry, Given, option, overlay
from tailrace.config.reading import is_template, read_file
from tailrace.config.settings import Settings
from tailrace.config.state_folder import Origin
from tailrace.config.task import DmsRun
from tailrace.config.template import Template

# Serverless DMS has names of its own.
_SYNONYMS = {
    "ReplicationConfigIdentifier": "name",
    "ReplicationType": "migration_type",
    "ReplicationSettings": "replication_task_settings",
}
_NO_EFFECT = """ReplicationTaskArn ReplicationInstanceArn TargetReplicationInstanceArn Status
    StopReason LastFailureMessage ReplicationTaskCreationDate ReplicationTaskStartDate
    ReplicationTaskStats TaskData ResourceIdentifier Tags ComputeConfig SupplementalSettings
    ReplicationConfigArn ReplicationConfigCreateTime ReplicationConfigUpdateTime IsReadOnly"""


@dataclass
class Gathered:
    values: dict[str, Given] = field(default_factory=dict)  # By the name of the flag.
    dms_endpoints: dict[str, Given] = field(default_factory=dict)  # By role. Flags add to these.
    dms_run: DmsRun | None = None
    secret_parameters: set[str] = field(default_factory=set)
    is_whole_task: bool = False  # Not just mappings or settings.


def gather(origin: Origin, findings: Findings) -> Gathered:
    flags, parameters = {}, {}
    for flag, saved in origin.flags.items():
        if flag.startswith(PARAMETER):
            parameters[flag.removeprefix(PARAMETER)] = saved.value
            continue
        flags[flag] = Given(saved.value, option(flag), saved.directory)
        if saved.value is None:
            findings.problems.append(
                f"task {origin.name} last ran with a password in {option(flag)}, which is never "
                f"saved; give {option(flag)} again, with ${{NAME}} or PasswordFile if it should be "
                "remembered"
            )
    findings.raise_problems()

    gathered = None
    if origin.file:
        with findings.at(str(origin.file)):
            gathered = _read(origin.file, origin.name, flags, parameters, findings)
        if gathered is None:
            findings.raise_problems()
    elif parameters or "endpoints" in flags:
        findings.problems.append("--parameter and --endpoints need a template or an export as TASK")
    gathered = gathered or Gathered()
    gathered.values = overlay(gathered.values, flags)
    gathered.is_whole_task |= bool(flags.keys() - {"table_mappings", "replication_task_settings"})
    return gathered


def _read(
    path: Path,
    last_name: str,
    flags: dict[str, Given],
    parameters: dict[str, str | None],
    findings: Findings,
) -> Gathered:
    document, gathered = read_file(path), Gathered(is_whole_task=True)
    wanted = flags["name"].value if "name" in flags else last_name or None
    if is_template(document):
        template = Template(document, path, parameters)
        entry = template.entry(wanted)
        template.check_parameters(findings)
        gathered.secret_parameters = template.secret_parameters()
    elif parameters:
        raise ValueError("not a CloudFormation template, so leave out --parameter")
    elif exported := exported_task(document, path, wanted):
        entry = exported
    elif flag := _lone_document(document):
        return Gathered({flag: Given(document, str(path), path.parent)})
    elif lookup(document, "Endpoints") is not None:
        raise ValueError("holds only endpoints; give it as --endpoints, and the tasks as TASK")
    elif isinstance(document, dict):
        entry = Entry(document, str(path))
    else:
        raise ValueError("should hold keys such as SourceEndpoint and TargetEndpoint")

    if entry.from_dms:
        endpoints = exported_endpoints(document, path, flags.get("endpoints"), findings)
        join_endpoints(entry, endpoints, path.parent)
    elif "endpoints" in flags:
        findings.problems.append(f"--endpoints: {path} names no endpoint by ARN; leave it out")
    gathered.values = _values(entry, path.parent, findings)
    # An endpoint that the file spells out is the user's own addition.
    gathered.dms_endpoints = {r: e for r, e in entry.endpoints.items() if r not in gathered.values}
    gathered.dms_run = _dms_run(entry.keys)
    if entry.from_dms:
        _drop_history(entry, gathered.values, flags, findings)
    return gathered


def _lone_document(document: Any) -> str | None:
    """The flag for a file that holds only mappings or only settings."""
    if any(lookup(document, key) is not None for key in KEYS.values()):
        return None
    if any(lookup(document, key) is not None for key in ("rules", "rule-type")):
        return "table_mappings"
    if any(lookup(document, section) is not None for section in Settings.model_fields):
        return "replication_task_settings"
    return None


def _values(entry: Entry, directory: Path, findings: Findings) -> dict[str, Given]:
    spellings = {key: flag for flag, key in KEYS.items()} | _SYNONYMS
    known = {fold(key): key for key in (*spellings, *_NO_EFFECT.split(), "RecoveryCheckpoint")}
    values: dict[str, Given] = {}
    if entry.name is not None:
        values["name"] = Given(entry.name, f"{entry.where}: its identifier", directory)
    for written, value in entry.keys.items():
        key = known.get(fold(written))
        if key is None and not (entry.from_dms and fold(written) == "endpoints"):
            named_as_flag = KEYS.get(written.lower().replace("-", "_"))
            written, reason = unknown_key(written, value, KEYS.values())
            reason = f"unknown key; did you mean {named_as_flag}?" if named_as_flag else reason
            findings.problems.append(f"{entry.where}: {written}: {reason}")
        elif key in (None, "RecoveryCheckpoint") or value in (None, ""):
            continue
        elif key not in spellings:
            findings.note_no_effect(str(key), "Task")
        elif spellings[key] in values:
            findings.problems.append(f"{entry.where}: {written}: given twice; keep one")
        else:
            values[spellings[key]] = Given(value, f"{entry.where}: {key}", directory)
    return values


def _dms_run(keys: dict[str, Any]) -> DmsRun | None:
    checkpoint = str(lookup(keys, "RecoveryCheckpoint") or "").strip()
    if not checkpoint:
        return None
    statistics = lookup(keys, "ReplicationTaskStats")
    unloaded = [lookup(statistics, f"Tables{state}") for state in ("Loading", "Queued", "Errored")]
    return DmsRun(
        checkpoint,
        is_running=fold(str(lookup(keys, "Status"))) in ("running", "starting", "stopping"),
        has_unloaded_tables=any(str(count or "").strip("0. ") for count in unloaded),
    )


def _drop_history(
    entry: Entry, values: dict[str, Given], flags: dict[str, Given], findings: Findings
) -> None:
    """DMS goes on reporting where a load's capture began, and a stop that it has reached."""
    past = []
    kind = (values | flags).get("migration_type")
    if kind and fold(str(kind.value)).startswith("fullload"):
        past += ["cdc_start_position", "cdc_start_time"]
    if "stoppedat" in fold(str(lookup(entry.keys, "StopReason"))):
        past.append("cdc_stop_position")
    for flag in past:
        if values.pop(flag, None):
            findings.note_no_effect(KEYS[flag], "Task")
