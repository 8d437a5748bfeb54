"""Which tables the selection rules pick, and how each is loaded."""

import fnmatch
import re

from tailrace.config.filters import Filter
from tailrace.config.mappings import Mappings, ParallelLoad, RuleAction, SelectionRule, TableType

# No wildcard reaches these; a rule has to name them.
INTERNAL_SCHEMAS = frozenset(
    {
        "mysql",
        "sys",
        "information_schema",
        "performance_schema",
        "awsdms_control",
        "tailrace_control",
    }
)

_AS_GLOB = {"%": "*", "_": "?", "*": "[*]", "?": "[?]"}


class _Matcher:
    def __init__(self, rule: SelectionRule, flags: int) -> None:
        locator = rule.object_locator
        self.excludes = rule.rule_action is RuleAction.EXCLUDE
        self.load_order = rule.load_order
        self.filters = rule.filters
        self._type = locator.table_type or (TableType.ALL if self.excludes else TableType.TABLE)
        self._named_schema = locator.schema_name.replace("[_]", "_").lower()
        pattern = re.escape if rule.rule_action is RuleAction.EXPLICIT else translate
        self._schema = re.compile(pattern(locator.schema_name), flags)
        self._table = re.compile(pattern(locator.table_name), flags)

    def matches(self, schema: str, table: str) -> bool:
        hidden = schema.lower() in INTERNAL_SCHEMAS and schema.lower() != self._named_schema
        if hidden and not self.excludes:
            return False
        return bool(self._schema.fullmatch(schema) and self._table.fullmatch(table))

    def covers(self, is_view: bool) -> bool:
        return self._type in (TableType.ALL, TableType.VIEW if is_view else TableType.TABLE)


def translate(pattern: str) -> str:
    # By way of fnmatch, whose expressions don't backtrack on a run of wildcards.
    glob = re.sub(r"\[[^\]]+\]|[%_*?]", lambda part: _AS_GLOB.get(part[0], part[0]), pattern)
    return fnmatch.translate(glob)


class Selection:
    """`ignore_case` is whether the source server ignores the case of table names."""

    def __init__(self, mappings: Mappings, ignore_case: bool) -> None:
        self._ignore_case = ignore_case
        flags = re.IGNORECASE if ignore_case else 0
        self._matchers = [_Matcher(rule, flags) for rule in mappings.selection_rules]
        self._parallel_loads = {self._key(*table): load for table, load in mappings.parallel_loads}

    def selects(self, schema: str, table: str, is_view: bool = False) -> bool:
        """An exclude wins, wherever it stands among the rules."""
        matching = [m for m in self._matchers if m.covers(is_view) and m.matches(schema, table)]
        return bool(matching) and not any(matcher.excludes for matcher in matching)

    def load_order(self, schema: str, table: str) -> int:
        """The highest that a rule gives the table, or 0. Higher loads first."""
        including = (m for m in self._matchers if not m.excludes and m.matches(schema, table))
        return max((matcher.load_order for matcher in including), default=0)

    def filters(self, schema: str, table: str) -> list[tuple[Filter, ...]]:
        """Those of each rule that has some for the table. A row has to pass one rule's."""
        return [m.filters for m in self._matchers if m.filters and m.matches(schema, table)]

    def parallel_load(self, schema: str, table: str) -> ParallelLoad | None:
        """None means no rule, which differs from a rule of type `none`."""
        return self._parallel_loads.get(self._key(schema, table))

    def _key(self, schema: str, table: str) -> tuple[str, str]:
        return (schema.lower(), table.lower()) if self._ignore_case else (schema, table)
