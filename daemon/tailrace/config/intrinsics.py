"""CloudFormation's functions, worked out from a template and its parameters alone."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from tailrace.config.document import lookup
from tailrace.config.given import Unresolved
from tailrace.config.reading import MAX_BYTES, expand

# `Ref` on these gives the name, or an ARN for which the name will do.
_NAMED_BY = {"AWS::S3::Bucket": "BucketName", "AWS::SecretsManager::Secret": "Name"}
_ARGUMENTS = {
    "Ref": "a name",
    "Condition": "a condition's name",
    "Fn::GetAtt": "a resource and an attribute",
    "Fn::ImportValue": "an export's name",
    "Fn::Sub": "text, or text and an object of variables",
    "Fn::Join": "a delimiter and a list of texts",
    "Fn::Split": "a delimiter and text",
    "Fn::Select": "an index and a list that has it",
    "Fn::FindInMap": "a mapping's name and two keys",
    "Fn::ToJsonString": "an object",
    "Fn::If": "a condition's name and two values",
    "Fn::Equals": "two values",
    "Fn::And": "a list of conditions",
    "Fn::Or": "a list of conditions",
    "Fn::Not": "a list of one condition",
}
_STEP = 32  # What a value costs, in characters of the allowance.


class Intrinsics:
    """`parameters` may also hold pseudo parameters, resources' values and imports."""

    def __init__(self, template: dict[str, Any], parameters: Mapping[str, str | None]) -> None:
        self._template = template
        self._parameters = parameters
        self._conditions: dict[str, bool | Unresolved] = {}
        self._allowance = 4 * MAX_BYTES
        self.asked: list[str] = []  # Every name that was looked up, in order.

    def section(self, name: str) -> dict[str, Any]:
        found = lookup(self._template, name)
        return found if isinstance(found, dict) else {}

    def attempt(self, node: Any) -> Any:
        """The value, or else an Unresolved, which matters only if the value is needed."""
        try:
            return self._value(node)
        except Unresolved as unresolved:
            return unresolved
        except RecursionError:
            return Unresolved("refers to itself, or through too many steps")

    def branch(self, node: Any) -> Any:
        """What `Fn::If` chooses, with no more worked out than that."""
        match node:
            case {"Fn::If": [str(condition), yes, no]}:
                holds = self.attempt({"Condition": condition})
                return holds if isinstance(holds, Unresolved) else self.branch(yes if holds else no)
        return node

    def _value(self, node: Any) -> Any:
        """None stands for AWS::NoValue."""
        self._spend(_STEP + (len(node) if isinstance(node, str) else 0))
        if isinstance(node, list):
            values = zip(node, self._all(node), strict=True)
            return [value for item, value in values if value is not None or item is None]
        if is_function(node):
            ((name, argument),) = node.items()
            return self._call(name, argument)
        if isinstance(node, dict):
            return dict(zip(node, self._all(node.values()), strict=True))
        return str(node).lower() if isinstance(node, bool) else node

    def _all(self, nodes: Iterable[Any]) -> list[Any]:
        """Goes on past what is missing, so that all of it is named at once."""
        values, missing = [], []
        for node in nodes:
            try:
                values.append(self._value(node))
            except Unresolved as unresolved:
                missing.append(unresolved)
        if missing:
            raise Unresolved.all_of(missing)
        return values

    def _call(self, name: str, argument: Any) -> Any:
        if name not in _ARGUMENTS:
            # Unnamed, since it may be a password that starts with `!`.
            raise Unresolved("uses a function that only AWS can work out, or a ! that needs quotes")
        match name, argument:
            case "Fn::If", [str(condition), yes, no]:
                return self._value(yes if self._condition(condition) else no)
            case "Fn::Sub", str(text):
                return self._substitute(text, {})
            case "Fn::Sub", [str(text), dict(variables)]:
                return self._substitute(text, variables)
        match name, self._value(argument):
            case ("Ref" | "Fn::GetAtt", str(target)):
                return self._reference(target)
            case "Fn::GetAtt", [str(), str(), *_] as path if _are_texts(path):
                return self._reference(".".join(path))
            case "Fn::ImportValue", str(export):
                return self._given(export, f"needs {export}, which another stack exports")
            case "Fn::Join", [str(delimiter), list(parts)] if _are_texts(parts):
                self._spend(len(delimiter) * len(parts))
                return delimiter.join(parts)
            case "Fn::Split", [str(delimiter), str(text)] if delimiter:
                self._spend(_STEP * text.count(delimiter))
                return text.split(delimiter)
            case "Fn::Select", [str(index), list(items)] if index.isdecimal():
                with suppress(IndexError):
                    return items[int(index)]
            case "Fn::FindInMap", [str(mapping), str(first), str(second), *options]:
                return self._find(mapping, first, second, options)
            case "Fn::ToJsonString", value:
                return json.dumps(value)
            case "Condition", str(condition):
                return self._condition(condition)
            case "Fn::Equals", [left, right]:
                return left == right
            case "Fn::Not", [bool(holds)]:
                return not holds
            case ("Fn::And" | "Fn::Or", list(each)) if all(type(one) is bool for one in each):
                return all(each) if name == "Fn::And" else any(each)
        raise Unresolved(f"{name} takes {_ARGUMENTS[name]}")

    def _substitute(self, text: str, variables: dict[str, Any]) -> str:
        self._spend(len(text))
        pieces = re.split(r"\$\{(?!!)([^${}]*)\}", text)
        names = [name.strip() for name in pieces[1::2]]
        values = self._all(variables.get(name, {"Ref": name}) for name in names)
        pieces[::2] = [piece.replace("${!", "${") for piece in pieces[::2]]
        pieces[1::2] = ["" if value is None else value for value in values]
        if not _are_texts(pieces):
            raise Unresolved("a variable of Fn::Sub should be text")
        return "".join(pieces)

    def _find(self, mapping: str, first: str, second: str, options: list[Any]) -> Any:
        with suppress(KeyError, TypeError):
            return self._value(self.section("Mappings")[mapping][first][second])
        match options:
            case [{"DefaultValue": default}]:
                return default
        raise Unresolved(f"Mappings has no {mapping}.{first}.{second}")

    def _condition(self, name: str) -> bool:
        if name not in self._conditions:
            self._conditions[name] = Unresolved(f"the condition {name} depends on itself")
            holds = self.attempt(self.section("Conditions").get(name))
            if holds in ("true", "false"):
                holds = holds == "true"
            if not isinstance(holds, bool | Unresolved):
                holds = Unresolved(f"Conditions has no condition {name}")
            self._conditions[name] = holds
        if isinstance(known := self._conditions[name], Unresolved):
            raise known.with_traceback(None)
        return known

    def _reference(self, name: str) -> Any:
        if name == "AWS::NoValue":
            return None
        if name in self.section("Parameters"):
            return self._parameter(name, self.section("Parameters")[name])
        if name.startswith("AWS::"):
            return self._given(name, f"needs the stack's {name}")
        resource = self.section("Resources").get(name.partition(".")[0])
        if resource is None:
            raise Unresolved(f"refers to {name}, which the template doesn't declare")
        naming = _NAMED_BY.get(str(lookup(resource, "Type")))
        own_name = naming and lookup(lookup(resource, "Properties"), naming)
        is_named = own_name and "." not in name and name not in self._parameters
        if is_named and (value := self._value(own_name)):
            return value
        return self._given(name, f"needs {name}, which only the deployed stack knows")

    def _parameter(self, name: str, declaration: Any) -> Any:
        kind, default = str(lookup(declaration, "Type")), lookup(declaration, "Default")
        # Such a parameter's default is the name of its value in Parameter Store.
        if name in self._parameters or default is None or kind.startswith("AWS::SSM::Parameter::V"):
            value = self._given(name, f"needs the parameter {name}")
        else:
            value = self._value(default)
        if "List" in kind and isinstance(value, str):
            return self._value([item.strip() for item in value.split(",")])
        allowed = self._value(lookup(declaration, "AllowedValues"))
        if isinstance(allowed, list) and value not in allowed:
            choices = ", ".join(map(str, allowed))
            raise Unresolved(f"the parameter {name} should be one of {choices}", name)
        return value

    def _given(self, name: str, if_missing: str) -> str:
        self.asked.append(name)
        if name not in self._parameters:
            raise Unresolved(if_missing, name)
        if (typed := self._parameters[name]) is None:
            raise Unresolved(f"needs the parameter {name}, which is secret and never saved", name)
        try:
            value = expand(typed)
        except ValueError as error:
            raise Unresolved(f"--parameter {name}: {error}") from None
        self._spend(len(value))
        return value

    def _spend(self, characters: int) -> None:
        self._allowance -= characters
        if self._allowance < 0:
            limit = 4 * MAX_BYTES // 2**20
            raise ValueError(f"its functions produce more than {limit} MB; look for a runaway one")


def is_function(node: object) -> bool:
    if not isinstance(node, dict) or len(node) != 1:
        return False
    return any(name in _ARGUMENTS or name.startswith("Fn::") for name in node)


def _are_texts(values: Iterable[object]) -> bool:
    return all(isinstance(value, str) for value in values)
