"""Calls on endpoints."""

from tailrace.config.document import lookup
from tailrace.config.given import ROLES
from tailrace.instance.api import resources
from tailrace.instance.faults import InvalidState, InvalidValue
from tailrace.instance.host import Host
from tailrace.instance.shelf import Record

_FILTERS = {
    "endpoint-arn": "EndpointArn",
    "endpoint-type": "EndpointType",
    "endpoint-id": "EndpointIdentifier",
    "engine-name": "EngineName",
}
_DISPLAY_NAMES = {
    "mysql": "MySQL",
    "mariadb": "MariaDB",
    "aurora": "Amazon Aurora MySQL",
    "postgres": "PostgreSQL",
    "aurora-postgresql": "Amazon Aurora PostgreSQL",
    "s3": "Amazon S3",
}
# These may stand both in an endpoint and in its engine's settings.
_LOGIN = ("ServerName", "Port", "Username", "Password", "DatabaseName")


def own_endpoint(host: Host, arn: str, action: str) -> Record:
    """One that the API created. A task file's may hold the host's secrets."""
    endpoint = host.endpoint(arn)
    if arn not in host.endpoints:
        raise InvalidState(
            f"can't {action} endpoint {endpoint['EndpointIdentifier']}: it is part of a task file",
            hint="edit the file, or create an endpoint",
        )
    return endpoint


def _described(endpoint: Record, status: str = "active") -> Record:
    shown = {key: value for key, value in endpoint.items() if key != "Password"}
    return shown | {
        "Status": status,
        "EngineDisplayName": _DISPLAY_NAMES.get(endpoint["EngineName"]),
    }


def _normalized(given: Record) -> Record:
    """With the login at the top alone, where one change replaces it and no reply shows it."""
    resources.check_identifier(given, "EndpointIdentifier")
    for settings in [value for value in given.values() if isinstance(value, dict)]:
        for key in settings.keys() & _LOGIN:
            given.setdefault(key, settings.pop(key))
    if "EndpointType" in given:
        if given["EndpointType"].lower() not in ROLES:
            raise InvalidValue("EndpointType should be source or target")
        given["EndpointType"] = given["EndpointType"].upper()
    if "EngineName" in given:
        given["EngineName"] = given["EngineName"].strip().lower()
    return given


async def create_endpoint(host: Host, given: Record) -> Record:
    tags, arn = resources.take_tags(given), resources.new_arn("endpoint", given)
    endpoint = _normalized(given) | {"EndpointArn": arn}
    resources.require_room(endpoint, host.all_endpoints(), "EndpointIdentifier", "EndpointArn")
    host.save_endpoint(endpoint)
    host.tags[arn] = tags
    return {"Endpoint": _described(endpoint)}


async def modify_endpoint(host: Host, given: Record) -> Record:
    arn, is_exact = given["EndpointArn"], given.pop("ExactSettings", False)
    old = own_endpoint(host, arn, "modify")
    # A secret brings its own login, and the API has no way to unset a port.
    has_secret = any(lookup(settings, "SecretsManagerSecretId") for settings in given.values())
    replaced = set(_LOGIN) - {"DatabaseName"} if has_secret else set()
    endpoint = {key: old[key] for key in old if key not in replaced} | _normalized(given)
    for key, settings in old.items():
        if isinstance(settings, dict) and not is_exact:
            endpoint[key] = settings | endpoint[key]
        elif isinstance(settings, dict) and key not in given:
            del endpoint[key]
    for task in host.users_of(arn):
        task.require_idle("modify an endpoint of")
        if endpoint["EndpointType"] != old["EndpointType"]:
            raise InvalidState(f"task {task.definition.name} needs the endpoint's present type")
    others = [each for each in host.all_endpoints() if each is not old]
    resources.require_room(endpoint, others, "EndpointIdentifier")
    host.save_endpoint(endpoint)
    host.connections.pop(arn, None)
    for task in host.users_of(arn):
        host.write_task(task.definition.record)
    return {"Endpoint": _described(endpoint)}


async def delete_endpoint(host: Host, given: Record) -> Record:
    arn = given["EndpointArn"]
    endpoint = own_endpoint(host, arn, "delete")
    for task in host.users_of(arn):
        raise InvalidState(f"task {task.definition.name} uses the endpoint", hint="delete it first")
    for shelf in (host.endpoints, host.tags, host.connections):
        shelf.pop(arn, None)
    return {"Endpoint": _described(endpoint, "deleting")}


async def describe_endpoints(host: Host, given: Record) -> Record:
    found = resources.filtered(map(_described, host.all_endpoints()), given, _FILTERS)
    return resources.page("Endpoints", found, given, "EndpointIdentifier", "EndpointArn")
