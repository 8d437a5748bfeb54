"""A loopback TCP proxy that can cut or freeze its links."""

import socket
import threading
from contextlib import suppress

from tests.support.accounts import HOST


class Proxy:
    """Forwards its own `port` to `server.port`, inside a `with` block."""

    def __init__(self, server):
        self._upstream = (HOST, server.port)
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self.links_opened = 0
        self._sockets = set()
        self._refusing = False
        self._flowing = threading.Event()
        self._flowing.set()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.cut(refuse=True)
        self._flowing.set()
        _hang_up(self._listener)
        self._listener.close()

    def reroute(self, url):
        """The same URL, through the proxy."""
        return url.replace(f"{HOST}:{self._upstream[1]}", f"{HOST}:{self.port}")

    def cut(self, refuse=False):
        """Close every link. With `refuse`, close new ones too, until `restore`."""
        self._refusing = refuse
        for end in self._sockets.copy():
            _hang_up(end)

    def freeze(self):
        """Keep links open but pass nothing on, until `restore`."""
        self._flowing.clear()

    def restore(self):
        self._refusing = False
        self._flowing.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._link, args=[client], daemon=True).start()

    def _link(self, client):
        with client, suppress(OSError), socket.create_connection(self._upstream) as server:
            self._sockets.update((client, server))
            if not self._refusing:
                self.links_opened += 1
                replies = threading.Thread(target=self._pump, args=[server, client], daemon=True)
                replies.start()
                self._pump(client, server)
                replies.join()
            self._sockets.difference_update((client, server))

    def _pump(self, reader, writer):
        with suppress(OSError):
            writer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := reader.recv(1 << 16):
                self._flowing.wait()
                writer.sendall(data)
        self._flowing.wait()
        _hang_up(reader)
        _hang_up(writer)


def _hang_up(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
