"""Stands in for the pipeline in a ValidationOnly task, whose target another tool fills."""

import asyncio
from collections.abc import Callable

from tailrace.config.task import Task
from tailrace.model.errors import ActionNeeded
from tailrace.model.progress import Phase
from tailrace.model.schema import TableName
from tailrace.model.status import Status, TableStatus
from tailrace.pipeline.ends import endpoints
from tailrace.pipeline.requests import Request
from tailrace.pipeline.run import TaskRun


class ValidationRun(TaskRun):
    def __init__(self, task: Task, until_caught_up: bool, on_ready: Callable[[], None]) -> None:
        super().__init__(task, None, until_caught_up, on_ready)
        self._names: list[TableName] = []
        self._ending = asyncio.Event()

    def stop(self) -> None:
        self._ending.set()

    def request(self, requests: list[Request]) -> None:
        raise ActionNeeded("a ValidationOnly task loads nothing", hint="use the task that does")

    async def run(self) -> None:
        async with endpoints(self._task) as (_, source, target):
            await source.open()
            await target.open()
            self._names = await source.selected_tables()
        if not self._names:
            raise ActionNeeded("no table of the source is selected", hint="check the mappings")
        self._on_ready()
        if self._task.migration_type.streams and not self._until_caught_up:
            await self._ending.wait()

    def status(self) -> Status:
        status, streams = super().status(), self._task.migration_type.streams
        if self._names:
            status.phase = state = Phase.STREAMING if streams else Phase.LOADED
            status.tables = [TableStatus(*name, state=state) for name in self._names]
        return status
