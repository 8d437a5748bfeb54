"""Documents in the shape that the AWS CLI prints."""

import json
from pathlib import Path

from tests.support.task import table_mappings

ARN = "arn:aws:dms:eu-west-1:123456789012:"


def exported_task(name="orders", schema="shop", **keys):
    return {
        "ReplicationTaskIdentifier": name,
        "SourceEndpointArn": f"{ARN}endpoint:SOURCE",
        "TargetEndpointArn": f"{ARN}endpoint:TARGET",
        "ReplicationInstanceArn": f"{ARN}rep:INSTANCE",
        "MigrationType": "full-load-and-cdc",
        "TableMappings": json.dumps(table_mappings(schema)),
        "ReplicationTaskSettings": Path(__file__).with_name("exported-settings.json").read_text(),
        "Status": "stopped",
        "ReplicationTaskCreationDate": 1714550400.123,
        "ReplicationTaskArn": f"{ARN}task:TASK",
        "ReplicationTaskStats": {"FullLoadProgressPercent": 100, "TablesErrored": 0},
    } | keys


def exported_endpoint(role, engine, **keys):
    return {
        "EndpointIdentifier": role,
        "EndpointType": role.upper(),
        "EngineName": engine,
        "Status": "active",
        "EndpointArn": f"{ARN}endpoint:{role.upper()}",
        "SslMode": "none",
    } | keys


def exported_database(role, engine, host, port, user, **keys):
    login = {"ServerName": host, "Port": port, "Username": user, **keys}
    settings = "MySQLSettings" if engine == "mysql" else "PostgreSQLSettings"
    return exported_endpoint(role, engine, **login, **{settings: login})


def save_export(folder, tasks, endpoints):
    (folder / "tasks.json").write_text(json.dumps({"ReplicationTasks": tasks}, indent=4))
    (folder / "endpoints.json").write_text(json.dumps({"Endpoints": endpoints}, indent=4))
