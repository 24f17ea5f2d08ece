"""Containers' disks: one sparse ext4 file each, which holds all changes to a base.

A disk is mounted only inside its container (see `handover`), so the host has no mount to leak.
"""

import json
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from backend.protocol.messages import Owner
from backend.provisioners.folders import made_whole, remove_whole, whole_folders, write_whole
from backend.provisioners.interface import ProvisionError
from backend.provisioners.programs import run


@dataclass(frozen=True)
class Disk:
    folder: Path

    @property
    def file(self) -> Path:
        return self.folder / "changes.ext4"

    @property
    def base_id(self) -> str:
        return str(self._facts()["base"])

    def home_of(self, owner: Owner) -> Literal["lab", "own"] | None:
        """What was at this person's home path at the last start."""
        if "homes" not in (facts := self._facts()):
            return "own"  # Such a disk has never had a lab home.
        home: Literal["lab", "own"] | None = facts["homes"].get(owner.home_path)
        return home

    def set_home(self, owner: Owner, home: Literal["lab", "own"]) -> None:
        if self.home_of(owner) != home:
            facts = self._facts()
            facts["homes"][owner.home_path] = home
            write_whole(self.folder / "disk.json", json.dumps(facts))

    def exists(self) -> bool:
        return self.folder.exists()

    def create(self, size: int, base_id: str) -> None:
        with made_whole(self.folder) as folder:
            draft = Disk(folder)
            facts = {"format": 1, "base": base_id, "homes": {}}
            (folder / "disk.json").write_text(json.dumps(facts))
            draft.file.touch(mode=0o600)
            os.truncate(draft.file, size)
            # A sparse file reads as zeros already, so nothing needs to be written out.
            lazily = "nodiscard,lazy_itable_init=1,lazy_journal_init=1"
            run("mkfs.ext4", "-q", "-F", "-T", "default", "-m", "1", "-E", lazily, draft.file)

    def check(self) -> None:
        """Mend what a crash left, as a boot would. Takes no time on a clean disk."""
        self.wait_until_at_rest()
        try:
            run("e2fsck", "-p", self.file, accept=(0, 1, 2), timeout=3600)
        except ProvisionError as error:
            raise ProvisionError(
                f"The disk needs an admin to run e2fsck on {self.file}. {error}"
            ) from error

    def wait_until_at_rest(self, seconds: float = 120) -> None:
        """The kernel lets go of the file once its container is gone and all is written."""
        deadline = time.monotonic() + seconds
        while self._is_attached():
            if time.monotonic() > deadline:
                raise ProvisionError("The disk is still in use on the machine.")
            time.sleep(0.02)

    def delete(self) -> None:
        self.wait_until_at_rest()
        remove_whole(self.folder)

    def _facts(self) -> dict[str, Any]:
        return dict(json.loads((self.folder / "disk.json").read_text()))

    def _is_attached(self) -> bool:
        # The kernel gives the path as seen from a namespace that may be gone. Its end is enough.
        ending = os.fsencode(f"/{self.folder.name}/{self.file.name}\n")
        for backing_file in Path("/sys/block").glob("loop*/loop/backing_file"):
            try:
                if backing_file.read_bytes().endswith(ending):
                    return True
            except OSError:
                continue  # Detached while we looked.
        return False


class Disks:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def __getitem__(self, disk_id: str) -> Disk:
        return Disk(self._folder / disk_id)

    def ids(self) -> list[str]:
        return [folder.name for folder in whole_folders(self._folder) if len(folder.name) == 32]
