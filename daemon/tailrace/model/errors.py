"""Errors, sorted by what mends them: a retry, or a person."""

from tailrace.model.schema import TableName


class TailraceError(Exception):
    """Says what happened, and in `hint` what to do next."""

    exit_code = 1

    def __init__(self, message: str, *, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}; {self.hint}" if self.hint else self.message


class TransientError(TailraceError):
    """A server or the network failed. Resuming from the checkpoint may succeed."""


class ActionNeeded(TailraceError):
    """No restart helps until a person acts."""

    exit_code = 2


class ConfigError(ActionNeeded):
    """A task file, flag or DMS document is wrong."""


class LogLost(ActionNeeded):
    """The source no longer has the stretch of its log that the task needs."""

    def __init__(self, message: str) -> None:
        super().__init__(
            message,
            hint="load again with --start-type reload-target (a cdc task: start-replication, from a"
            " position that the source has), and keep binlogs longer than your longest outage",
        )


class LeaseHeld(TransientError):
    def __init__(self, task: str) -> None:
        super().__init__(
            f"another copy of task {task} is writing to the target",
            hint="stop that one, or give this task another name",
        )


class Fenced(ActionNeeded):
    def __init__(self, task: str) -> None:
        super().__init__(
            f"another copy of task {task} has taken over the target", hint="run only one copy"
        )


class TableError(ActionNeeded):
    """One table can't be carried exactly. It is suspended and the others go on.

    `ordinal` is where the offending transaction begins, when that is known.
    """

    def __init__(
        self, table: TableName, message: str, *, hint: str = "", ordinal: int | None = None
    ) -> None:
        super().__init__(message, hint=hint)
        self.table = table
        self.ordinal = ordinal


class Unreplayable(TableError):
    """Something in the log that a load taken after it would not have to replay."""


class Outdated(Unreplayable):
    """The table's rows changed in a way that the log doesn't spell out. A new load mends that."""


class BadValue(Exception):
    """A value in a batch can't be converted. Whoever knows the table makes it a TableError."""

    def __init__(self, row: int, message: str, *, hint: str = "") -> None:
        super().__init__(message)
        self.row = row
        self.hint = hint
