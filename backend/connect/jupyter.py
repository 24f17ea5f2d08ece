"""Starts JupyterLab in an environment, or finds the one that an earlier call started."""

import asyncio
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode

import asyncssh
from pydantic import BaseModel, Field, ValidationError

from backend.connect.environment import Unreachable, session_variables
from backend.connect.ports import NothingListens, open_port
from backend.protocol.names import one_line
from backend.protocol.quantities import KIB

_SECONDS_TO_START = 180
_SCRIPT = Path(__file__).with_suffix(".sh").read_bytes()
_ANSWER = b"\nlabyard-jupyter:"
_MAX_OUTPUT_BYTES = 64 * KIB


class NoJupyter(Exception):
    pass


class JupyterFailed(Exception):
    """JupyterLab did not start. The message is its last output."""


class Server(BaseModel):
    """Jupyter's description of its server. It comes from the environment, and is not trusted."""

    port: int = Field(ge=1, le=65535)
    base_url: str = Field(default="/", pattern=r"^/([A-Za-z0-9_.@~-]+/)*$")
    token: str = Field(default="", max_length=1000)

    @property
    def path(self) -> str:
        query = f"?{urlencode({'token': self.token})}" if self.token else ""
        return f"{self.base_url}lab{query}"


async def ensure(connection: asyncssh.SSHClientConnection, name: str) -> Server:
    """Return the server once it listens."""
    try:
        async with asyncio.timeout(_SECONDS_TO_START):
            # Jupyter writes its description just before it listens, and may exit in between.
            while True:
                server = _read(await _run_script(connection))
                with suppress(NothingListens):
                    _, writer = await open_port(connection, name, server.port)
                    writer.close()
                    return server
                await asyncio.sleep(0.3)
    except TimeoutError:
        raise Unreachable(f'JupyterLab in "{name}" does not answer yet. Try again.') from None
    except (asyncssh.Error, OSError):
        raise Unreachable(f'The connection to "{name}" was lost. Try again.') from None


async def _run_script(connection: asyncssh.SSHClientConnection) -> bytes:
    # Send the script on standard input, because the owner's shell may quote differently.
    process = await connection.create_process(
        "exec sh -s", env=session_variables(connection), encoding=None, stderr=asyncssh.DEVNULL
    )
    process.stdin.write(_SCRIPT)
    process.stdin.write_eof()
    output = b""
    while more := await process.stdout.read(_MAX_OUTPUT_BYTES):
        output = (output + more)[-_MAX_OUTPUT_BYTES:]
    process.close()
    return output


def _read(output: bytes) -> Server:
    word, _, rest = output.rpartition(_ANSWER)[2].partition(b"\n")
    if word == b"absent":
        raise NoJupyter
    if word == b"runs":
        try:
            return Server.model_validate_json(rest)
        except ValidationError:
            raise JupyterFailed("It did not say where it listens.") from None
    message = one_line((rest if word == b"failed" else output).decode(errors="replace"))
    raise JupyterFailed(message[-500:] or "It exited without output. Memory may have run out.")
