"""Rules that match nothing, lose to others, or name what isn't there."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tailrace.config.transformations import (
    MASKINGS,
    NAMINGS,
    RuleTarget,
    Transform,
    TransformationRule,
)
from tailrace.mapping.idle import wrong_case
from tailrace.mapping.rules import Rules, column_named, locates, reaches
from tailrace.mapping.structure import derived_from
from tailrace.mapping.table import TableMap, labels
from tailrace.mapping.types import is_lob
from tailrace.model.progress import Fingerprint
from tailrace.model.schema import TableName
from tailrace.model.status import Finding

_HIDING = (*MASKINGS, Transform.REMOVE_COLUMN, Transform.INCLUDE_COLUMN)


def review(
    rules: Rules, tables: Sequence[TableMap], in_use: Mapping[TableName, Fingerprint]
) -> list[Finding]:
    """`in_use` has the rules under which tables have been written so far."""
    findings = [problem for table in tables for problem in table.problems]
    findings += _collisions(rules, tables)
    reached: dict[int, list[TableMap]] = {}
    rivals: dict[int, dict[str, None]] = {}  # For each rule, the winners of its contests.
    for table in tables:
        findings += _cautions(rules, table)
        for rule in rules.on_table(table.source.name):
            reached.setdefault(id(rule), []).append(table)
        for contest in _contests(rules, table):
            for rule in contest:
                rivals.setdefault(id(rule), {})[contest[0].label] = None
    for rule in rules.all:
        known = [table for table in reached.get(id(rule), []) if table.source.columns]
        winners = rivals.get(id(rule), {})
        if id(rule) not in reached:
            hides = rule.rule_action in _HIDING
            misspelt = hides and any(reaches(rule, table.source.name, True) for table in tables)
            idle = _warning(f"{rule.label} matches no selected table")
            findings.append(wrong_case(rule) if misspelt else idle)
        elif known and (missing := _missing_column(rule, known)):
            earlier = filter(None, (in_use.get(table.source.name) for table in known))
            was_dropped = any(column_named(rule) in each.named for each in earlier)
            findings.append(replace(missing, fatal=False) if was_dropped else missing)
        elif winners and rule.label not in winners:
            message = f"{rule.label} has no effect, since the lower id of {' and '.join(winners)}"
            findings.append(_warning(f"{message} wins", "such rules are not chained"))
    return findings


def _missing_column(rule: TransformationRule, tables: Sequence[TableMap]) -> Finding | None:
    columns = [column for table in tables for column in table.source.columns]
    if rule.rule_action in MASKINGS:
        columns += [o.computed_as for table in tables for o in table.origins if o.computed_as]
    if not rule.locates_columns or any(locates(rule, column) for column in columns):
        return None
    locator = rule.object_locator
    if "%" in (locator.column_name or ""):
        return _warning(f"{rule.label} matches no column")
    where = tables[0].source.name if len(tables) == 1 else "any of its tables"
    kind = f"{locator.data_type} " if locator.data_type else ""
    return Finding(
        f"{rule.label} names the {kind}column {locator.column_name}, which is not in {where}",
        "give the column's name on the source, or remove the rule",
    )


def _warning(
    message: str, hint: str = "check its object-locator, which has source names"
) -> Finding:
    return Finding(message, hint, fatal=False)


def _contests(rules: Rules, table: TableMap) -> Iterator[list[TransformationRule]]:
    """Groups of rules of which only the first applies."""
    name = table.source.name
    yield rules.namings(name, RuleTarget.SCHEMA)
    yield rules.namings(name, RuleTarget.TABLE)
    yield rules.on_table(name, [Transform.DEFINE_KEY])
    yield rules.on_table(name, [Transform.BEFORE_IMAGE])
    for column in table.source.columns:
        yield rules.on_column(name, column, NAMINGS)
        yield rules.on_column(name, column, [Transform.CHANGE_TYPE])


def _collisions(rules: Rules, tables: Sequence[TableMap]) -> Iterator[Finding]:
    taken: dict[TableName, TableName] = {}
    for table in tables:
        name = table.source.name
        if (other := taken.setdefault(table.target.name, name)) != name:
            cause = labels(
                rule
                for each in (other, name)
                for target in (RuleTarget.SCHEMA, RuleTarget.TABLE)
                for rule in rules.namings(each, target)[:1]
            )
            message = f"{cause} would give {other} and {name} the one name {table.target.name}"
            yield Finding(message, "change the rule, or exclude one of them")


def _cautions(rules: Rules, table: TableMap) -> Iterator[Finding]:
    source = table.source
    if lobs := [c.name for c in source.columns if is_lob(c) and not rules.keeps_lobs]:
        message = f"{source.name} is copied without {', '.join(lobs)}"
        yield _warning(message, "set TargetMetadata.SupportLobs to true to copy LOB columns")
    if rules.streams and source.key and not table.target.key:
        yield _warning(
            f"the rules remove or mask the key of {source.name}, so changes go by whole row",
            "keep the key, or use data-masking-hash-mask, which keeps it unique",
        )
    if rules.streams and not rules.edits_rows and not table.key_is_sure:
        yield _warning(
            f"the source doesn't keep ({', '.join(table.target.key)}) unique in {source.name}, and"
            " files can't enforce it",
            "add a unique index on the source, or readers may fold two rows into one",
        )
    for name in table.kept:
        for base in derived_from(source.column(name), source):
            if base not in table.kept:
                message = f"{source.name}: {name} is generated from the removed column {base}"
                yield _warning(message, "remove it too if it reveals that column")
