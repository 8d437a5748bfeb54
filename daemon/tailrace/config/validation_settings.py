"""The task settings for validation."""

from typing import ClassVar

from tailrace.config.document import Document, Unsupported


class ValidationSettings(Document):
    ignored = """ValidationMode ThreadCount PartitionSize FailureMaxCount TableFailureMaxCount
        RecordFailureDelayInMinutes RecordSuspendDelayInMinutes RecordFailureDelayLimitInMinutes
        ValidationQueryCdcDelaySeconds SkipLobColumns ValidationPartialLobSize HandleCollationDiff
        MaxKeyColumnSize ValidationS3Mask ValidationS3Time"""
    unsupported: ClassVar = {
        "EnableValidation": Unsupported("the task does not compare source and target"),
        "ValidationOnly": Unsupported("this task would write to the target", refuse=True),
    }


class ResyncSettings(Document):
    ignored = "ResyncSchedule MaxResyncTime ValidationTaskId"
    unsupported: ClassVar = {"EnableResync": Unsupported("nothing is repaired on a schedule")}
