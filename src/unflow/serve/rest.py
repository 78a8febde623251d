"""The REST API, as an ASGI application."""

import asyncio
import gzip
import hmac
import io
import re
import time
import zlib
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import orjson
from google.protobuf import json_format
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from unflow.core.errors import InvalidArgumentError, LimitError
from unflow.serve import logs
from unflow.serve.errors import HTTP_STATUS, ServingError, as_serving_error
from unflow.serve.execution import remaining
from unflow.serve.repository import Repository, Target
from unflow.serve.rest_calls import CALLS, predict_at_once

Scope = dict[str, Any]
Receive = Callable[[], Awaitable[dict[str, Any]]]
Answer = tuple[int, bytes, bytes]  # the status, the content's type and the content

_JSON, _TEXT = b"application/json", b"text/plain; charset=utf-8"
_ROUTE = re.compile(
    r"/v1/models/([^/:]+)(?:/versions/([0-9]{1,18})|/labels/([^/:]+))?(?::(predict|classify|regress)|/(metadata))?",
    re.IGNORECASE,
)
_CORS_HEADERS = [(b"access-control-allow-origin", b"*"), (b"access-control-allow-methods", b"POST, GET")]


class RestApi:
    def __init__(self, repository: Repository, metrics_text: Callable[[], bytes]) -> None:
        self.ready = True
        self._repository, self._settings, self._metrics_text = repository, repository.settings, metrics_text
        self._timeout = self._settings.rest_api_timeout_in_ms / 1000
        self._headers: list[tuple[bytes, bytes]] = []
        if self._settings.rest_api_enable_cors_support:
            allowed = b"Content-Type, Authorization" if self._settings.token else b"Content-Type"
            self._headers += [*_CORS_HEADERS, (b"access-control-allow-headers", allowed)]
        lines = [
            b"%s: %s" % header for header in [(b"content-type", _JSON), (b"content-length", b"%d"), *self._headers]
        ]
        self._success = b"\r\n".join([b"HTTP/1.1 200 OK", *lines, b"", b"%s"])

    def begin_shutdown(self) -> None:
        self.ready = False
        self._headers.append((b"connection", b"close"))  # so that clients move on before their connections are cut

    def shortcut(self, url: bytes, header_list: list[tuple[bytes, bytes]], body: bytes) -> bytes | None:
        """The whole response to a POST, if it is a success that needs no waiting."""
        route, headers, settings = _route(url), dict(header_list), self._settings
        if not self.ready or route is None or route[1] != "predict" or b"content-encoding" in headers:
            return None
        if len(body) > settings.max_request_size or not _is_allowed(settings.token, headers.get(b"authorization")):
            return None
        content = predict_at_once(self._repository, route[0], body)
        return content and self._success % (len(content), content)

    async def __call__(self, scope: Scope, receive: Receive, send: Callable[[Any], Awaitable[None]]) -> None:
        try:
            if scope["method"] == "POST" and (route := _route(scope["raw_path"])) and route[1] in CALLS:
                status, content_type, content = 200, _JSON, await self._infer(scope, receive, *route)
            else:
                status, content_type, content = await self._look_up(scope)
        except Exception as error:
            logs.if_unexpected(error)
            failure = as_serving_error(error)
            status, content_type, content = HTTP_STATUS.get(failure.code, 500), _JSON, _error(str(failure))
        headers = [(b"content-type", content_type), (b"content-length", b"%d" % len(content)), *self._headers]
        if status == 401:
            headers.append((b"www-authenticate", b"Bearer"))
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": content})

    async def _infer(self, scope: Scope, receive: Receive, target: Target, action: str) -> bytes:
        deadline = time.monotonic() + self._timeout if self._timeout else None
        headers, limit = dict(scope["headers"]), self._settings.max_request_size
        if self._settings.token:
            check_token(self._settings.token, headers.get(b"authorization"))
        if int(headers.get(b"content-length", 0)) > limit:
            raise _too_large(limit)
        message = await receive()
        body = message.get("body", b"")
        if message.get("more_body"):
            body = await _rest_of_body(body, receive, limit, deadline)
        if b"content-encoding" in headers:
            body = _inflate(body, headers[b"content-encoding"], limit)
        if len(body) > limit:
            raise _too_large(limit)
        return await self._repository.call(target, CALLS[action], body, deadline, (action, "REST"))

    async def _look_up(self, scope: Scope) -> Answer:
        method, path, repository = scope["method"], scope["path"], self._repository
        headers = dict(scope["headers"])
        if path == "/livez":
            return 200, _TEXT, b"ok\n"
        if path == "/readyz" or path.startswith("/readyz/"):
            return (200, _TEXT, b"ok\n") if self._is_ready(path[len("/readyz/") :]) else (503, _TEXT, b"not ready\n")
        if method == "OPTIONS" and path.startswith("/v1/"):
            if not self._settings.rest_api_enable_cors_support or not re.match(
                rb"https?://", headers.get(b"origin", b"")
            ):
                raise InvalidArgumentError("CORS is off, or the preflight request has no http(s) Origin")
            return 200, _JSON, b"{}"
        if self._settings.token:
            check_token(self._settings.token, headers.get(b"authorization"))
        if path == self._settings.metrics_path:
            return 200, CONTENT_TYPE_PLAIN_0_0_4.encode(), self._metrics_text()
        if path == "/statusz":
            status = {"ready": self._is_ready(""), "memory": repository.residency.status(), "events": list(logs.recent)}
            return 200, _JSON, orjson.dumps(status | self._models())
        if not path.startswith("/v1/"):
            return 404, _TEXT, b"not found\n"
        if method == "GET" and path == "/v1/models":
            return 200, _JSON, orjson.dumps(self._models())
        route = _route(scope["raw_path"])
        if method != "GET" or route is None or route[1] in CALLS:
            raise InvalidArgumentError(f"Malformed request: {method} {path}")
        target, action = route
        if action != "metadata":
            return 200, _JSON, orjson.dumps({"model_version_status": repository.statuses(target)})
        version = repository.resolve(target)
        signatures = json_format.MessageToDict(
            await repository.signature_defs(version),
            always_print_fields_with_no_presence=True,
            preserving_proto_field_name=True,
        )
        spec = {"name": version.model, "signature_name": "", "version": str(version.number)}
        return 200, _JSON, orjson.dumps({"model_spec": spec, "metadata": {"signature_def": signatures}})

    def _is_ready(self, model: str) -> bool:
        entries = [entry for entry in self._repository.current() if model in ("", entry.config.name)]
        return self.ready and (any(entry.latest for entry in entries) or not (entries or model))

    def _models(self) -> dict[str, Any]:
        models = [
            {
                "name": entry.config.name,
                "labels": {label: str(number) for label, number in entry.config.labels.items()},
                "in_memory": [str(version.number) for version in entry.available() if version.servable],
                "model_version_status": entry.statuses(),
                **({"problem": entry.problem} if entry.problem else {}),
            }
            for entry in self._repository.current()
        ]
        return {"models": models}


