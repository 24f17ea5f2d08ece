"""Forwards one HTTP request to an app. Both bodies are streamed at their reader's pace."""

from contextlib import suppress
from http import HTTPStatus

import asyncssh
import h11
from starlette.types import Receive, Scope, Send

from backend.connect.ports import Channel
from backend.connect.race import first_of
from backend.pages.apps import headers
from backend.pages.apps.origins import AppOrigin
from backend.protocol.quantities import KIB
from backend.services.core import Invalid
from backend.services.core.errors import Unavailable

_PIECE = 128 * KIB
_OF_A_BODY = (b"content-length", b"transfer-encoding")


class WasClosed(Exception):
    """The app has closed a connection that was kept, and has not begun an answer on it."""


def is_repeatable(scope: Scope) -> bool:
    """Only such a request may use a kept connection, which the app can close at any moment."""
    has_body = any(name in _OF_A_BODY for name, _ in scope["headers"])
    return scope.get("method") in ("GET", "HEAD") and not has_body


async def forward_request(
    scope: Scope, receive: Receive, send: Send, here: AppOrigin, channel: Channel
) -> None:
    reader, writer = channel.stream
    app = h11.Connection(h11.CLIENT, max_incomplete_event_size=_PIECE)

    async def write(event: h11.Event) -> None:
        # An app may answer, and hang up, before it has read all.
        with suppress(asyncssh.Error, OSError):
            if data := app.send(event):
                writer.write(data)
                await writer.drain()

    async def upload() -> None:
        while (message := await receive())["type"] == "http.request":
            if message.get("body"):
                await write(h11.Data(message["body"]))
            if not message.get("more_body") and app.our_state is h11.SEND_BODY:
                await write(h11.EndOfMessage())

    async def download() -> None:
        while not isinstance(event := app.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                app.receive_data(await reader.read(_PIECE))
            elif isinstance(event, h11.Response):
                channel.was_used = False
                await send(_start_of(event, here))
            elif isinstance(event, h11.Data):
                body = bytes(event.data)
                await send({"type": "http.response.body", "body": body, "more_body": True})
        await send({"type": "http.response.body"})

    await write(_request(scope, here))
    if is_repeatable(scope):
        await write(h11.EndOfMessage())
    try:
        await first_of(download(), upload())
    except (h11.ProtocolError, asyncssh.Error, OSError):
        raise (WasClosed() if channel.was_used else not_http(here)) from None
    is_done = app.our_state is app.their_state is h11.DONE
    channel.is_reusable = is_done and app.trailing_data == (b"", False)


def not_http(here: AppOrigin) -> Unavailable:
    return Unavailable(
        f'What listens on port {here.app.port} in "{here.app.environment}" gave no answer in '
        "plain HTTP. If it speaks HTTPS or something else, reach it with labyard open.",
        "not_http",
    )


def _request(scope: Scope, here: AppOrigin) -> h11.Request:
    pairs = [(b"host", headers.inner_host(here).encode())]
    if any(name == b"transfer-encoding" for name, _ in scope["headers"]):
        pairs.append((b"transfer-encoding", b"chunked"))
    try:
        return h11.Request(
            method=scope["method"],
            target=headers.target_of(scope).encode("latin-1"),
            headers=pairs + headers.for_the_app(scope, here),
        )
    except h11.LocalProtocolError:
        raise Invalid("The request's address or headers are not valid HTTP.") from None


def _start_of(response: h11.Response, here: AppOrigin) -> dict[str, object]:
    if response.status_code > 599:
        raise not_http(here)
    pairs = headers.from_the_app(response.headers, here)
    # A length that does not match the body would corrupt the browser's next request.
    has_no_body = response.status_code in (HTTPStatus.NO_CONTENT, HTTPStatus.NOT_MODIFIED)
    if has_no_body or any(name == b"transfer-encoding" for name, _ in response.headers):
        pairs = [pair for pair in pairs if pair[0] != b"content-length"]
    return {"type": "http.response.start", "status": response.status_code, "headers": pairs}
