"""Asks another machine for the parts of a shipment."""

import socket
import threading
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

from agent.moving import certificates, wire
from backend.protocol.moves import Peer
from backend.protocol.quantities import show_size
from backend.provisioners.interface import Blocks, Cancelled, Progress, ProvisionError

_SECONDS_TO_CONNECT = 5


@dataclass
class Download:
    peer: Peer
    progress: Progress
    cancel: threading.Event

    def facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = {}
        for _ in self.ask("facts", facts):
            pass
        return facts

    def base(self) -> Blocks:
        end: dict[str, Any] = {}
        total, size = wire.Sum(), 0
        for number, block in self.ask("base", end):
            total.add(number, block)
            size += len(block)
            self.progress(f"Copying its image from {self.peer.source}: {show_size(size)} so far")
            yield block
        if end["sum"] != str(total):
            raise ProvisionError("the checksum of its image is wrong.")

    def ask(
        self, part: Any, end: dict[str, Any], since: int = 0
    ) -> Generator[tuple[int, bytes], None, None]:
        question = wire.Question(secret=self.peer.secret, part=part, since=since)
        try:
            with self._connect() as connection, connection.makefile("rwb") as way:
                way.write(question.model_dump_json().encode() + b"\n")
                way.flush()
                for frame in wire.frames(way, end):
                    if self.cancel.is_set():
                        raise Cancelled
                    yield frame
        except OSError as error:
            raise ProvisionError(f"it broke off ({error.strerror or error}).") from None

    def _connect(self) -> socket.socket:
        if not (dock := self.peer.dock) or dock.problem or not dock.addresses:
            raise ProvisionError(f"{(dock and dock.problem) or 'it is not ready to send it'}.")
        tls, reason = certificates.for_client(dock.certificate), ""
        for address in dock.addresses:
            try:
                with socket.create_connection(
                    (str(address), dock.port), _SECONDS_TO_CONNECT
                ) as plain:
                    secured = tls.wrap_socket(plain)
                    secured.settimeout(wire.SECONDS_OF_SILENCE)
                    return secured
            except OSError as error:
                reason = error.strerror or str(error)
        raise ProvisionError(
            f"its port {dock.port} cannot be reached from this machine ({reason})."
        )
