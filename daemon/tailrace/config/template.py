"""A DMS task and its endpoints, out of a CloudFormation template."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from tailrace.config.document import Findings, fold, lookup
from tailrace.config.given import ROLES, Entry, Given, Unresolved, pick, slug
from tailrace.config.intrinsics import Intrinsics, is_function

_TASK_TYPES = ("aws::dms::replicationtask", "aws::dms::replicationconfig")
_PSEUDO = "AccountId Partition Region StackId StackName URLSuffix"
_DEFAULTS = {"AWS::Partition": "aws", "AWS::URLSuffix": "amazonaws.com"}


class Template:
    def __init__(
        self, document: dict[str, Any], path: Path, parameters: Mapping[str, str | None]
    ) -> None:
        self._path = path
        self._parameters = parameters
        self._functions = Intrinsics(document, {**_DEFAULTS, **parameters})
        # The file's name may stand in for the stack's in a task's name, but not in a bucket's.
        self._naming = Intrinsics(document, {"AWS::StackName": slug(path.stem), **parameters})
        self._resources = self._functions.section("Resources")
        self._in_passwords: set[str] = set()

    def entry(self, wanted: str | None) -> Entry:
        tasks = [name for name in self._resources if self._type(name) in _TASK_TYPES]
        exists = {name: self._exists(name) for name in tasks}
        tasks = [name for name in tasks if exists[name]]
        if not tasks:
            raise ValueError(
                "no task: it has no AWS::DMS::ReplicationTask or ReplicationConfig "
                "whose Condition holds with these parameters"
            )
        names = [self._name(task, len(exists) > 1) for task in tasks]
        index = pick(list(zip(names, tasks, strict=True)), wanted)
        task = tasks[index]
        if isinstance(undecided := exists[task], Unresolved):
            raise ValueError(f"Resources.{task}.Condition: {undecided.explained()}")

        entry = Entry({}, f"{self._path}: Resources.{task}", from_dms=True, name=names[index])
        roles = {f"{role}endpointarn": role for role in ROLES}
        for key, node in self._properties(task).items():
            role = roles.get(fold(key))
            if role and (endpoint := self._endpoint(node)):
                entry.endpoints[role] = endpoint
            elif not _is_identifier(key):
                entry.keys[key] = self._resolved(node)
        return entry

    def check_parameters(self, findings: Findings) -> None:
        """After `entry`, which shows what the task imports."""
        known = {*self._functions.section("Parameters"), *self._resources}
        known |= {*self._functions.asked, *self._naming.asked}
        known |= {f"AWS::{name}" for name in _PSEUDO.split()}
        for name in self._parameters:
            if name not in known and name.partition(".")[0] not in self._resources:
                close = get_close_matches(name, known, n=1)
                advice = f"did you mean {close[0]}?" if close else "leave it out"
                findings.problems.append(f"--parameter {name}: not in {self._path}; {advice}")

    def secret_parameters(self) -> set[str]:
        declared = self._functions.section("Parameters")
        return {
            name
            for name in self._parameters
            if name in self._in_passwords
            or re.search(r"(?i)pass|pwd", name)
            or fold(str(lookup(declared.get(name), "NoEcho"))) == "true"
        }

    def _type(self, resource: str) -> str:
        return fold(str(lookup(self._resources.get(resource), "Type")))

    def _exists(self, resource: str) -> Any:
        condition = lookup(self._resources[resource], "Condition")
        return self._functions.attempt({"Condition": condition}) if condition else True

    def _properties(self, resource: str) -> dict[str, Any]:
        properties = lookup(self._resources[resource], "Properties")
        if not isinstance(properties, dict):
            raise ValueError(f"Resources.{resource}.Properties: should be an object of keys")
        return properties

    def _name(self, task: str, one_of_several: bool) -> Any:
        nodes = [node for key, node in self._properties(task).items() if _is_identifier(key)]
        name = self._naming.attempt(nodes[0]) if nodes else None
        return name or slug(f"{self._path.stem}-{task}" if one_of_several else self._path.stem)

    def _endpoint(self, node: Any) -> Given | None:
        match self._functions.branch(node):
            case {"Ref": str(name)} if self._type(name) == "aws::dms::endpoint":
                keys = self._by_key(self._properties(name))
                return Given(keys, f"{self._path}: Resources.{name}", self._path.parent)
        return None

    def _by_key(self, node: Any) -> Any:
        """A flag may replace any one key, so each is resolved, or not, by itself."""
        node = self._functions.branch(node)
        if not isinstance(node, dict) or is_function(node):
            return self._resolved(node)
        values = {}
        for key, child in node.items():
            before = len(self._functions.asked)
            values[key] = self._by_key(child)
            if fold(key) in ("password", "extraconnectionattributes"):
                self._in_passwords.update(self._functions.asked[before:])
        return values

    def _resolved(self, node: Any) -> Any:
        value = self._functions.attempt(node)
        if isinstance(value, Unresolved) or "{{resolve:" not in str(value):
            return value
        unresolved = Unresolved("holds a {{resolve:...}} reference that Tailrace doesn't read")
        pattern = r"\{\{resolve:secretsmanager:([^{}]+):SecretString:(\w+)(?::|:AWSCURRENT)?:?\}\}"
        if isinstance(value, str) and (field := re.fullmatch(pattern, value.strip())):
            unresolved.secret_field = (field[1], field[2])
        return unresolved


def _is_identifier(key: str) -> bool:
    return fold(key) in ("replicationtaskidentifier", "replicationconfigidentifier")
