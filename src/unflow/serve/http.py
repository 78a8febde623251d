"""uvicorn, set up to spend as little as it can on each request."""

from __future__ import annotations

import asyncio
import sys
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MAX_HEAD = 2**20
_KEEP_ALIVE = 620  # seconds; longer than load balancers keep an idle connection, so that they close it first


def http_server(application: Any, **options: Any) -> uvicorn.Server:
    config = uvicorn.Config(
        application,
        http=_Protocol,
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=_KEEP_ALIVE,
        **options,
    )
    config.load()
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    return server


class _Protocol(HttpToolsProtocol):
    _unfinished: tuple[Any, int] = (None, 0)  # a request whose head has not ended, and about how long it is
    _body_at: int | None = None  # where the parser stopped, at a request to change protocols

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._body_at is not None:
            self._decline_upgrade(data[self._body_at :])
        elif self.cycle is None or self.cycle.scope is not self.scope:  # httptools has no limit of its own
            scope, size = self._unfinished
            self._unfinished = self.scope, len(data) + (size if scope is self.scope else 0)
            if self._unfinished[1] > _MAX_HEAD:
                self.send_400_response("The request's headers are too large.")

    def _should_upgrade(self) -> bool:
        return True  # or uvicorn would run the request without its body

    def handle_websocket_upgrade(self) -> None:
        stop: Any = sys.exception()
        self._body_at = stop.args[0]

    def _decline_upgrade(self, rest: bytes) -> None:
        """Read the request again as a plain one. Java's HttpClient offers HTTP/2 on every connection."""
        self._body_at = None
        if self.scope["method"] == "CONNECT":
            return self.send_400_response("CONNECT is not supported.")
        lines = [b"%s %s HTTP/1.1" % (self.scope["method"].encode(), self.url)]
        lines += [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
        self.data_received(b"\r\n".join([*lines, b"", rest]))

    def connection_made(self, transport: Any) -> None:
        joining: Any = _JoiningTransport(transport)
        super().connection_made(joining)


class _JoiningTransport:
    """Sends a response's head and body in one system call, which costs more than a small model does."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._call_soon = asyncio.get_running_loop().call_soon
        self._pending: list[bytes] = []
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if not self._pending:
            self._call_soon(self._flush)
        self._pending.append(data)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        if self._pending and not self.is_closing():
            self._transport.write(b"".join(self._pending))
        self._pending.clear()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)
