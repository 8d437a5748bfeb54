"""Selection and table-settings rules that have no effect."""

from collections.abc import Sequence

from tailrace.config.mappings import (
    Mappings,
    RuleAction,
    SelectionRule,
    TableSettingsRule,
    TableType,
)
from tailrace.mapping.selection import Selection
from tailrace.model.schema import TableName
from tailrace.model.status import Finding

_HINT = "check its object-locator, which has source names, and the source user's grants"


def idle_views(mappings: Mappings) -> list[Finding]:
    """For a task that streams."""
    return [
        Finding(
            f"{rule.label} selects views, which have no changes and are left out",
            "copy them with a full-load task",
            fatal=False,
        )
        for rule in mappings.selection_rules
        if rule.rule_action is not RuleAction.EXCLUDE
        and rule.object_locator.table_type in (TableType.VIEW, TableType.ALL)
    ]


def idle_rules(
    mappings: Mappings,
    ignore_case: bool,
    included: Sequence[TableName],
    selected: Sequence[TableName],
) -> list[Finding]:
    """`included` is what would be selected without the exclude rules."""

    def reaches(rule: SelectionRule | TableSettingsRule, tables: Sequence[TableName]) -> bool:
        is_explicit = isinstance(rule, SelectionRule) and rule.rule_action is RuleAction.EXPLICIT
        probe = SelectionRule.model_construct(
            rule_action=RuleAction.EXPLICIT if is_explicit else RuleAction.INCLUDE,
            object_locator=rule.object_locator,
        )
        alone = Selection(Mappings.model_construct(rules=(probe,)), ignore_case)
        return any(alone.selects(*table) or alone.selects(*table, True) for table in tables)

    messages = []
    for rule in mappings.rules:
        if isinstance(rule, TableSettingsRule) and not reaches(rule, selected):
            messages.append(f"{rule.label} matches no selected table")
        elif not isinstance(rule, SelectionRule):
            continue
        elif rule.rule_action is RuleAction.EXCLUDE:
            if not reaches(rule, included):
                messages.append(f"{rule.label} excludes no table that another rule includes")
        elif not reaches(rule, included):
            # With no table at all, the task says so itself.
            messages += [f"{rule.label} matches no table"] * bool(included)
        elif not reaches(rule, selected):
            messages.append(f"{rule.label} has no effect, since its tables are all excluded")
    return [Finding(message, _HINT, fatal=False) for message in messages]
