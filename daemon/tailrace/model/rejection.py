"""Rows that a target won't take, and what a target offers for finding and keeping them."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from enum import StrEnum
from typing import Protocol

from tailrace.model.errors import TableError
from tailrace.model.progress import RecordUpdate
from tailrace.model.schema import TableName
from tailrace.model.target import Target


class Cause(StrEnum):
    DATA = "data"
    TRUNCATION = "truncation"  # The target would cut or round a value.
    DUPLICATE = "duplicate"


class Rejected(TableError):
    """The fault lies with some rows, and the table would take others."""

    def __init__(
        self,
        table: TableName,
        message: str,
        *,
        hint: str = "",
        ordinal: int | None = None,
        cause: Cause = Cause.DATA,
    ) -> None:
        super().__init__(table, message, hint=hint, ordinal=ordinal)
        self.cause = cause


def is_control_table(name: TableName) -> bool:
    """A table with no schema lies in the control schema, and `prepare` never replaces it."""
    return not name.schema


class NestingTarget(Target, Protocol):
    """Every target is one, beneath the rules."""

    def together(self, records: Callable[[], RecordUpdate]) -> AbstractAsyncContextManager[None]:
        """This coroutine's calls to `apply` and `load` commit at the end, with only these records.

        One that raises a TableError is undone, and the others stand.
        """
