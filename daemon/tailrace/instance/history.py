"""A task's speeds and lag over the last minutes, and the time left for each loading table."""

import time
from collections import deque

from tailrace.model.progress import Phase
from tailrace.model.schema import TableName
from tailrace.model.status import Status
from tailrace.observe.progress import Rate, rows_left

_KEPT_SECONDS = 600


class History:
    def __init__(self) -> None:
        self.seconds_left: dict[TableName, float] = {}
        # The time, rows a second, changes a second and lag.
        self.samples: deque[tuple[float, float | None, float | None, float | None]] = deque()
        self._rates: dict[TableName, Rate] = {}

    def add(self, status: Status) -> None:
        now, is_running = time.time(), status.state == "running"
        loading = {
            table.name: table
            for table in status.tables
            if is_running and table.state == Phase.LOADING
        }
        self._rates = {name: self._rates.get(name) or Rate() for name in loading}
        self.seconds_left = {
            name: rows_left(table) / speed
            for name, table in loading.items()
            if (speed := self._rates[name].read(table.rows_loaded, time.monotonic()))
            and rows_left(table)
        }
        if is_running:
            speeds = (status.rows_per_second, status.changes_per_second)
            self.samples.append((now, *speeds, status.lag_seconds))
        while self.samples and self.samples[0][0] < now - _KEPT_SECONDS:
            self.samples.popleft()
