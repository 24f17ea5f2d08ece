"""A start's attached command: the files that its container reads, and its stored output."""

import os
import re
import shlex
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from backend.durable import flush
from backend.protocol import commands
from backend.protocol.commands import CommandSpec, Files, Input, Outcome, WorkingFolder
from backend.protocol.messages import DesiredStart
from backend.protocol.quantities import KIB
from backend.provisioners import mounts
from backend.provisioners.atomic import read_if_exists, write_atomic
from backend.provisioners.docker import id_maps, launch
from backend.provisioners.docker.bases import Base, Bases
from backend.provisioners.docker.disks import Disk
from backend.provisioners.docker.isolated import log_writer, spool, written_files
from backend.provisioners.interface import ProvisionError, explain_errors
from backend.provisioners.isolation import run_isolated

_SCRIPTS = {
    name: Path(__file__).with_name(name).read_text()
    for name in ("command.sh", "folder.sh", "input.sh", "upload.sh")
}
_ENDING = re.compile(rb"(1?\d?\d|2[0-4]\d|25[0-5]) ([01]) (\d+)([ a-z]*)\n(\d{1,18}\n)?")
# The chunk size for a log of which only the beginning and the end are kept.
_SLOW_CHUNK_BYTES = 256 * KIB
_WRITER_TIMEOUT_SECONDS = 60
_SECONDS_TO_LOOK_FOR_FILES = 120