def _is_allowed(token: bytes | None, authorization: bytes | None) -> bool:
    if not token:
        return True
    scheme, _, given = (authorization or b"").partition(b" ")
    return scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), token)


def check_token(token: bytes, authorization: bytes | None) -> None:
    if not _is_allowed(token, authorization):
        raise ServingError("UNAUTHENTICATED", "this server needs the header 'Authorization: Bearer TOKEN'")


@lru_cache(maxsize=256)
def _route(raw_path: bytes) -> tuple[Target, str] | None:
    match = _ROUTE.fullmatch(raw_path.decode("latin-1"))
    if match is None:
        return None
    name, version, label, call, metadata = match.groups()
    target = Target(unquote(name), None if version is None else int(version), label and unquote(label))
    return target, (call or metadata or "status").lower()


async def _rest_of_body(first: bytes, receive: Receive, limit: int, deadline: float | None) -> bytes:
    chunks, size, more = [first], len(first), True
    async with asyncio.timeout(remaining(deadline)):
        while more and size <= limit:
            message = await receive()
            if message["type"] == "http.disconnect":
                raise ServingError("CANCELLED", "the client has gone")
            chunks.append(message["body"])
            size, more = size + len(chunks[-1]), message["more_body"]
    return b"".join(chunks)


def _inflate(body: bytes, encoding: bytes, limit: int) -> bytes:
    if encoding.lower() == b"identity" or len(body) > limit:
        return body
    if encoding.lower() != b"gzip":
        raise InvalidArgumentError("the only Content-Encoding that is understood is gzip")
    try:
        return gzip.GzipFile(fileobj=io.BytesIO(body)).read(limit + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InvalidArgumentError(f"the body is not valid gzip: {error}") from None


def _too_large(limit: int) -> LimitError:
    return LimitError(f"the body is larger than {limit:,} bytes (--max_request_size)")


def _error(message: str) -> bytes:
    return orjson.dumps({"error": message})
