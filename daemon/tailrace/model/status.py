"""What a task says about itself. `tailrace status --json` prints these fields."""

from dataclasses import dataclass, field


@dataclass
class TableStatus:
    schema: str
    table: str
    state: str  # A Phase.
    rows_loaded: int = 0
    rows_estimated: int = 0
    segments_done: int = 0
    segments_total: int = 0
    inserts: int = 0
    updates: int = 0
    deletes: int = 0
    zero_dates: int = 0  # Dates that were written as NULL.
    position: str | None = None
    error: str | None = None


@dataclass
class Status:
    task: str
    state: str  # "running" or "stopped"
    phase: str  # "starting", "loading", "streaming", "loaded" or "retrying"
    source: str = ""
    target: str = ""
    position: str | None = None  # Applied to the target.
    read_position: str | None = None
    lag_seconds: float | None = None
    buffered_bytes: int = 0
    spilled_bytes: int = 0
    spilled_bytes_total: int = 0
    error: str | None = None  # Why the task is retrying, or why it ended.
    tables: list[TableStatus] = field(default_factory=list)


@dataclass(frozen=True)
class Finding:
    """Something that a preflight check found. Only a fatal one keeps the task from starting."""

    message: str
    hint: str = ""
    fatal: bool = True


def gone(task: str, table: object, destination: str) -> Finding:
    hint = f"run `tailrace reload {task} {table}`, or exclude the table"
    return Finding(f"{destination} has gone from the target", hint)


@dataclass
class Report:
    """What `tailrace check` prints."""

    findings: list[Finding] = field(default_factory=list)
    plan: list[str] = field(default_factory=list)  # A sentence for each table.
    scripts: dict[str, str] = field(default_factory=dict)  # SQL for the user, by title.
