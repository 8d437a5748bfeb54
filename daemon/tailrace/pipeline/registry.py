"""The shares that tasks have taken of each table, as their common target records them."""

from dataclasses import dataclass
from functools import cache

from pydantic import TypeAdapter

from tailrace.model.progress import Claim
from tailrace.model.share import Share
from tailrace.model.target import Target


@dataclass(frozen=True)
class Holding:
    share: Share
    claim: Claim
    loads: bool
    streams: bool
    # Unset while the table's only holder prepares all of it. No other task may join until then.
    settled: bool = True


Holdings = dict[str, Holding]  # By task.


@cache
def _format() -> TypeAdapter[dict[str, Holdings]]:
    return TypeAdapter(dict[str, Holdings])


async def read_registry(target: Target) -> dict[str, Holdings]:
    """By destination."""
    return _format().validate_json(await target.read_shares() or "{}")


async def replace_holdings(
    target: Target, destination: str, expected: Holdings, holdings: Holdings
) -> bool:
    """False if the table's holdings are no longer the expected ones."""
    while True:
        text = await target.read_shares()
        registry = _format().validate_json(text or "{}")
        if registry.pop(destination, {}) != expected:
            return False
        if holdings:
            registry[destination] = holdings
        if await target.swap_shares(text, _format().dump_json(registry).decode()):
            return True
