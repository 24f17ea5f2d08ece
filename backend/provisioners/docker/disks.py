"""Containers' disks: one sparse ext4 file each, which holds all changes to a base.

A disk is mounted only inside its container (see `handover`), so the host has no mount to leak.
"""

import os
import time
from pathlib import Path

from backend.provisioners.disks import DiskFolder
from backend.provisioners.folders import remove_whole
from backend.provisioners.interface import ProvisionError
from backend.provisioners.programs import run


class Disk(DiskFolder):
    @property
    def file(self) -> Path:
        return self.folder / "changes.ext4"

    def create(self, size: int, base_id: str) -> None:
        with self._draft(base_id) as draft:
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
