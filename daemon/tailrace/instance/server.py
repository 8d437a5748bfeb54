"""The instance's one port: the API, the console, metrics and health."""

import asyncio
import base64
import os
import re
import socket
import ssl
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

from aiohttp import web

from tailrace.instance.api.protocol import Api
from tailrace.instance.console import Console
from tailrace.instance.host import Host
from tailrace.instance.keys import KeyPair, same
from tailrace.model.errors import ActionNeeded, ConfigError
from tailrace.observe.health import health
from tailrace.observe.metrics import CONTENT_TYPE, prometheus

_MAX_REQUEST_BYTES = 4 * 2**20
_SHORTEST_SECRET = 16
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
    "Server": "Tailrace",
}


@dataclass(frozen=True)
class Listener:
    socket: socket.socket
    tls: ssl.SSLContext | None

    @property
    def url(self) -> str:
        host, port = self.socket.getsockname()[:2]
        return f"http{'s' if self.tls else ''}://{f'[{host}]' if ':' in host else host}:{port}"


def listen(address: str, keys: KeyPair, certificate: Path | None, key: Path | None) -> Listener:
    parts = re.fullmatch(r"(?:\[(.+)\]|([^:]+)):([0-9]{1,5})", address)
    if not parts or int(parts[3]) > 65535:
        raise ConfigError("--listen should be HOST:PORT, such as 127.0.0.1:8765 or [::1]:8765")
    tls = _tls(certificate, key)
    try:
        found = socket.getaddrinfo(parts[1] or parts[2], int(parts[3]), type=socket.SOCK_STREAM)
        family, *_, place = min(found)  # IPv4 first.
        # The address decides, not its name.
        if not ip_address(place[0]).is_loopback:
            _require_protection(address, tls, keys)
        return Listener(socket.create_server(place, family=family), tls)
    except (OSError, UnicodeError) as error:
        raise ActionNeeded(
            f"can't listen on {address}: {error}", hint="choose another address with --listen"
        ) from None


def _require_protection(address: str, tls: ssl.SSLContext | None, keys: KeyPair) -> None:
    if not tls:
        raise ConfigError(
            f"{address} is not a loopback address, so it needs TLS",
            hint="give --tls-cert and --tls-key, or reach 127.0.0.1 through an SSH tunnel",
        )
    if len(keys.secret) < _SHORTEST_SECRET:
        raise ConfigError(
            f"off loopback, the secret access key needs at least {_SHORTEST_SECRET} characters"
        )


def _tls(certificate: Path | None, key: Path | None) -> ssl.SSLContext | None:
    if not certificate:
        if key:
            raise ConfigError("--tls-key needs --tls-cert")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, password="")  # Never a prompt.
    except OSError as error:
        raise ConfigError(
            f"can't load the TLS certificate {certificate} and its key: {error.strerror}",
            hint="give PEM files that belong together, and a key with no passphrase",
        ) from None
    return context


async def start_server(listener: Listener, host: Host, keys: KeyPair) -> web.AppRunner:
    pair = base64.b64encode(os.fsencode(f"{keys.key_id}:{keys.secret}")).decode()
    passes = [f"Basic {pair}"]
    if token := os.environ.get("TAILRACE_METRICS_TOKEN"):
        passes.append(f"Bearer {token}")

    async def metrics(request: web.Request) -> web.Response:
        shown = request.headers.get("Authorization")
        if not shown or not await keys.throttle.admits(
            request, lambda: any(same(shown, each) for each in passes)
        ):
            raise web.HTTPUnauthorized(headers={"WWW-Authenticate": "Bearer"})
        body = await asyncio.to_thread(prometheus, [t.reported for t in host.tasks.values()])
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})

    async def verdict(_: web.Request) -> web.Response:
        """Anyone may ask, so it names no task."""
        found = health(task.reported for task in host.tasks.values())
        return web.json_response({"verdict": found.verdict}, status=found.http_status)

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    application = web.Application(client_max_size=_MAX_REQUEST_BYTES)
    application.on_response_prepare.append(add_headers)
    application.add_routes(
        [
            web.post("/", Api(host, keys).answer),
            web.get("/metrics", metrics),
            web.get("/health", verdict),
            *Console(host, keys).routes(),
        ]
    )
    runner = web.AppRunner(application, access_log=None, auto_decompress=False, shutdown_timeout=2)
    await runner.setup()
    await web.SockSite(runner, listener.socket, ssl_context=listener.tls).start()
    return runner
