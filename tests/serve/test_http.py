"""Requests that come in one read, which may be answered without the application."""

import asyncio
import gzip
import http.client
import socket
from contextlib import closing

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.serve.harness import Server, free_ports
from unflow.serve.http import http_server

BODY = b'{"instances": [1.5, 2]}'


def request(body=BODY, *headers, path="/v1/models/times:predict", method="POST", version="1.1"):
    lines = [f"{method} {path} HTTP/{version}", "Host: test", f"Content-Length: {len(body)}", *headers]
    return "\r\n".join([*lines, "", ""]).encode() + body


def who_answers(*reads, last=None):
    """The bodies of the responses: the shortcut gives `short`, and the application echoes."""

    async def application(scope, receive, send):
        body, more = b"", True
        while more:
            message = await receive()
            body, more = body + message.get("body", b""), message.get("more_body")
        assert body != b"hard" or (scope["method"], scope["http_version"]) == ("POST", "1.1")
        await asyncio.sleep(0.2 if body == b"slow" else 0)
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"%d" % len(body))]})
        await send({"type": "http.response.body", "body": body})

    def shortcut(url, headers, body):
        return b"HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nshort" if body == b"easy" else None

    async def talk():
        [port] = free_ports(1)
        server = http_server(application, shortcut, host="127.0.0.1", port=port)
        await server.startup()
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for data in reads:
            writer.write(data)
            await asyncio.sleep(0.05)
        writer.write(last or request(b"end", "Connection: close"))
        if last:
            writer.write_eof()
        text = await asyncio.wait_for(reader.read(), 20)
        writer.close()
        await server.shutdown()
        bodies = [response.partition(b"\r\n\r\n")[2] for response in text.split(b"HTTP/1.1 ")[1:]]
        return b" ".join(body for body in bodies if body != b"end").decode()

    return asyncio.run(talk())


EASY = request(b"easy")


@pytest.mark.parametrize(
    ("reads", "answers"),
    [
        ([EASY, EASY], "short short"),
        ([request(b"hard"), EASY], "hard short"),
        ([EASY[:-2], EASY[-2:], EASY], "easy short"),
        ([EASY[:10], EASY[10:]], "short"),
        ([EASY + request(b"slow") + EASY], "short slow easy"),
        ([request(b"slow"), EASY], "slow easy"),
        ([request(b"hard") + request(b"last", method="GET", version="1.0")], "hard last"),
        ([request(b"hard").replace(b"Host", b"Guest")], "Invalid HTTP request received."),
        ([request(b"easy", "Connection: close")], "easy"),
        ([request(b"easy", version="1.0")], "easy"),
        ([request(b"easy", method="PUT")], "easy"),
        ([b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nea\r\n2\r\nsy\r\n0\r\n\r\n"], "short"),
    ],
)
def test_answers_keep_their_order_and_their_bodies(reads, answers):
    assert who_answers(*reads) == answers


def test_a_client_that_stops_sending_still_gets_the_short_answer():
    assert who_answers(last=EASY) == "short"


def last_answer(server, *requests):
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        for data in requests:
            connection.sendall(data)
            with closing(http.client.HTTPResponse(connection)) as response:
                response.begin()
                answer = response.status, response.getheaders(), response.read()
    return answer


WARM = [request()] * 5  # the server learns that the calls are short


@pytest.mark.parametrize(
    "body", [BODY, b'{"instances": [1e39, -2]}', b'{"instances": [1.5, true]}', b'{"instances": [[1.5, 2]]}']
)
def test_the_shortcut_answers_as_the_application_does(server, body):
    long_way = last_answer(server, request(body, path="/v1/models/times:predict?query"))
    assert last_answer(server, *WARM, request(body)) == long_way
    assert "Warning" not in server.text()


def test_the_shortcut_minds_the_encoding(server):
    assert last_answer(server, *WARM, request(BODY, "Content-Encoding: gzip"))[0] == 400
    assert (
        last_answer(server, request(gzip.compress(BODY), "Content-Encoding: gzip"))[2] == b'{"predictions":[4.5,6.0]}'
    )


def test_the_shortcut_minds_the_token_and_the_limit_and_is_counted(saved, tmp_path):
    (tmp_path / "token").write_text("secret")
    options = [f"--token_file={tmp_path / 'token'}", "--max_request_size=30", "--model_name=times"]
    with Server(saved / "times3", *options) as server:
        allowed = "Authorization: Bearer secret"
        assert last_answer(server, *[request(BODY, allowed)] * 9)[0] == 200
        assert last_answer(server, request())[0] == last_answer(server, request(BODY, allowed + "s"))[0] == 401
        assert last_answer(server, request(BODY + b" " * 20, allowed))[0] == 429
        metrics = last_answer(server, request(b"", allowed, method="GET", path="/monitoring/prometheus/metrics"))[2]
    samples = [sample for family in text_string_to_metric_families(metrics.decode()) for sample in family.samples]
    counts = [sample.value for sample in samples if sample.name.endswith(("request_count", "time_latency_count"))]
    assert counts == [9, 9]
