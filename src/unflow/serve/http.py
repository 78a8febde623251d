"""uvicorn, set up to spend as little as it can on each request."""

import asyncio
import re
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import uvicorn
from httptools import HttpParserError
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MAX_HEAD = 2**20
_MAX_HELD = 2**13
_PLAIN_URL = re.compile(rb"/[\w./:-]*").fullmatch
_KEEP_ALIVE = 620  # seconds; longer than load balancers keep an idle connection, so that they close it first


# From a POST's URL, headers and body to the whole response, or to None if the application must answer.
Shortcut = Callable[[bytes, list[tuple[bytes, bytes]], bytes], bytes | None]


def http_server(application: Any, shortcut: Shortcut | None = None, **options: Any) -> uvicorn.Server:
    protocol: Any = partial(_Shortcutting, _Round(shortcut)) if shortcut else _Protocol
    config = uvicorn.Config(
        application,
        http=protocol,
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

    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(data)
        if self._body_at is not None:
            self._decline_upgrade(bytes(data[self._body_at :]))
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
        self.joining = _JoiningTransport(transport)
        super().connection_made(cast(asyncio.Transport, self.joining))


class _Round:
    """The requests that one turn of the loop has read. Run back to back, they find the model in the CPU's cache."""

    def __init__(self, shortcut: Shortcut) -> None:
        self.shortcut = shortcut
        self._waiting: list[_Shortcutting] = []

    def join(self, protocol: _Shortcutting) -> None:
        if not self._waiting:
            protocol.loop.call_soon(self._answer)
        self._waiting.append(protocol)

    def _answer(self) -> None:
        waiting, self._waiting = self._waiting, []
        for protocol in waiting:
            protocol.settle()
        for protocol in waiting:
            protocol.joining.flush()


class _Shortcutting(_Protocol):
    """Offers a request that comes in one read to the shortcut, since a task and ASGI cost more than a small model."""

    _is_first = False  # in this read; the requests that are pipelined after it wait their turn
    _held: bytes | None = None  # the body so far of a request that uvicorn has not been told of
    _is_whole = False  # so it waits for its round

    def __init__(self, round: _Round, **options: Any) -> None:
        super().__init__(**options)
        self._round = round

    def data_received(self, data: bytes | memoryview) -> None:
        self._is_first = len(data) <= _MAX_HELD
        super().data_received(data)
        if self._held is not None and not self._is_whole:
            self._hand_over()

    def on_message_begin(self) -> None:
        self.settle()
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        parser, is_first, self._is_first = self.parser, self._is_first, False
        is_idle = (self.cycle is None or self.cycle.response_complete) and not self.flow.write_paused
        is_plain = parser.get_method() == b"POST" and parser.get_http_version() == "1.1" and not parser.should_upgrade()
        if is_first and is_idle and is_plain and parser.should_keep_alive() and _PLAIN_URL(self.url):
            self._held = b""
        else:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if self._held is None:
            super().on_body(body)
        else:
            self._held += body

    def on_message_complete(self) -> None:
        if self._held is None:
            super().on_message_complete()
        else:
            self._is_whole = True
            self._round.join(self)

    def shutdown(self) -> None:
        self.settle()
        super().shutdown()

    def settle(self) -> None:
        """Answer the request that waits for its round, if there is one, or give it to the application."""
        if not self._is_whole or self._held is None or self.transport.is_closing():
            return
        if response := self._round.shortcut(self.url, self.headers, self._held):
            self._held, self._is_whole = None, False
            self.transport.write(response)
            self.on_response_complete()
        else:
            self._hand_over()

    def _hand_over(self) -> None:
        body, is_whole, self._held, self._is_whole = self._held, self._is_whole, None, False
        try:
            super().on_headers_complete()
        except HttpParserError:
            return self.send_400_response("Invalid HTTP request received.")
        if body:
            super().on_body(body)
        if is_whole:
            super().on_message_complete()


class _JoiningTransport:
    """Sends a response's head and body in one system call, which costs more than a small model does."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._call_soon = asyncio.get_running_loop().call_soon
        self._pending: list[bytes] = []
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if not self._pending:
            self._call_soon(self.flush)
        self._pending.append(data)

    def close(self) -> None:
        self.flush()
        self._transport.close()

    def flush(self) -> None:
        if self._pending and not self.is_closing():
            self._transport.write(b"".join(self._pending))
        self._pending.clear()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)
