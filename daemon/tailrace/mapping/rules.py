"""Which transformation rules reach an object, and the name that they give it."""

import re
from collections.abc import Collection
from functools import lru_cache

from tailrace.config import expression
from tailrace.config.characters import CharacterSetSettings
from tailrace.config.files_endpoint import FilesEndpoint
from tailrace.config.settings import UnloggedCascades
from tailrace.config.task import Task
from tailrace.config.transformations import NAMINGS, RuleTarget, Transform, TransformationRule
from tailrace.mapping.masks import MaskingKey, Substitution
from tailrace.mapping.selection import translate
from tailrace.mapping.types import dms_type, is_lob
from tailrace.model.schema import Column, TableName


class Rules:
    """`ignore_case` is whether the source server ignores the case of table names."""

    def __init__(self, task: Task, ignore_case: bool, key: MaskingKey) -> None:
        self.all = task.mappings.transformations
        self.key = key
        self.ignore_case = ignore_case
        self.keeps_lobs = task.settings.target_metadata.support_lobs
        self.substitution = Substitution(
            task.settings.character_set_settings or CharacterSetSettings()
        )
        self.streams = task.migration_type.streams
        # A database finds the rows that changes name, and repeats cascades. Files just list them.
        self.edits_rows = self.streams and not isinstance(task.target, FilesEndpoint)
        self.ignores_cascades = task.tailrace.unlogged_cascades is UnloggedCascades.IGNORE
        self._by_table: dict[TableName, list[TransformationRule]] = {}

    def on_table(
        self, table: TableName, actions: Collection[Transform] = tuple(Transform)
    ) -> list[TransformationRule]:
        """By rising id."""
        if table not in self._by_table:
            self._by_table[table] = [r for r in self.all if reaches(r, table, self.ignore_case)]
        return [rule for rule in self._by_table[table] if rule.rule_action in actions]

    def on_column(
        self, table: TableName, column: Column, actions: Collection[Transform]
    ) -> list[TransformationRule]:
        return [rule for rule in self.on_table(table, actions) if locates(rule, column)]

    def namings(self, table: TableName, target: RuleTarget) -> list[TransformationRule]:
        return [rule for rule in self.on_table(table, NAMINGS) if rule.rule_target is target]

    def table_name(self, table: TableName) -> TableName:
        return TableName(
            _renamed(self.namings(table, RuleTarget.SCHEMA), table.schema, table),
            _renamed(self.namings(table, RuleTarget.TABLE), table.table, table),
        )

    def column_name(self, table: TableName, column: Column) -> str:
        return _renamed(self.on_column(table, column, NAMINGS), column.name, table, column)

    def removes(self, table: TableName, column: Column) -> bool:
        listed = self.on_table(table, [Transform.INCLUDE_COLUMN])
        return bool(
            self.on_column(table, column, [Transform.REMOVE_COLUMN])
            or (listed and not any(locates(rule, column) for rule in listed))
            or (not self.keeps_lobs and is_lob(column))
        )

    def soft_deletes(self, table: TableName) -> list[TransformationRule]:
        added = self.on_table(table, [Transform.ADD_COLUMN])
        return [r for r in added if r.expression and expression.parse(r.expression).soft_deletes]


def reaches(rule: TransformationRule, table: TableName, ignore_case: bool) -> bool:
    locator = rule.object_locator
    tables = "%" if rule.rule_target is RuleTarget.SCHEMA else locator.table_name or "%"
    in_schema = _matches(locator.schema_name, table.schema, ignore_case)
    return in_schema and _matches(tables, table.table, ignore_case)


def column_named(rule: TransformationRule) -> str:
    return (rule.object_locator.column_name or "").lower()


def locates(rule: TransformationRule, column: Column) -> bool:
    locator = rule.object_locator
    if not rule.locates_columns or locator.data_type not in (None, dms_type(column)):
        return False
    # Nearly every column has an underscore, and none means it as a wildcard.
    pattern = (locator.column_name or "").replace("[_]", "_")
    return _matches(re.sub(r"[_\[]", r"[\g<0>]", pattern), column.name.strip(), True)


def _matches(pattern: str, name: str, ignore_case: bool) -> bool:
    return bool(_compiled(pattern, ignore_case).fullmatch(name))


@lru_cache(maxsize=1 << 15)
def _compiled(pattern: str, ignore_case: bool) -> re.Pattern[str]:
    return re.compile(translate(pattern), re.IGNORECASE if ignore_case else 0)


def _renamed(
    rules: list[TransformationRule], name: str, table: TableName, column: Column | None = None
) -> str:
    """Empty if the rule leaves no name."""
    if not rules:
        return name
    rule = rules[0]
    action, value, old = rule.rule_action, rule.value.strip(), rule.old_value.strip()
    if action in (Transform.REMOVE_PREFIX, Transform.REMOVE_SUFFIX):
        value, old = "", value
    match action:
        case Transform.RENAME:
            return _computed(rule.expression, table, column) if rule.expression else value
        case Transform.LOWERCASE:
            return name.lower()
        case Transform.UPPERCASE:
            return name.upper()
        case Transform.ADD_PREFIX:
            return value + name
        case Transform.ADD_SUFFIX:
            return name + value
        case Transform.REMOVE_PREFIX | Transform.REPLACE_PREFIX:
            return value + name.removeprefix(old) if name.startswith(old) else name
    return name.removesuffix(old) + value if name.endswith(old) else name


def metadata(table: TableName, column: Column | None = None) -> dict[str, str]:
    known = {expression.SCHEMA: table.schema, expression.TABLE: table.table}
    if column:
        known |= {expression.COLUMN: column.name, expression.DATATYPE: dms_type(column).value}
    return known


def _computed(text: str, table: TableName, column: Column | None) -> str:
    parsed, known = expression.parse(text), metadata(table, column)
    try:
        [name] = parsed.evaluate([[known[variable] for variable in parsed.inputs]])
    except expression.ExpressionFailed:
        return ""
    return str(name) if isinstance(name, str | int) else ""
