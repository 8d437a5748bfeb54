"""Validation from outside a task's process."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext

from pydantic import TypeAdapter

from tailrace.config.task import Task
from tailrace.model.errors import ActionNeeded, TailraceError
from tailrace.pipeline import control
from tailrace.pipeline.context import Context
from tailrace.pipeline.cutover_seal import refuse_if_sealed
from tailrace.pipeline.ends import endpoints, lease_owner
from tailrace.pipeline.ledger import Ledger
from tailrace.validation.report import Report
from tailrace.validation.validator import Repairs, connected


async def validate(task: Task) -> Report:
    """Takes no lock and no lease, and writes nothing to the target."""
    status = await asyncio.to_thread(control.status, task.state_directory)
    is_running = bool(status and status.state == "running")
    async with connected(task, is_running=lambda: is_running) as validator:
        return await validator.run()


async def validate_and_repair(task: Task, removes_foreign: bool) -> Report:
    """A running task is the target's one writer, so it does the work itself."""
    if task.settings.validation_settings.validation_only:
        raise ActionNeeded(
            "a ValidationOnly task changes no rows", hint="repair with the task that writes them"
        )
    folder = task.state_directory
    try:
        lock = control.lock(folder)
    except control.AlreadyRunning:
        reply = await asyncio.to_thread(
            control.ask, folder, "repair", patient=True, removes_foreign=removes_foreign
        )
        if reply is None:
            raise TailraceError(
                "the task ended during the repair, or another command holds its state folder",
                hint="try again",
            ) from None
        return TypeAdapter(Report).validate_python(reply)
    try:
        async with connected(task, is_running=lambda: False) as validator:
            await validator.require_started()
            async with leased(task) as writer:
                repairs = Repairs(lambda: nullcontext(writer), removes_foreign)
                return await validator.run(repairs=repairs)
    finally:
        os.close(lock)


@asynccontextmanager
async def leased(task: Task) -> AsyncIterator[Context]:
    """Be the target's writer. For the holder of the state folder's lock."""
    async with endpoints(task) as (task, source, target):
        await source.open()
        await target.open()
        records = await target.acquire(lease_owner(task.state_directory))
        refuse_if_sealed(task.name, records)
        yield Context(task, source, target, Ledger(records))
