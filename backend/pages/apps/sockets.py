"""Forwards one WebSocket to an app, message by message, at the pace of whoever reads."""

from collections.abc import AsyncIterator
from contextlib import suppress

import asyncssh
from starlette.types import Receive, Scope, Send
from websockets.client import ClientProtocol
from websockets.exceptions import WebSocketException
from websockets.frames import DATA_OPCODES, EXTERNAL_CLOSE_CODES, CloseCode, Frame, Opcode
from websockets.http11 import Request, Response
from websockets.protocol import Event
from websockets.uri import parse_uri

from backend.connect.ports import Stream
from backend.connect.race import first_of
from backend.pages.apps import headers
from backend.pages.apps.origins import AppOrigin
from backend.pages.apps.requests import not_http
from backend.protocol.quantities import KIB, MIB
from backend.services.core.errors import Unavailable

LARGEST_MESSAGE = 64 * MIB

_PIECE = 128 * KIB


async def forward_socket(
    scope: Scope, receive: Receive, send: Send, here: AppOrigin, stream: Stream
) -> None:
    app = _App(scope, here, stream)
    await receive()
    with suppress(OSError):  # The browser has left.
        await first_of(app.to_browser(send), app.from_browser(receive))


class _App:
    def __init__(self, scope: Scope, here: AppOrigin, stream: Stream) -> None:
        self._scope, self._here = scope, here
        self._reader, self._writer = stream
        self._protocol = ClientProtocol(
            parse_uri(f"ws://{headers.inner_host(here)}"),
            subprotocols=scope["subprotocols"] or None,
            max_size=LARGEST_MESSAGE,
        )
        self._events = self._read()

    async def _shake_hands(self, send: Send) -> None:
        ours = self._protocol.connect().headers
        for name, value in headers.for_the_app(self._scope, self._here):
            ours[name.decode("latin-1")] = value.decode("latin-1")
        self._protocol.send_request(Request(headers.target_of(self._scope), ours))
        await self._flush()
        response = await anext(self._events, None)
        if not isinstance(response, Response):
            raise not_http(self._here)
        if self._protocol.handshake_exc:
            said = (
                f"The app refused a WebSocket at this address, with status {response.status_code}."
            )
            refusal = Unavailable(said, "no_websocket")
            if 400 <= response.status_code < 600:
                refusal.status = response.status_code
            raise refusal
        await send({"type": "websocket.accept", "subprotocol": self._protocol.subprotocol})

    async def to_browser(self, send: Send) -> None:
        await self._shake_hands(send)
        is_text, message = False, bytearray()
        async for frame in self._events:
            if not isinstance(frame, Frame) or frame.opcode not in DATA_OPCODES:
                continue
            is_text = is_text if frame.opcode is Opcode.CONT else frame.opcode is Opcode.TEXT
            message += frame.data
            if frame.fin and is_text:
                await send({"type": "websocket.send", "text": message.decode(errors="replace")})
            elif frame.fin:
                await send({"type": "websocket.send", "bytes": bytes(message)})
            if frame.fin:
                message.clear()
        # If the app sent no close frame, the browser also sees a broken connection.
        if close := self._protocol.close_rcvd or self._protocol.close_sent:
            code = _sendable(close.code)
            await send({"type": "websocket.close", "code": code, "reason": close.reason})

    async def from_browser(self, receive: Receive) -> None:
        while True:
            message = await receive()
            with suppress(WebSocketException):  # It is not open yet, or no longer.
                if message["type"] != "websocket.receive":
                    self._protocol.send_close(_sendable(message["code"]), message.get("reason", ""))
                elif message.get("text") is not None:
                    self._protocol.send_text(message["text"].encode())
                else:
                    self._protocol.send_binary(message["bytes"])
            await self._flush()
            if message["type"] != "websocket.receive":
                return

    async def _read(self) -> AsyncIterator[Event]:
        protocol = self._protocol
        while not (protocol.close_rcvd or protocol.parser_exc or protocol.handshake_exc):
            try:
                data = await self._reader.read(_PIECE)
            except (asyncssh.Error, OSError):
                return
            if not data:
                return
            protocol.receive_data(data)
            await self._flush()
            for event in protocol.events_received():
                yield event

    async def _flush(self) -> None:
        # With nothing to send, reading must not wait for an app that is busy writing.
        if data := b"".join(self._protocol.data_to_send()):
            with suppress(asyncssh.Error, OSError):  # The next read finds the same.
                self._writer.write(data)
                await self._writer.drain()


def _sendable(code: int) -> int:
    """Some codes only mean that no code was given, and may not be sent."""
    return code if code in EXTERNAL_CLOSE_CODES or 3000 <= code < 5000 else CloseCode.NORMAL_CLOSURE
