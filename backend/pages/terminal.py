"""The terminal page, whose WebSocket is joined to a shell in the environment.

Binary messages are keys and output. Text messages are JSON:

    from the page    {"columns": 80, "rows": 24}, first of all and at each change
                     {"shown": BYTES}, once it has drawn that much more
    to the page      {"taken": BYTES}, once the shell has that many more keys
                     {"ended": SENTENCE, "code": WORD}

Neither side is more than `WINDOW` bytes ahead. A browser takes in all that it is sent, so without
that a flood would fill its memory, and Ctrl-C would show only minutes later.
"""

import asyncio
from contextlib import suppress

import asyncssh
from fastapi import APIRouter, Response, WebSocket, WebSocketDisconnect
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from backend.connect import client_settings
from backend.connect.environment import session_variables
from backend.connect.race import first_of
from backend.pages import visitors
from backend.pages.visitors import SignedIn
from backend.protocol.quantities import KIB
from backend.services.core import Invalid, Lab, Origin, Problem
from backend.services.core.errors import Unavailable
from backend.services.workloads.apps import connections
from backend.services.workloads.environments import view
from backend.web.guards import HEADERS

router = APIRouter()

# xterm.js writes style elements and attributes. Scripts stay as strict as on every page.
_POLICY = f"{HEADERS['Content-Security-Policy']}; style-src 'self' 'unsafe-inline'"

WINDOW = 128 * KIB

_SECONDS_TO_CLOSE = 5


class _Size(BaseModel):
    columns: int = Field(ge=1, le=10_000)
    rows: int = Field(ge=1, le=10_000)


class _Shown(BaseModel):
    shown: int = Field(ge=0, le=WINDOW)


_MESSAGE: TypeAdapter[_Size | _Shown] = TypeAdapter(_Size | _Shown)


class Shell:
    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket
        self._keys: asyncio.Queue[bytes] = asyncio.Queue()
        self._untaken = self._unshown = 0
        self._was_shown = asyncio.Event()

    async def run(self, lab: Lab, browser: connections.BrowserSession) -> None:
        size = await self._next()
        if not isinstance(size, _Size):
            raise Invalid("A terminal must first send its size.")
        connection = await connections.connect(lab, browser.actor, browser.target)
        status = None
        try:
            with suppress(asyncssh.Error, OSError):
                sent = "xterm-256color", {b"COLORTERM": b"truecolor"}
                terminal, variables = await client_settings.fit(connection, *sent)
                process = await connection.create_process(
                    term_type=terminal,
                    term_size=(size.columns, size.rows),
                    env={**variables, **session_variables(connection)},
                    encoding=None,
                    stderr=asyncssh.STDOUT,
                    window=WINDOW,
                )
                await self._socket.send_json({"taken": 0})
                await first_of(self._show(process), self._listen(process), self._type(process))
                status = process.returncode
        finally:
            connection.abort()
        await connections.raise_if_ended(lab, browser)
        if status is None or status < 0:
            raise Unavailable(
                f'The connection to the shell in "{browser.target.name}" was lost.', "lost"
            )
        await self.end(f"The shell has ended{f' with status {status}' if status else ''}.", "exit")

    async def end(self, sentence: str, code: str) -> None:
        # The server may have closed it already, on its way down.
        with suppress(TimeoutError, RuntimeError):
            async with asyncio.timeout(_SECONDS_TO_CLOSE):
                await self._socket.send_json({"ended": sentence, "code": code})
                await self._socket.close()

    async def _show(self, process: asyncssh.SSHClientProcess[bytes]) -> None:
        while output := await process.stdout.read(WINDOW - self._unshown):
            self._unshown += len(output)
            await self._socket.send_bytes(output)
            while self._unshown >= WINDOW:
                self._was_shown.clear()
                await self._was_shown.wait()
        await process.wait_closed()

    async def _listen(self, process: asyncssh.SSHClientProcess[bytes]) -> None:
        """Never wait for the shell, which may itself be waiting for its output to be shown."""
        while True:
            match await self._next():
                case _Size(columns=columns, rows=rows):
                    with suppress(OSError):  # It has ended, and its last output is on its way.
                        process.change_terminal_size(columns, rows)
                case _Shown(shown=shown):
                    self._unshown = max(0, self._unshown - shown)
                    self._was_shown.set()
                case bytes(keys) if keys:
                    self._untaken += len(keys)
                    if self._untaken > WINDOW:
                        raise Invalid("The page has sent more keys than the shell has taken.")
                    self._keys.put_nowait(keys)

    async def _type(self, process: asyncssh.SSHClientProcess[bytes]) -> None:
        while True:
            keys = await self._keys.get()
            with suppress(OSError):
                process.stdin.write(keys)
                await process.stdin.drain()
            self._untaken -= len(keys)
            await self._socket.send_json({"taken": len(keys)})

    async def _next(self) -> bytes | _Size | _Shown:
        message = await self._socket.receive()
        if message["type"] == "websocket.disconnect":
            raise WebSocketDisconnect(message["code"])
        if message.get("text") is None:
            return bytes(message["bytes"])
        try:
            return _MESSAGE.validate_json(message["text"])
        except ValidationError:
            raise Invalid(
                "The terminal has sent an invalid message. Load the page again."
            ) from None


@router.get("/environments/{name}/terminal")
def show(visitor: SignedIn, name: str, owner: str = "") -> Response:
    environment = visitor.call(view.show, name, owner, in_order_to="enter")
    response = visitor.page("terminal.html", environment=environment)
    response.headers["Content-Security-Policy"] = _POLICY
    return response


@router.websocket("/environments/{name}/terminal")
async def attach(socket: WebSocket, name: str, owner: str = "") -> None:
    lab: Lab = socket.app.state.lab
    with suppress(WebSocketDisconnect):
        if not visitors.is_from_here(socket, lab):
            await socket.close()
            return
        # A page learns nothing from a refused handshake, so other reasons come as a message.
        await socket.accept()
        origin = Origin.of("page", socket.client.host if socket.client else None)
        cookie, shell = visitors.cookie_of(socket, lab), Shell(socket)
        try:
            browser = await asyncio.to_thread(connections.begin, lab, cookie, origin, name, owner)
            await connections.run_while_allowed(lab, browser, shell.run(lab, browser))
        except Problem as problem:
            await shell.end(problem.detail, problem.code)
