"""One replication task, complete and checked."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from tailrace.config.document import Choice
from tailrace.config.endpoints import MySqlEndpoint, PostgresEndpoint
from tailrace.config.files_endpoint import FilesEndpoint
from tailrace.config.mappings import Mappings
from tailrace.config.positions import CdcStop
from tailrace.config.settings import Settings, TailraceSettings
from tailrace.config.state_folder import Origin

TargetEndpoint = PostgresEndpoint | MySqlEndpoint | FilesEndpoint


class MigrationType(Choice):
    FULL_LOAD_AND_CDC = "full-load-and-cdc"
    FULL_LOAD = "full-load"
    CDC = "cdc"

    @property
    def loads(self) -> bool:
        return self is not MigrationType.CDC

    @property
    def streams(self) -> bool:
        return self is not MigrationType.FULL_LOAD


@dataclass(frozen=True)
class DmsRun:
    """How far DMS had come with a task when it was exported."""

    checkpoint: str
    is_running: bool
    has_unloaded_tables: bool


class Task(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", hide_input_in_errors=True, defer_build=True
    )

    name: str
    migration_type: MigrationType = MigrationType.FULL_LOAD_AND_CDC
    source: MySqlEndpoint
    target: TargetEndpoint
    mappings: Mappings
    settings: Settings = Field(default_factory=Settings)
    tailrace: TailraceSettings = Field(default_factory=TailraceSettings)
    cdc_start_position: str | None = None  # `file:offset`, or a GTID set
    cdc_start_time: datetime | None = None
    cdc_stop: CdcStop | None = None
    state_directory: Path  # this task's own folder
    warnings: tuple[str, ...] = ()
    no_effect: dict[str, list[str]] = {}  # Keys that were given, by where they stand.
    documents: dict[str, Any] = Field(default={}, repr=False)  # As written, by flag.
    dms_run: DmsRun | None = None
    origin: Origin = Field(default_factory=Origin, repr=False)
