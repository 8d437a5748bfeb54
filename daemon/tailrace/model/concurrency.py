"""Small helpers for coroutines and worker threads."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

_T = TypeVar("_T")

# Below this, handing work to a thread costs more than it frees.
THREAD_ROWS = 2000


async def in_thread_if(is_slow: bool, work: Callable[..., _T], *arguments: Any) -> _T:
    return await asyncio.to_thread(work, *arguments) if is_slow else work(*arguments)


async def just(item: _T) -> AsyncIterator[_T]:
    yield item
