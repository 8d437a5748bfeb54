"""What the API was given, as a task file that reaches nothing of the host's.

A task file is trusted: it may name files and variables. So no caller's text is copied into one.
Endpoints and documents are taken apart and checked here, written inline, and escaped.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from tailrace.config.document import Document, Findings, fold, lookup
from tailrace.config.endpoint_forms import ROLE_ARN_KEYS, from_object, tidied
from tailrace.config.endpoints import AuthenticationMethod, PostgresEndpoint
from tailrace.config.files_endpoint import FilesEndpoint
from tailrace.config.monitoring import Monitoring
from tailrace.config.reading import parse
from tailrace.config.settings import TailraceSettings
from tailrace.instance.keys import VARIABLES
from tailrace.instance.shelf import Record
from tailrace.model.errors import ConfigError

BOUNDS = ("CdcStartPosition", "CdcStartTime", "CdcStopPosition")
_NO_PASSWORD = "tailrace-has-no-password"
_OF_SERVE = (*VARIABLES, "NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID")
_NEEDED = """PATH HOME LANG TZ TMPDIR LD_LIBRARY_PATH STATE_DIRECTORY CACHE_DIRECTORY SSL_CERT_FILE
    SSL_CERT_DIR HTTP_PROXY HTTPS_PROXY NO_PROXY TAILRACE_INSTANCE_NAME"""
_NEEDED_PREFIXES = ("AWS_", "PYTHON", "NUMBA_", "ARROW_", "XDG_", "LC_", "TAILRACE_CLOUDWATCH_")


def environment(confined: bool) -> dict[str, str]:
    """For a child process."""
    inherited = {name: value for name, value in os.environ.items() if name not in _OF_SERVE}
    if not confined:
        return inherited
    kept = {
        name: value
        for name, value in inherited.items()
        if name.upper() in _NEEDED.split() or name.startswith(_NEEDED_PREFIXES)
    }
    # Given no password, asyncpg would offer the server one from ~/.pgpass.
    return kept | {"PGPASSFILE": "/nonexistent"}


def literal(value: Any) -> Any:
    return value.replace("${", "$${") if isinstance(value, str) else value


def confined_endpoint(given: Record, files_root: Path | None, ca_file: Path | None) -> Record:
    """`given` has CreateEndpoint's keys."""
    findings, fields = Findings(), {}
    with findings.at(f"endpoint {given['EndpointIdentifier']}"):
        model, pairs = from_object(dict(given), given["EndpointType"].lower())
        _, attributes = from_object(
            {key: given.get(key) for key in ("EngineName", "ExtraConnectionAttributes")}, "target"
        )
        if any(fold(key) == "password" for key, _ in attributes):
            raise ValueError("replies repeat ExtraConnectionAttributes, so set Password instead")
        by_name = {fold(key): (key, tidied(key, value)) for key, value in pairs}
        folder = by_name.pop("directory", None)
        # Those are for DMS to assume. A caller must not pick among the host's roles.
        fields = dict(pair for name, pair in by_name.items() if name not in ROLE_ARN_KEYS)
        _refuse_paths(model, fields)
        if lookup(fields, "SecretsManagerSecretId") and any(
            lookup(fields, key) for key in ("ServerName", "Host", "Port")
        ):
            # Or a caller could have any secret sent to a server of their own.
            raise ValueError("the secret gives the host and port; leave out ServerName and Port")
        if folder:
            fields["Directory"] = str(_within(files_root, folder[1]))
        ssl_mode = str(lookup(fields, "SslMode") or "")
        # With no SslMode, the only reason to give a certificate is to have it checked.
        if ca_file and model is not FilesEndpoint and fold(ssl_mode) not in ("none", "require"):
            fields["SslCaFile"] = str(ca_file)
            fields |= {} if ssl_mode else {"SslMode": "verify-full"}
        elif fold(ssl_mode) == "verifyca":
            raise ValueError("SslMode verify-ca needs a CertificateArn, from import-certificate")
        # This also refuses the keys that only a task file has, such as PasswordFile.
        if _would_borrow_password(model.model_validate(fields)):
            fields["Password"] = _NO_PASSWORD
    findings.raise_problems()
    return {"EngineName": given["EngineName"]} | {k: literal(v) for k, v in fields.items()}


def _would_borrow_password(endpoint: Document) -> bool:
    """asyncpg takes PGPASSWORD or ~/.pgpass from whoever runs a command, such as `validate`."""
    return (
        isinstance(endpoint, PostgresEndpoint)
        and endpoint.authentication_method is AuthenticationMethod.PASSWORD
        and not (endpoint.password or endpoint.secrets_manager_secret_id)
    )


def unused_roles(given: Record) -> str:
    """What to tell whoever gave these CreateEndpoint keys, if they name a role."""
    _, pairs = from_object(dict(given), given["EndpointType"].lower())
    keys = " and ".join(
        sorted({key for key, value in pairs if value and fold(key) in ROLE_ARN_KEYS})
    )
    return keys and f"{keys} has no effect through the API: the host's own AWS credentials are used"


def _refuse_paths(model: type[Document], fields: Record) -> None:
    for name, info in model.model_fields.items():
        key = str(info.validation_alias)
        if "Path" in str(info.annotation) and (lookup(fields, name) or lookup(fields, key)):
            raise ValueError(f"{key} names a file of the host, which only a task file may do")


def _within(root: Path | None, folder: str) -> Path:
    if root is None:
        raise ValueError("Directory needs `tailrace serve --files-root FOLDER`")
    with suppress(OSError, RuntimeError, ValueError):
        if (path := (root / folder).resolve()).is_relative_to(root):
            return path
    raise ValueError("Directory should be a folder inside the instance's --files-root")


def json_object(given: Record, key: str) -> Record:
    findings = Findings()
    with findings.at(key):
        document = parse(given.get(key) or "{}", is_json=True)
        if isinstance(document, dict):
            return document
        raise ValueError("should be a JSON object")
    raise ConfigError(findings.problems[0])


def confined_task(given: Record, source: Record, target: Record, state_folder: Path) -> str:
    """`given` has CreateReplicationTask's keys. The endpoints are confined already."""
    settings = json_object(given, "ReplicationTaskSettings")
    # The API has no other place for the Tailrace section.
    own = [settings.pop(key) for key in list(settings) if fold(key) == "tailrace"]
    findings = Findings()
    with findings.at("ReplicationTaskSettings: Tailrace"):
        if len(own) > 1 or (own and not isinstance(own[0], dict)):
            raise ValueError("should be one object of keys and values")
        for section in own:
            _refuse_paths(TailraceSettings, section)
            for name, info in Monitoring.model_fields.items():
                if {fold(name), fold(str(info.validation_alias))} & set(map(fold, section)):
                    raise ValueError(f"only a task file may set {info.validation_alias}")
    findings.raise_problems()
    texts = ("ReplicationTaskIdentifier", "MigrationType", *BOUNDS)
    document = {key: literal(str(given[key])) for key in texts if key in given} | {
        "SourceEndpoint": source,
        "TargetEndpoint": target,
        "TableMappings": json_object(given, "TableMappings"),
        "ReplicationTaskSettings": settings,
        "Tailrace": own[0] if own else {},
        "StateDirectory": literal(str(state_folder)),
    }
    return json.dumps(document)
