"""The shares that tasks have taken of each table, as their common target records them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from pydantic import TypeAdapter

from tailrace.model.progress import Claim
from tailrace.model.schema import TableName
from tailrace.model.share import Share
from tailrace.model.target import Target
from tailrace.pipeline.context import Context


@dataclass(frozen=True)
class Holding:
    share: Share
    claim: Claim
    loads: bool
    streams: bool
    # Unset while the table's only holder prepares all of it. No other task may join until then.
    settled: bool = True


Holdings = dict[str, Holding]  # By task.
Registry = dict[str, Holdings]  # By destination.


@cache
def _format() -> TypeAdapter[Registry]:
    return TypeAdapter(Registry)


async def read_registry(target: Target) -> Registry:
    return _format().validate_json(await target.read_shares() or "{}")


async def read_holdings(target: Target, table: TableName) -> Holdings:
    return (await read_registry(target)).get(target.destination(table), {})


async def edit_registry(target: Target, edit: Callable[[Registry], bool]) -> bool:
    """Atomically. `edit` may run again, and gives up by returning False."""
    while True:
        text = await target.read_shares()
        if not edit(registry := _format().validate_json(text or "{}")):
            return False
        if await target.swap_shares(text, _format().dump_json(registry).decode()):
            return True


async def replace_holdings(
    target: Target, destination: str, expected: Holdings, holdings: Holdings
) -> bool:
    """False if the table's holdings are no longer the expected ones."""

    def swap(registry: Registry) -> bool:
        found = registry.pop(destination, {})
        registry.update({destination: holdings} if holdings else {})
        return found == expected

    return await edit_registry(target, swap)


async def set_holding(context: Context, table: TableName, holding: Holding | None) -> None:
    """Replace or remove the task's own holding, whatever the others are."""
    target, task = context.target, context.task.name
    while True:
        found = await read_holdings(target, table)
        wanted = {name: each for name, each in {**found, task: holding}.items() if each}
        if await replace_holdings(target, target.destination(table), found, wanted):
            return
