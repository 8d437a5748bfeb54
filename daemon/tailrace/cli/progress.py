"""Totals, speeds and time left, worked out from a task's statuses."""

from collections import Counter, deque
from dataclasses import dataclass

from tailrace.model.progress import Phase
from tailrace.model.status import Status, TableStatus

WINDOW_SECONDS = 5
UNLOADED = (Phase.WAITING, Phase.LOADING)


def changes(table: TableStatus) -> int:
    return table.inserts + table.updates + table.deletes


def rows_left(table: TableStatus) -> int:
    """By the source's estimate, which may be well off."""
    return max(table.rows_estimated - table.rows_loaded, 0) if table.state in UNLOADED else 0


@dataclass
class Progress:
    status: Status
    states: Counter[str]
    rows: int
    rows_left: int
    changes: int
    # None until there are two statuses to compare.
    rows_per_second: float | None = None
    changes_per_second: float | None = None

    @classmethod
    def of(cls, status: Status) -> "Progress":
        tables = status.tables
        return cls(
            status,
            Counter(str(table.state) for table in tables),
            sum(table.rows_loaded for table in tables),
            sum(map(rows_left, tables)),
            sum(map(changes, tables)),
        )

    @property
    def loading(self) -> bool:
        return any(self.states[state] for state in UNLOADED)

    @property
    def seconds_left(self) -> float | None:
        if self.rows_left and self.rows_per_second:
            return self.rows_left / self.rows_per_second
        return None


class Meter:
    """Speeds over the last few seconds."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, int, int]] = deque()

    def read(self, status: Status, now: float) -> Progress:
        progress = Progress.of(status)
        samples = self._samples
        # What a resumed task had already done is not speed.
        if status.state != "running" or status.phase == "starting" or not status.tables:
            samples.clear()
            return progress
        # A reload sets the counts back.
        if samples and (progress.rows < samples[-1][1] or progress.changes < samples[-1][2]):
            samples.clear()
        while len(samples) > 1 and now - samples[1][0] >= WINDOW_SECONDS:
            samples.popleft()
        if samples:
            then, rows, applied = samples[0]
            progress.rows_per_second = (progress.rows - rows) / (now - then)
            progress.changes_per_second = (progress.changes - applied) / (now - then)
        samples.append((now, progress.rows, progress.changes))
        return progress
