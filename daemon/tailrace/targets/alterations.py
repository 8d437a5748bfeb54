"""What a DDL statement asks of a database's tables, whichever SQL that database speaks."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tailrace.config.task import Task
from tailrace.model.alteration import Alteration, Comparison, Removal
from tailrace.model.errors import Unreplayable
from tailrace.model.progress import Claim, TableState
from tailrace.model.schema import Column, TableName, TableSchema
from tailrace.model.target import Step


@dataclass(frozen=True)
class Change:
    """The net effect of a statement on one table."""

    table: TableState
    alteration: Alteration
    # Whether all of the table's rows stand for the source's. A cdc task is given such a copy.
    owns_rows: bool

    @property
    def name(self) -> TableName:
        return self.table.name

    @property
    def new_name(self) -> TableName:
        return self.after.name

    @property
    def is_ours(self) -> bool:
        return self.table.claim is Claim.TABLE

    @property
    def before(self) -> TableSchema:
        return self.alteration.before or self.table.schema

    @property
    def after(self) -> TableSchema:
        return self.alteration.after or self.before

    @property
    def kept(self) -> list[tuple[Column, Column]]:
        """Each column that stays, as it was and as it becomes."""
        olds = {column.name: column for column in self.before.columns}
        pairs = zip(self.alteration.origins, self.after.columns, strict=True)
        return [(olds[origin.column], column) for origin, column in pairs if origin.column]

    @property
    def added(self) -> list[tuple[Column, str | None]]:
        """Each new column, and what existing rows get in it."""
        pairs = zip(self.alteration.origins, self.after.columns, strict=True)
        return [(column, origin.value) for origin, column in pairs if not origin.column]

    @property
    def dropped(self) -> list[Column]:
        kept = {origin.column for origin in self.alteration.origins}
        return [column for column in self.before.columns if column.name not in kept]

    @property
    def redefines(self) -> bool:
        """Whether more than its name or its rows change."""
        moves = any(old != new for old, new in self.kept) or bool(self.added)
        return moves or replace(self.after, name=self.before.name) != self.before

    def refusal(self, message: str, hint: str = "") -> Unreplayable:
        return Unreplayable(self.name, message, hint=hint)

    def foreign_rows(self) -> Unreplayable:
        return self.refusal(
            "the source removed rows in bulk, and the target table holds rows of others too",
            "remove those rows from the target yourself",
        )

    def taken(self, what: str) -> Unreplayable:
        return self.refusal(f"{what} already exists on the target", "rename or drop it there")

    def refuse_among_others(self, what: str) -> None:
        """Another task, which is elsewhere in the log, relies on the table as it is."""
        if self.table.share and self.table.claim is Claim.SHARED:
            message = f"the source {what}, and the target table is shared"
            raise self.refusal(message, "stop the other writers, and change it there yourself")


def net_changes(task: Task, steps: Sequence[Step]) -> list[Change]:
    current: dict[TableName, Change] = {}
    dropped = []
    for step in steps:
        table, alteration = step.table, step.alteration
        if change := current.pop(table.name, None):
            change = replace(change, alteration=change.alteration.then(alteration))
        else:
            is_copy = not task.migration_type.loads and not table.share
            change = Change(table, alteration, table.claim in (Claim.TABLE, Claim.ROWS) or is_copy)
        if change.alteration.unclear:
            raise change.refusal(change.alteration.unclear)
        if alteration.drops:
            dropped.append(change)
        else:
            current[change.new_name] = change
    return dropped + list(current.values())


def removal_sql(removal: Removal, compare: Callable[[Comparison], str]) -> str:
    alternatives = (" AND ".join(map(compare, each)) or "TRUE" for each in removal.alternatives)
    return " OR ".join(f"({alternative})" for alternative in alternatives) or "FALSE"


def staging_prefix(task: Task) -> str:
    return f"tailrace_reload_{digest(task.name)}_"


def staging_name(task: Task, destination: str) -> str:
    """In the control schema, where it meets no name of the user's and gets no grants."""
    return staging_prefix(task) + digest(destination)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
