"""One task of an instance: its process, its restarts, and its state in DMS's words."""

import asyncio
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import structlog

from tailrace.config.given import option
from tailrace.config.task import MigrationType
from tailrace.instance.child import Child
from tailrace.instance.definition import Definition
from tailrace.instance.faults import (
    CannotStore,
    InvalidCombination,
    InvalidState,
    InvalidValue,
    NotFound,
)
from tailrace.instance.history import History
from tailrace.instance.shelf import Shelf
from tailrace.model.errors import ActionNeeded, TailraceError
from tailrace.model.progress import StartType
from tailrace.model.schema import TableName
from tailrace.model.status import Status
from tailrace.pipeline import control
from tailrace.pipeline.requests import Request, Verb, submit
from tailrace.validation.report import EXIT_DIFFERENT

log = structlog.get_logger()

_POLL_SECONDS = {"starting": 0.2, "running": 1.0, "stopping": 1.0}
_IDLE_POLL_SECONDS = 3.0
_FRESH_SECONDS = 2  # How long a caller waits for a status, before it gets the last one.
_LONGEST_PAUSE = 60
HUNG_SECONDS = 120  # As the watchdog of a task's own unit.


@dataclass(frozen=True)
class Run:
    """What the instance remembers of a task across its own restarts."""

    wanted: bool = False
    # Only until the task has begun. From then on, a restart must resume.
    start_type: str | None = None
    flags: dict[str, str] = field(default_factory=dict)  # CDC bounds that came with the start.
    started: float | None = None
    fresh_started: float | None = None
    stopped: float | None = None
    finished: bool = False  # It came to its own end.
    error: str = ""
    hint: str = ""
    file: str = ""  # The one that was started, which keeps the task's name against any copy.


