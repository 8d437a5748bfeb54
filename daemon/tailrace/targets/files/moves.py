"""Moves a table's files to history, or to its new name.

Files leave oldest first and arrive newest first. So a folder only ever lacks its oldest files, and
a reader who folds it meanwhile misses rows, but meets none that was replaced or deleted.
"""

from contextlib import aclosing
from itertools import groupby

import structlog

from tailrace.targets.files.layout import is_in_slot, parse_change_name
from tailrace.targets.files.parallel import for_each
from tailrace.targets.files.state import Move
from tailrace.targets.files.store import Entry
from tailrace.targets.files.writer import Lake

log = structlog.get_logger()


async def holds_files(lake: Lake, prefix: str, slot: int | None) -> bool:
    async with aclosing(lake.store.entries(prefix)) as entries:
        async for entry in entries:
            if is_in_slot(entry.key, slot):
                return True
    return False


async def finish_moves(lake: Lake, moves: list[Move]) -> None:
    """Carry out these moves of the state's, in order. Each may have been begun before."""
    for move in list(moves):
        await _move(lake, move)
        lake.journal.state.moves.remove(move)


async def _move(lake: Lake, move: Move) -> None:
    def age(entry: Entry) -> str:
        return parse_change_name(entry.key) or ""  # The load's files have no order.

    async def copy(entry: Entry) -> None:
        await lake.store.copy(entry, move.to + entry.key.removeprefix(move.prefix))

    entries = [e async for e in lake.store.entries(move.prefix) if is_in_slot(e.key, move.slot)]
    # Proves that the files listed are no newer writer's, and that earlier moves won't be repeated.
    await lake.journal.flush()
    steps = [list(alike) for _, alike in groupby(sorted(entries, key=age), key=age)]
    for step in [entries] if move.to.startswith(lake.layout.own) else reversed(steps):
        await for_each(step, copy)
    for step in steps:
        await for_each(step, lake.store.remove)
    log.info("moved files", files=len(entries), to=lake.layout.url(move.to))
