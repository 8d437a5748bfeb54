"""The rows of a table that one task carries, as filters and a list of partitions choose them."""

from dataclasses import dataclass, field

from tailrace.model.schema import TableSchema

MOST_SHARES = 100  # Of one table. A CDC file's name has two digits to spare for the slot.


@dataclass(frozen=True)
class Span:
    """The values between two literals of the source's SQL. None leaves that side unbounded."""

    low: str | None = None
    high: str | None = None
    low_open: bool = False
    high_open: bool = False


@dataclass(frozen=True)
class Test:
    sql: str  # A condition in the source's SQL, on these columns.
    columns: tuple[str, ...]
    # For a test of one column's value: what passes. Otherwise None.
    spans: tuple[Span, ...] | None = None
    takes_null: bool = False


Choice = tuple[tuple[Test, ...], ...]  # A row must pass every test of some member.


@dataclass(frozen=True)
class Share:
    filters: Choice = ((),)
    partitions: tuple[str, ...] = ()  # The smallest ones, in lower case. Empty for all.
    # The same rows as `partitions`. None where only the server's storage can tell.
    in_partitions: Choice | None = field(default=((),), compare=False)
    # Sets this task's files apart from those of the table's other shares.
    slot: int = field(default=0, compare=False)

    @property
    def choices(self) -> list[Choice]:
        return [self.filters, self.in_partitions or ((),)]

    @property
    def columns(self) -> set[str]:
        tests = (test for choice in self.choices for tests in choice for test in tests)
        return {column for test in tests for column in test.columns}

    def lets_keys_move(self, table: TableSchema) -> bool:
        """Whether one key could be in this share at one time and in another share later."""
        return bool(table.key) and not self.columns <= set(table.key)


def choice_sql(choice: Choice) -> str:
    members = (" AND ".join(f"({test.sql})" for test in tests) or "TRUE" for tests in choice)
    return f"({' OR '.join(members)})"
