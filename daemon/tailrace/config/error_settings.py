"""The task settings for errors and for DMS's control tables."""

from typing import ClassVar

from pydantic import Field

from tailrace.config.document import Choice, Document, Unsupported


class ErrorPolicy(Choice):
    IGNORE_RECORD = "IGNORE_RECORD"
    LOG_ERROR = "LOG_ERROR"
    SUSPEND_TABLE = "SUSPEND_TABLE"
    STOP_TASK = "STOP_TASK"


class ErrorBehavior(Document):
    """No row is ever skipped: every policy but STOP_TASK suspends the table."""

    ignored = """DataTruncationErrorPolicy DataErrorEscalationPolicy TableErrorEscalationPolicy
        ApplyErrorEscalationPolicy ApplyErrorDeletePolicy FullLoadIgnoreConflicts
        FailOnTransactionConsistencyBreached DataMaskingErrorPolicy EventErrorPolicy
        RecoverableErrorStopRetryAfterThrottlingMax"""
    unsupported: ClassVar = {
        "ApplyErrorFailOnTruncationDdl": Unsupported("set it to false", refuse=True),
        **dict.fromkeys(
            ("ApplyErrorInsertPolicy", "ApplyErrorUpdatePolicy"),
            Unsupported("conflicts have no policy of their own", ("logerror",)),
        ),
        **dict.fromkeys(
            ("DataErrorEscalationCount", "TableErrorEscalationCount", "ApplyErrorEscalationCount"),
            Unsupported("the first error suspends its table"),
        ),
    }

    table_error_policy: ErrorPolicy = ErrorPolicy.SUSPEND_TABLE
    data_error_policy: ErrorPolicy = ErrorPolicy.SUSPEND_TABLE
    fail_on_no_tables_captured: bool = True
    recoverable_error_count: int = Field(default=-1, ge=-1)
    recoverable_error_interval: float = Field(default=5, ge=0)  # seconds
    recoverable_error_throttling: bool = True
    recoverable_error_throttling_max: float = Field(default=60, ge=0)  # seconds


class ControlTablesSettings(Document):
    ignored = "HistoryTimeslotInMinutes"
    unsupported: ClassVar = dict.fromkeys(
        (
            "StatusTableEnabled",
            "SuspendedTablesTableEnabled",
            "HistoryTableEnabled",
            "FullLoadExceptionTableEnabled",
            "CommitPositionTableEnabled",
        ),
        Unsupported("that table is not written; use `tailrace status`"),
    )

    control_schema: str | None = None
