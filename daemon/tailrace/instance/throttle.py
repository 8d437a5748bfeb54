"""Slows down whoever guesses at a secret."""

import asyncio
import time
from collections.abc import Callable

import structlog
from aiohttp import web

log = structlog.get_logger()

FREE_MISTAKES = 20
_SECONDS_PER_MISTAKE = 1.0


class Throttle:
    """Past its free mistakes an address waits its turn, so nobody is ever locked out.

    A right answer waits too, or its speed would tell it from the wrong ones sent with it.
    """

    def __init__(self) -> None:
        self._forgiven: dict[str | None, float] = {}  # By address: when its mistakes lapse.

    async def admits(self, request: web.Request, is_right: Callable[[], bool]) -> bool:
        client, credit = request.remote, FREE_MISTAKES * _SECONDS_PER_MISTAKE
        while (wait := self._forgiven.get(client, 0) - credit - time.monotonic()) > 0:
            await asyncio.sleep(wait)
            if request.transport is None:  # It has hung up.
                return False
        if is_right():
            return True
        now = time.monotonic()
        self._forgiven = {each: end for each, end in self._forgiven.items() if end > now}
        self._forgiven[client] = self._forgiven.get(client, now) + _SECONDS_PER_MISTAKE
        log.warning("wrong key or token", path=request.path, client=client)
        return False
