"""Calls on the replication instance, and on its connections to endpoints."""

import asyncio
import json
import secrets
import shutil
from importlib.metadata import version

from tailrace.instance.api import resources
from tailrace.instance.child import Child
from tailrace.instance.definition import INSTANCE_ARN, INSTANCE_NAME
from tailrace.instance.faults import InvalidState, NotFound, QuotaExceeded
from tailrace.instance.host import Host
from tailrace.instance.shelf import Record, write_private

_TEST_SECONDS = 60
_MAX_TESTS = 10
_FILTERS = {"endpoint-arn": "EndpointArn", "replication-instance-arn": "ReplicationInstanceArn"}
_INSTANCE_FILTERS = {
    "replication-instance-arn": "ReplicationInstanceArn",
    "replication-instance-id": "ReplicationInstanceIdentifier",
    "replication-instance-class": "ReplicationInstanceClass",
    "engine-version": "EngineVersion",
}
_THIS = {"ReplicationInstanceArn": INSTANCE_ARN, "ReplicationInstanceIdentifier": INSTANCE_NAME}
# Completes a task round the endpoint under test. The other end is never opened.
_REST_OF_A_TASK = {
    "MigrationType": "full-load",
    "SourceEndpoint": "mysql://unused@localhost",
    "TargetEndpoint": "s3://unused",
    "TableMappings": {
        "rules": [
            {
                "rule-type": "selection",
                "rule-action": "include",
                "object-locator": {"schema-name": "%", "table-name": "%"},
            }
        ]
    },
}


async def describe_replication_instances(host: Host, given: Record) -> Record:
    instance = _THIS | {
        "ReplicationInstanceClass": "self-hosted",
        "ReplicationInstanceStatus": "available",
        "EngineVersion": version("tailrace"),
        "AllocatedStorage": shutil.disk_usage(host.folder).total // 2**30,
        "InstanceCreateTime": host.started,
        "MultiAZ": False,
    }
    found = resources.filtered([instance], given, _INSTANCE_FILTERS)
    return resources.page("ReplicationInstances", found, given, "ReplicationInstanceArn")


async def test_connection(host: Host, given: Record) -> Record:
    resources.require_this_instance(given)
    arn = given["EndpointArn"]
    endpoint = host.endpoint(arn)
    if host.connections.get(arn, {}).get("Status") == "testing":
        raise InvalidState("the connection is already being tested")
    if len(host.probes) >= _MAX_TESTS:
        raise QuotaExceeded(f"{_MAX_TESTS} tests are under way", hint="wait for one to end")
    name, role = endpoint["EndpointIdentifier"], endpoint["EndpointType"].lower()
    if from_api := arn in host.endpoints:
        file = host.folder / "probes" / f"{secrets.token_hex(8)}.json"
        task = _REST_OF_A_TASK | {f"{role.title()}Endpoint": host.confined(endpoint)}
        write_private(file, json.dumps(task))
    else:
        file = host.users_of(arn)[0].definition.file
    connection: Record = _THIS | {"EndpointArn": arn, "EndpointIdentifier": name}
    connection["Status"] = "testing"
    host.connections[arn] = connection
    child = Child("tailrace.instance.probe", [str(file), role], from_api, endpoint=name)

    async def probe() -> None:
        limit = asyncio.get_running_loop().call_later(_TEST_SECONDS, child.stop)
        code = await child.run()
        limit.cancel()
        del host.probes[child]
        if from_api:
            file.unlink(missing_ok=True)
        reason = f"no answer in {_TEST_SECONDS} seconds" if child.was_stopped else child.error
        connection["Status"] = "failed" if code else "successful"
        if code:
            hint = "" if child.was_stopped else child.hint
            connection["LastFailureMessage"] = "; ".join(
                filter(None, (reason, hint, *host.caveats(arn)))
            )

    host.probes[child] = asyncio.create_task(probe())
    return {"Connection": dict(connection)}


async def describe_connections(host: Host, given: Record) -> Record:
    found = resources.filtered(host.connections.values(), given, _FILTERS)
    return resources.page("Connections", found, given, "EndpointIdentifier", "EndpointArn")


async def delete_connection(host: Host, given: Record) -> Record:
    resources.require_this_instance(given)
    if not (connection := host.connections.pop(given["EndpointArn"], None)):
        raise NotFound("that endpoint has not been tested")
    return {"Connection": connection | {"Status": "deleting"}}
