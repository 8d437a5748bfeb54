"""The process around a running task: its lock, its socket, its status file and systemd."""

import asyncio
import json
import os
from contextlib import suppress
from dataclasses import replace
from typing import Any

import structlog

from tailrace.config.load import remember_task
from tailrace.config.task import Task
from tailrace.model.errors import ActionNeeded, TailraceError
from tailrace.model.progress import StartType
from tailrace.model.schema import TableName
from tailrace.model.status import Status
from tailrace.observe import systemd
from tailrace.observe.logs import scrub
from tailrace.pipeline import control

log = structlog.get_logger()

_MAX_REQUEST_BYTES = 2**24


class Service:
    """Holds the task's state folder from its creation until the process ends."""

    def __init__(self, task: Task, start_type: StartType | None, until_caught_up: bool) -> None:
        self._folder = task.state_directory
        control.lock(self._folder)
        self._listener = control.listen(self._folder)
        # Only now, so that a second run changes nothing.
        remember_task(task)
        self._last = control.last_status(self._folder)
        self._saved = b""
        self._save_failed = False
        self._ready = False
        self.stopping = False

        # This import takes a while. A command that comes meanwhile waits at the socket.
        from tailrace.pipeline.run import TaskRun

        self._run = TaskRun(task, start_type, until_caught_up, self._on_ready)

    async def run(self) -> None:
        """Raises what ended the task, after noting it in the status file."""
        # uvloop closes a server that nothing refers to.
        self._server = await asyncio.start_unix_server(
            self._answer, sock=self._listener, limit=_MAX_REQUEST_BYTES
        )
        chores = [asyncio.create_task(job) for job in (systemd.watchdog(), self._keep_saving())]
        failure = None
        try:
            self._pass_on_kept_reloads()
            await self._run.run()
        except BaseException as error:
            failure = str(error) if isinstance(error, TailraceError) else f"unexpected {error!r}"
            raise
        finally:
            for chore in chores:
                chore.cancel()
            systemd.stopping()
            self._save(replace(self.status(), state="stopped", error=failure and scrub(failure)))

    def stop(self) -> None:
        if not self.stopping:
            self.stopping = True
            log.info("stopping")
            systemd.stopping()
            self._run.stop()

    def status(self) -> Status:
        status = self._run.status()
        tables = [
            replace(table, error=scrub(table.error)) if table.error else table
            for table in status.tables
        ]
        error = status.error and scrub(status.error)
        return replace(status, state="running", error=error, tables=tables)

    def _on_ready(self) -> None:
        if not self._ready:
            self._ready = True
            control.drop_kept_reloads(self._folder)
            systemd.ready()

    def _pass_on_kept_reloads(self) -> None:
        for table in control.kept_reloads(self._folder):
            try:
                self._run.reload([table])
            except ActionNeeded as error:
                # A request that can't be met must not keep the task from ever starting.
                log.warning("reload dropped", table=str(table), reason=error.message)

    async def _keep_saving(self) -> None:
        while True:
            self._save(self.status())
            await asyncio.sleep(1)

    def _save(self, status: Status) -> None:
        if self._last and not status.tables and not self._ready:
            position = status.position or self._last.position
            status = replace(status, tables=self._last.tables, position=position)
        content = control.encode(status)
        if content == self._saved:
            return
        try:
            control.replace_file(self._folder / control.STATUS, content)
            self._saved, self._save_failed = content, False
        except OSError as error:
            if not self._save_failed:
                log.warning("can't write the status file", reason=str(error))
            self._save_failed = True

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError):
            if line := await reader.readline():
                request = json.loads(line)
                if request["command"] == "stop":
                    # This copy stays open, so the caller sees the end only when the process ends.
                    os.dup(writer.get_extra_info("socket").fileno())
                    self.stop()
                else:
                    writer.write(control.encode(self._reply(request)))
        writer.close()

    def _reply(self, request: dict[str, Any]) -> object:
        try:
            match request["command"]:
                case "status":
                    return self.status()
                case "reload" if self.stopping:
                    raise ActionNeeded("the task is stopping", hint="ask again once it has stopped")
                case "reload":
                    self._run.reload([TableName(*name) for name in request["tables"]])
                    return {}
                case command:
                    raise ActionNeeded(
                        f"the running task is too old to know `{command}`", hint="restart it"
                    )
        except TailraceError as error:
            return {"refused": scrub(error.message), "hint": scrub(error.hint)}
