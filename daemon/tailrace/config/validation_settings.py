"""The task settings for validation."""

from typing import ClassVar

from pydantic import Field

from tailrace.config.document import Document, Unsupported

_DELAY_OF_ANOTHER_TOOL = 180


class ValidationSettings(Document):
    ignored = """ValidationMode PartitionSize RecordFailureDelayInMinutes
        RecordSuspendDelayInMinutes RecordFailureDelayLimitInMinutes ValidationPartialLobSize
        HandleCollationDiff MaxKeyColumnSize ValidationS3Mask ValidationS3Time"""

    enable_validation: bool = False
    validation_only: bool = False
    thread_count: int = Field(default=5, ge=1, le=256)
    failure_max_count: int = Field(default=10000, ge=0)
    table_failure_max_count: int = Field(default=1000, ge=0)
    skip_lob_columns: bool = False
    validation_query_cdc_delay_seconds: float = Field(default=0, ge=0)

    @property
    def delay_seconds(self) -> float:
        default = _DELAY_OF_ANOTHER_TOOL if self.validation_only else 0
        return self.validation_query_cdc_delay_seconds or default


class ResyncSettings(Document):
    ignored = "ResyncSchedule MaxResyncTime ValidationTaskId"
    unsupported: ClassVar = {
        "EnableResync": Unsupported("nothing is repaired on a schedule; use `validate --repair`")
    }
