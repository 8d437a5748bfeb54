"""What the user gave for a task, and where: its file, its flags, or the note of its last run."""

import os
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tailrace.config.document import Findings, fold, unknown_key
from tailrace.config.reading import read_file, shown, to_path
from tailrace.config.state_folder import Origin, SavedFlag, last_folder, read_origin
from tailrace.model.errors import ConfigError

NAME = re.compile(r"\w[\w.-]{0,254}")


@dataclass(frozen=True, repr=False)
class Flags:
    """The command line's flags, as typed."""

    name: str | None = None
    migration_type: str | None = None
    source: str | None = None
    target: str | None = None
    table_mappings: str | None = None
    replication_task_settings: str | None = None
    cdc_start_position: str | None = None
    cdc_start_time: str | None = None
    cdc_stop_position: str | None = None
    state_dir: str | Path | None = None


# Each key of a task file, under the name of its flag. `Tailrace` has no flag.
KEYS = {
    "name": "ReplicationTaskIdentifier",
    "migration_type": "MigrationType",
    "source": "SourceEndpoint",
    "target": "TargetEndpoint",
    "table_mappings": "TableMappings",
    "replication_task_settings": "ReplicationTaskSettings",
    "cdc_start_position": "CdcStartPosition",
    "cdc_start_time": "CdcStartTime",
    "cdc_stop_position": "CdcStopPosition",
    "state_dir": "StateDirectory",
    "tailrace": "Tailrace",
}
_DMS_METADATA = """ReplicationTaskArn SourceEndpointArn TargetEndpointArn ReplicationInstanceArn
    TargetReplicationInstanceArn Status StopReason LastFailureMessage ReplicationTaskCreationDate
    ReplicationTaskStartDate RecoveryCheckpoint ReplicationTaskStats TaskData ResourceIdentifier
    Tags"""
_STARTS = {"cdc_start_position", "cdc_start_time"}


@dataclass(frozen=True, repr=False)
class Given:
    value: Any
    where: str  # for errors: the file and key, or the flag
    directory: Path  # what its relative paths start from


def find_origin(task: str | None, flags: Flags) -> tuple[Origin, Path | None]:
    """The file and flags that make up the task, and its folder if it was found by name."""
    here = Path.cwd()
    typed = {
        flag: SavedFlag(value=str(value), directory=here)
        for flag, value in asdict(flags).items()
        if value is not None
    }
    # A folder may well share the task's name; a pipe is as good as a file.
    if task is not None and os.access(task, os.F_OK) and not Path(task).is_dir():
        return Origin(file=to_path(task, here), flags=typed), None
    if task is None and (flags.source or flags.target):
        return Origin(flags=typed), None

    name = task or flags.name
    if flags.state_dir:
        folders = [to_path(str(flags.state_dir), here)]
        folders += [folders[0] / name] if name and NAME.fullmatch(name) else []
    elif name is None:
        raise ConfigError("no task given", hint="give its file, its name, or --source and --target")
    else:
        folders = [last_folder(name)] if NAME.fullmatch(name) else []
    for folder in folders:
        saved = read_origin(folder)
        if saved and name in (None, saved.name):
            if flags.name not in (None, saved.name):
                raise ConfigError(f"--name would rename the task {saved.name}", hint="leave it out")
            return saved.model_copy(update={"flags": _overlay(saved.flags, typed)}), folder
    looked = f" (looked in {folders[0]})" if folders else ""
    raise ConfigError(
        f"{shown(name or flags.state_dir)} is neither a task file nor a task that has run{looked}",
        hint="check the spelling, or give the task's folder with --state-dir",
    )


def gather(origin: Origin, findings: Findings) -> dict[str, Given]:
    """Every value of the task, by the name of its flag. Flags win over the file."""
    flags = {}
    for flag, saved in origin.flags.items():
        option = "--" + flag.replace("_", "-")
        flags[flag] = Given(saved.value, option, saved.directory)
        if saved.value is None:
            findings.problems.append(
                f"task {origin.name} last ran with a password in {option}, which is never saved; "
                f"give {option} again, with ${{NAME}} or PasswordFile if it should be remembered"
            )
    findings.raise_problems()
    return _overlay(_read_task_file(origin.file, findings) if origin.file else {}, flags)


def _overlay(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    # A start given one way replaces a start given the other way.
    replaced = _STARTS if _STARTS & over.keys() else set()
    return {flag: value for flag, value in under.items() if flag not in replaced} | over


def _read_task_file(path: Path, findings: Findings) -> dict[str, Given]:
    with findings.at(str(path)):
        document = read_file(path)
        if not isinstance(document, dict):
            raise ValueError("should hold keys such as SourceEndpoint and TargetEndpoint")
    findings.raise_problems()

    flag_of = {fold(key): flag for flag, key in KEYS.items()}
    metadata = set(map(fold, _DMS_METADATA.split()))
    values: dict[str, Given] = {}
    for key, value in document.items():
        flag = flag_of.get(fold(key))
        if flag in values:
            findings.problems.append(f"{path}: {key}: given twice; keep one")
        elif flag and value not in (None, ""):
            values[flag] = Given(value, f"{path}: {KEYS[flag]}", path.parent)
        elif not flag and fold(key) not in metadata:
            named_as_flag = KEYS.get(key.lower().replace("-", "_"))
            key, reason = unknown_key(key, value, KEYS.values())
            reason = f"unknown key; did you mean {named_as_flag}?" if named_as_flag else reason
            findings.problems.append(f"{path}: {key}: {reason}")
    return values
