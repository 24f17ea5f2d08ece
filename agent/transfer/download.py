"""Downloads a disk and its base image from another machine. A retry resumes the download."""

import json
import os
import re
import shutil
import socket
import threading
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agent.transfer import wire
from backend.durable import flush
from backend.protocol.frames import tls_for_client
from backend.protocol.moves import CopyOrder, Peer
from backend.protocol.quantities import MIB, show_size
from backend.provisioners.atomic import write_atomic
from backend.provisioners.interface import Blocks, Cancelled, DiskTransfer, Progress, ProvisionError

_SECONDS_TO_CONNECT = 5
_CHECKPOINT_BYTES = 128 * MIB


@dataclass
class Download:
    peer: Peer
    progress: Progress
    cancel: threading.Event

    def metadata(self) -> dict[str, Any]:
        metadata: dict[str, Any] = {}
        for _ in self.request_part("facts", metadata):
            pass
        return metadata

    def base(self) -> Blocks:
        end: dict[str, Any] = {}
        total, size = wire.Checksum(), 0
        for number, block in self.request_part("base", end):
            total.add(number, block)
            size += len(block)
            self.progress(f"Copying its image from {self.peer.source}: {show_size(size)} so far")
            yield block
        if end["sum"] != str(total):
            raise ProvisionError("the checksum of its image is wrong.")

    def request_part(
        self, part: Any, end: dict[str, Any], since: int = 0
    ) -> Generator[tuple[int, bytes], None, None]:
        request = wire.Request(secret=self.peer.secret, part=part, since=since)
        try:
            with self._connect() as connection, connection.makefile("rwb") as stream:
                stream.write(request.model_dump_json().encode() + b"\n")
                stream.flush()
                for frame in wire.frames(stream, end):
                    if self.cancel.is_set():
                        raise Cancelled
                    yield frame
        except OSError as error:
            raise ProvisionError(f"the connection broke ({error.strerror or error}).") from None

    def _connect(self) -> socket.socket:
        if not (dock := self.peer.dock) or dock.problem or not dock.addresses:
            raise ProvisionError(
                f"{(dock and dock.problem) or 'that machine is not ready to send'}."
            )
        tls, reason = tls_for_client(dock.certificate), ""
        for address in dock.addresses:
            try:
                with socket.create_connection(
                    (str(address), dock.port), _SECONDS_TO_CONNECT
                ) as plain:
                    secured = tls.wrap_socket(plain)
                    secured.settimeout(wire.TIMEOUT_SECONDS)
                    return secured
            except OSError as error:
                reason = error.strerror or str(error)
        raise ProvisionError(
            f"its port {dock.port} cannot be reached from this machine ({reason})."
        )


def draft_of(transfer: DiskTransfer, disk_id: str) -> Path:
    return transfer.file_of(disk_id).parent.with_suffix(".arriving")


@dataclass
class DiskDownload:
    order: CopyOrder
    transfer: DiskTransfer
    least_free: int
    progress: Progress
    cancel: threading.Event

    def run(self) -> None:
        """Download the disk. It appears complete and verified, or not at all."""
        place = self.transfer.file_of(self.order.disk_id)
        draft = draft_of(self.transfer, self.order.disk_id)
        if place.parent.exists():
            return
        download = Download(self.order, self.progress, self.cancel)
        metadata = download.metadata()
        if not re.fullmatch(r"[0-9a-f]{64}", base_id := metadata["disk"]["base"]):
            raise ProvisionError("its image has an invalid id.")
        with closing(download.base()) as blocks:
            self.transfer.store_base(base_id, metadata["base"], blocks)
        draft.mkdir(parents=True, exist_ok=True)
        file = draft / place.name
        checksum = self._disk(download, file, metadata["size"], metadata["stored"])
        if checksum != self._checksum_of(file):
            shutil.rmtree(draft)
            raise ProvisionError("the checksum of the copy is wrong.")
        (draft / "arrived").unlink(missing_ok=True)
        write_atomic(draft / "disk.json", json.dumps(metadata["disk"]))
        if not metadata["with_scratch"]:
            self.transfer.drop_scratch(file)
        for path in (*draft.iterdir(), draft):
            flush(path)
        draft.rename(place.parent)
        flush(draft.parent)

    def _disk(self, download: Download, file: Path, size: int, stored: int) -> str:
        """Return the checksum that the sender computed."""
        checkpoint, end = file.with_name("arrived"), dict[str, Any]()
        since, done = json.loads(checkpoint.read_text()) if checkpoint.exists() else (0, 0)
        if not since:
            file.unlink(missing_ok=True)
        file.touch(mode=0o600)
        os.truncate(file, size)
        with file.open("r+b") as opened:
            marked = done
            for offset, block in download.request_part("disk", end, since):
                if block:
                    if shutil.disk_usage(file).free < 2 * self.least_free:
                        raise ProvisionError("this machine does not have enough disk space.")
                    opened.seek(offset)
                    opened.write(block)
                    done += len(block)
                if done - marked >= _CHECKPOINT_BYTES:
                    opened.flush()
                    os.fsync(opened.fileno())
                    write_atomic(checkpoint, json.dumps([offset + len(block), marked := done]))
                amounts = f"{show_size(done)} of {show_size(max(done, stored // MIB * MIB))}"
                self.progress(f"Copying its disk from {self.order.source}: {amounts}")
        return str(end["sum"])

    def _checksum_of(self, file: Path) -> str:
        """Compute the checksum from the drive, not from the page cache."""
        self.progress("Checking the copy of its disk")
        with file.open("rb") as opened:
            os.fsync(opened.fileno())
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        total = wire.Checksum()
        for offset, block in wire.blocks_of(file):
            if self.cancel.is_set():
                raise Cancelled
            total.add(offset, block)
        return str(total)
