"""The task settings for errors and for DMS's control tables."""

from typing import ClassVar

from pydantic import Field

from tailrace.config.document import Choice, Document, Unsupported


class ErrorPolicy(Choice):
    IGNORE_RECORD = "IGNORE_RECORD"
    LOG_ERROR = "LOG_ERROR"
    SUSPEND_TABLE = "SUSPEND_TABLE"
    STOP_TASK = "STOP_TASK"


class InsertPolicy(Choice):
    IGNORE_RECORD = "IGNORE_RECORD"
    LOG_ERROR = "LOG_ERROR"
    SUSPEND_TABLE = "SUSPEND_TABLE"
    STOP_TASK = "STOP_TASK"
    INSERT_RECORD = "INSERT_RECORD"


class ErrorBehavior(Document):
    """A policy of None follows `data_error_policy`. A count of 0 never escalates."""

    ignored = """FullLoadIgnoreConflicts FailOnTransactionConsistencyBreached DataMaskingErrorPolicy
        EventErrorPolicy RecoverableErrorStopRetryAfterThrottlingMax"""
    unsupported: ClassVar = {
        "ApplyErrorUpdatePolicy": Unsupported(
            "an update whose row is missing inserts it",
            ("logerror", "ignorerecord", "updaterecord"),
        ),
        "ApplyErrorDeletePolicy": Unsupported(
            "a delete whose row is missing does nothing", ("logerror", "ignorerecord")
        ),
    }

    data_error_policy: ErrorPolicy = ErrorPolicy.SUSPEND_TABLE
    data_truncation_error_policy: ErrorPolicy | None = None
    data_error_escalation_policy: ErrorPolicy = ErrorPolicy.SUSPEND_TABLE
    data_error_escalation_count: int = Field(default=0, ge=0)
    apply_error_insert_policy: InsertPolicy | None = None
    apply_error_escalation_policy: ErrorPolicy = ErrorPolicy.LOG_ERROR
    apply_error_escalation_count: int = Field(default=0, ge=0)
    apply_error_fail_on_truncation_ddl: bool = False
    table_error_policy: ErrorPolicy = ErrorPolicy.SUSPEND_TABLE
    table_error_escalation_policy: ErrorPolicy = ErrorPolicy.STOP_TASK
    table_error_escalation_count: int = Field(default=0, ge=0)
    fail_on_no_tables_captured: bool = True
    recoverable_error_count: int = Field(default=-1, ge=-1)
    recoverable_error_interval: float = Field(default=5, ge=0)  # seconds
    recoverable_error_throttling: bool = True
    recoverable_error_throttling_max: float = Field(default=60, ge=0)  # seconds

    @property
    def row_policies(self) -> set[str]:
        policies = self.data_truncation_error_policy, self.apply_error_insert_policy
        return {self.data_error_policy, *filter(None, policies)}

    @property
    def only_suspends(self) -> bool:
        return self.row_policies == {ErrorPolicy.SUSPEND_TABLE}

    def stops_task(self, suspended: int, *, for_a_row: bool) -> bool:
        """Whether to stop rather than suspend a table, which would make `suspended` in all."""
        if 0 < self.table_error_escalation_count <= suspended:
            return self.table_error_escalation_policy is ErrorPolicy.STOP_TASK
        return self.table_error_policy is ErrorPolicy.STOP_TASK and not for_a_row


class ControlTablesSettings(Document):
    unsupported: ClassVar = {
        "FullLoadExceptionTableEnabled": Unsupported(
            "a load's rejected rows go to awsdms_apply_exceptions"
        ),
        "CommitPositionTableEnabled": Unsupported("use StatusTableEnabled"),
    }

    control_schema: str | None = None
    status_table_enabled: bool = False
    suspended_tables_table_enabled: bool = False
    history_table_enabled: bool = False
    history_timeslot_in_minutes: int = Field(default=5, ge=1)
