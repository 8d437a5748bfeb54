"""What the pipeline has to know of the rules, beyond what it asks of any target."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from tailrace.model.alteration import Alteration
from tailrace.model.progress import Fingerprint, Segment, TableState
from tailrace.model.schema import TableName, TableSchema
from tailrace.model.share import Share
from tailrace.model.status import Finding
from tailrace.model.target import Target


class Effects:
    """These are the answers for a task without rules. `MappedTarget` gives its own."""

    inner: Target | None = None
    lift = 0  # The checkpoint's, which keeps change sequences rising across a failover.

    def mapped(self, table: TableSchema) -> TableSchema:
        return table

    def fingerprint(self, table: TableSchema) -> Fingerprint:
        return Fingerprint(table.name)

    def keeps_key(self, table: TableSchema) -> bool:
        """Whether the target's key stands for the source's, so that changes can be replayed."""
        return True

    def lets_keys_move(self, table: TableSchema, share: Share | None) -> bool:
        """Whether a key of the target's could be in this share now and in another share later."""
        return bool(share and share.lets_keys_move(table))

    def keeps_deleted_rows(self, table: TableSchema) -> bool:
        """Whether the target only marks them, so that a reload would lose them."""
        return False

    def restores(self, table: TableSchema, column: str) -> bool:
        """Whether the target's rows show what the source had in this column."""
        return True

    def restored(self, table: TableSchema, column: str, rows: pa.RecordBatch) -> pa.Array:
        """Those values. Raises BadValue for one that the source's type can't hold."""
        return rows.column(column)

    def hidden(self, table: TableSchema) -> set[str]:
        """The columns that are masked or removed."""
        return set()

    def shown(self, table: TableSchema) -> set[str]:
        """The others, but for those that a rule says are meant to be copied."""
        return set(table.column_names)

    def refuse_leaks(self, before: TableSchema, after: TableSchema, change: Alteration) -> None:
        """Raises TableError if what the rules hid before could be seen after."""

    def segments(self, table: TableSchema, planned: tuple[Segment, ...]) -> tuple[Segment, ...]:
        return planned

    def zero_dates(self, table: TableName, segment: Segment | None = None) -> int:
        """Dates that became NULL after the rules, in a segment or else in the latest window."""
        return 0

    def recall(self, tables: Iterable[TableState]) -> None:
        """Tell `review` how these tables stood at the checkpoint."""

    def review(self, tables: Sequence[TableSchema]) -> list[Finding]:
        """What is wrong with the rules, given every table of the task."""
        return []


def effects(target: Target) -> Effects:
    return target if isinstance(target, Effects) else Effects()


def beneath_rules(target: Target) -> Target:
    """The target that takes mapped names and values."""
    return effects(target).inner or target
