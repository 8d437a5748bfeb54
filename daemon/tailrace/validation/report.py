"""What a validation found. `tailrace validate --json` prints these fields."""

from dataclasses import dataclass, field
from enum import StrEnum

from tailrace.model.schema import TableName

EXIT_NOT_VALIDATED, EXIT_DIFFERENT = 2, 3


class Verdict(StrEnum):
    EQUAL = "equal"
    DIFFERENT = "different"
    NOT_VALIDATED = "not-validated"


@dataclass
class RowDifference:
    """Names and values are the target's, after the rules. None is NULL."""

    kind: str  # "missing" from the target, "extra" on it, or "differing".
    key: dict[str, str | None]  # The whole row, if the table has no key.
    copies: int = 1
    # For each column that differs, its "source" and its "target" value.
    columns: dict[str, dict[str, str | None]] = field(default_factory=dict)


@dataclass
class TableReport:
    schema: str
    table: str
    state: Verdict = Verdict.NOT_VALIDATED
    reason: str | None = None  # Why it was not wholly validated, or not repaired.
    position: str | None = None  # The place in the source's log that was compared.
    rows: int = 0  # Read from the source.
    missing: int = 0
    extra: int = 0
    differing: int = 0
    unsettled: int = 0  # Rows that could not be judged.
    repaired: int = 0
    notes: list[str] = field(default_factory=list)  # What the comparison leaves out.
    differences: list[RowDifference] = field(default_factory=list)  # Perhaps not all of them.
    repairs: list[RowDifference] = field(default_factory=list)  # Likewise.

    @property
    def name(self) -> TableName:
        return TableName(self.schema, self.table)

    @property
    def failed(self) -> int:
        return self.missing + self.extra + self.differing


@dataclass
class Report:
    task: str
    seconds: float = 0
    tables: list[TableReport] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        states = {table.state for table in self.tables}
        if Verdict.DIFFERENT in states:
            return EXIT_DIFFERENT
        return 0 if states == {Verdict.EQUAL} else EXIT_NOT_VALIDATED
