"""What a hosted task is, whether a file or the API defined it."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from stat import S_ISREG

from tailrace.config.endpoints import PostgresEndpoint
from tailrace.config.files_endpoint import FilesEndpoint
from tailrace.config.given import ROLES, Flags, slug
from tailrace.config.load import check_documents, locate_failed_task
from tailrace.config.state_folder import default_folder
from tailrace.config.task import TargetEndpoint, Task
from tailrace.instance.shelf import Record
from tailrace.model.errors import TailraceError
from tailrace.observe.logs import scrub


def arn(kind: str, resource: str) -> str:
    return f"arn:aws:dms:us-east-1:000000000000:{kind}:{resource}"


INSTANCE_NAME = "tailrace"
INSTANCE_ARN = arn("rep", INSTANCE_NAME)


@dataclass(frozen=True)
class Definition:
    record: Record  # Under the keys of DMS's ReplicationTask.
    file: Path
    state_folder: Path
    from_api: bool
    endpoints: list[Record] = field(default_factory=list)  # A file's own, with no password.
    problem: str | None = None  # Why the file can't run.

    @property
    def name(self) -> str:
        return str(self.record["ReplicationTaskIdentifier"])

    @property
    def arn(self) -> str:
        return str(self.record["ReplicationTaskArn"])


def read_definition(file: Path) -> Definition | None:
    """None for a file that holds only mappings or settings. No file may stop the instance."""
    try:
        return _read(file)
    except Exception as error:
        name = slug(file.stem)
        problem = scrub(f"can't use {file.name}: {error}")
        return Definition(_record(name, file), file, default_folder(name), False, problem=problem)


def _read(file: Path) -> Definition | None:
    if not S_ISREG(file.stat().st_mode):
        return None
    try:
        task = check_documents(str(file), Flags())
    except TailraceError as error:
        found = locate_failed_task(str(file), Flags())
        name = found[1].name if found else slug(file.stem)
        folder = found[0] if found else default_folder(name)
        return Definition(_record(name, file), file, folder, False, problem=scrub(str(error)))
    if not isinstance(task, Task):
        return None
    endpoints = [_endpoint(task.name, role, getattr(task, role)) for role in ROLES]
    documents = {
        "TableMappings": task.documents.get("table_mappings") or _whole_database(task),
        "ReplicationTaskSettings": task.documents.get("replication_task_settings", {}),
    }
    record = _record(task.name, file) | {
        "MigrationType": task.migration_type.value,
        "SourceEndpointArn": endpoints[0]["EndpointArn"],
        "TargetEndpointArn": endpoints[1]["EndpointArn"],
        "CdcStartPosition": task.cdc_start_position,
        **{key: json.dumps(document) for key, document in documents.items()},
    }
    return Definition(record, file, task.state_directory, False, endpoints)


def _record(name: str, file: Path) -> Record:
    return {
        "ReplicationTaskIdentifier": name,
        "ReplicationTaskArn": arn("task", name),
        "ReplicationInstanceArn": INSTANCE_ARN,
        "ReplicationTaskCreationDate": file.lstat().st_mtime,
    }


def _whole_database(task: Task) -> Record:
    locator = task.mappings.selection_rules[0].object_locator
    rule = {"rule-type": "selection", "rule-id": "1", "rule-name": "1", "rule-action": "include"}
    names = {"schema-name": locator.schema_name, "table-name": locator.table_name}
    return {"rules": [rule | {"object-locator": names}]}


def _endpoint(task: str, role: str, endpoint: TargetEndpoint) -> Record:
    record: Record = {
        "EndpointIdentifier": f"{task}-{role}",
        # No ResourceIdentifier holds a dot, so the API can't have made this ARN.
        "EndpointArn": arn("endpoint", f"{task}.{role}"),
        "EndpointType": role.upper(),
    }
    if isinstance(endpoint, FilesEndpoint):
        folder = endpoint.directory
        return record | {
            "EngineName": "s3",
            "ExtraConnectionAttributes": folder and f"Directory={folder}",
            "S3Settings": {
                "BucketName": endpoint.bucket_name,
                "BucketFolder": endpoint.bucket_folder or None,
                "DataFormat": endpoint.data_format.value,
            },
        }
    return record | {
        "EngineName": "postgres" if isinstance(endpoint, PostgresEndpoint) else "mysql",
        "ServerName": endpoint.host or None,
        "Port": endpoint.port,
        "Username": endpoint.username or None,
        "DatabaseName": endpoint.database,
        "SslMode": endpoint.effective_ssl_mode.value,
    }
