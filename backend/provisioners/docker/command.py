"""The command that a start carries: what its container reads, and what the machine keeps of it."""

import os
import re
import shlex
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from backend.protocol import commands
from backend.protocol.commands import CommandOrder, Files, Outcome
from backend.protocol.messages import Owner
from backend.provisioners.docker.apart import keep_log, left_files
from backend.provisioners.docker.disks import Disk
from backend.provisioners.folders import write_whole
from backend.provisioners.interface import ProvisionError
from backend.provisioners.programs import run, run_apart

_SUPERVISOR = Path(__file__).with_name("command.sh").read_text()
_ENDING = re.compile(rb"(1?\d?\d|2[0-4]\d|25[0-5]) ([01]) (\d+) (folder|home)\n")
# The clock that files' times are taken from.
_CLOCK_REALTIME_COARSE = 5
_SECONDS_FOR_THE_KEEPER = 60
_SECONDS_TO_LOOK_FOR_FILES = 120


@dataclass(frozen=True)
class Command:
    order: CommandOrder
    folder: Path
    """In its start's folder, which the container can only read."""

    def write(self, owner: Owner, variables: Mapping[str, str]) -> None:
        self.folder.mkdir(mode=0o755)
        self._kept.mkdir(mode=0o700)
        (self.folder / "supervisor").write_text(_SUPERVISOR)
        if self.order.stops_its_own:
            (self.folder / "stops-its-own").touch()
        os.mkfifo(self.folder / "ending", 0o600)
        os.mkfifo(self.folder / "output", 0o600)
        wanted = shlex.quote(self.order.folder or owner.home_path)
        texts = {"folder": f"cd -- {wanted}\n", "script": self._script(owner, variables, wanted)}
        for name, text in texts.items():
            (self.folder / name).touch(0o400)
            (self.folder / name).write_text(text, encoding="utf-8", newline="")
        # The pipe too, since a program opens it anew when it writes to /dev/stdout.
        for name in (*texts, "output"):
            os.chown(self.folder / name, owner.uid, owner.gid)

    @property
    def has_begun(self) -> bool:
        return (self.folder / "began").exists()

    def begin(self, pid: int) -> None:
        """One file both lets it begin and says that it has, so no crash makes it run twice."""
        self.keep_log(pid)
        write_whole(self.folder / "began", str(time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)))
        run("sync", self.folder)

    def keep_log(self, pid: int) -> None:
        if not self._has_a_keeper():
            places = {"folder": self.folder, "end_bytes": self.order.log_end_bytes}
            try:
                run_apart(keep_log, _SECONDS_FOR_THE_KEEPER, pid=pid, **places)
            except ProvisionError as error:
                raise ProvisionError(f"The command's log cannot be kept: {error}.") from error

    def output(self, offset: int) -> tuple[int, bytes]:
        """The next piece that is kept from there on, and where it begins."""
        parts = keep_log.parts(self._kept) if self._kept.exists() else []
        earlier = [one for one in parts if one <= offset]
        for begins in parts[max(len(earlier) - 1, 0) :]:
            with suppress(FileNotFoundError), (self._kept / str(begins)).open("rb") as part:
                # A seek would fail on the huge offset by which the portal declines the rest.
                if data := os.pread(part.fileno(), commands.LARGEST_PIECE, max(offset - begins, 0)):
                    return max(offset, begins), data
        return offset, b""

    def wait_for_its_log(self) -> None:
        """Once its container has ended."""
        deadline = time.monotonic() + _SECONDS_FOR_THE_KEEPER
        while self._kept.exists() and self._has_a_keeper():
            if time.monotonic() > deadline:
                raise ProvisionError("The command's log is still being written.")
            time.sleep(0.01)

    def outcome(self, disk: Disk) -> Outcome:
        """Once its disk is at rest."""
        if not self.has_begun:
            return Outcome()
        files, ending = self._files(disk), self._kept / "ending"
        if not (said := _ENDING.match(ending.read_bytes() if ending.exists() else b"")):
            return Outcome(files=files)
        return Outcome(
            exit_status=int(said[1]),
            was_stopped=said[2] == b"1",
            killed_for_memory=int(said[3]) > 0,
            ran_in="home" if said[4] == b"home" else "folder",
            files=files,
        )

    @property
    def _kept(self) -> Path:
        return self.folder / "kept"

    def _has_a_keeper(self) -> bool:
        if (held := keep_log.lock(self._kept)) is not None:
            os.close(held)
        return held is None

    def _files(self, disk: Disk) -> Files | None:
        if not self.order.looks_for_files:
            return None
        with suppress(ProvisionError, ValueError):  # Then the disk is kept.
            found = run_apart(
                left_files,
                _SECONDS_TO_LOOK_FOR_FILES,
                file=disk.file,
                since=int((self.folder / "began").read_text()),
                named=commands.FILES_NAMED,
                most_bytes=commands.LARGEST_ARCHIVE,
            )
            return Files.model_validate(found) if found else None
        return None

    def _script(self, owner: Owner, variables: Mapping[str, str], folder: str) -> str:
        """For the image's own shell, since busybox would run its applets in place of programs."""
        account = {"HOME": owner.home_path, "USER": owner.name, "LOGNAME": owner.name}
        # Else what Python prints would reach the log only in blocks.
        given = {"PYTHONUNBUFFERED": "1", **variables, **account, **self.order.variables}
        lines = [f"cd -- {folder} || exit 125"]
        if self.order.folder_is_optional or not self.order.folder:
            home = shlex.quote(owner.home_path)
            lines = [f'if [ "$1" = folder ]; then {lines[0]}; else cd -- {home} || cd /; fi']
        lines += [f"export {name}={shlex.quote(value)}" for name, value in given.items()]
        return "\n".join([*lines, f"exec {shlex.join(self.order.arguments)}", ""])
