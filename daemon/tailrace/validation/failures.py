"""Keeps DMS's awsdms_validation_failures_v1 equal to what the latest comparisons found."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from tailrace.config.task import Task
from tailrace.pipeline.control_table import ControlTable, Row, control_schema, utc_time
from tailrace.validation.repair import Pause
from tailrace.validation.report import RowDifference, TableReport, Verdict

_SCHEMA = control_schema(
    "awsdms_validation_failures_v1",
    TASK_NAME="name",
    TABLE_OWNER="name",
    TABLE_NAME="name",
    FAILURE_TIME="time",
    KEY_TYPE="name",
    KEY="text",
    FAILURE_TYPE="name",
    DETAILS="text",
)
_TYPES = {"missing": "MISSING_TARGET", "extra": "MISSING_SOURCE", "differing": "RECORD_DIFF"}
_MOST_DETAILS = 8000  # Characters, in a table that DMS made.


class FailureTable:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._rows: list[Row] | None = None  # The task's, as far as they are known.

    async def record(self, reports: Sequence[TableReport], pause: Pause) -> None:
        """The rows of tables that these reports don't judge stay as they are."""
        if self._rows is not None and not any(self._changes(self._rows, reports)):
            return
        async with pause() as writer:
            table = ControlTable(writer, _SCHEMA)
            rows, self._rows = self._rows, None
            if rows is None:
                await table.create()
                rows = [row async for row in table.rows()]
            added, removed = self._changes(rows, reports)
            await table.write(added, removed)
            self._rows = list((Counter(rows + added) - Counter(removed)).elements())

    def _changes(
        self, rows: list[Row], reports: Sequence[TableReport]
    ) -> tuple[list[Row], list[Row]]:
        judged = [report for report in reports if report.state is not Verdict.NOT_VALIDATED]
        names = {report.name for report in judged}
        old = [row for row in rows if row[1:3] in names]
        # A failure keeps the time at which it was first seen.
        times, now = {row[1:3] + row[4:]: row[3] for row in old}, utc_time()
        most = self._task.settings.validation_settings.failure_max_count
        new = Counter(
            (self._task.name, *fact[:2], times.get(fact, now), *fact[2:])
            for fact in islice(_facts(judged), most)
        )
        return list((new - Counter(old)).elements()), list((Counter(old) - new).elements())


def _facts(reports: Iterable[TableReport]) -> Iterator[Row]:
    for report in reports:
        for row in report.differences:
            key = json.dumps({"key": list(row.key.values())}, ensure_ascii=False)
            yield *report.name, "Row", key, _TYPES[row.kind], _details(row)


def _details(row: RowDifference) -> str:
    """For each column that differs, the source's value and then the target's."""
    pairs = [[{name: value} for value in values.values()] for name, values in row.columns.items()]
    while len(text := json.dumps(pairs, ensure_ascii=False)) > _MOST_DETAILS:
        pairs.pop()
    return text
