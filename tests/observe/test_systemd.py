import asyncio
import os
import socket
import uuid

import pytest

from tailrace.observe import systemd


@pytest.fixture(params=["path", "abstract"])
def manager(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    address = "notify" if request.param == "path" else f"@{uuid.uuid4()}"
    monkeypatch.setenv("NOTIFY_SOCKET", address)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(address.replace("@", "\0"))
        listener.settimeout(5)
        yield listener


def test_messages(manager):
    systemd.ready()
    systemd.status("loading a\nb")
    systemd.stopping()
    assert [manager.recv(99) for _ in range(3)] == [
        b"READY=1",
        b"STATUS=loading a b",
        b"STOPPING=1",
    ]


def test_watchdog_keeps_beating(manager, monkeypatch):
    monkeypatch.setenv("WATCHDOG_USEC", "30000")
    monkeypatch.setenv("WATCHDOG_PID", str(os.getpid()))

    async def listen():
        beating = asyncio.create_task(systemd.watchdog())
        beats = [await asyncio.to_thread(manager.recv, 99) for _ in range(3)]
        beating.cancel()
        return beats

    assert asyncio.run(listen()) == [b"WATCHDOG=1"] * 3