@dataclass(frozen=True)
class Command:
    start: DesiredStart
    folder: Path
    """This is in the start folder, which the container can only read."""
    disk: Disk
    bases: Bases

    @property
    def order(self) -> CommandSpec:
        assert self.start.command
        return self.start.command

    def write(self, variables: Mapping[str, str], base: Base, archive: Path | None) -> None:
        owner = self.start.owner
        if not (arguments := launch.arguments_of(self.start, base)):
            raise ProvisionError("The image has no ENTRYPOINT or CMD. Give the run a command.")
        self.folder.mkdir(mode=0o755)
        # The first process only checks whether the exit status has been stored.
        self._log_folder.mkdir(mode=0o711)
        marks = {
            "stops-its-own": self.order.stops_its_own,
            "input": self.order.stdin == "sent",
            "input-is-unreadable": self.order.stdin == "unreadable",
        }
        texts = _SCRIPTS | {name: "" for name, is_set in marks.items() if is_set}
        # Otherwise Python's output would reach the log only in blocks.
        given = {"PYTHONUNBUFFERED": "1", **variables, **self.start.startup.variables}
        given |= self.order.variables
        texts["script"] = launch.script(owner, given, arguments)
        texts["folders"] = self._folders(base, arguments)
        own = ["script", *log_writer.STREAMS]
        if self.order.batch_job:
            texts["job"] = self.order.batch_job
            own.append("job")
        for name, text in texts.items():
            (self.folder / name).touch(0o400)
            (self.folder / name).write_text(text, encoding="utf-8", newline="")
        for name in (*log_writer.STREAMS, *log_writer.NOTES, "silent"):
            os.mkfifo(self.folder / name, 0o600)
        root = id_maps.root_of(owner)
        for name in (*texts, *log_writer.NOTES, "silent"):
            os.chown(self.folder / name, root, root)
        if archive:
            (self.folder / "upload").hardlink_to(archive)
            os.chown(archive, root, root)
            archive.chmod(0o400)
        # The owner gets the pipes too, since a program reopens one when it writes to /dev/stdout.
        for name in own:
            os.chown(self.folder / name, owner.uid, owner.gid)

    @property
    def has_begun(self) -> bool:
        return bool(self.start.command) and (self.folder / "began").exists()

    def note_unpacked(self, pid: int) -> bool:
        """Return whether the first process has unpacked the upload, if there is one."""
        if self.order.upload:
            try:
                folder = Path(f"/proc/{pid}/root/run/.uploaded-to").readlink()
            except OSError:
                return False
            (self._log_folder / "uploaded-to").write_bytes(bytes(folder))
            (self.folder / "upload").unlink(missing_ok=True)
        return True

    def begin(self, pid: int) -> None:
        """Start the command. One file triggers and records this, so no crash makes it run twice."""
        self.ensure_log_writer(pid)
        if self.order.looks_for_files:
            with suppress(ProvisionError):  # Without the list, its disk is kept.
                run_isolated(
                    written_files.record_before, _SECONDS_TO_LOOK_FOR_FILES, **self._layers()
                )
        write_atomic(self.folder / "began", "")
        flush(self.folder)

    def ensure_log_writer(self, pid: int) -> None:
        if self._has_writer():
            return
        owner = self.start.owner
        to_disk = {"folder": self.order.overflow_folder, "owner": [owner.uid, owner.gid]}
        with explain_errors("The command's log cannot be kept: ", end="."):
            run_isolated(
                log_writer.main,
                _WRITER_TIMEOUT_SECONDS,
                folder=self.folder,
                pid=pid,
                whole_bytes=self.order.log_start_bytes,
                end_bytes=self.order.log_end_bytes,
                overflow=to_disk if self.order.output_limit else None,
            )

    def working_folder(self) -> WorkingFolder | None:
        with suppress(FileNotFoundError, ValueError):
            source, _, path = (
                (self._log_folder / "place").read_text(errors="replace").partition(" ")
            )
            return WorkingFolder.model_validate({"path": path, "source": source})
        return None

    def output(self, offset: int) -> spool.Chunk:
        is_whole = offset < (self.order.output_limit or 0)
        return spool.read(
            self._log_folder, offset, commands.LARGEST_CHUNK if is_whole else _SLOW_CHUNK_BYTES
        )

    def is_backlog(self, offset: int) -> bool:
        """Return whether a full chunk of the untruncated output is waiting at `offset`."""
        full = offset + commands.LARGEST_CHUNK
        return offset < self.order.log_start_bytes and bool(
            spool.read(self._log_folder, full, 1).data
        )

    def discard_output_before(self, offset: int) -> None:
        """Remove sent output. The log writer removes what is past the limit, after copying it."""
        spool.discard_before(self._log_folder, min(offset, self.order.log_start_bytes))

    def input_offset(self) -> int | None:
        """Return the offset of the next standard input, or None if no more is to come."""
        if self.order.stdin != "sent" or (self.folder / "input-ended").exists():
            return None
        return (self.folder / "input").stat().st_size

    def add_input(self, chunk: Input) -> None:
        with (self.folder / "input").open("ab") as file:
            file.write(chunk.data)
        if chunk.is_abandoned:
            (self.folder / "input-abandoned").touch()
        if chunk.is_last:
            (self.folder / "input-ended").touch()

    def wait_for_log(self) -> None:
        """Wait for the log writer to exit. Call this after the container has ended."""
        deadline = time.monotonic() + _WRITER_TIMEOUT_SECONDS
        while self._log_folder.exists() and self._has_writer():
            if time.monotonic() > deadline:
                raise ProvisionError("The command's log is still being written.")
            time.sleep(0.01)

    def outcome(self) -> Outcome:
        """Return the command's outcome. Call this after the disk has been detached."""
        if not self.has_begun:
            return Outcome()
        found: dict[str, object] = {"files": self._files(), "overflow": self._overflow()}
        ending = self._log_folder / "ending"
        if reply := _ENDING.match(ending.read_bytes() if ending.exists() else b""):
            found |= {
                "exit_status": int(reply[1]),
                "was_stopped": reply[2] == b"1",
                "killed_for_memory": int(reply[3]) > 0,
                "missing_dataset": mounts.missing_dataset_used_in(self.folder.parent),
                "left_programs": reply[4] == b" left",
                "log_bytes": int(reply[5] or 0),
            }
        return Outcome.model_validate(found)

    @property
    def _log_folder(self) -> Path:
        return self.folder / "kept"

    def _layers(self) -> dict[str, Path]:
        return {"file": self.disk.file, "base": self.bases.get(self.disk.base_id).root}

    def _has_writer(self) -> bool:
        if (held := log_writer.lock(self._log_folder)) is not None:
            os.close(held)
        return held is None

    def _overflow(self) -> str | None:
        if not (self.order.output_limit and self.output(self.order.output_limit).data):
            return None
        return "cut" if (self._log_folder / log_writer.IS_CUT).exists() else "whole"

    def _files(self) -> Files | None:
        if not self.order.looks_for_files:
            return None
        with suppress(ProvisionError, ValueError):  # Then the disk is kept.
            found = run_isolated(
                written_files.find_written,
                _SECONDS_TO_LOOK_FOR_FILES,
                **self._layers(),
                named=commands.FILES_NAMED,
                most_bytes=commands.LARGEST_ARCHIVE,
            )
            if found:
                is_listed = bool(found["list"]) and self._store_list(found["list"])
                uploaded_to = read_if_exists(self._log_folder / "uploaded-to")
                return Files(**found, is_listed=is_listed, uploaded_to=uploaded_to)
        return None

    def _store_list(self, packed: str) -> bool:
        try:
            self.disk.wait_until_detached()
            given = {"file": self.disk.file, "packed": packed}
            run_isolated(written_files.store_list, _SECONDS_TO_LOOK_FOR_FILES, **given)
            self.disk.wait_until_detached()
        except ProvisionError:
            return False
        return True

    def _folders(self, base: Base, arguments: Sequence[str]) -> str:
        """Return the variables that folder.sh and upload.sh need."""
        folder, is_optional = self.order.folder or "", self.order.folder_is_optional
        has_own_entrypoint = self.order.entrypoint is None
        given = {
            "REQUESTED": "" if is_optional else folder or self.start.owner.home_path,
            "TYPED": folder,
            "TYPED_AS_MOUNTED": self._as_mounted(PurePosixPath(folder)),
            "IS_THE_IMAGES_COMMAND": "1" if has_own_entrypoint and not self.order.arguments else "",
            "IMAGES_ENTRYPOINT": " ".join(base.entrypoint) if has_own_entrypoint else "",
            "COMMAND": " ".join(arguments),
            "UPLOAD_NAME": upload.name if (upload := self.order.upload) else "",
            "UPLOAD_FOLDER": upload.folder if upload else "",
            "ATTEMPTS_OF": self.start.environment_id if self.order.may_repeat else "",
        }
        return "".join(f"{name}={shlex.quote(value)}\n" for name, value in given.items())

    def _as_mounted(self, folder: PurePosixPath) -> str:
        """Translate a machine's path in a dataset to the path inside the container."""
        for dataset in self.start.datasets:
            if folder.is_relative_to(source := dataset.source.location):
                return str(PurePosixPath(mounts.INSIDE, dataset.name, folder.relative_to(source)))
        return ""
