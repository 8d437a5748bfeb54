"""Reuse of database connections. Callers limit how many are in use."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, Generic, Protocol, TypeVar

_IDLE_SECONDS = 30


class Abortable(Protocol):
    def abort(self) -> None:
        """Drop the connection at once."""


Connection = TypeVar("Connection", bound=Abortable)


class Pool(Generic[Connection]):
    def __init__(self, connect: Callable[[], Awaitable[Connection]]) -> None:
        self.connect = connect
        self._idle: dict[Connection, asyncio.TimerHandle] = {}

    @asynccontextmanager
    async def borrow(self) -> AsyncIterator[Connection]:
        """After any failure the connection's state is unknown, so it is dropped."""
        if self._idle:
            connection, timer = self._idle.popitem()
            timer.cancel()
        else:
            connection = await self.connect()
        try:
            yield connection
        except BaseException:
            connection.abort()
            raise
        loop = asyncio.get_running_loop()
        self._idle[connection] = loop.call_later(_IDLE_SECONDS, self._drop, connection)

    def _drop(self, connection: Connection) -> None:
        self._idle.pop(connection).cancel()
        connection.abort()

    def close(self) -> None:
        for connection in list(self._idle):
            self._drop(connection)


def detect_dead_peer(transport: Any) -> None:
    """Make a connection fail within a minute or two once its packets go unanswered."""
    channel = transport.get_extra_info("socket")
    channel.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    options = {"TCP_KEEPIDLE": 20, "TCP_KEEPINTVL": 10, "TCP_USER_TIMEOUT": 120_000}
    for name, value in options.items():
        if hasattr(socket, name):  # Linux has them all.
            channel.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