class HostedTask:
    def __init__(self, definition: Definition, runs: Shelf) -> None:
        self.definition = definition
        self.run = Run(**runs.get(definition.name, {}))
        self.status = Status.never_run(definition.name)
        self.history = History()
        self._runs = runs
        self._child: Child | None = None
        self._supervisor: asyncio.Task[None] | None = None
        self._has_begun = False  # Whether the present process got past its checks.
        self._unreadable = ""  # Why the last status could not be had.
        self._answered = time.monotonic()
        self._ending = asyncio.Event()
        self._reading = asyncio.Lock()
        self._nudge = asyncio.Event()
        self._watcher = asyncio.create_task(self._watch())

    @property
    def state(self) -> str:
        if self._supervisor:
            busy = "running" if self._has_begun else "starting"
            return "stopping" if self._ending.is_set() else busy
        if self.status.state == "running":  # By `tailrace run`, outside the instance.
            return "starting" if self.status.phase == "starting" else "running"
        if self.definition.problem or self.run.error or self._unreadable:
            return "failed"
        return "stopped" if self.run.started or self.has_run else "ready"

    @property
    def is_active(self) -> bool:
        return self.state in ("starting", "running", "stopping")

    @property
    def has_run(self) -> bool:
        return bool(self.status.tables or self.status.position)

    @property
    def loads(self) -> bool:
        return self.definition.record.get("MigrationType") != MigrationType.CDC

    @property
    def trouble(self) -> tuple[str, str]:
        """What is wrong and what to do about it, where those are known."""
        if self.definition.problem and not self.is_active:
            return self.definition.problem, ""
        if self.run.error:
            return self.run.error, self.run.hint
        return self._unreadable or (self.state == "running" and self.status.error) or "", ""

    @property
    def reported(self) -> Status:
        """Its status, with what only the instance knows of a task that isn't running."""
        if self.status.state == "running":
            return self.status
        return replace(self.status, error="; ".join(filter(None, self.trouble)) or None)

    def require(self, action: str, *states: str) -> None:
        if self.state not in states:
            raise InvalidState(
                f"can't {action} task {self.definition.name}: it is {self.state}",
                hint=f"it must be {' or '.join(states)}",
            )

    def require_idle(self, action: str) -> None:
        self.require(action, "ready", "stopped", "failed")

    def start(self, start_type: StartType, flags: dict[str, str]) -> None:
        self.require_idle("start")
        if self.definition.problem:
            raise InvalidState(self.definition.problem)
        if start_type is StartType.START_REPLICATION and self.loads and self.has_run:
            raise InvalidCombination(
                "start-replication is only for a task's first start",
                hint="use resume-processing, or reload-target to load everything again",
            )
        if start_type is StartType.RELOAD_TARGET and not self.loads:
            raise InvalidCombination(
                "a cdc task has nothing to reload", hint="use start-replication"
            )
        now = time.time()
        fresh = self.run.fresh_started if start_type is StartType.RESUME_PROCESSING else now
        file = str(self.definition.file)
        self._keep(Run(True, start_type, flags, started=now, fresh_started=fresh, file=file))
        self._begin(resume_after=None)

    def resume_if_wanted(self, delay: float) -> bool:
        """For the start of the instance."""
        if not self.run.wanted:
            return False
        if self.run.start_type not in (None, StartType.RESUME_PROCESSING) and self.has_run:
            # It may have begun afresh unseen. Neither doing so twice nor skipping it is safe.
            self.fail(f"the instance stopped during {self.run.start_type}", "start the task again")
            return False
        self._note(start_type=None)
        self._begin(resume_after=delay)
        return True

    def fail(self, error: str, hint: str) -> None:
        self._note(wanted=False, error=error, hint=hint)

    def stop(self) -> None:
        self.require("stop", "starting", "running")
        self._keep(replace(self.run, wanted=False))
        if not self._supervisor:
            self._begin(resume_after=0)
        self._end()

    async def close(self) -> None:
        """Ends the process. If it was wanted, it still is."""
        self._end()
        if self._supervisor:
            await self._supervisor
        self._watcher.cancel()

    async def command(self, command: str, tables: list[TableName]) -> None:
        """Have the running task reload, retry or revalidate these tables."""
        self.require(f"{command} tables of", "running")
        if not tables:
            raise InvalidValue("no table is named")
        await self.refresh()
        for name in set(tables) - {t.name for t in self.status.tables}:
            raise NotFound(f"the task has no table {name}")
        folder = self.definition.state_folder
        if command != "revalidate":
            await asyncio.to_thread(submit, folder, [Request(Verb(command), t) for t in tables])
        elif await asyncio.to_thread(control.ask, folder, command, tables=tables) is None:
            raise InvalidState(f"task {self.definition.name} has just stopped")
        await self.refresh()

    async def refresh(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._read_status(), _FRESH_SECONDS)

    def _keep(self, run: Run) -> None:
        self._runs[self.definition.name] = asdict(run)
        self.run = run

    def _note(self, **changes: Any) -> None:
        """For what has happened, whether or not it can be saved."""
        run = replace(self.run, **changes)
        if run != self.run:
            self.run = run
            try:
                self._keep(run)
            except CannotStore as error:
                log.error("can't save a task's state", task=self.definition.name, reason=str(error))

    def _begin(self, resume_after: float | None) -> None:
        self._ending.clear()
        self._has_begun, self._unreadable = False, ""
        self._supervisor = asyncio.create_task(self._supervise(resume_after))
        self._nudge.set()

    def _end(self) -> None:
        self._ending.set()
        if self._child:
            self._child.stop()

    async def _supervise(self, resume_after: float | None) -> None:
        """A start that a person asked for fails at once. Once it has worked, it is kept up."""
        persists, pause, failures = resume_after is not None, resume_after or 0.0, 0
        try:
            if persists:
                # A process that this instance didn't start, such as one that outlived the last.
                with suppress(TailraceError):
                    await asyncio.to_thread(control.stop, self.definition.state_folder)
            while not await self._ends_within(pause):
                began = time.monotonic()
                code = await self._run_child()
                persists |= self._has_begun
                if self._ending.is_set():
                    break
                if code in (0, ActionNeeded.exit_code, EXIT_DIFFERENT) or not persists:
                    self._note(wanted=False)
                    break
                self._has_begun = False
                failures = 1 if time.monotonic() - began > _LONGEST_PAUSE else failures + 1
                pause = min(2 ** min(failures - 1, 10), _LONGEST_PAUSE)
                log.warning("restarting", task=self.definition.name, seconds=pause)
            await self._read_status()
        finally:
            if self._ending.is_set():
                self._note(error="", hint="")
            self._note(stopped=time.time())
            self._supervisor = None

    async def _ends_within(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._ending.wait(), seconds)
        return self._ending.is_set()

    async def _run_child(self) -> int:
        task, run = self.definition, self.run
        flags = run.flags | ({"start_type": run.start_type} if run.start_type else {})
        arguments = ["run", str(task.file), *(f"{option(k)}={v}" for k, v in flags.items())]
        child = self._child = Child("tailrace", arguments, task.from_api, task=task.name)
        code = await child.run()
        self._child = None
        if code == EXIT_DIFFERENT:  # The run is complete. Its tables say what validation found.
            self._note(finished=True)
        elif not self._ending.is_set():
            self._note(error=child.error, hint=child.hint, finished=child.has_finished)
        await self._read_status()
        return code

    async def _watch(self) -> None:
        while True:
            await self._read_status()
            self.history.add(self.status)
            self._nudge.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS.get(self.state, _IDLE_POLL_SECONDS)):
                    await self._nudge.wait()

    async def _read_status(self) -> None:
        async with self._reading:
            try:
                status = await asyncio.to_thread(control.status, self.definition.state_folder)
            except Exception as error:  # Whatever one task's folder holds, the others go on.
                self._miss_status(error)
                return
        self._unreadable, self._answered = "", time.monotonic()
        self.status = status or Status.never_run(self.definition.name)
        has_begun = self.status.state == "running" and self.status.phase != "starting"
        if has_begun and (self._child or not self._supervisor):
            self._has_begun = True
            self._note(start_type=None, error="", hint="", stopped=None)

    def _miss_status(self, error: Exception) -> None:
        self._unreadable = str(error)
        if not isinstance(error, TailraceError):
            self._unreadable = f"can't read the status in {self.definition.state_folder}: {error}"
        silence = time.monotonic() - self._answered
        self.status = replace(
            self.status, error=self._unreadable, lag_seconds=None, stalled_seconds=silence
        )
        is_hung = type(error) is TailraceError and silence > HUNG_SECONDS
        if is_hung and self._child and self._has_begun:
            self._child.kill(f"the task gave no answer for {silence:.0f} seconds", "see its log")
