"""DMS task settings, and the `Tailrace` section for what DMS has no name for."""

from typing import ClassVar

from pydantic import Field, model_validator

from tailrace.config.characters import CharacterSetSettings
from tailrace.config.document import Choice, Document, Unsupported, fold
from tailrace.config.error_settings import ControlTablesSettings, ErrorBehavior
from tailrace.config.monitoring import Logging, Monitoring
from tailrace.config.validation_settings import ResyncSettings, ValidationSettings


class TargetTablePrepMode(Choice):
    DO_NOTHING = "DO_NOTHING"
    DROP_AND_CREATE = "DROP_AND_CREATE"
    TRUNCATE_BEFORE_LOAD = "TRUNCATE_BEFORE_LOAD"


class InvalidDates(Choice):
    SUSPEND = "suspend"
    NULL = "null"


class UnloggedCascades(Choice):
    REFUSE = "refuse"
    IGNORE = "ignore"


class NulInText(Choice):
    SUSPEND = "suspend"
    STRIP = "strip"
    REPLACE = "replace"


class FileSchemaChanges(Choice):
    RELOAD = "reload"
    PUBLISH = "publish"


class TargetMetadata(Document):
    ignored = """LimitedSizeLobMode LobMaxSize FullLobMode LobChunkSize InlineLobMaxSize
        BatchApplyEnabled ParallelLoadThreads ParallelLoadBufferSize ParallelLoadQueuesPerThread
        ParallelApplyThreads ParallelApplyBufferSize ParallelApplyQueuesPerThread"""
    unsupported: ClassVar = {
        "TaskRecoveryTableEnabled": Unsupported("awsdms_txn_state is not written"),
    }

    target_schema: str | None = None
    support_lobs: bool = True
    load_max_file_size: int = Field(default=0, ge=0, le=100000)  # KB; 0 keeps the endpoint's


class FullLoadSettings(Document):
    ignored = "CreatePkAfterFullLoad TransactionConsistencyTimeout"

    target_table_prep_mode: TargetTablePrepMode | None = None
    max_full_load_sub_tasks: int = Field(default=8, ge=1, le=49)
    commit_rate: int = Field(default=10000, ge=1, le=50000)
    stop_task_cached_changes_applied: bool = False
    stop_task_cached_changes_not_applied: bool = False


class StreamBufferSettings(Document):
    ignored = "CtrlStreamBufferSizeInMB"

    stream_buffer_count: int = Field(default=3, ge=1)
    stream_buffer_size_in_mb: float = Field(
        default=8, gt=0, validation_alias="StreamBufferSizeInMB"
    )


class ChangeProcessingTuning(Document):
    ignored = """MinTransactionSize CommitTimeout BatchApplyTimeoutMin BatchApplyTimeoutMax
        BatchSplitSize BatchApplyPreserveTransaction StatementCacheSize RecoveryTimeout"""

    memory_limit_total: float = Field(default=1024, gt=0)  # MB
    memory_keep_time: float = Field(default=60, ge=0)  # seconds
    batch_apply_memory_limit: float = Field(default=500, gt=0)  # MB


class DdlPolicy(Document):
    handle_source_table_dropped: bool = True
    handle_source_table_truncated: bool = True
    handle_source_table_altered: bool = True


class BeforeImageSettings(Document):
    ignored = "FieldName ColumnFilter"
    unsupported: ClassVar = {
        "EnableBeforeImage": Unsupported("it is for streams; use an add-before-image-columns rule")
    }


class LoopbackPreventionSettings(Document):
    ignored = "SourceSchema TargetSchema"
    unsupported: ClassVar = {
        "EnableLoopbackPrevention": Unsupported("replicate in one direction only", refuse=True)
    }


class TimeTravelSettings(Document):
    ignored = "TTS3Settings TTRecordSettings"
    unsupported: ClassVar = {"EnableTT": Unsupported("no Time Travel logs are written")}


class Settings(Document):
    ignored = "FailTaskWhenCleanTaskResourceFailed"
    unsupported: ClassVar = {"PostProcessingRules": Unsupported("remove them", refuse=True)}

    target_metadata: TargetMetadata = Field(default_factory=TargetMetadata)
    full_load_settings: FullLoadSettings = Field(default_factory=FullLoadSettings)
    logging: Logging = Field(default_factory=Logging)
    control_tables_settings: ControlTablesSettings = Field(default_factory=ControlTablesSettings)
    stream_buffer_settings: StreamBufferSettings = Field(default_factory=StreamBufferSettings)
    change_processing_tuning: ChangeProcessingTuning = Field(default_factory=ChangeProcessingTuning)
    error_behavior: ErrorBehavior = Field(default_factory=ErrorBehavior)
    change_processing_ddl_handling_policy: DdlPolicy = Field(default_factory=DdlPolicy)
    validation_settings: ValidationSettings = Field(default_factory=ValidationSettings)
    character_set_settings: CharacterSetSettings | None = None

    # Read only to refuse, or warn of, what they ask for.
    before_image_settings: BeforeImageSettings | None = None
    loopback_prevention_settings: LoopbackPreventionSettings | None = None
    tt_settings: TimeTravelSettings | None = Field(default=None, validation_alias="TTSettings")
    resync_settings: ResyncSettings | None = None


class TailraceSettings(Monitoring):
    max_load_mbps: float | None = Field(default=None, gt=0, validation_alias="MaxLoadMBps")
    spill_quota_mb: float = Field(default=10240, gt=0, validation_alias="SpillQuotaMB")
    segment_rows: int | None = Field(default=None, ge=1)
    server_id: int | None = Field(default=None, ge=1, le=2**32 - 1)
    auto_reload: bool = True
    file_schema_changes: FileSchemaChanges = FileSchemaChanges.RELOAD
    release_shares: tuple[str, ...] = ()  # Of these tasks, which are gone.
    invalid_dates: InvalidDates = InvalidDates.SUSPEND
    nul_in_text: NulInText = NulInText.SUSPEND
    unlogged_cascades: UnloggedCascades = UnloggedCascades.REFUSE

    @model_validator(mode="before")
    @classmethod
    def _null_is_a_choice(cls, given: object) -> object:
        """`InvalidDates: null`, unquoted, is not a request for the default."""
        if not isinstance(given, dict):
            return given
        nulls = [key for key in given if fold(key) == "invaliddates" and given[key] is None]
        return given | dict.fromkeys(nulls, InvalidDates.NULL)
