"""Selection and table-settings rules that have no effect."""

from collections.abc import Sequence
from typing import TypeGuard

from tailrace.config.mappings import (
    Mappings,
    ParallelLoadType,
    RuleAction,
    SelectionRule,
    TableSettingsRule,
    TableType,
)
from tailrace.config.rule import Rule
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

    def reaches(
        rule: SelectionRule | TableSettingsRule,
        tables: Sequence[TableName],
        any_case: bool = ignore_case,
    ) -> bool:
        is_explicit = isinstance(rule, SelectionRule) and rule.rule_action is RuleAction.EXPLICIT
        probe = SelectionRule.model_construct(
            rule_action=RuleAction.EXPLICIT if is_explicit else RuleAction.INCLUDE,
            object_locator=rule.object_locator,
        )
        alone = Selection(Mappings.model_construct(rules=(probe,)), any_case)
        return any(alone.selects(*table) or alone.selects(*table, True) for table in tables)

    messages, findings = [], []
    for rule in mappings.rules:
        if _withholds_rows(rule) and not reaches(rule, included) and reaches(rule, selected, True):
            findings.append(wrong_case(rule))
        elif isinstance(rule, TableSettingsRule) and not reaches(rule, selected):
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
    return findings + [Finding(message, _HINT, fatal=False) for message in messages]


def _withholds_rows(rule: Rule) -> TypeGuard[SelectionRule | TableSettingsRule]:
    if isinstance(rule, TableSettingsRule) and (load := rule.parallel_load):
        return load.type is ParallelLoadType.PARTITIONS_LIST
    return isinstance(rule, SelectionRule) and (
        bool(rule.filters) or rule.rule_action is RuleAction.EXCLUDE
    )


def wrong_case(rule: Rule) -> Finding:
    """For a rule that withholds data, which a mere warning would let through."""
    return Finding(
        f"{rule.label} matches a selected table only if case is ignored, and the source minds it",
        "spell the schema and the table as the source does, or remove the rule",
    )
