"""Mends rows by applying changes between two of the task's windows.

A difference is known at the position that was compared. It still holds when the applier is
paused, unless the log has touched its key in between, and then it is left for the next pass.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import replace

import numpy as np

from tailrace.mapping.effects import beneath_rules
from tailrace.model.changes import STAMP, Changes, Op
from tailrace.model.errors import Unreplayable
from tailrace.model.position import Position
from tailrace.model.progress import Claim, TableState
from tailrace.model.rejection import Rejected
from tailrace.pipeline.context import Context
from tailrace.validation.entries import Ints
from tailrace.validation.findings import Findings
from tailrace.validation.residue import Differences, Flaw, Mask
from tailrace.validation.touches import Touches

# Gives the context of the target's one writer, which applies nothing else meanwhile.
Pause = Callable[[], AbstractAsyncContextManager[Context]]

_ROWS_PER_PART = 100_000
_MOST_WRITES = 300  # In one pause of the stream.


def is_same_load(table: TableState, now: TableState | None) -> bool:
    """Whether the target's rows still follow from those that were compared, by changes alone."""
    fields = ("schema", "phase", "load_time", "staged")
    return now is not None and all(getattr(table, f) == getattr(now, f) for f in fields)


def mendable(findings: Findings, *, removes: bool) -> Differences:
    """A row can only be removed by values that the source's types can hold."""
    found, view = findings.certain, findings.comparison.view
    if not findings.specimens:
        return found
    extra = np.flatnonzero(found["flaw"] == Flaw.EXTRA)
    stuck = np.zeros(len(found), np.bool_)
    stuck[extra] = not removes
    rows = findings.specimens.compared(found["actual"][extra])
    for name in view.key or view.columns:
        stuck[extra] |= rows.unfit.get(name, False)
    for name in view.key:
        stuck[extra] |= rows.rows.column(name).is_null().to_numpy(zero_copy_only=False)
    return found[~stuck]


async def repair(
    findings: Findings, found: Differences, pause: Pause
) -> tuple[Differences, Rejected | None]:
    """Returns those that it has mended, and why the target refused others."""
    comparison = findings.comparison
    view, source = comparison.view, comparison.bench.context.source
    touches = Touches(comparison, found["key"])
    now = await source.now()
    if comparison.start:
        await touches.read_to(await source.head())  # Most of the log, before anyone waits.
    async with pause() as writer:
        table = writer.ledger.tables.get(view.table.name)
        if not table or not is_same_load(view.table, table):
            raise Unreplayable(view.table.name, "it was altered, reloaded or suspended meanwhile")
        position = writer.applied(table) if comparison.start else None
        if position:
            await touches.read_to(position)
            found = found[~touches.before(position, found["key"])]
        state = replace(table, schema=view.mapped, claim=Claim.SHARED, high=None)

        async def write(some: Differences) -> None:
            # Readers of files may order a key's rows by time, and its next change must win.
            times = np.minimum(now, touches.first_times(some["key"]) - 1)
            parts = _parts(findings, some, position, times)
            await beneath_rules(writer.target).apply({state.name: state}, parts, dict)

        return await _write_what_is_taken(found, write)


async def _write_what_is_taken(
    found: Differences, write: Callable[[Differences], Awaitable[None]]
) -> tuple[Differences, Rejected | None]:
    """Halves a refused set. A key's differences stay together."""
    mended, refusal = [found[:0]], None
    waiting = [found] if len(found) else []
    for _ in range(_MOST_WRITES):
        if not waiting:
            break
        try:
            await write(some := waiting.pop())
            mended.append(some)
        except Rejected as error:
            refusal = error
            if len(keys := np.unique(some["key"])) > 1:
                lower = some["key"] < keys[len(keys) // 2]
                waiting += [some[lower], some[~lower]]
    return np.concatenate(mended), refusal


async def _parts(
    findings: Findings, found: Differences, position: Position | None, times: Ints
) -> AsyncIterator[list[Changes]]:
    """Removals come first, since the target's collation may take two keys for one."""
    view, specimens = findings.comparison.view, findings.specimens
    assert specimens

    def changes(rows: Ints, side: str, ops: Op | Ints) -> list[Changes]:
        stamps = np.zeros(len(rows), STAMP)
        stamps["ordinal"] = position.ordinal if position else 0
        stamps["time"], stamps["op"] = times[rows], ops
        return [Changes(view.mapped.name, specimens.to_write(found[side][rows]), stamps)]

    def pieces(mask: Mask) -> list[Ints]:
        rows = np.flatnonzero(mask)
        if view.key:
            rows = rows[np.unique(found["key"][rows], return_index=True)[1]]
        else:
            rows = np.repeat(rows, found["copies"][rows])
        return [rows[at : at + _ROWS_PER_PART] for at in range(0, len(rows), _ROWS_PER_PART)]

    extra = found["flaw"] == Flaw.EXTRA
    for rows in pieces(extra):
        yield changes(rows, "actual", Op.DELETE)
    # A delete by key also takes the right row, where the target had that twice.
    is_absent = np.isin(found["key"], found["key"][extra]) | (found["flaw"] == Flaw.MISSING)
    for rows in pieces(is_absent & (found["expected"] != 0)):
        yield changes(rows, "expected", Op.INSERT)
    for rows in pieces(~is_absent):
        yield changes(np.repeat(rows, 2), "expected", np.tile([Op.BEFORE, Op.AFTER], len(rows)))
